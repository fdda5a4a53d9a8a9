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
use crate::{StackShape, WeightFormat};

pub struct Stack {
    shape: StackShape,
    format: WeightFormat,
    matrices: Vec<Option<Matrix>>,
}

impl Stack {
    pub(super) fn new(shape: StackShape, format: WeightFormat) -> Self {
        Self {
            shape,
            format,
            matrices: (0..shape.count).map(|_| None).collect(),
        }
    }

    pub(super) fn set(&mut self, index: usize, matrix: Matrix) {
        assert_eq!(matrix.outputs, self.shape.outputs);
        assert_eq!(matrix.inputs, self.shape.inputs);
        self.matrices[index] = Some(matrix);
    }

    fn matrix(&self, index: usize) -> &Matrix {
        let matrix = self.matrices[index].as_ref();
        matrix.expect("a stack is filled before it is used")
    }
}
