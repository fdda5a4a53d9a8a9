//! Launches the kernels that treat each row alone, from kernels/cuda/rows.cuh.

use std::sync::Arc;

use super::Cuda;
use super::matrix::{Format, Matrix};
use super::memory::NULL;
use super::module::{Kernel, Module};
use super::step::Step;
use super::tensor::{Buffer, Vector};
use crate::error::Result;
use crate::{Activation, Norm, NormKind, Rows};

pub(super) const THREADS: usize = 256;
pub(super) const BLOCK_COLUMNS: usize = 8 * THREADS;

pub(super) struct RowKernels {
    embed: Kernel,
    embed_int8: Kernel,
    rotary_angles: Kernel,
    normalise: Kernel,
    activate: Kernel,
}

impl RowKernels {
    pub(super) fn new(module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            embed: module.kernel(c"embed", THREADS)?,
            embed_int8: module.kernel(c"embed_int8", THREADS)?,
            rotary_angles: module.kernel(c"rotary_angles", THREADS)?,
            normalise: module.kernel(c"normalise", THREADS)?,
            activate: module.kernel(c"activate", THREADS)?,
        })
    }

    pub(super) fn embed(
        &self,
        step: &Step,
        table: &Matrix,
        scale: f32,
        out: &mut Buffer,
    ) -> Result<()> {
        assert!(out.width == table.inputs && step.highest_token < table.outputs);
        assert!(step.patch_width.is_none_or(|width| width == out.width));
        let (tokens, patches) = (step.lists.tokens, step.lists.patches);
        let (weights, grid) = (table.weights.address(), [step.rows(Rows::All, &[out]), 1]);
        let (out, full, width) = (out.address(), out.is_full(), out.width);
        // SAFETY: each list matches the kernel's parameters.
        unsafe {
            match &table.format {
                Format::Float => self.embed.launch(
                    step.stream,
                    grid,
                    [&tokens, &patches, &weights, &scale, &out, &full, &width],
                ),
                Format::Int8 { scales } => self.embed_int8.launch(
                    step.stream,
                    grid,
                    [
                        &tokens,
                        &patches,
                        &weights,
                        &scales.address(),
                        &scale,
                        &out,
                        &full,
                        &width,
                    ],
                ),
            }
        }
    }

    pub(super) fn rotary_angles(
        &self,
        step: &Step,
        [short, long]: [&Vector; 2],
        magnitude: f32,
        angles: &mut Buffer,
    ) -> Result<()> {
        assert!(angles.width == 2 * short.length && long.length == short.length);
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.rotary_angles.launch(
                step.stream,
                [step.rows(Rows::All, &[angles]), 1],
                [
                    &step.lists.positions,
                    &step.lists.long_rope,
                    &short.address(),
                    &long.address(),
                    &magnitude,
                    &angles.floats(),
                    &short.length,
                ],
            )
        }
    }

    pub(super) fn norm(
        &self,
        step: &Step,
        norm: &Norm<Cuda>,
        rows: Rows,
        branches: &[&Buffer],
        x: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let mut vectors = norm.bias.iter().chain([&norm.weight]);
        assert!(out.width == x.width && vectors.all(|vector| vector.length == x.width));
        assert!(branches.len() <= 2 && branches.iter().all(|branch| branch.width == x.width));
        assert!(
            branches
                .iter()
                .all(|branch| branch.is_full() == x.is_full())
        );
        let sources = step
            .rows(Rows::All, branches)
            .min(step.rows(Rows::All, &[x]));
        let (count, gather) = match rows {
            Rows::All => (step.rows(rows, &[out]).min(sources), NULL),
            Rows::Outputs => (step.rows(rows, &[out]), step.lists.output_rows),
        };
        let [first, second] =
            [0, 1].map(|i| branches.get(i).map_or(NULL, |branch| branch.address()));
        let (weight, bias) = (
            norm.weight.address(),
            norm.bias.as_ref().map_or(NULL, Vector::address),
        );
        let centre = norm.kind == NormKind::Layer;
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.normalise.launch(
                step.stream,
                [count, 1],
                [
                    &gather,
                    &first,
                    &second,
                    &x.address(),
                    &x.is_full(),
                    &step.lists.norm_adapters,
                    &norm.id,
                    &weight,
                    &bias,
                    &out.address(),
                    &out.is_full(),
                    &x.width,
                    &centre,
                    &norm.epsilon,
                ],
            )
        }
    }

    pub(super) fn activate(
        &self,
        step: &Step,
        activation: Activation,
        x: &Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let gated = x.width == 2 * out.width;
        assert!(gated || x.width == out.width);
        let gelu = match activation {
            Activation::Silu => false,
            Activation::GeluTanh => true,
        };
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.activate.launch(
                step.stream,
                [
                    step.rows(Rows::All, &[x, out]),
                    out.width.div_ceil(BLOCK_COLUMNS),
                ],
                [&x.halves(), &out.halves(), &out.width, &gated, &gelu],
            )
        }
    }
}
