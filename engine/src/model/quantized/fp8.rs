//! `fp8` and `fbgemm_fp8`: e4m3 weights, with a scale for each block, row or tensor.

use loraloom_kernels::Code;
use safetensors::Dtype;

use super::by_output::ByOutput;
use super::names::Spelling;
use super::scale_grid::{FLOATS_OR_EXPONENTS, ScaleGrid};
use super::settings::{block_size, choice, unsupported_field};
use super::{Format, Packed, Part, Parts};
use crate::model::CheckpointError;
use crate::model::fields::{self, Fields};

/// Whatever its name, a scale multiplies its codes.
pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Scales, ".weight_scale_inv", ".weight"),
    (Part::Scales, ".weight_scale", ".weight"),
    (Part::Scales, ".qscale_weight", ".weight"),
    (Part::Scales, "_proj_scale_inv", "_proj"),
    (Part::Scales, "_proj_scale", "_proj"),
];

#[derive(Debug)]
pub(super) struct Fp8 {
    block: Option<[usize; 2]>,
}

impl Fp8 {
    pub(super) fn read(settings: &Fields) -> fields::Result<Self> {
        choice(settings, "fmt", &["e4m3"])?;
        choice(settings, "scale_fmt", &["float", "ue8m0"])?;
        choice(settings, "expert_dtype", &["fp8"])?;
        choice(settings, "store_dtype", &["fp8"])?;
        // GPTQModel's tensors have the usual names and shapes, but its scales divide the codes.
        if settings.get::<String>("weight_scale_semantics")?.is_some() {
            return Err(unsupported_field("weight_scale_semantics"));
        }
        let block = block_size(settings, "weight_block_size")?;
        Ok(Self { block })
    }
}

impl Format for Fp8 {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        let shape = parts.stacked(&[parts.outputs, parts.inputs]);
        let codes = parts.take(Part::Codes, &[Dtype::F8_E4M3], &shape)?;
        let grids = match self.block.map(|block| ScaleGrid::blocks(parts, block)) {
            None => [ScaleGrid::by_tensor(parts), vec![ScaleGrid::by_row(parts)]].concat(),
            // Projections that are smaller than a block still have a scale each.
            Some(grid) if grid.shape() == [1, 1] => ScaleGrid::by_tensor(parts),
            Some(grid) => vec![grid],
        };
        let scales = ScaleGrid::take(parts, FLOATS_OR_EXPONENTS, &grids)?;
        Ok(Box::new(ByOutput::new(parts, Code::Fp8, codes, scales)))
    }
}
