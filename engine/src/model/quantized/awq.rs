//! `awq`, in its `gemm` layout: a word has one input's 4-bit codes for 8 outputs.

use std::ops::Range;

use loraloom_kernels::{Code, HostMatrix};
use safetensors::Dtype;

use super::by_input::{GroupTables, Word, columns_as_rows, read_words};
use super::names::Spelling;
use super::settings::{choice, group_size, unsupported};
use super::{Encoding, Format, Packed, Part, Parts};
use crate::files::{TensorFiles, TensorInfo};
use crate::model::fields::{self, Fields};
use crate::model::{CheckpointError, LoadError};

pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Codes, ".qweight", ".weight"),
    (Part::Scales, ".scales", ".weight"),
    (Part::Zeros, ".qzeros", ".weight"),
];

/// The end of the name of a tensor that AWQ adds to some activations.
pub(super) const ACTIVATION_DIVISORS: &str = ".act.scales";

/// For each of a word's outputs, the nibble that has it.
const NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

#[derive(Debug)]
pub(super) struct Awq {
    group: usize,
}

impl Awq {
    pub(super) fn read(settings: &Fields) -> fields::Result<Self> {
        for field in ["version", "format", "checkpoint_format"] {
            choice(settings, field, &["gemm"])?;
        }
        choice(settings, "pack_dtype", &["int32"])?;
        if let Some(backend @ "llm-awq") = settings.get::<String>("backend")?.as_deref() {
            return Err(unsupported("backend", backend, &["autoawq"]));
        }
        for field in ["bits", "w_bit"] {
            if let Some(bits) = settings.get::<i64>(field)?.filter(|&bits| bits != 4) {
                return Err(unsupported(field, bits, &["4"]));
            }
        }
        let group = group_size(settings, "group_size")?.or(group_size(settings, "q_group_size")?);
        Ok(Self {
            group: group.unwrap_or(128),
        })
    }
}

impl Format for Awq {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        let shape = [parts.inputs, parts.rows().div_ceil(8)];
        Ok(Box::new(Weight {
            codes: parts.take(Part::Codes, &[Dtype::I32], &shape)?,
            tables: GroupTables::take(parts, Code::Int4, self.group)?,
        }))
    }
}

struct Weight {
    codes: TensorInfo,
    tables: GroupTables,
}

impl Packed for Weight {
    fn encoding(&self, _: &TensorFiles) -> Result<Encoding, LoadError> {
        Ok(Encoding {
            code: Code::Int4,
            scales: self.tables.scale_dtype(),
            has_zeros: true,
            groups: self.tables.groups(),
        })
    }

    fn codes(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let words = rows.start / 8..rows.end.div_ceil(8);
        let (width, skipped) = (words.len(), rows.start % 8);
        let mut stored = read_words(files, &self.codes, columns.clone(), words)?;
        stored.resize(
            columns.len().next_multiple_of(8) * width * size_of::<Word>(),
            0,
        );
        let stored = stored.as_chunks_mut().0;
        for inputs in stored.chunks_exact_mut(8 * width) {
            transpose_nibbles(inputs, width);
        }
        // Each 8 rows, seen as one, now have a word of those 8 inputs for every output.
        let outputs = skipped..skipped + rows.len();
        let columns = Vec::from_iter(outputs.map(|at| NIBBLES[at % 8] * width + at / 8));
        Ok(columns_as_rows(stored, 8 * width, &columns))
    }

    fn scales(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        self.tables.scales(files, rows, groups)
    }

    fn zeros(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let pick = |word: u32, output: usize| (word >> (4 * NIBBLES[output])) as u8 & 0xf;
        self.tables.zeros(files, rows, groups, pick)
    }
}

/// In each column of 8 `rows`, nibble `j` of row `i` becomes nibble `i` of row `j`. Each round swaps
/// the two corners that lie off the diagonal, in squares of 8, 4 and 2 nibbles.
fn transpose_nibbles(rows: &mut [Word], width: usize) {
    for (half, mask) in [(4, 0x0000_ffff), (2, 0x00ff_00ff), (1, 0x0f0f_0f0f)] {
        for square in rows.chunks_exact_mut(2 * half * width) {
            let (upper, lower) = square.split_at_mut(half * width);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let (a, b) = (u32::from_le_bytes(*upper), u32::from_le_bytes(*lower));
                let difference = ((a >> (4 * half)) ^ b) & mask;
                *upper = (a ^ (difference << (4 * half))).to_le_bytes();
                *lower = (b ^ difference).to_le_bytes();
            }
        }
    }
}
