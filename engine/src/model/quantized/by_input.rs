//! What AWQ and GPTQ share: tensors with a column for each output, and codes in 32-bit words.

use std::ops::Range;

use loraloom_kernels::{Code, Dtype, HostMatrix};
use safetensors::Dtype::I32;

use super::parts::FLOATS;
use super::{Groups, Part, Parts};
use crate::files::{Block, TensorFiles, TensorInfo};
use crate::model::{CheckpointError, LoadError};

pub(super) type Word = [u8; 4];

/// `scales` and `qzeros`, which have a row for each group.
pub(super) struct GroupTables {
    scales: TensorInfo,
    /// A word has the zero points of neighbouring outputs.
    zeros: TensorInfo,
    per_word: usize,
    group: usize,
    inputs: usize,
}

impl GroupTables {
    pub(super) fn take(
        parts: &mut Parts,
        code: Code,
        group: usize,
    ) -> Result<Self, CheckpointError> {
        let (groups, per_word) = (parts.inputs.div_ceil(group), 32 / code.bits());
        let outputs = parts.rows();
        Ok(Self {
            scales: parts.take(Part::Scales, FLOATS, &[groups, outputs])?,
            zeros: parts.take(Part::Zeros, &[I32], &[groups, outputs.div_ceil(per_word)])?,
            per_word,
            group,
            inputs: parts.inputs,
        })
    }

    pub(super) fn scale_dtype(&self) -> Dtype {
        self.scales.float_dtype().expect("`take` checks it")
    }

    pub(super) fn groups(&self) -> Groups {
        Groups::in_runs(self.group, self.inputs)
    }

    /// `[outputs, groups]`
    pub(super) fn scales(
        &self,
        files: &TensorFiles,
        outputs: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let name = &self.scales.name;
        Ok(files
            .of(name)
            .read_floats(name, groups, outputs)?
            .transposed())
    }

    /// `[outputs, groups]`. `pick` gives the zero point of a word's first, second… output.
    pub(super) fn zeros(
        &self,
        files: &TensorFiles,
        outputs: Range<usize>,
        groups: Range<usize>,
        pick: impl Fn(u32, usize) -> u8,
    ) -> Result<Vec<u8>, LoadError> {
        let columns = outputs.start / self.per_word..outputs.end.div_ceil(self.per_word);
        let mut zeros = Vec::with_capacity(outputs.len() * groups.len());
        let words = read_words(files, &self.zeros, groups, columns.clone())?;
        for output in outputs {
            let column = words.as_chunks().0[output / self.per_word - columns.start..].iter();
            let (column, index) = (column.step_by(columns.len()), output % self.per_word);
            zeros.extend(column.map(|&word| pick(u32::from_le_bytes(word), index)));
        }
        Ok(zeros)
    }
}

/// A rectangle of a matrix of words.
pub(super) fn read_words(
    files: &TensorFiles,
    tensor: &TensorInfo,
    rows: Range<usize>,
    columns: Range<usize>,
) -> Result<Vec<u8>, LoadError> {
    let size = size_of::<Word>();
    let block = Block {
        stride: tensor.shape[1] * size,
        rows,
        bytes: columns.start * size..columns.end * size,
    };
    Ok(files.read(tensor, &block)?)
}

/// Each of these `columns` of a matrix that is `width` words wide, as a row.
pub(super) fn columns_as_rows(words: &[Word], width: usize, columns: &[usize]) -> Vec<u8> {
    /// The words of a cache line, which is then written in one go.
    const TILE: usize = 16;
    let height = words.len() / width;
    let mut rows = vec![Word::default(); columns.len() * height];
    for (index, tile) in words.chunks(TILE * width).enumerate() {
        for (row, &column) in rows.chunks_mut(height).zip(columns) {
            for (word, stored) in row[index * TILE..].iter_mut().zip(tile.chunks_exact(width)) {
                *word = stored[column];
            }
        }
    }
    rows.into_flattened()
}
