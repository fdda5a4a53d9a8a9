//! The formats in which a back end can hold a linear layer's weight.
//!
//! A format changes only the base product `W x`. An adapter's update is added to that product by
//! kernels of its own, which read activations that no format has rounded.

use std::fmt;

use crate::{HostMatrix, Int8Matrix};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WeightFormat {
    /// The back end's 16-bit floats: bf16 or f16.
    Float,
    /// One byte for each weight, and a scale for each output.
    Int8,
}

impl WeightFormat {
    /// The memory that a matrix takes once it is loaded, apart from padding and per-output vectors.
    pub fn bytes(self, outputs: usize, inputs: usize) -> usize {
        match self {
            Self::Float => 2 * outputs * inputs,
            Self::Int8 => outputs * inputs,
        }
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float => "16-bit",
            Self::Int8 => "int8",
        })
    }
}

/// An `[outputs, inputs]` weight in host memory, with a variant for each [`WeightFormat`].
#[derive(Debug, Clone)]
pub enum HostWeight {
    /// Matrices with equal column counts, which the back end stacks.
    Float(Vec<HostMatrix>),
    Int8(Int8Matrix),
}

impl HostWeight {
    pub(crate) fn format(&self) -> WeightFormat {
        match self {
            Self::Float(_) => WeightFormat::Float,
            Self::Int8(_) => WeightFormat::Int8,
        }
    }

    /// `[outputs, inputs]`
    pub(crate) fn size(&self) -> [usize; 2] {
        match self {
            Self::Float(parts) => [parts.iter().map(HostMatrix::rows).sum(), parts[0].columns()],
            Self::Int8(matrix) => [matrix.rows(), matrix.columns()],
        }
    }
}

impl From<HostMatrix> for HostWeight {
    fn from(matrix: HostMatrix) -> Self {
        Self::Float(vec![matrix])
    }
}
