//! Turns a request's sampling settings and history into each step's [`SampleRow`].

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use loraloom_kernels::{Adjustment, Choice, Draw};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Sampling;

pub(super) struct Sampler {
    settings: Sampling,
    /// One number is drawn for each token, so a seed's stream is the same in any batch. This
    /// generator's output is fixed across versions of `rand`.
    random: Xoshiro256PlusPlus,
    /// The random numbers for the next tokens. One that a rejected draft used is used again, so a
    /// reply does not depend on what was drafted.
    uniforms: VecDeque<f32>,
    adjustments: Adjustments,
}

/// By token, for only those whose logit is to change.
type Adjustments = BTreeMap<u32, Adjustment>;

fn adjust(adjustments: &mut Adjustments, token: u32) -> &mut Adjustment {
    adjustments.entry(token).or_insert(unchanged(token))
}

fn unchanged(token: u32) -> Adjustment {
    Adjustment {
        token,
        bias: 0.0,
        repetition: 1.0,
        penalty: 0.0,
    }
}

impl Sampler {
    pub(super) fn new(settings: Sampling, prompt: &[u32]) -> Self {
        let mut adjustments = BTreeMap::new();
        for &(token, bias) in &settings.logit_bias {
            adjust(&mut adjustments, token).bias = bias;
        }
        if settings.repetition_penalty != 1.0 {
            for &token in prompt {
                adjust(&mut adjustments, token).repetition = settings.repetition_penalty;
            }
        }
        let random = Xoshiro256PlusPlus::seed_from_u64(settings.seed.unwrap_or_else(rand::random));
        Self {
            settings,
            random,
            uniforms: VecDeque::new(),
            adjustments,
        }
    }

    /// Whether a token's adjustments depend on how often others came before it. The repetition
    /// penalty does not count: a draft holds only tokens that it covers already.
    pub(super) fn depends_on_output(&self) -> bool {
        self.settings.presence_penalty != 0.0
            || self.settings.frequency_penalty != 0.0
            || self.settings.rules.is_some()
    }

    /// For the token that follows `drafts_before` draft tokens.
    pub(super) fn choice(&mut self, drafts_before: usize) -> Choice {
        let Sampling {
            temperature,
            min_p,
            top_k,
            top_p,
            typical_p,
            ..
        } = self.settings;
        // Below the smallest normal number, a device's division may take it for zero anyway.
        if temperature < f32::MIN_POSITIVE {
            return Choice::Greedy;
        }
        while self.uniforms.len() <= drafts_before {
            self.uniforms.push_back(self.random.random());
        }
        Choice::Draw(Draw {
            temperature,
            min_p,
            top_k,
            top_p,
            typical_p,
            uniform: self.uniforms[drafts_before],
        })
    }

    /// `banned` is ascending, with no repeats.
    pub(super) fn adjustments(
        &self,
        banned: &[u32],
        tokens: &[u32],
        is_first: bool,
    ) -> Vec<Adjustment> {
        let mut adjustments = Cow::Borrowed(&self.adjustments);
        let rules = self.settings.rules.iter();
        for (token, bias) in rules.flat_map(|rules| rules.biases(tokens, is_first)) {
            adjust(adjustments.to_mut(), token).bias += bias;
        }
        let allowed = adjustments
            .values()
            .filter(|adjustment| banned.binary_search(&adjustment.token).is_err());
        let banned = banned.iter().map(|&token| Adjustment {
            bias: f32::NEG_INFINITY,
            ..unchanged(token)
        });
        allowed.copied().chain(banned).collect()
    }

    /// Moves past `token`, which has just been generated, and counts it in the penalties.
    pub(super) fn record(&mut self, token: u32, earlier_output: &[u32]) {
        self.uniforms.pop_front();
        let Sampling {
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            ..
        } = self.settings;
        if (repetition_penalty, presence_penalty, frequency_penalty) == (1.0, 0.0, 0.0) {
            return;
        }
        let count = 1 + earlier_output.iter().filter(|&&id| id == token).count();
        let adjustment = adjust(&mut self.adjustments, token);
        adjustment.repetition = repetition_penalty;
        adjustment.penalty = presence_penalty + frequency_penalty * count as f32;
    }
}
