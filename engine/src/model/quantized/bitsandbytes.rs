//! `bitsandbytes`: NF4 or FP4 codes in one long run, with a scale for each block of it; or int8 with
//! a scale for each row.

use std::num::NonZeroUsize;
use std::ops::Range;

use loraloom_kernels::{Code, HostMatrix};
use safetensors::Dtype;
use serde::Deserialize;

use super::by_output::ByOutput;
use super::columns::greatest_common_divisor;
use super::names::Spelling;
use super::parts::FLOATS;
use super::scale_grid::ScaleGrid;
use super::settings::choice;
use super::{Encoding, Format, Groups, Packed, Part, Parts, damaged};
use crate::files::{Block, TensorFiles, TensorInfo, type_fault};
use crate::model::fields::{self, Fields};
use crate::model::stored_weights::check_shape;
use crate::model::{CheckpointError, LoadError};

pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Scales, ".absmax", ""),
    (Part::CodeValues, ".quant_map", ""),
    (Part::NestedScales, ".nested_absmax", ""),
    (Part::NestedValues, ".nested_quant_map", ""),
    (Part::Description, ".quant_state.bitsandbytes__nf4", ""),
    (Part::Description, ".quant_state.bitsandbytes__fp4", ""),
    (Part::Scales, ".SCB", ".weight"),
    (Part::Description, ".weight_format", ".weight"),
];

/// A real one has about 170.
const MAX_STATE_BYTES: usize = 4096;

/// Each weight states all that is needed to read it.
#[derive(Debug)]
pub(super) struct Bitsandbytes;

impl Bitsandbytes {
    pub(super) fn read(settings: &Fields) -> fields::Result<Self> {
        choice(settings, "bnb_4bit_quant_type", &["nf4", "fp4"])?;
        Ok(Self)
    }
}

impl Format for Bitsandbytes {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        Ok(match parts.peek(Part::Scales) {
            Some(scales) if scales.name.ends_with(".SCB") => Box::new(open_int8(parts)?),
            _ => Box::new(FourBits::open(parts)?),
        })
    }
}

fn open_int8(parts: &mut Parts) -> Result<ByOutput, CheckpointError> {
    let shape = parts.stacked(&[parts.outputs, parts.inputs]);
    let codes = parts.take(Part::Codes, &[Dtype::I8], &shape)?;
    let scales = ScaleGrid::take(parts, FLOATS, &[ScaleGrid::by_row(parts)])?;
    let mut weight = ByOutput::new(parts, Code::Int8, codes, scales);
    // What is stored is each row's largest magnitude.
    weight.scale_factor = Some(1.0 / 127.0);
    // Layouts other than 0 are tiles for one kind of GPU.
    let layout = parts.take_if_stored(Part::Description, &[Dtype::U8], &[])?;
    weight.description = layout.map(|tensor| (tensor, vec![0]));
    Ok(weight)
}

struct FourBits {
    shape: Vec<usize>,
    inputs: usize,
    /// Bytes, whatever its type. The first code in a byte is the high half.
    codes: TensorInfo,
    code_values: TensorInfo,
    /// One for each block: floats, or else codes of `nested`.
    scales: TensorInfo,
    nested: Option<NestedScales>,
    /// A [`State`] in JSON.
    state: TensorInfo,
}

struct NestedScales {
    /// One for each block of scales.
    scales: TensorInfo,
    code_values: TensorInfo,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct State {
    quant_type: QuantType,
    blocksize: NonZeroUsize,
    shape: Vec<usize>,
    /// What the library rounds unpacked weights to.
    #[serde(rename = "dtype")]
    _dtype: String,
    nested_blocksize: Option<NonZeroUsize>,
    #[serde(rename = "nested_dtype")]
    _nested_dtype: Option<NestedDtype>,
    nested_offset: Option<f32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum QuantType {
    Nf4,
    Fp4,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum NestedDtype {
    Float32,
}

impl FourBits {
    fn open(parts: &mut Parts) -> Result<Self, CheckpointError> {
        let codes = parts.take_any_shape(Part::Codes, &[])?;
        if !parts.inputs.is_multiple_of(2) {
            let (tensor, feature) = (codes.name, "has rows that begin within a byte");
            return Err(CheckpointError::Unsupported { tensor, feature });
        }
        let elements = (parts.rows() * parts.inputs / 2).div_ceil(codes.element_bytes().max(1));
        if codes.elements() != elements {
            check_shape(&codes.name, &codes.shape, &[elements, 1])?;
        }
        let state = parts.take_any_shape(Part::Description, &[Dtype::U8])?;
        if state.bytes() > MAX_STATE_BYTES {
            return Err(damaged(&state, "is too long"));
        }
        let is_nested = parts
            .peek(Part::Scales)
            .is_some_and(|it| it.dtype == Dtype::U8);
        let nested = match is_nested {
            true => Some(NestedScales {
                scales: parts.take_any_shape(Part::NestedScales, FLOATS)?,
                code_values: parts.take(Part::NestedValues, FLOATS, &[256])?,
            }),
            false => None,
        };
        Ok(Self {
            shape: parts.stacked(&[parts.outputs, parts.inputs]),
            inputs: parts.inputs,
            codes,
            code_values: parts.take(Part::CodeValues, FLOATS, &[16])?,
            scales: parts.take_any_shape(Part::Scales, if is_nested { &[] } else { FLOATS })?,
            nested,
            state,
        })
    }

    /// Reads the state, and checks the shapes that depend on it.
    fn state(&self, files: &TensorFiles) -> Result<State, LoadError> {
        let fault = |fault: String| damaged(&self.state, fault);
        let state: State = serde_json::from_slice(&files.read_all(&self.state)?)
            .map_err(|cause| fault(format!("cannot be read: {}", type_fault(cause))))?;
        check_shape(&self.codes.name, &state.shape, &self.shape)?;
        let blocks = (self.shape.iter().product::<usize>()).div_ceil(state.blocksize.get());
        check_shape(&self.scales.name, &self.scales.shape, &[blocks])?;
        match (&self.nested, state.nested_blocksize, state.nested_offset) {
            (None, None, None) => {}
            (Some(NestedScales { scales, .. }), Some(size), Some(_)) => {
                check_shape(&scales.name, &scales.shape, &[blocks.div_ceil(size.get())])?;
            }
            _ => return Err(fault("disagrees on whether the scales are quantised".into()).into()),
        }
        Ok(state)
    }

    /// Blocks run on from one row into the next. This many inputs never straddle two of them.
    fn group(&self, state: &State) -> usize {
        greatest_common_divisor(state.blocksize.get(), self.inputs)
    }

    fn block_scales(
        &self,
        files: &TensorFiles,
        state: &State,
        blocks: Range<usize>,
    ) -> Result<Vec<f32>, LoadError> {
        let (Some(nested), Some(size), Some(offset)) =
            (&self.nested, state.nested_blocksize, state.nested_offset)
        else {
            return read_vector(files, &self.scales, blocks);
        };
        let codes = files.read(&self.scales, &Block::flat(blocks.clone()))?;
        let values = read_vector(files, &nested.code_values, 0..256)?;
        let first = blocks.start / size;
        let factors = read_vector(
            files,
            &nested.scales,
            first..blocks.end.div_ceil(size.get()),
        )?;
        let scale = |(block, code): (usize, u8)| {
            values[usize::from(code)] * factors[block / size - first] + offset
        };
        Ok(blocks.zip(codes).map(scale).collect())
    }
}

impl Packed for FourBits {
    fn encoding(&self, files: &TensorFiles) -> Result<Encoding, LoadError> {
        let state = self.state(files)?;
        let code = match state.quant_type {
            QuantType::Nf4 => Code::Nf4,
            QuantType::Fp4 => Code::BnbFp4,
        };
        // The library's versions differ in the last digit of some values.
        let mut values = (read_vector(files, &self.code_values, 0..16)?.into_iter()).zip(0..);
        if !values.all(|(value, bits)| (value - code.value(bits)).abs() < 1e-6) {
            let fault = format!("does not hold the values of {code}");
            return Err(damaged(&self.code_values, fault).into());
        }
        Ok(Encoding {
            code,
            scales: loraloom_kernels::Dtype::F32,
            has_zeros: false,
            groups: Groups::in_runs(self.group(&state), self.inputs),
        })
    }

    fn codes(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let block = Block {
            stride: self.inputs / 2,
            rows,
            bytes: columns.start / 2..columns.end.div_ceil(2),
        };
        let mut codes = files.read(&self.codes, &block)?;
        codes
            .iter_mut()
            .for_each(|pair| *pair = pair.rotate_left(4));
        Ok(codes)
    }

    fn scales(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let state = self.state(files)?;
        let size = self.group(&state);
        let block = |row: usize, group: usize| (row * self.inputs + group * size) / state.blocksize;
        let first = block(rows.start, groups.start);
        let last = block(rows.end - 1, groups.end - 1);
        let by_block = self.block_scales(files, &state, first..last + 1)?;
        let mut scales = Vec::with_capacity(rows.len() * groups.len());
        for row in rows.clone() {
            scales.extend((groups.clone()).map(|group| by_block[block(row, group) - first]));
        }
        Ok(HostMatrix::from_f32(rows.len(), groups.len(), &scales))
    }
}

fn read_vector(
    files: &TensorFiles,
    tensor: &TensorInfo,
    range: Range<usize>,
) -> Result<Vec<f32>, LoadError> {
    let name = &tensor.name;
    Ok(files.of(name).read_floats(name, 0..1, range)?.to_f32())
}
