//! The base model's matrices on the device, in 16 bits or in int8.

use std::sync::Arc;

use bytemuck::Pod;

use super::context::Context;
use super::memory::Allocation;
use super::tensor::{Encoder, Vector, check_range, padded};
use crate::error::Result;
use crate::{Dtype, HostMatrix, Int8Matrix};

/// A matrix goes up in pieces of about this many elements, so the host holds no second copy of it.
const UPLOAD_ELEMENTS: usize = 8 << 20;

pub struct Matrix {
    /// Row-major, with zeros up to a multiple of 8 rows, and of 16 bytes in a row.
    pub(super) weights: Allocation,
    pub(super) format: Format,
    pub(super) bias: Option<Vector>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
}

/// What each format needs beside [`Matrix::weights`].
pub(super) enum Format {
    Float,
    Int8 { scales: Vector },
}

impl Matrix {
    pub(super) fn float(
        context: &Arc<Context>,
        dtype: Dtype,
        parts: &[HostMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let (outputs, inputs) = (parts.iter().map(HostMatrix::rows).sum(), parts[0].columns());
        assert!(parts.iter().all(|part| part.columns() == inputs));
        let rows = parts
            .iter()
            .flat_map(|part| (0..part.rows()).map(move |row| (part, row)));
        let mut encoder = Encoder::new(dtype);
        let encode = |(part, row), out: &mut [u16]| encoder.row(part, row, out);
        Self::upload(context, [outputs, inputs], rows, encode, bias)
    }

    pub(super) fn int8(
        context: &Arc<Context>,
        dtype: Dtype,
        matrix: &Int8Matrix,
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let (outputs, inputs) = (matrix.rows(), matrix.columns());
        // A product of many rows puts the weights into `dtype` again.
        let largest = matrix.scales().iter().map(|scale| 127.0 * scale);
        check_range(dtype, &largest.collect::<Vec<_>>())?;
        let copy = |row, out: &mut [i8]| {
            out[..inputs].copy_from_slice(matrix.row(row));
            Ok(())
        };
        let scales = Vector::load(context, matrix.scales())?;
        Ok(Self {
            format: Format::Int8 { scales },
            ..Self::upload(context, [outputs, inputs], 0..outputs, copy, bias)?
        })
    }

    /// `fill` is given each of `rows` in turn, with a padded row of zeros.
    fn upload<Row, Element: Pod>(
        context: &Arc<Context>,
        [outputs, inputs]: [usize; 2],
        mut rows: impl Iterator<Item = Row>,
        mut fill: impl FnMut(Row, &mut [Element]) -> Result<()>,
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        assert!(bias.is_none_or(|bias| bias.len() == outputs));
        let row_bytes = (inputs * size_of::<Element>()).next_multiple_of(16);
        let (height, stride) = (padded(outputs), row_bytes / size_of::<Element>());
        let weights = Allocation::new(context, height * row_bytes, "the model's weights")?;
        let (mut piece, piece_rows) = (Vec::new(), UPLOAD_ELEMENTS.div_ceil(stride));
        for first in (0..height).step_by(piece_rows) {
            piece.clear();
            piece.resize(piece_rows.min(height - first) * stride, Element::zeroed());
            for (out, row) in piece.chunks_mut(stride).zip(&mut rows) {
                fill(row, out)?;
            }
            weights.write(first * row_bytes, &piece)?;
        }
        Ok(Self {
            weights,
            format: Format::Float,
            bias: bias.map(|bias| Vector::load(context, bias)).transpose()?,
            outputs,
            inputs,
        })
    }
}
