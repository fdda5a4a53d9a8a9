//! Turns what an adapter saved for one stack of experts into an update of each expert's matrix.
//!
//! A *projection* is the whole matrix, such as `gate_up_proj`, or its gate or its up half. An adapter
//! has one A and B for all experts' projection, or a pair for each: `experts.7.up_proj.lora_A`.

mod packed;
mod packing;

use std::collections::BTreeMap;

use loraloom_kernels::{HostMatrix, LinearUpdate};

use super::bind::Source;
use super::lora::Lora;
use super::names::Role;
use super::pieces::{self, Piece};
use super::report::Report;
use super::update::UpdateBuilder;
use super::{Result, matrices, replaced};
use crate::model::{ExpertTensors, Layout, Stack, StackSource};
pub(super) use packed::are_swapped;
pub(super) use packing::Packing;

#[derive(Clone, Copy)]
pub(super) struct ExpertStack<'a> {
    pub(super) id: usize,
    pub(super) stack: &'a Stack,
    pub(super) tensors: &'a ExpertTensors,
}

impl<'a> ExpertStack<'a> {
    pub(super) fn all(layout: &'a Layout) -> impl Iterator<Item = Self> {
        let stacks = layout.stacks.iter().enumerate();
        stacks.filter_map(|(id, stack)| match &stack.source {
            StackSource::Experts(tensors) => Some(Self { id, stack, tensors }),
            _ => None,
        })
    }

    /// The whole matrix comes first.
    pub(super) fn projections(self) -> Vec<Piece> {
        let outputs = self.stack.shape.outputs;
        let piece = |name: &str, first, step, outputs| Piece {
            name: name.into(),
            first,
            step,
            outputs,
        };
        let mut projections = vec![piece(self.tensors.fused, 0, 1, outputs)];
        if self.tensors.fused == "gate_up_proj" {
            let (first_up, step) = match self.tensors.interleaves_gate {
                true => (1, 2),
                false => (outputs / 2, 1),
            };
            projections.push(piece("gate_proj", 0, step, outputs / 2));
            projections.push(piece("up_proj", first_up, step, outputs / 2));
        }
        projections
    }

    /// An update for each expert, or none at all if the adapter changes no expert here.
    pub(super) fn read(self, source: &Source, report: &mut Report) -> Result<Vec<LinearUpdate>> {
        if !source.saved.has_any_within(&self.stack.module) {
            return Ok(Vec::new());
        }
        let projections = self.projections();
        self.check_saved_weights(source, &projections)?;
        let mut by_expert: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for projection in &projections {
            for (expert, lora) in self.read_projection(source, projection, report)? {
                let loras = by_expert.entry(expert).or_default();
                loras.push((projection, lora));
            }
        }
        let mut updates = vec![LinearUpdate::default(); self.stack.shape.count];
        for (expert, loras) in by_expert {
            updates[expert] = self.update(source, expert, loras)?;
        }
        self.add_biases(source, &mut updates, report)?;
        let is_empty = |update: &LinearUpdate| update.pairs.is_empty() && update.affine.is_none();
        if updates.iter().all(is_empty) {
            updates.clear();
        }
        Ok(updates)
    }

    /// The name of all experts' `projection`.
    fn name(self, projection: &str) -> String {
        format!("{}.{projection}", self.stack.module)
    }

    fn name_in(self, expert: usize, projection: &Piece) -> String {
        format!("{}.{expert}.{}", self.stack.module, projection.name)
    }

    /// Each adapted expert, and its LoRA.
    fn read_projection(
        self,
        source: &Source,
        projection: &Piece,
        report: &mut Report,
    ) -> Result<Vec<(usize, Lora)>> {
        let name = self.name(&projection.name);
        let shape = [projection.outputs, self.stack.shape.inputs];
        let (mut experts, mut loras) = (Vec::new(), Vec::new());
        for expert in 0..self.stack.shape.count {
            let own_name = self.name_in(expert, projection);
            if let Some(lora) = Lora::read(source, &own_name, shape)? {
                if source.loras.adapts(&name) {
                    return Err(pieces::overlap(&name, &own_name));
                }
                experts.push(expert);
                loras.push(lora);
            }
        }
        if !loras.is_empty() {
            report.experts(&name, &loras);
            return Ok(experts.into_iter().zip(loras).collect());
        }
        let loras = packed::read(source, self, &name, shape, report)?;
        Ok(loras.into_iter().enumerate().collect())
    }

    fn update(
        self,
        source: &Source,
        expert: usize,
        loras: Vec<(&Piece, Lora)>,
    ) -> Result<LinearUpdate> {
        let (outputs, mut update) = (self.stack.shape.outputs, LinearUpdate::default());
        if let [(first, _), (second, _), ..] = &loras[..]
            && first.outputs == outputs
        {
            let [whole, piece] = [first, second].map(|it| self.name_in(expert, it));
            return Err(pieces::overlap(&whole, &piece));
        }
        let mut builder = UpdateBuilder::new(&mut update, outputs);
        if loras.iter().any(|(projection, _)| projection.step > 1) {
            builder.add_pair(pieces::join(loras, outputs)?);
            return Ok(update);
        }
        for (projection, lora) in loras {
            let read_weight = || self.weight(source, expert, projection);
            let name = self.name_in(expert, projection);
            builder.add_lora(&name, lora, projection.first, read_weight)?;
        }
        Ok(update)
    }

    /// Applies the biases that the adapter saved, and keeps DoRA's gain off the base model's.
    fn add_biases(
        self,
        source: &Source,
        updates: &mut [LinearUpdate],
        report: &mut Report,
    ) -> Result<()> {
        let Some((name, shape)) = self.stack.fused_bias() else {
            return Ok(());
        };
        let saved = source.saved.in_place_of(&name);
        if saved.is_none() && !source.config.use_dora {
            return Ok(());
        }
        let mut on_device = Vec::new();
        for expert in 0..updates.len() {
            let bias = self.stack.whole_bias(&*source.base.tensors, expert)?;
            on_device.extend(bias.into_iter().flatten());
        }
        let biases = match saved {
            Some(tensor) => tensor.rows(&shape, 0..updates.len())?.to_f32(),
            None => on_device.clone(),
        };
        if biases != on_device {
            report.biases.add(&self.name(self.tensors.fused));
        }
        let outputs = self.stack.shape.outputs;
        let rows = biases.chunks(outputs).zip(on_device.chunks(outputs));
        for (update, (bias, on_device)) in updates.iter_mut().zip(rows) {
            UpdateBuilder::new(update, outputs).replace_bias(0, bias, on_device);
        }
        Ok(())
    }

    fn check_saved_weights(self, source: &Source, projections: &[Piece]) -> Result<()> {
        let (name, fused_shape) = self.stack.fused_weight(self.tensors);
        let fused = source.saved.in_place_of(&name);
        for expert in 0..self.stack.shape.count {
            if let Some(tensor) = fused {
                let height = fused_shape[1];
                let mut saved =
                    tensor.rows(&fused_shape, expert * height..(expert + 1) * height)?;
                if self.tensors.is_transposed {
                    saved = saved.transposed();
                }
                let base = self.weight(source, expert, &projections[0])?;
                replaced::check_unchanged(source, tensor, &saved, &base)?;
            }
            for projection in projections {
                let name = self.name_in(expert, projection);
                if let Some(tensor) = source.saved.parameter(&name, Role::Weight) {
                    let base = self.weight(source, expert, projection)?;
                    let saved = tensor.matrix([base.rows(), base.columns()], "this base model")?;
                    replaced::check_unchanged(source, tensor, &saved, &base)?;
                }
            }
        }
        Ok(())
    }

    /// One expert's weight of `projection`, in the base model.
    fn weight(self, source: &Source, expert: usize, projection: &Piece) -> Result<HostMatrix> {
        let whole = matrices::stack_rows(&self.stack.matrix(&*source.base.tensors, expert)?);
        let rows = (projection.first..).step_by(projection.step);
        let rows = Vec::from_iter(rows.take(projection.outputs).map(|row| (&whole, row)));
        Ok(HostMatrix::gather(&rows, whole.columns()))
    }
}
