//! Cuts an adapter's weights as a shard cuts the base model's, so that adapters add no communication.
//!
//! Where a shard has some of a matrix's outputs, it takes A whole and those rows of B. Where it has
//! some of the inputs, it takes those columns of A and B whole, so its update is one term of the
//! whole update, and joins the base model's own sum. Every term is multiplied by DoRA's gain, but
//! only one is shifted.

use std::ops::Range;

use loraloom_kernels::{
    AdapterWeights, Affine, LinearUpdate, LoraPair, NormWeights, ReplacedOutputs,
};

use super::matrices;
use crate::model::{Cut, Layout, MAX_ADDED_TOKENS};

/// The part of `weights` for the shard that has `layout`.
pub(crate) fn for_shard(weights: &AdapterWeights, layout: &Layout) -> AdapterWeights {
    let linears = weights.linears.iter().zip(&layout.linears).enumerate();
    let linears = linears.map(|(id, (update, layer))| {
        let mut part = Part::of(&layer.cut);
        if id == layout.layer_linears().len() && layout.samples() {
            // The other shards' logits are gathered into the gap before these.
            let first = layer.outputs();
            part.runs.push(Run {
                outputs: first..first + MAX_ADDED_TOKENS,
                place: first,
            });
        }
        part.update(update)
    });
    let stacks = weights.stacks.iter().zip(&layout.stacks);
    let stacks = stacks.map(|(updates, stack)| {
        let part = Part::of(&stack.cut);
        let held = stack.matrices.clone().map_while(|index| updates.get(index));
        held.map(|update| part.update(update)).collect()
    });
    let norms = weights
        .norms
        .iter()
        .zip(&layout.norms)
        .map(|(norm, module)| {
            let held = |values: &Vec<f32>| values[module.held.clone()].to_vec();
            norm.as_ref().map(|norm| NormWeights {
                weight: held(&norm.weight),
                bias: norm.bias.as_ref().map(held),
            })
        });
    AdapterWeights {
        linears: linears.collect(),
        stacks: stacks.collect(),
        norms: norms.collect(),
    }
}

/// A shard's part of one matrix.
struct Part<'a> {
    cut: &'a Cut,
    /// Ascending.
    runs: Vec<Run>,
}

/// Neighbouring outputs of the whole matrix.
struct Run {
    outputs: Range<usize>,
    /// Of the first, among the shard's outputs.
    place: usize,
}

impl Run {
    fn places(&self) -> Range<usize> {
        self.place..self.place + self.outputs.len()
    }
}

impl<'a> Part<'a> {
    fn of(cut: &'a Cut) -> Self {
        let mut runs = Vec::<Run>::new();
        for outputs in cut.outputs.iter() {
            let place = runs.last().map_or(0, |run| run.places().end);
            runs.push(Run { outputs, place });
        }
        Self { cut, runs }
    }

    /// What the shard has of `outputs`.
    fn runs_within(&self, outputs: Range<usize>) -> Vec<Run> {
        let shared = self.runs.iter().filter_map(|run| {
            let start = run.outputs.start.max(outputs.start);
            let end = run.outputs.end.min(outputs.end);
            (start < end).then(|| Run {
                outputs: start..end,
                place: run.place + start - run.outputs.start,
            })
        });
        shared.collect()
    }

    fn update(&self, update: &LinearUpdate) -> LinearUpdate {
        LinearUpdate {
            replaced: update.replaced.as_ref().and_then(|it| self.replaced(it)),
            affine: update.affine.as_ref().and_then(|it| self.affine(it)),
            pairs: update.pairs.iter().flat_map(|it| self.pairs(it)).collect(),
        }
    }

    /// A pair for each stretch of the shard's outputs that `pair` updates. Only the head can have two.
    fn pairs(&self, pair: &LoraPair) -> Vec<LoraPair> {
        let first = pair.first_output;
        let runs = self.runs_within(first..first + pair.b.rows());
        let stretches = runs.chunk_by(|a, b| a.places().end == b.place);
        let pairs = stretches.map(|runs| {
            let outputs = runs.iter().flat_map(|run| run.outputs.clone());
            LoraPair {
                a: pair.a.clone().into_columns(self.cut.inputs.clone()),
                b: matrices::rows(&pair.b, outputs.map(|output| output - first)),
                scale: pair.scale,
                first_output: runs[0].place,
            }
        });
        pairs.collect()
    }

    fn affine(&self, whole: &Affine) -> Option<Affine> {
        let runs = self.runs_within(0..whole.gain.len());
        let width = runs.last()?.places().end;
        let (mut gain, mut shift) = (vec![0.0; width], vec![0.0; width]);
        for run in runs {
            gain[run.places()].copy_from_slice(&whole.gain[run.outputs.clone()]);
            if self.cut.adds_bias {
                shift[run.places()].copy_from_slice(&whole.shift[run.outputs]);
            }
        }
        Some(Affine { gain, shift })
    }

    /// Only the head has these, and every shard has all of its inputs.
    fn replaced(&self, whole: &ReplacedOutputs) -> Option<ReplacedOutputs> {
        let place_of = |output: usize| {
            let run = self.runs.iter().find(|run| run.outputs.contains(&output))?;
            Some((run.place + output - run.outputs.start) as u32)
        };
        let held = whole.outputs.iter().enumerate();
        let held = held.filter_map(|(row, &output)| Some((row, place_of(output as usize)?)));
        let (rows, outputs): (Vec<_>, Vec<_>) = held.unzip();
        (!outputs.is_empty()).then(|| ReplacedOutputs {
            outputs,
            weights: matrices::rows(&whole.weights, rows),
        })
    }
}
