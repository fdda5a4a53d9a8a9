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
        // Eight inputs' words become one row, with a word of those inputs for each output.
        let (stored, mut row) = (stored.as_chunks_mut().0, Vec::with_capacity(8 * width));
        for inputs in stored.chunks_exact_mut(8 * width) {
            row.clear();
            for column in 0..width {
                let word = |input: usize| u32::from_le_bytes(inputs[input * width + column]);
                let by_nibble = transpose_nibbles(std::array::from_fn(word));
                row.extend(NIBBLES.map(|nibble| by_nibble[nibble].to_le_bytes()));
            }
            inputs.copy_from_slice(&row);
        }
        Ok(columns_as_rows(
            stored,
            8 * width,
            skipped..skipped + rows.len(),
        ))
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

/// Nibble `j` of word `i` becomes nibble `i` of word `j`. Each round swaps the two corners that lie
/// off the diagonal, in squares of 8, 4 and 2 nibbles.
fn transpose_nibbles(mut words: [u32; 8]) -> [u32; 8] {
    for (half, mask) in [(4, 0x0000_ffff), (2, 0x00ff_00ff), (1, 0x0f0f_0f0f)] {
        for upper in 0..8 {
            if upper & half == 0 {
                let difference = (words[upper] >> (4 * half) ^ words[upper | half]) & mask;
                words[upper] ^= difference << (4 * half);
                words[upper | half] ^= difference;
            }
        }
    }
    words
}
