//! Routing and grouped products, one slot at a time.

use super::{Buffer, Matrix, Reference, Step, dot, sigmoid, softmax};
use crate::{
    Band, ExpertGroups, GroupedLinear, Order, Router, RoutingShape, Scoring, StackShape,
    WeightFormat,
};

pub struct Stack(pub(super) Vec<Matrix>);

impl Stack {
    pub(super) fn new(shape: StackShape, format: WeightFormat, orders: &[Order]) -> Self {
        let matrix = |index: usize| {
            let band = Band {
                outputs: shape.outputs,
                format,
                order: orders.get(index).cloned(),
            };
            Matrix::new(shape.inputs, &[band], None)
        };
        Self((0..shape.count).map(matrix).collect())
    }
}

/// For each row and slot, its matrix and its weight.
pub struct Routing(Vec<Vec<(usize, f32)>>);

/// The indices of `scores`, the best first.
fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

/// Takes the experts of all but the best groups out of the choice.
fn keep_best_groups(scores: &mut [f32], groups: ExpertGroups) {
    let size = scores.len() / groups.count;
    let two_best = |group: &[f32]| ranked(group)[..2].iter().map(|&i| group[i]).sum();
    let group_scores: Vec<f32> = scores.chunks(size).map(two_best).collect();
    for group in &ranked(&group_scores)[groups.kept..] {
        scores[group * size..][..size].fill(f32::NEG_INFINITY);
    }
}

impl Routing {
    pub(super) fn new(rows: usize, shape: RoutingShape) -> Self {
        Self(vec![
            (0..shape.slots()).map(|slot| (slot, 1.0)).collect();
            rows
        ])
    }

    pub(super) fn route(&mut self, batch: &Step, router: &Router<'_, Reference>, logits: &Buffer) {
        for (slots, logits) in self.0.iter_mut().zip(&logits.rows).take(batch.tokens.len()) {
            let scores = match router.scoring {
                Scoring::Softmax => softmax(logits),
                Scoring::Sigmoid => logits.iter().copied().map(sigmoid).collect(),
            };
            let mut for_choice = scores.clone();
            for (score, bias) in for_choice
                .iter_mut()
                .zip(router.choice_bias.into_iter().flatten())
            {
                *score += bias;
            }
            if let Some(groups) = router.groups {
                keep_best_groups(&mut for_choice, groups);
            }
            let chosen = &ranked(&for_choice)[..slots.len()];
            let total = match router.renormalize {
                true => chosen.iter().map(|&expert| scores[expert]).sum::<f32>() + 1e-20,
                false => 1.0,
            };
            for (slot, &expert) in slots.iter_mut().zip(chosen) {
                let own_scale = router.expert_scales.map_or(1.0, |scales| scales[expert]);
                *slot = (expert, scores[expert] / total * router.scale * own_scale);
            }
        }
    }

    pub(super) fn multiply(
        &self,
        batch: &Step,
        linear: &GroupedLinear<'_, Reference>,
        x: &Buffer,
        y: &mut Buffer,
    ) {
        for (row, slots) in self.0.iter().enumerate().take(batch.tokens.len()) {
            let updates = (batch.adapter_of(row)).and_then(|adapter| adapter.stacks.get(linear.id));
            for (slot, &(index, _)) in slots.iter().enumerate() {
                let matrix = &linear.stack.0[index];
                matrix.multiply(
                    updates.and_then(|updates| updates.get(index)),
                    &x.rows[row][slot * linear.input_stride..],
                    &mut y.rows[row][slot * matrix.rows.len()..],
                );
            }
        }
    }

    pub(super) fn combine(&self, batch: &Step, x: &Buffer, out: &mut Buffer) {
        for (row, slots) in self.0.iter().enumerate().take(batch.tokens.len()) {
            let weights = Vec::from_iter(slots.iter().map(|&(_, weight)| weight));
            let width = out.rows[row].len();
            for (i, out) in out.rows[row].iter_mut().enumerate() {
                *out = dot(x.rows[row].chunks(width).map(|slot| slot[i]), &weights);
            }
        }
    }
}
