//! A rectangle of a quantised weight as it was read, and its conversion to the kernels' form or to
//! floats.

use std::ops::Range;

use loraloom_kernels::{Code, Dtype, HostMatrix, NO_INPUT, QuantizedMatrix, Scheme};

use super::columns::Plan;
use super::{Encoding, Packed, Part};
use crate::files::TensorFiles;
use crate::model::LoadError;

/// Formats pack up to this many codes in a word, and are read in whole words.
const WORD_CODES: usize = 8;

pub(super) struct Rectangle {
    encoding: Encoding,
    rows: usize,
    inputs: Range<usize>,
    /// Each row starts with the word that has the first of `inputs`.
    codes: Vec<u8>,
    /// The stored groups that `scales` and `zeros` have a column for.
    groups: Range<usize>,
    scales: HostMatrix,
    zeros: Vec<u8>,
}

impl Encoding {
    pub(super) fn scheme(&self, plan: &Plan) -> Scheme {
        Scheme {
            code: self.code,
            group: plan.group,
            scales: self.scales,
            has_zeros: self.has_zeros,
        }
    }
}

impl Rectangle {
    pub(super) fn read(
        files: &TensorFiles,
        packed: &dyn Packed,
        encoding: Encoding,
        [rows, inputs]: [Range<usize>; 2],
    ) -> Result<Self, LoadError> {
        let groups = encoding.groups.covering(&inputs);
        let words = inputs.start - inputs.start % WORD_CODES..inputs.end;
        Ok(Self {
            codes: packed.codes(files, rows.clone(), words)?,
            scales: packed.scales(files, rows.clone(), groups.clone())?,
            zeros: packed.zeros(files, rows.clone(), groups.clone())?,
            rows: rows.len(),
            encoding,
            inputs,
            groups,
        })
    }

    /// The part that holds a value that it cannot, and what is wrong with it.
    pub(super) fn fault(&self) -> Option<(Part, &'static str)> {
        let Encoding {
            code, has_zeros, ..
        } = self.encoding;
        let any_zero = |is_odd: &dyn Fn(u8) -> bool| self.zeros.iter().any(|&zero| is_odd(zero));
        // Folding with no early exit lets the loop vectorise.
        let has_nan = || (self.codes.iter()).fold(false, |any, bits| any | (bits & 0x7f == 0x7f));
        if code == Code::Fp8 && has_nan() {
            Some((Part::Codes, "holds NaN"))
        } else if !self.scales.is_finite() {
            Some((Part::Scales, "holds a scale that is NaN or infinite"))
        } else if !has_zeros && any_zero(&|zero| zero != code.default_zero()) {
            let fault = "has zero points off the middle, but the config calls the weight symmetric (if it is not, set `sym` or `symmetric` to false)";
            Some((Part::Zeros, fault))
        } else if code == Code::Int4 && any_zero(&|zero| zero > 15) {
            Some((Part::Zeros, "has a zero point that does not fit 4 bits"))
        } else {
            None
        }
    }

    pub(super) fn into_matrix(mut self, plan: &Plan) -> QuantizedMatrix {
        let scheme = self.encoding.scheme(plan);
        let columns = plan.order.as_ref().map_or(self.inputs.len(), |it| it.len());
        let is_as_read = plan.order.is_none()
            && self.inputs.start.is_multiple_of(WORD_CODES)
            && self.codes.len() * 8 == self.rows * columns * scheme.code.bits();
        let codes = match is_as_read {
            true => std::mem::take(&mut self.codes),
            false => self.arranged_codes(plan, columns),
        };
        let scales = self.by_source(self.scales.bytes(), plan);
        let scales = HostMatrix::new(scheme.scales, self.rows, plan.sources.len(), scales);
        let zeros = match scheme.has_zeros {
            true => self.by_source(&self.zeros, plan),
            false => Vec::new(),
        };
        QuantizedMatrix::new(scheme, columns, codes, scales, zeros)
    }

    fn arranged_codes(&self, plan: &Plan, columns: usize) -> Vec<u8> {
        let (code, width) = (self.encoding.code, self.inputs.len());
        // A column that has no input takes the 0 that follows the row's codes.
        let position = |&input: &u32| {
            if input == NO_INPUT {
                width
            } else {
                input as usize
            }
        };
        let mut positions = match &plan.order {
            Some(order) => Vec::from_iter(order.iter().map(position)),
            None => Vec::from_iter(0..width),
        };
        positions.resize(code.row_bytes(columns) * 8 / code.bits(), width);
        let mut arranged = Vec::with_capacity(self.rows * code.row_bytes(columns));
        let mut buffer = Vec::new();
        for row in 0..self.rows {
            let codes = self.spread_row(row, &mut buffer);
            match code.bits() {
                4 => {
                    let pairs = positions.as_chunks().0.iter();
                    arranged.extend(pairs.map(|&[low, high]| codes[low] | codes[high] << 4));
                }
                _ => arranged.extend(positions.iter().map(|&at| codes[at])),
            }
        }
        arranged
    }

    /// The codes of one row's inputs, a byte for each, and then a 0.
    fn spread_row<'a>(&self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let stride = self.codes.len() / self.rows;
        let packed = &self.codes[row * stride..][..stride];
        buffer.clear();
        if self.encoding.code.bits() == 4 {
            buffer.resize(2 * stride, 0);
            for (pair, byte) in buffer.as_chunks_mut().0.iter_mut().zip(packed) {
                *pair = [byte & 0xf, byte >> 4];
            }
        } else {
            buffer.extend_from_slice(packed);
        }
        let skipped = self.inputs.start % WORD_CODES;
        buffer.truncate(skipped + self.inputs.len());
        buffer.push(0);
        &buffer[skipped..]
    }

    /// `table` has an element for each row and stored group. The result has one for each row and group
    /// of `plan`.
    fn by_source(&self, table: &[u8], plan: &Plan) -> Vec<u8> {
        if plan.sources.iter().copied().eq(self.groups.clone()) {
            return table.into();
        }
        let size = table.len() / (self.rows * self.groups.len());
        let mut picked = Vec::with_capacity(self.rows * plan.sources.len() * size);
        for row in table.chunks(size * self.groups.len()) {
            for source in &plan.sources {
                picked.extend_from_slice(&row[(source - self.groups.start) * size..][..size]);
            }
        }
        picked
    }

    /// In f32, with the inputs in their own order.
    pub(super) fn unpack(&self) -> HostMatrix {
        let (Encoding { code, groups, .. }, count) = (&self.encoding, self.groups.len());
        let last_code = u8::MAX >> (8 - code.bits());
        let values: [f32; 256] = std::array::from_fn(|bits| code.value(bits as u8 & last_code));
        let group_of = (self.inputs.clone()).map(|input| groups.of(input) - self.groups.start);
        let group_of = Vec::from_iter(group_of);
        let mut weights = Vec::with_capacity(self.rows * self.inputs.len());
        let mut buffer = Vec::new();
        for row in 0..self.rows {
            let zero = |group: usize| self.zeros.get(row * count + group).copied();
            let zeros =
                (0..count).map(|group| f32::from(zero(group).unwrap_or(code.default_zero())));
            let by_group = Vec::from_iter(self.scales.row(row).zip(zeros));
            let codes = self.spread_row(row, &mut buffer);
            weights.extend(codes.iter().zip(&group_of).map(|(&bits, &group)| {
                let (scale, zero) = by_group[group];
                (scale * (values[usize::from(bits)] - zero)).to_le_bytes()
            }));
        }
        HostMatrix::new(
            Dtype::F32,
            self.rows,
            self.inputs.len(),
            weights.into_flattened(),
        )
    }
}
