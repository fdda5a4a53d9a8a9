//! `mxfp4`: experts in e2m1, with a power of two for each 32 inputs.

use loraloom_kernels::Code;
use safetensors::Dtype;

use super::by_output::ByOutput;
use super::names::Spelling;
use super::scale_grid::ScaleGrid;
use super::{Format, Packed, Part, Parts};
use crate::model::CheckpointError;

pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Codes, "_proj_blocks", "_proj"),
    (Part::Scales, "_proj_scales", "_proj"),
];

const GROUP: usize = 32;

#[derive(Debug)]
pub(super) struct Mxfp4;

impl Format for Mxfp4 {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        let shape = parts.stacked(&[parts.outputs, parts.inputs.div_ceil(GROUP), GROUP / 2]);
        let codes = parts.take(Part::Codes, &[Dtype::U8], &shape)?;
        let grid = ScaleGrid::blocks(parts, [1, GROUP]);
        let scales = ScaleGrid::take(parts, &[Dtype::U8, Dtype::F8_E8M0], &[grid])?;
        Ok(Box::new(ByOutput::new(parts, Code::Fp4, codes, scales)))
    }

    fn transposes_experts(&self) -> bool {
        true
    }
}
