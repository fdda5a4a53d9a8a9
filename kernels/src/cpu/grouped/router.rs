//! Choosing each row's experts.

use super::routing::{Choice, Routing};
use crate::cpu::grid::{Buffer, GridMut};
use crate::cpu::isa::Isa;
use crate::cpu::math::{exp, max, sum};
use crate::cpu::rowwise::add;
use crate::cpu::{Cpu, Step};
use crate::{ExpertGroups, MAX_EXPERTS, Router, Scoring};

pub(in crate::cpu) fn route<I: Isa>(
    isa: I,
    step: &mut Step,
    router: &Router<'_, Cpu>,
    logits: &Buffer,
    routing: &mut Routing,
) {
    let (rows, top_k) = (step.batch.tokens.len(), routing.slots_per_row);
    let choices = GridMut::new(&mut routing.choices, rows, top_k);
    step.pool.for_each(rows, |row| {
        let scores = &mut [0.0; MAX_EXPERTS][..logits.width];
        isa.vectorize(
            #[inline(always)]
            || score::<I>(router.scoring, logits.row(row), scores),
        );
        // SAFETY: each row comes once.
        let mut choices = unsafe { choices.claim(row..row + 1, 0..top_k) };
        choose(router, scores, choices.row(0));
    });
    routing.sort(rows);
}

#[inline(always)]
fn score<I: Isa>(scoring: Scoring, logits: &[f32], scores: &mut [f32]) {
    match scoring {
        Scoring::Softmax => {
            let largest = max(logits);
            for (score, logit) in scores.iter_mut().zip(logits) {
                *score = exp::<I>(logit - largest);
            }
            let total = sum(scores);
            scores.iter_mut().for_each(|score| *score /= total);
        }
        Scoring::Sigmoid => {
            for (score, logit) in scores.iter_mut().zip(logits) {
                *score = 1.0 / (1.0 + exp::<I>(-logit));
            }
        }
    }
}

fn choose(router: &Router<'_, Cpu>, scores: &[f32], choices: &mut [Choice]) {
    let for_choice = &mut [0.0; MAX_EXPERTS][..scores.len()];
    for_choice.copy_from_slice(scores);
    if let Some(bias) = router.choice_bias {
        add(for_choice, bias);
    }
    let order = &mut [0; MAX_EXPERTS];
    if let Some(groups) = router.groups {
        keep_best_groups(for_choice, groups, order);
    }
    let chosen = &rank(for_choice, choices.len(), order)[..choices.len()];
    let total = match router.renormalize {
        true => chosen.iter().map(|&expert| scores[expert]).sum::<f32>() + 1e-20,
        false => 1.0,
    };
    for (choice, &expert) in choices.iter_mut().zip(chosen) {
        let own_scale = router.expert_scales.map_or(1.0, |scales| scales[expert]);
        *choice = Choice {
            matrix: expert,
            weight: scores[expert] / total * router.scale * own_scale,
        };
    }
}

/// Takes the experts of all but the best groups out of the choice.
fn keep_best_groups(scores: &mut [f32], groups: ExpertGroups, order: &mut [usize]) {
    let size = scores.len() / groups.count;
    let group_scores = &mut [0.0; MAX_EXPERTS / 2][..groups.count];
    for (group_score, group) in group_scores.iter_mut().zip(scores.chunks(size)) {
        let ranked = rank(group, 2, order);
        *group_score = group[ranked[0]] + group[ranked[1]];
    }
    for group in &rank(group_scores, groups.kept, order)[groups.kept..] {
        scores[group * size..][..size].fill(f32::NEG_INFINITY);
    }
}

/// The indices of `scores`, which start with the `best` best in order. NaN has its place in that
/// order too, so the indices always differ.
fn rank<'a>(scores: &[f32], best: usize, order: &'a mut [usize]) -> &'a [usize] {
    let order = &mut order[..scores.len()];
    for (index, place) in order.iter_mut().enumerate() {
        *place = index;
    }
    let better_first = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
    if best < order.len() {
        order.select_nth_unstable_by(best, better_first);
    }
    order[..best].sort_unstable_by(better_first);
    order
}
