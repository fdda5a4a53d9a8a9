//! Sampling in a few vectorised passes. Only tokens that can matter are ever sorted.

use std::sync::OnceLock;

use super::grid::Buffer;
use super::isa::Isa;
use super::math::{exp, max, soft_cap, sum, sum_of};
use super::rowwise::for_each_row;
use super::step::{Step, ThreadScratch};
use crate::{Choice, Draw, SampleRow, Sampled};

/// Scans test a block at a time, and sums carry over between blocks in f64.
const BLOCK: usize = 256;

pub(super) fn sample<I: Isa>(
    isa: I,
    step: &mut Step,
    logits: &mut Buffer,
    softcap: Option<f32>,
    rows: &[SampleRow],
) -> Vec<Sampled> {
    let results: Vec<OnceLock<Sampled>> = rows.iter().map(|_| OnceLock::new()).collect();
    if let Some(cap) = softcap {
        for_each_row(
            isa,
            &mut step.pool,
            logits.grid(),
            rows.len(),
            #[inline(always)]
            |row, logits| {
                for logit in &mut logits[..rows[row].vocabulary] {
                    *logit = soft_cap::<I>(*logit, cap);
                }
            },
        );
    }
    step.pool
        .for_each_with(&mut step.scratch, rows.len(), |row, scratch| {
            let sampled = isa.vectorize(
                #[inline(always)]
                || sample_row::<I>(&rows[row], logits.row(row), scratch),
            );
            results[row].get_or_init(|| sampled.unwrap_or_default());
        });
    results
        .into_iter()
        .filter_map(OnceLock::into_inner)
        .collect()
}

#[inline(always)]
fn sample_row<I: Isa>(
    row: &SampleRow,
    raw: &[f32],
    scratch: &mut ThreadScratch,
) -> Option<Sampled> {
    let raw = &raw[..row.vocabulary];
    // Only NaN and the infinities give NaN when multiplied by zero.
    if sum_of(raw, |logit| logit * 0.0).is_nan() {
        return None;
    }
    let logits = if row.adjustments.is_empty() && row.allowed.is_none() {
        raw
    } else {
        let adjusted = scratch.totals.take(raw.len());
        adjusted.copy_from_slice(raw);
        for adjustment in &row.adjustments {
            let logit = &mut adjusted[adjustment.token as usize];
            *logit = adjustment.apply(*logit);
        }
        if row.allowed.is_some() {
            for (token, logit) in adjusted.iter_mut().enumerate() {
                *logit = if row.allows(token) {
                    *logit
                } else {
                    f32::NEG_INFINITY
                };
            }
        }
        adjusted
    };
    let largest = max(logits);
    let weights = scratch.floats.take(raw.len());
    let token = match row.choice {
        Choice::Given(token) => token as usize,
        _ if largest == f32::NEG_INFINITY => return None,
        Choice::Greedy => first_reaching(logits, largest)?,
        Choice::Draw(draw) => {
            weigh::<I>(logits, largest, draw.temperature, weights);
            filter::<I>(
                draw,
                logits,
                largest,
                weights,
                scratch.operands.take(raw.len()),
            );
            if draw.typical_p < 1.0 {
                keep_typical(draw.typical_p, logits, weights);
            }
            pick(weights, draw.uniform)?
        }
    };
    let mut sampled = Sampled {
        token: Some(token as u32),
        ..Sampled::default()
    };
    if let Some(count) = row.logprobs {
        let largest = max(raw);
        weigh::<I>(raw, largest, 1.0, weights);
        let log_total = total(weights).ln() as f32;
        sampled.logprob = raw[token] - largest - log_total;
        let chosen = raw[token];
        sampled.rank = 1 + sum_of(raw, |logit| if logit > chosen { 1.0 } else { 0.0 }) as u32;
        sampled.top = likeliest(raw, count);
        for (_, logit) in &mut sampled.top {
            *logit = *logit - largest - log_total;
        }
    }
    Some(sampled)
}

#[inline(always)]
fn weigh<I: Isa>(logits: &[f32], largest: f32, temperature: f32, weights: &mut [f32]) {
    for (weight, logit) in weights.iter_mut().zip(logits) {
        *weight = exp::<I>((logit - largest) / temperature);
    }
}

#[inline(always)]
fn total(weights: &[f32]) -> f64 {
    let mut total = 0.0;
    for block in weights.chunks(BLOCK) {
        total += f64::from(sum(block));
    }
    total
}

#[inline(always)]
fn first_reaching(logits: &[f32], floor: f32) -> Option<usize> {
    for (index, block) in logits.chunks(BLOCK).enumerate() {
        if max(block) >= floor {
            return Some(index * BLOCK + block.iter().position(|&logit| logit >= floor)?);
        }
    }
    None
}

/// Zeroes the weights that `min_p`, `top_k` and `top_p` drop.
#[inline(always)]
fn filter<I: Isa>(
    draw: Draw,
    logits: &[f32],
    largest: f32,
    weights: &mut [f32],
    candidates: &mut [f32],
) {
    let descending = |a: &f32, b: &f32| b.total_cmp(a);
    if draw.min_p > 0.0 {
        for weight in &mut *weights {
            *weight = if *weight >= draw.min_p { *weight } else { 0.0 };
        }
    }
    if draw.top_k > 0 {
        let kept = gather(logits, weights, 0.0, candidates);
        if draw.top_k < kept.len() {
            let floor = *kept.select_nth_unstable_by(draw.top_k - 1, descending).1;
            drop_below(floor, logits, weights);
        }
    }
    if draw.top_p < 1.0 {
        let total = total(weights);
        let mut missing = f64::from(draw.top_p) * total;
        // Even all together, tokens below this weight hold less than the share that is dropped.
        let negligible = ((total - missing) / logits.len() as f64 / 2.0) as f32;
        let kept = gather(logits, weights, negligible, candidates);
        kept.sort_unstable_by(descending);
        let floor = kept.iter().find(|&&logit| {
            missing -= f64::from(exp::<I>((logit - largest) / draw.temperature));
            missing <= 0.0
        });
        drop_below(floor.copied().unwrap_or(f32::NEG_INFINITY), logits, weights);
    }
}

/// Few clients ask for this, so it simply sorts.
fn keep_typical(share: f32, logits: &[f32], weights: &mut [f32]) {
    let kept = logits
        .iter()
        .zip(&*weights)
        .filter(|&(_, &weight)| weight > 0.0);
    let mut kept: Vec<(f64, f64)> = kept
        .map(|(&logit, &weight)| (logit.into(), weight.into()))
        .collect();
    let total: f64 = kept.iter().map(|(_, weight)| weight).sum();
    let mean = kept
        .iter()
        .map(|(logit, weight)| logit * weight)
        .sum::<f64>()
        / total;
    let distance = |logit: f64| (logit - mean).abs();
    kept.sort_unstable_by(|a, b| distance(a.0).total_cmp(&distance(b.0)));
    let mut missing = f64::from(share) * total;
    let last = kept.iter().find(|(_, weight)| {
        missing -= weight;
        missing <= 0.0
    });
    let reach = last.map_or(f64::INFINITY, |&(logit, _)| distance(logit));
    for (weight, &logit) in weights.iter_mut().zip(logits) {
        *weight = if distance(logit.into()) <= reach {
            *weight
        } else {
            0.0
        };
    }
}

/// The logits of the tokens that weigh more than `floor`.
#[inline(always)]
fn gather<'a>(logits: &[f32], weights: &[f32], floor: f32, out: &'a mut [f32]) -> &'a mut [f32] {
    let mut count = 0;
    for (&logit, &weight) in logits.iter().zip(weights) {
        out[count] = logit;
        count += usize::from(weight > floor);
    }
    &mut out[..count]
}

#[inline(always)]
fn drop_below(floor: f32, logits: &[f32], weights: &mut [f32]) {
    for (weight, &logit) in weights.iter_mut().zip(logits) {
        *weight = if logit >= floor { *weight } else { 0.0 };
    }
}

#[inline(always)]
fn pick(weights: &[f32], uniform: f32) -> Option<usize> {
    let goal = f64::from(uniform) * total(weights);
    let mut running = 0.0;
    for (index, block) in weights.chunks(BLOCK).enumerate() {
        let after = running + f64::from(sum(block));
        if after > goal {
            let passed = block.iter().position(|&weight| {
                running += f64::from(weight);
                running > goal
            });
            // Rounding can leave the goal just out of reach of the one-by-one sum.
            let token = passed.or_else(|| block.iter().rposition(|&weight| weight > 0.0))?;
            return Some(index * BLOCK + token);
        }
        running = after;
    }
    None
}

#[inline(always)]
fn likeliest(logits: &[f32], count: usize) -> Vec<(u32, f32)> {
    let mut top: Vec<(u32, f32)> = Vec::with_capacity(count + 1);
    let mut floor = if count == 0 {
        f32::INFINITY
    } else {
        f32::NEG_INFINITY
    };
    for (index, block) in logits.chunks(BLOCK).enumerate() {
        if max(block) <= floor {
            continue;
        }
        for (token, &logit) in (index * BLOCK..).zip(block) {
            if logit > floor {
                top.insert(
                    top.partition_point(|&(_, other)| other >= logit),
                    (token as u32, logit),
                );
                top.truncate(count);
                floor = top.get(count - 1).map_or(floor, |&(_, last)| last);
            }
        }
    }
    top
}
