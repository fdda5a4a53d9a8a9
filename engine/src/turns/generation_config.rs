//! The stops and the sampling defaults in generation_config.json.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::folder::{Folder, GENERATION_CONFIG, Object};
use super::profile::check_stop_strings;
use super::{SamplingDefaults, TurnsError, one_or_many};

impl Folder {
    pub(super) fn read_generation_config(&mut self, config: &Object) -> Result<(), TurnsError> {
        let in_file = |cause: String| TurnsError::new(format!("{GENERATION_CONFIG}: {cause}"));
        for (key, value) in config.iter().filter(|(_, value)| !value.is_null()) {
            let has_effect = match key.as_str() {
                "stop_strings" => {
                    self.stop_strings = one_or_many(value)
                        .map_err(|cause| in_file(format!("`stop_strings`: {cause}")))?
                        .unwrap_or_default();
                    check_stop_strings("stop_strings", &self.stop_strings)
                        .map_err(|cause| in_file(cause.to_string()))?;
                    false
                }
                "temperature" | "top_p" | "top_k" | "min_p" | "repetition_penalty"
                | "presence_penalty" | "frequency_penalty" | "max_new_tokens" => {
                    let field = key.replace("max_new_tokens", "max_tokens");
                    let alone = Value::Object(Map::from_iter([(field, value.clone())]));
                    match SamplingDefaults::deserialize(alone) {
                        Ok(default) if default.validate().is_ok() => {
                            self.defaults = default.or(self.defaults);
                            false
                        }
                        _ => true,
                    }
                }
                _ => changes_generation(key, value),
            };
            if key == "do_sample" && value == false {
                self.warnings.push(format!(
                    "{GENERATION_CONFIG}: `do_sample: false` is not applied; for greedy replies, \
                     set `temperature` to 0 in the request or in the profile's `defaults`"
                ));
            } else if has_effect {
                self.warnings.push(format!(
                    "{GENERATION_CONFIG}: `{key}` is not applied, because this server does not \
                     support that setting or its value"
                ));
            }
        }
        Ok(())
    }
}

/// Whether a setting that has no counterpart here would change what transformers generates.
/// `max_length` is left out, since published models use it to state their context.
fn changes_generation(key: &str, value: &Value) -> bool {
    match key {
        "num_beams"
        | "num_beam_groups"
        | "num_return_sequences"
        | "typical_p"
        | "guidance_scale"
        | "encoder_repetition_penalty" => value.as_f64() != Some(1.0),
        "no_repeat_ngram_size"
        | "encoder_no_repeat_ngram_size"
        | "min_length"
        | "min_new_tokens"
        | "epsilon_cutoff"
        | "eta_cutoff"
        | "penalty_alpha"
        | "diversity_penalty" => value.as_f64() != Some(0.0),
        "suppress_tokens"
        | "begin_suppress_tokens"
        | "bad_words_ids"
        | "sequence_bias"
        | "force_words_ids"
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
