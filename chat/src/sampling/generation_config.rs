//! The sampling settings in `generation_config.json`.

use std::sync::Arc;

use loraloom_engine::TokenRules;
use serde::Deserialize;
use serde_json::{Value, json};

use super::SamplingDefaults;
use crate::folder::{GENERATION_CONFIG, Object};

/// The most token ids in one setting. The engine thread goes through them for every token.
const MAX_IDS: usize = 4096;
const MAX_NGRAM: usize = 64;

/// The settings that a profile has no field for, under transformers' names.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct GenerationConfig {
    pub(super) do_sample: Option<bool>,
    pub typical_p: Option<f32>,
    min_length: Option<usize>,
    min_new_tokens: Option<usize>,
    no_repeat_ngram_size: Option<usize>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
    bad_words_ids: Option<Vec<Vec<u32>>>,
    sequence_bias: Option<Vec<(Vec<u32>, f32)>>,
}

impl GenerationConfig {
    /// Takes from `lower` each field that is not set here.
    pub(super) fn or(self, lower: Self) -> Self {
        Self {
            do_sample: self.do_sample.or(lower.do_sample),
            typical_p: self.typical_p.or(lower.typical_p),
            min_length: self.min_length.or(lower.min_length),
            min_new_tokens: self.min_new_tokens.or(lower.min_new_tokens),
            no_repeat_ngram_size: self.no_repeat_ngram_size.or(lower.no_repeat_ngram_size),
            suppress_tokens: self.suppress_tokens.or(lower.suppress_tokens),
            begin_suppress_tokens: self.begin_suppress_tokens.or(lower.begin_suppress_tokens),
            bad_words_ids: self.bad_words_ids.or(lower.bad_words_ids),
            sequence_bias: self.sequence_bias.or(lower.sequence_bias),
        }
    }

    fn id_lists(&self) -> impl Iterator<Item = &Vec<u32>> {
        let suppressed = [&self.suppress_tokens, &self.begin_suppress_tokens];
        suppressed.into_iter().flatten().chain(self.sequences())
    }

    fn sequences(&self) -> impl Iterator<Item = &Vec<u32>> {
        let biased = self.sequence_bias.iter().flatten().map(|(ids, _)| ids);
        self.bad_words_ids.iter().flatten().chain(biased)
    }

    fn is_valid(&self) -> bool {
        let mut biases = self.sequence_bias.iter().flatten();
        self.id_lists().map(Vec::len).sum::<usize>() <= MAX_IDS
            && self.sequences().all(|ids| !ids.is_empty())
            && biases.all(|(_, bias)| *bias <= 1e6)
            && self.no_repeat_ngram_size <= Some(MAX_NGRAM)
            && self.typical_p.is_none_or(|p| p > 0.0 && p <= 1.0)
    }

    pub(super) fn fits(&self, vocab_size: usize) -> bool {
        (self.id_lists().flatten()).all(|&id| (id as usize) < vocab_size)
    }

    /// The bans and biases, or `None` where there are none.
    pub(crate) fn token_rules(&self, eos_ids: &[u32]) -> Option<Arc<TokenRules>> {
        let suppressed = self.suppress_tokens.iter().flatten().map(|&id| vec![id]);
        let words = self.bad_words_ids.iter().flatten().cloned();
        let words = words.filter(|ids| !matches!(ids[..], [id] if eos_ids.contains(&id)));
        let banned = suppressed.chain(words).map(|ids| (ids, f32::NEG_INFINITY));
        let biased = self.sequence_bias.iter().flatten().cloned();
        let min_length = self.min_length.filter(|_| self.min_new_tokens.is_none());
        let rules = TokenRules {
            biases: banned.chain(biased).collect(),
            banned_first: self.begin_suppress_tokens.clone().unwrap_or_default(),
            no_repeat_ngram_size: self.no_repeat_ngram_size.unwrap_or(0),
            min_new_tokens: self.min_new_tokens.unwrap_or(0),
            min_length: min_length.unwrap_or(0),
        };
        (rules != TokenRules::default()).then(|| Arc::new(rules))
    }
}

/// What one `generation_config.json` says about sampling.
#[derive(Debug, Default)]
pub(crate) struct FileSampling {
    pub(super) defaults: SamplingDefaults,
    /// Each key, and a config in which only that key is set.
    pub(super) settings: Vec<(String, GenerationConfig)>,
}

impl FileSampling {
    /// Each key is parsed alone, so that a bad one costs a warning and leaves the others in force.
    pub(crate) fn read(file: &Object, warnings: &mut Vec<String>) -> Self {
        let mut sampling = Self::default();
        for (key, value) in file.iter().filter(|(_, value)| !value.is_null()) {
            let is_ignored = match key.as_str() {
                "temperature" | "top_p" | "top_k" | "min_p" | "repetition_penalty"
                | "presence_penalty" | "frequency_penalty" | "max_new_tokens" => {
                    let field = key.replace("max_new_tokens", "max_tokens");
                    let parsed = SamplingDefaults::deserialize(json!({field: value})).ok();
                    let valid = parsed.filter(|one| one.validate().is_ok());
                    sampling.defaults = valid.unwrap_or_default().or(sampling.defaults);
                    valid.is_none()
                }
                "do_sample"
                | "typical_p"
                | "min_length"
                | "min_new_tokens"
                | "no_repeat_ngram_size"
                | "suppress_tokens"
                | "begin_suppress_tokens"
                | "bad_words_ids"
                | "sequence_bias" => match GenerationConfig::deserialize(json!({key: value})) {
                    Ok(one) if one.is_valid() => {
                        sampling.settings.push((key.clone(), one));
                        false
                    }
                    _ => true,
                },
                _ => changes_generation(key, value),
            };
            if is_ignored {
                warnings.push(format!(
                    "{GENERATION_CONFIG}: `{key}` is not applied, because this server does not \
                     support that setting or its value"
                ));
            }
        }
        sampling
    }
}

/// Whether a setting that has no counterpart here would change what transformers generates.
/// `max_length` is left out, since published models use it to state their context.
fn changes_generation(key: &str, value: &Value) -> bool {
    match key {
        "num_beams"
        | "num_beam_groups"
        | "num_return_sequences"
        | "guidance_scale"
        | "encoder_repetition_penalty" => value.as_f64() != Some(1.0),
        "encoder_no_repeat_ngram_size"
        | "epsilon_cutoff"
        | "eta_cutoff"
        | "penalty_alpha"
        | "diversity_penalty" => value.as_f64() != Some(0.0),
        "force_words_ids"
        | "forced_decoder_ids"
        | "constraints"
        | "forced_bos_token_id"
        | "forced_eos_token_id"
        | "exponential_decay_length_penalty"
        | "max_time"
        | "top_h"
        | "dola_layers"
        | "watermarking_config" => value.as_array().is_none_or(|items| !items.is_empty()),
        "token_healing" => value != false,
        _ => false,
    }
}
