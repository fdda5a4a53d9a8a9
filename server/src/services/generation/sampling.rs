//! A request's sampling settings, laid over the model's defaults.

use loraloom_chat::{ChatProcessor, SamplingDefaults};
use loraloom_engine::Sampling;

use super::GenerationError;

#[derive(Default)]
pub(crate) struct SamplingOptions {
    /// The settings that a profile can also give.
    pub values: SamplingDefaults,
    pub typical_p: Option<f32>,
    pub seed: Option<u64>,
    pub logit_bias: Vec<(u32, f32)>,
    /// Takes the likeliest token, whatever the temperature is.
    pub is_greedy: bool,
    pub defaults: Defaults,
}

/// Where the settings that a request leaves out come from.
#[derive(Clone, Copy, Default)]
pub(crate) enum Defaults {
    /// The profiles, then the model's generation_config.json.
    #[default]
    GenerationConfig,
    /// The profiles alone. Decoding is greedy unless `do_sample`, a filter or a temperature other
    /// than 1 asks for sampling. A request that samples is given a seed, for its reply to report.
    Greedy { do_sample: bool },
}

impl Defaults {
    pub(super) fn of(self, processor: &ChatProcessor) -> SamplingDefaults {
        match self {
            Self::GenerationConfig => processor.defaults(),
            Self::Greedy { .. } => processor.profile_defaults(),
        }
    }
}

impl SamplingOptions {
    /// The checked settings for a request with `n` choices of each prompt.
    pub(super) fn resolve(
        &self,
        processor: &ChatProcessor,
        n: usize,
    ) -> Result<Sampling, GenerationError> {
        let (typical_p, rules) = match self.defaults {
            Defaults::GenerationConfig => (
                processor.generation_config().typical_p,
                processor.token_rules(),
            ),
            Defaults::Greedy { .. } => (None, None),
        };
        let mut sampling = Sampling {
            typical_p: self.typical_p.or(typical_p).unwrap_or(1.0),
            seed: self.seed,
            logit_bias: self.logit_bias.clone(),
            rules,
            ..self.values.or(self.defaults.of(processor)).sampling()?
        };
        sampling.validate()?;
        if self.is_greedy {
            sampling.temperature = 0.0;
        }
        if let Defaults::Greedy { do_sample } = self.defaults {
            let has_filter = sampling.top_k > 0
                || sampling.top_p < 1.0
                || sampling.typical_p < 1.0
                || sampling.min_p > 0.0;
            let asks_to_sample = do_sample || has_filter || sampling.temperature != 1.0;
            if asks_to_sample && sampling.temperature > 0.0 {
                // Small enough for a client that reads every number as a double.
                sampling.seed = self.seed.or_else(|| Some(rand::random::<u32>().into()));
            } else if n > 1 {
                return Err(GenerationError::GreedyChoices);
            } else {
                (sampling.temperature, sampling.seed) = (0.0, None);
            }
        }
        Ok(sampling)
    }
}
