//! Scales that are laid out as their weight is, each for a block of its rows and columns.

use std::ops::Range;

use safetensors::Dtype;

use super::{Part, Parts};
use crate::files::{Block, TensorFiles, TensorInfo};
use crate::model::{CheckpointError, LoadError};

/// Scales of floats may also be powers of two, of which only the exponent is stored.
pub(super) const FLOATS_OR_EXPONENTS: &[Dtype] = &[
    Dtype::BF16,
    Dtype::F16,
    Dtype::F32,
    Dtype::F8_E8M0,
    Dtype::U8,
];

#[derive(Clone)]
pub(super) struct ScaleGrid {
    /// Of one matrix.
    outputs: usize,
    inputs: usize,
    heights: Heights,
    /// The inputs that share a scale.
    pub(super) group: usize,
}

/// The rows that share a scale.
#[derive(Clone)]
enum Heights {
    /// A matrix's last block may be lower.
    Equal(usize),
    /// Those of each fused projection.
    Each(Vec<usize>),
}

impl ScaleGrid {
    pub(super) fn blocks(parts: &Parts, [height, group]: [usize; 2]) -> Self {
        Self {
            outputs: parts.outputs,
            inputs: parts.inputs,
            heights: Heights::Equal(height),
            group,
        }
    }

    pub(super) fn by_row(parts: &Parts) -> Self {
        Self::blocks(parts, [1, parts.inputs])
    }

    /// One scale for a matrix, or else one for each projection that it fuses.
    pub(super) fn by_tensor(parts: &Parts) -> Vec<Self> {
        let whole = Self::blocks(parts, [parts.outputs, parts.inputs]);
        let fused = (!parts.fused_outputs.is_empty()).then(|| Self {
            heights: Heights::Each(parts.fused_outputs.into()),
            ..whole.clone()
        });
        [whole].into_iter().chain(fused).collect()
    }

    /// Takes the scales from `parts`, with the first of `grids` that has their shape.
    pub(super) fn take(
        parts: &mut Parts,
        dtypes: &[Dtype],
        grids: &[Self],
    ) -> Result<(TensorInfo, Self), CheckpointError> {
        let scales = parts.take_any_shape(Part::Scales, dtypes)?;
        // One scale is saved as `[]`, `[1]` or `[1, 1]`, and one for each row in two ways.
        let trimmed = |shape: &[usize]| {
            let length = shape
                .iter()
                .rposition(|&it| it != 1)
                .map_or(0, |last| last + 1);
            shape[..length].to_vec()
        };
        let fits = |grid: &&Self| trimmed(&parts.stacked(&grid.shape())) == trimmed(&scales.shape);
        match grids.iter().find(fits) {
            Some(grid) => Ok((scales, grid.clone())),
            None => Err(CheckpointError::WrongShape {
                tensor: scales.name,
                found: scales.shape,
                expected: parts.stacked(&grids[0].shape()),
            }),
        }
    }

    /// Of one matrix's scales.
    pub(super) fn shape(&self) -> [usize; 2] {
        let rows = match &self.heights {
            Heights::Equal(height) => self.outputs.div_ceil(*height),
            Heights::Each(heights) => heights.len(),
        };
        [rows, self.inputs.div_ceil(self.group)]
    }

    /// The matrix that has a stack's `row`, and the row of that matrix's scales that serves it.
    pub(super) fn locate(&self, row: usize) -> (usize, usize) {
        let output = row % self.outputs;
        let block = match &self.heights {
            Heights::Equal(height) => output / height,
            Heights::Each(heights) => {
                let ends = (1..heights.len()).map(|count| heights[..count].iter().sum::<usize>());
                ends.filter(|&end| end <= output).count()
            }
        };
        (row / self.outputs, block)
    }

    /// The elements of `tensor`, which is laid out like this, for each of `rows` and `groups`.
    pub(super) fn read(
        &self,
        files: &TensorFiles,
        tensor: &TensorInfo,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let height = self.shape()[0];
        let rows = rows.map(|row| self.locate(row));
        let rows = Vec::from_iter(rows.map(|(matrix, block)| matrix * height + block));
        self.read_rows(files, tensor, &rows, groups)
    }

    /// These `groups` of each of `rows` of `tensor`. The rows ascend, and may repeat.
    pub(super) fn read_rows(
        &self,
        files: &TensorFiles,
        tensor: &TensorInfo,
        rows: &[usize],
        groups: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let size = tensor.element_bytes();
        let block = Block {
            stride: self.shape()[1] * size,
            rows: rows[0]..rows[rows.len() - 1] + 1,
            bytes: groups.start * size..groups.end * size,
        };
        let (stored, width) = (files.read(tensor, &block)?, block.bytes.len());
        let row = |row: &usize| &stored[(row - rows[0]) * width..][..width];
        Ok(Vec::from_iter(rows.iter().map(row)).concat())
    }
}
