//! Grouped products: each matrix of a stack times the slots that take it.
//!
//! A routing sorts its slots by matrix, and cuts them into blocks. A task gathers one block's
//! inputs, multiplies them by its matrix, adds its adapters' updates and scatters the results, all
//! within one thread's cache. So a product is one parallel loop, whatever the number of matrices.

mod product;
mod router;
mod routing;

pub(super) use product::grouped_linear;
pub(super) use router::route;

pub(super) use routing::{Routing, combine};

use super::matrix::Matrix;
use super::memory::Arena;
use crate::error::Result;
use crate::{Band, HostWeight, Order, StackShape, WeightFormat};

pub struct Stack {
    shape: StackShape,
    format: WeightFormat,
    /// Empty, or one for each matrix.
    orders: Vec<Order>,
    matrices: Vec<Option<Matrix>>,
}

impl Stack {
    pub(super) fn new(shape: StackShape, format: WeightFormat, orders: &[Order]) -> Self {
        Self {
            shape,
            format,
            orders: orders.into(),
            matrices: (0..shape.count).map(|_| None).collect(),
        }
    }

    pub(super) fn load(
        &mut self,
        arena: &Arena,
        index: usize,
        weight: &HostWeight,
        bias: Option<&[f32]>,
    ) -> Result<()> {
        let (inputs, order) = (self.shape.inputs, self.orders.get(index).cloned());
        let band = Band {
            outputs: self.shape.outputs,
            format: self.format,
            order,
        };
        assert_eq!(weight.size(), [band.outputs, band.columns(inputs)]);
        let mut matrix = Matrix::new(arena, inputs, &[band], bias)?;
        matrix.load(0, weight);
        self.matrices[index] = Some(matrix);
        Ok(())
    }

    fn matrix(&self, index: usize) -> &Matrix {
        let matrix = self.matrices[index].as_ref();
        matrix.expect("a stack is filled before it is used")
    }
}
