//! The formats in which a back end can hold a linear layer's weight.
//!
//! A format changes only the base product `W x`. An adapter's update is added to that product by
//! kernels of its own, which read activations that no format has rounded.

use std::fmt;
use std::sync::Arc;

use crate::{HostMatrix, Int8Matrix, QuantizedMatrix, Scheme};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WeightFormat {
    /// The back end's 16-bit floats: bf16 or f16.
    Float,
    /// One byte for each weight, and a scale for each output. A back end may round the activations
    /// to 8 bits too.
    Int8,
    /// Codes that are unpacked in registers. Activations stay at least as exact as 16-bit floats.
    Quantized(Scheme),
}

impl WeightFormat {
    /// The memory that a matrix takes once it is loaded, apart from padding and its bias.
    pub fn bytes(self, outputs: usize, columns: usize) -> usize {
        match self {
            Self::Float => 2 * outputs * columns,
            Self::Int8 => outputs * columns,
            Self::Quantized(scheme) => outputs * scheme.row_bytes(columns),
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float => f.write_str("16-bit"),
            Self::Int8 => f.write_str("int8"),
            Self::Quantized(scheme) => scheme.code.fmt(f),
        }
    }
}

/// For each column of a quantised weight, the input that it multiplies, or [`NO_INPUT`]. It brings
/// together the inputs of a group that lie apart, as GPTQ's activation order leaves them.
pub type Order = Arc<[u32]>;

/// In an [`Order`], a column that only fills up its group. Its code must have no effect.
pub const NO_INPUT: u32 = u32::MAX;

/// Neighbouring outputs of a matrix that are held in one way. A fused matrix has several bands
/// where a checkpoint quantises its modules differently.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Band {
    pub outputs: usize,
    pub format: WeightFormat,
    /// With `None`, column `i` multiplies input `i`.
    pub order: Option<Order>,
}

impl Band {
    /// In a matrix that has `inputs`.
    pub fn columns(&self, inputs: usize) -> usize {
        self.order.as_ref().map_or(inputs, |order| order.len())
    }
}

/// Rows of a weight in host memory, with a variant for each [`WeightFormat`].
#[derive(Debug, Clone)]
pub enum HostWeight {
    /// Matrices with equal column counts, which the back end stacks.
    Float(Vec<HostMatrix>),
    Int8(Int8Matrix),
    Quantized(QuantizedMatrix),
}

impl HostWeight {
    pub(crate) fn format(&self) -> WeightFormat {
        match self {
            Self::Float(_) => WeightFormat::Float,
            Self::Int8(_) => WeightFormat::Int8,
            Self::Quantized(matrix) => WeightFormat::Quantized(matrix.scheme()),
        }
    }

    /// `[rows, columns]`
    pub(crate) fn size(&self) -> [usize; 2] {
        match self {
            Self::Float(parts) => [parts.iter().map(HostMatrix::rows).sum(), parts[0].columns()],
            Self::Int8(matrix) => [matrix.rows(), matrix.columns()],
            Self::Quantized(matrix) => [matrix.rows(), matrix.columns()],
        }
    }

    /// Adds rows of the same format and width.
    pub fn append(&mut self, below: Self) {
        match (self, below) {
            (Self::Float(parts), Self::Float(below)) => parts.extend(below),
            (Self::Int8(matrix), Self::Int8(below)) => matrix.append(below),
            (Self::Quantized(matrix), Self::Quantized(below)) => matrix.append(below),
            _ => panic!("rows of two formats"),
        }
    }
}

impl From<HostMatrix> for HostWeight {
    fn from(matrix: HostMatrix) -> Self {
        Self::Float(vec![matrix])
    }
}
