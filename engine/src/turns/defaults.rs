//! Sampling settings as layers give them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TurnsError;
use crate::Sampling;

/// Sampling settings that may be left to a lower layer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SamplingDefaults {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// 0 and -1 are off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
}

impl SamplingDefaults {
    /// Takes from `lower` each field that is not set here.
    pub fn or(self, lower: Self) -> Self {
        Self {
            temperature: self.temperature.or(lower.temperature),
            top_p: self.top_p.or(lower.top_p),
            top_k: self.top_k.or(lower.top_k),
            min_p: self.min_p.or(lower.min_p),
            repetition_penalty: self.repetition_penalty.or(lower.repetition_penalty),
            presence_penalty: self.presence_penalty.or(lower.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(lower.frequency_penalty),
            max_tokens: self.max_tokens.or(lower.max_tokens),
        }
    }

    /// The checked settings, with neutral values where none is set.
    pub fn sampling(&self) -> Result<Sampling, TurnsError> {
        let neutral = Sampling::default();
        let or = |value: Option<f64>, neutral| value.map_or(neutral, |value| value as f32);
        let top_k = match self.top_k.unwrap_or(0) {
            -1 => 0,
            count => usize::try_from(count).map_err(|_| {
                let message = format!("`top_k` must be -1, 0 or more, but is {count}");
                TurnsError::of("top_k", message)
            })?,
        };
        let sampling = Sampling {
            temperature: or(self.temperature, neutral.temperature),
            top_p: or(self.top_p, neutral.top_p),
            top_k,
            min_p: or(self.min_p, neutral.min_p),
            repetition_penalty: or(self.repetition_penalty, neutral.repetition_penalty),
            presence_penalty: or(self.presence_penalty, neutral.presence_penalty),
            frequency_penalty: or(self.frequency_penalty, neutral.frequency_penalty),
            ..neutral
        };
        sampling.validate()?;
        Ok(sampling)
    }

    pub(super) fn validate(&self) -> Result<(), TurnsError> {
        if self.max_tokens == Some(0) {
            let message = "`max_tokens` must be at least 1, but is 0";
            return Err(TurnsError::of("max_tokens", message));
        }
        self.sampling().map(drop)
    }
}
