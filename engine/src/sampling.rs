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
            require(
                (low..=high).contains(&value),
                field,
                &format!("from {low} to {high}"),
                value,
            )
        };
        within("temperature", self.temperature, 0.0, 2.0)?;
        within("min_p", self.min_p, 0.0, 1.0)?;
        within("presence_penalty", self.presence_penalty, -2.0, 2.0)?;
        within("frequency_penalty", self.frequency_penalty, -2.0, 2.0)?;
        let (top_p, repetition) = (self.top_p, self.repetition_penalty);
        require(
            top_p > 0.0 && top_p <= 1.0,
            "top_p",
            "above 0 and at most 1",
            top_p,
        )?;
        let typical_p = self.typical_p;
        require(
            typical_p > 0.0 && typical_p <= 1.0,
            "typical_p",
            "above 0 and at most 1",
            typical_p,
        )?;
        require(
            repetition > 0.0 && repetition.is_finite(),
            "repetition_penalty",
            "above 0",
            repetition,
        )?;
        self.logit_bias
            .iter()
            .try_for_each(|&(_, bias)| within("logit_bias", bias, -100.0, 100.0))
    }
}
