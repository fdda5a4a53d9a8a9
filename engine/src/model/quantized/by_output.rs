//! Weights that are stored as they are in floats, with a row of codes for each output.

use std::ops::Range;

use loraloom_kernels::{Code, Dtype, HostMatrix};

use super::scale_grid::ScaleGrid;
use super::{Encoding, Groups, Packed, Parts, damaged};
use crate::files::{Block, TensorFiles, TensorInfo};
use crate::model::LoadError;

type Result<T> = std::result::Result<T, LoadError>;

pub(super) struct ByOutput {
    code: Code,
    inputs: usize,
    /// The bytes of a row of `codes`.
    stride: usize,
    /// I8 holds signed integers. Any other type holds codes as the kernels take them.
    codes: TensorInfo,
    scales: TensorInfo,
    pub(super) grid: ScaleGrid,
    /// Multiplies each stored scale.
    pub(super) scale_factor: Option<f32>,
    /// A signed byte for each scale, or else in I32 the codes of neighbouring outputs.
    pub(super) zeros: Option<TensorInfo>,
    pub(super) has_zeros: bool,
    pub(super) group_numbers: Option<TensorInfo>,
    pub(super) is_activation_order: bool,
    /// A few integers that describe the weight, and the values that they must have.
    pub(super) description: Option<(TensorInfo, Vec<i64>)>,
}

impl ByOutput {
    /// With no zero points, and with groups in runs.
    pub(super) fn new(
        parts: &Parts,
        code: Code,
        codes: TensorInfo,
        (scales, grid): (TensorInfo, ScaleGrid),
    ) -> Self {
        Self {
            code,
            inputs: parts.inputs,
            stride: codes.bytes() / parts.rows(),
            codes,
            scales,
            grid,
            scale_factor: None,
            zeros: None,
            has_zeros: false,
            group_numbers: None,
            is_activation_order: false,
            description: None,
        }
    }

    fn packed_zeros(
        &self,
        files: &TensorFiles,
        zeros: &TensorInfo,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<Vec<u8>> {
        let (bits, width) = (self.code.bits(), groups.len());
        let (per_word, mask) = (32 / bits, u8::MAX >> (8 - bits));
        let height = self.grid.shape()[0].div_ceil(per_word);
        let places = Vec::from_iter(rows.map(|row| self.grid.locate(row)));
        let word_rows = (places.iter()).map(|(matrix, output)| matrix * height + output / per_word);
        let words = (self.grid).read_rows(files, zeros, &Vec::from_iter(word_rows), groups)?;
        let mut unpacked = Vec::with_capacity(places.len() * width);
        for ((_, output), words) in places.iter().zip(words.as_chunks().0.chunks(width)) {
            let shift = output % per_word * bits;
            unpacked.extend(
                words
                    .iter()
                    .map(|&word| (u32::from_le_bytes(word) >> shift) as u8 & mask),
            );
        }
        Ok(unpacked)
    }
}

impl Packed for ByOutput {
    fn encoding(&self, files: &TensorFiles) -> Result<Encoding> {
        if let Some((tensor, needed)) = &self.description
            && let found = files.read_integers(tensor)?
            && found != *needed
        {
            return Err(damaged(tensor, format!("holds {found:?}, but needs {needed:?}")).into());
        }
        let groups = Groups::in_runs(self.grid.group, self.inputs);
        Ok(Encoding {
            code: self.code,
            scales: match self.scale_factor {
                Some(_) => Dtype::F32,
                None => self.scales.float_dtype().unwrap_or(Dtype::Bf16),
            },
            has_zeros: self.has_zeros,
            groups: groups.numbered(
                files,
                self.group_numbers.as_ref(),
                self.is_activation_order,
            )?,
        })
    }

    fn codes(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<u8>> {
        let block = Block {
            stride: self.stride,
            rows,
            bytes: self.code.row_bytes(columns.start)..self.code.row_bytes(columns.end),
        };
        let mut codes = files.read(&self.codes, &block)?;
        if self.codes.dtype == safetensors::Dtype::I8 {
            codes.iter_mut().for_each(|code| *code ^= 0x80);
        }
        Ok(codes)
    }

    fn scales(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix> {
        let (height, width) = (rows.len(), groups.len());
        let bytes = self.grid.read(files, &self.scales, rows, groups)?;
        let scales = match self.scales.float_dtype() {
            Some(dtype) => HostMatrix::new(dtype, height, width, bytes),
            None => {
                let powers = Vec::from_iter(bytes.into_iter().map(power_of_two));
                HostMatrix::new(Dtype::Bf16, height, width, powers.into_flattened())
            }
        };
        Ok(match self.scale_factor {
            Some(factor) => scales.scaled_by_row(&vec![factor; height]),
            None => scales,
        })
    }

    fn zeros(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<Vec<u8>> {
        match &self.zeros {
            None => Ok(Vec::new()),
            Some(zeros) if zeros.element_bytes() == 1 => {
                let signed = self.grid.read(files, zeros, rows, groups)?.into_iter();
                Ok(Vec::from_iter(
                    signed.map(|it| it.wrapping_add(self.code.default_zero())),
                ))
            }
            Some(zeros) => self.packed_zeros(files, zeros, rows, groups),
        }
    }
}

/// 2 to the power of `exponent − 127`, in bf16, which has the same bias. 255 stands for NaN, and
/// becomes infinity.
fn power_of_two(exponent: u8) -> [u8; 2] {
    let bits = match exponent {
        // A subnormal.
        0 => 0x40,
        _ => u16::from(exponent) << 7,
    };
    bits.to_le_bytes()
}
