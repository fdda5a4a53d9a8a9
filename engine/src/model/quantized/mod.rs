//! Checkpoints that store their weights quantised.
//!
//! Each format's file reads its config into a [`Format`], and lists how its tensors are spelled. The
//! format checks one weight's tensors, and gives a [`Packed`], which reads any rectangle of them.
//! The rest is shared: `columns` arranges a slice's inputs in groups that the kernels take, and
//! `rectangle` converts what was read to codes in that arrangement, or to floats.
//!
//! Invariants:
//! - Conversion loses nothing: a weight keeps its code, its scale and its zero point.
//! - A weight's tensors say whether it is quantised. The config's lists of skipped modules do not.

mod awq;
mod bitsandbytes;
mod by_input;
mod by_output;
mod columns;
mod compressed_tensors;
mod config;
mod fp8;
mod gptq;
mod mxfp4;
mod names;
mod parts;
mod rectangle;
mod scale_grid;
mod settings;
#[cfg(test)]
mod tests;
mod weight;

use std::fmt::Debug;
use std::ops::Range;

use loraloom_kernels::{Code, Dtype, HostMatrix};

use super::{CheckpointError, LoadError};
use crate::files::{TensorFiles, TensorInfo};
use columns::Groups;
pub(super) use config::QuantConfig;
pub use config::{QUANT_CONFIG_FILES, QuantMethod};
pub(crate) use names::{Part, part_of};
pub(super) use names::{WeightNames, explain_unused, refuse_bare_codes};
use parts::Parts;
pub(super) use parts::Place;
pub(super) use weight::QuantizedWeight;

/// A format, with the settings of one checkpoint.
trait Format: Debug + Send + Sync {
    /// Checks the types and shapes of one weight's tensors. It takes those that it reads from `parts`.
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError>;

    /// Whether experts that are `[experts, inputs, outputs]` as floats are packed with a row for each
    /// output all the same.
    fn transposes_experts(&self) -> bool {
        false
    }
}

/// A quantised weight in its files, seen as a matrix. The matrices of a stack follow one another.
///
/// No range that it is given is empty.
trait Packed: Send + Sync {
    fn encoding(&self, files: &TensorFiles) -> Result<Encoding, LoadError>;

    /// Equally long rows of codes, of which the first in a byte is the low half. A row may go on past
    /// `columns`, which start at a multiple of 8.
    fn codes(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<u8>, LoadError>;

    /// `[rows, groups]`
    fn scales(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix, LoadError>;

    /// `[rows, groups]`, or nothing where no zero points are stored.
    fn zeros(
        &self,
        _files: &TensorFiles,
        _rows: Range<usize>,
        _groups: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        Ok(Vec::new())
    }
}

/// What a weight's codes mean.
struct Encoding {
    code: Code,
    scales: Dtype,
    /// Otherwise any zero points that are stored must be the code's default.
    has_zeros: bool,
    groups: Groups,
}

fn damaged(tensor: &TensorInfo, fault: impl Into<String>) -> CheckpointError {
    CheckpointError::Damaged {
        tensor: tensor.name.clone(),
        fault: fault.into(),
    }
}
