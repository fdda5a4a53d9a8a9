//! The sampling defaults that `generation_config.json` and profiles give.

mod generation_config;

use loraloom_engine::Sampling;
use serde::{Deserialize, Serialize};

use crate::ChatError;
use crate::folder::GENERATION_CONFIG;
pub(crate) use generation_config::FileSampling;
pub use generation_config::GenerationConfig;

/// Sampling settings that may be left to a lower layer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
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
    pub fn sampling(&self) -> Result<Sampling, ChatError> {
        let neutral = Sampling::default();
        let or = |value: Option<f64>, neutral| value.map_or(neutral, |value| value as f32);
        let top_k = match self.top_k.unwrap_or(0) {
            -1 => 0,
            count => usize::try_from(count).map_err(|_| {
                let message = format!("`top_k` must be -1, 0 or more, but is {count}");
                ChatError::invalid("top_k", message)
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

    pub(crate) fn validate(&self) -> Result<(), ChatError> {
        if self.max_tokens == Some(0) {
            let message = "`max_tokens` must be at least 1, but is 0";
            return Err(ChatError::invalid("max_tokens", message));
        }
        self.sampling().map(drop)
    }
}

/// The sampling settings of several files and profiles. Each that is added overrides those before
/// it.
#[derive(Debug, Default)]
pub(crate) struct ResolvedSampling {
    pub defaults: SamplingDefaults,
    /// Those that profiles alone set.
    pub profile_defaults: SamplingDefaults,
    pub config: GenerationConfig,
    /// While a `do_sample: false` applies, the temperature that a later `true` brings back.
    temperature_before_greedy: Option<Option<f64>>,
}

impl ResolvedSampling {
    pub(crate) fn add_file(
        &mut self,
        file: &FileSampling,
        vocab_size: usize,
        warnings: &mut Vec<String>,
    ) {
        for (key, one) in &file.settings {
            match one.fits(vocab_size) {
                true => self.config = one.clone().or(std::mem::take(&mut self.config)),
                false => warnings.push(format!(
                    "{GENERATION_CONFIG}: `{key}` is not applied, because it names a token that \
                     the model lacks"
                )),
            }
        }
        let mut defaults = file.defaults;
        match file.settings.iter().find_map(|(_, one)| one.do_sample) {
            Some(false) => {
                let temperature = defaults.or(self.defaults).temperature;
                self.temperature_before_greedy.get_or_insert(temperature);
                defaults.temperature = Some(0.0);
            }
            Some(true) => {
                if let Some(temperature) = self.temperature_before_greedy.take() {
                    self.defaults.temperature = temperature;
                }
            }
            None => {}
        }
        self.defaults = defaults.or(self.defaults);
    }

    pub(crate) fn add_profile(&mut self, defaults: SamplingDefaults) {
        if defaults.temperature.is_some() {
            self.temperature_before_greedy = None;
        }
        self.defaults = defaults.or(self.defaults);
        self.profile_defaults = defaults.or(self.profile_defaults);
    }
}
