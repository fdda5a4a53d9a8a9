//! How a request's tokens are chosen.

use std::sync::Arc;

use crate::validation::require;
use crate::{InvalidValue, TokenRules};

/// Applied in this order: `logit_bias`, penalties, temperature, `min_p`, `top_k`, `top_p`,
/// `typical_p`.
#[derive(Debug, Clone, PartialEq)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    pub top_p: f32,
    pub typical_p: f32,
    /// 0 is off.
    pub top_k: usize,
    pub min_p: f32,
    /// Covers the prompt and the output.
    pub repetition_penalty: f32,
    /// Covers the output alone, as `frequency_penalty` does.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub seed: Option<u64>,
    pub logit_bias: Vec<(u32, f32)>,
    /// Applied with `logit_bias`.
    pub rules: Option<Arc<TokenRules>>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_p: 1.0,
            typical_p: 1.0,
            top_k: 0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: None,
            logit_bias: Vec::new(),
            rules: None,
        }
    }
}

impl Sampling {
    pub fn validate(&self) -> Result<(), InvalidValue> {
        let within = |field, value: f32, low: f32, high: f32| {
            let range = format!("from {low} to {high}");
            require((low..=high).contains(&value), field, &range, value)
        };
        within("temperature", self.temperature, 0.0, 2.0)?;
        within("min_p", self.min_p, 0.0, 1.0)?;
        within("presence_penalty", self.presence_penalty, -2.0, 2.0)?;
        within("frequency_penalty", self.frequency_penalty, -2.0, 2.0)?;
        for (field, p) in [("top_p", self.top_p), ("typical_p", self.typical_p)] {
            require(p > 0.0 && p <= 1.0, field, "above 0 and at most 1", p)?;
        }
        let penalty = self.repetition_penalty;
        let is_valid = penalty > 0.0 && penalty.is_finite();
        require(is_valid, "repetition_penalty", "above 0", penalty)?;
        self.logit_bias
            .iter()
            .try_for_each(|&(_, bias)| within("logit_bias", bias, -100.0, 100.0))
    }
}
