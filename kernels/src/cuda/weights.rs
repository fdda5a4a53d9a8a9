//! Matrices of one shape and format on the device: a band of a matrix, or a whole stack.

use super::Cuda;
use super::memory::Allocation;
use super::quantized::{INT8_ROWS, QuantizedWeights, from_int8};
use super::tensor::{Encoder, padded};
use crate::error::Result;
use crate::{Dtype, HostMatrix, HostWeight, Order, WeightFormat};

/// A matrix goes up in pieces of about this many elements, so the host holds no second copy of it.
const UPLOAD_ELEMENTS: usize = 8 << 20;

pub(super) enum Weights {
    Float(FloatWeights),
    Quantized(QuantizedWeights),
}

impl Weights {
    /// `shape` is `[matrices, outputs, inputs]`. `orders` is empty, or has one for each matrix.
    /// Outputs that are never loaded give zeros.
    pub(super) fn new(
        cuda: &Cuda,
        format: WeightFormat,
        shape: [usize; 3],
        orders: &[Order],
    ) -> Result<Self> {
        let scheme = match format {
            WeightFormat::Float => {
                assert!(orders.is_empty());
                return FloatWeights::new(cuda, shape).map(Self::Float);
            }
            WeightFormat::Int8 => INT8_ROWS,
            WeightFormat::Quantized(scheme) => scheme,
        };
        QuantizedWeights::new(cuda, scheme, shape, orders).map(Self::Quantized)
    }

    /// Loads `rows` as the outputs from `first` on of the matrix `index`.
    pub(super) fn load(&mut self, index: usize, first: usize, rows: &HostWeight) -> Result<()> {
        match (self, rows) {
            (Self::Float(weights), HostWeight::Float(parts)) => weights.load(index, first, parts),
            (Self::Quantized(weights), HostWeight::Quantized(rows)) => {
                weights.load(index, first, rows)
            }
            (Self::Quantized(weights), HostWeight::Int8(rows)) => {
                weights.load(index, first, &from_int8(rows))
            }
            _ => panic!("rows of another format"),
        }
    }
}

pub(super) struct FloatWeights {
    /// Each matrix is row-major, with zeros up to a multiple of 8 rows and columns.
    pub memory: Allocation,
    dtype: Dtype,
    outputs: usize,
    inputs: usize,
}

impl FloatWeights {
    fn new(cuda: &Cuda, [count, outputs, inputs]: [usize; 3]) -> Result<Self> {
        let bytes = count * padded(outputs) * padded(inputs) * size_of::<u16>();
        let memory = Allocation::new(&cuda.context, bytes, "the model's weights")?;
        memory.fill(0)?;
        Ok(Self {
            memory,
            dtype: cuda.dtype,
            outputs,
            inputs,
        })
    }

    fn load(&self, index: usize, first: usize, parts: &[HostMatrix]) -> Result<()> {
        let stride = padded(self.inputs);
        let piece_rows = UPLOAD_ELEMENTS.div_ceil(stride);
        let mut offset = (index * padded(self.outputs) + first) * stride * size_of::<u16>();
        let (mut encoder, mut piece) = (Encoder::new(self.dtype), Vec::new());
        for part in parts {
            assert_eq!(part.columns(), self.inputs);
            for start in (0..part.rows()).step_by(piece_rows) {
                piece.resize(piece_rows.min(part.rows() - start) * stride, 0);
                for (row, out) in (start..).zip(piece.chunks_mut(stride)) {
                    encoder.row(part, row, out)?;
                }
                self.memory.write(offset, &piece)?;
                offset += size_of_val(&piece[..]);
            }
        }
        Ok(())
    }
}
