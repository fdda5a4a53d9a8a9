//! The base model's matrices on the device, in 16 bits or in int8.

use std::sync::Arc;

use bytemuck::Pod;

use super::context::Context;
use super::memory::Allocation;
use super::tensor::{Encoder, Vector, check_range, padded};
use crate::error::Result;
use crate::{Band, Dtype, HostWeight, KernelError, WeightFormat};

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
    pub(super) fn new(
        context: &Arc<Context>,
        inputs: usize,
        bands: &[Band],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let &[
            Band {
                outputs, format, ..
            },
        ] = bands
        else {
            return Err(no_kernels());
        };
        assert!(bias.is_none_or(|bias| bias.len() == outputs));
        let weights = Allocation::new(
            context,
            weight_bytes(format, outputs, inputs),
            "the model's weights",
        )?;
        weights.fill(0)?;
        Ok(Self {
            weights,
            format: match format {
                WeightFormat::Float => Format::Float,
                WeightFormat::Int8 => Format::Int8 {
                    scales: Vector::load(context, &vec![0.0; outputs])?,
                },
                WeightFormat::Quantized(_) => return Err(no_kernels()),
            },
            bias: bias.map(|bias| Vector::load(context, bias)).transpose()?,
            outputs,
            inputs,
        })
    }

    pub(super) fn load(&mut self, dtype: Dtype, first: usize, rows: &HostWeight) -> Result<()> {
        let offset = first * row_bytes(rows.format(), self.inputs);
        write_weights(&self.weights, offset, dtype, rows, rows.size()[0])?;
        match (rows, &self.format) {
            (HostWeight::Int8(rows), Format::Int8 { scales }) => scales.write(first, rows.scales()),
            _ => Ok(()),
        }
    }
}

fn no_kernels() -> KernelError {
    KernelError::Unsupported("CUDA has no kernels for these weights".into())
}

fn row_bytes(format: WeightFormat, inputs: usize) -> usize {
    format.bytes(1, inputs).next_multiple_of(16)
}

/// The size of [`Matrix::weights`].
pub(super) fn weight_bytes(format: WeightFormat, outputs: usize, inputs: usize) -> usize {
    padded(outputs) * row_bytes(format, inputs)
}

/// Lays `weight` out as [`Matrix::weights`], from the byte `offset` of `memory` on.
pub(super) fn write_weights(
    memory: &Allocation,
    offset: usize,
    dtype: Dtype,
    weight: &HostWeight,
    height: usize,
) -> Result<()> {
    let [outputs, inputs] = weight.size();
    let size = [height, row_bytes(weight.format(), inputs)];
    match weight {
        HostWeight::Float(parts) => {
            assert!(parts.iter().all(|part| part.columns() == inputs));
            let rows = parts
                .iter()
                .flat_map(|part| (0..part.rows()).map(move |row| (part, row)));
            let mut encoder = Encoder::new(dtype);
            let encode = |(part, row), out: &mut [u16]| encoder.row(part, row, out);
            write_rows(memory, offset, size, rows, encode)
        }
        HostWeight::Quantized(_) => Err(no_kernels()),
        HostWeight::Int8(matrix) => {
            // A product of many rows puts the weights into `dtype` again.
            let largest = matrix.scales().iter().map(|scale| 127.0 * scale);
            check_range(dtype, &largest.collect::<Vec<_>>())?;
            let copy = |row, out: &mut [i8]| {
                out[..inputs].copy_from_slice(matrix.row(row));
                Ok(())
            };
            write_rows(memory, offset, size, 0..outputs, copy)
        }
    }
}

/// `fill` is given each of `rows` in turn, with a padded row of zeros.
fn write_rows<Row, Element: Pod>(
    memory: &Allocation,
    offset: usize,
    [height, row_bytes]: [usize; 2],
    mut rows: impl Iterator<Item = Row>,
    mut fill: impl FnMut(Row, &mut [Element]) -> Result<()>,
) -> Result<()> {
    let stride = row_bytes / size_of::<Element>();
    let (mut piece, piece_rows) = (Vec::new(), UPLOAD_ELEMENTS.div_ceil(stride));
    for first in (0..height).step_by(piece_rows) {
        piece.clear();
        piece.resize(piece_rows.min(height - first) * stride, Element::zeroed());
        for (out, row) in piece.chunks_mut(stride).zip(&mut rows) {
            fill(row, out)?;
        }
        memory.write(offset + first * row_bytes, &piece)?;
    }
    Ok(())
}
