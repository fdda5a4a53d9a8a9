//! The fields that chat, completions and Responses all take.

use std::collections::BTreeMap;

use loraloom_chat::{ReplyOptions, SamplingDefaults, Strings, one_or_many};
use serde::Deserialize;
use utoipa::ToSchema;

use super::constraint::{ConstraintOptions, FieldConstraint};
use super::unsupported::refuse_unsupported;
use crate::api::error::{ApiError, invalid};
use crate::api::inference::{AdapterOptions, JsonObject, MergeStrategy, ModelRequest};
use crate::services::generation::{
    Buffering, Defaults, GenerationError, GenerationParams, OutputLength, SamplingOptions,
    Truncation,
};

/// In `logit_bias`, and in `stop_token_ids`. Each choice gets its own copy of both.
const MAX_TOKEN_ENTRIES: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;

/// What all three ways to generate take. A profile can change the sampling defaults.
#[derive(ToSchema)]
pub(super) struct GenerationOptions {
    #[serde(flatten)]
    adapter: AdapterOptions,
    #[serde(flatten)]
    #[schema(inline)]
    general: GeneralOptions,
    #[serde(flatten)]
    #[schema(inline)]
    sampling: SamplingParams,
    #[serde(flatten)]
    #[schema(inline)]
    constraint: ConstraintOptions,
}

#[derive(Deserialize, ToSchema)]
struct GeneralOptions {
    /// A base model, or an adapter as `NAME`, `NAME/VERSION` or `NAME@ALIAS`. By default the
    /// deployment's adapter, else its base model.
    model: Option<String>,
    stream: Option<bool>,
    /// By default the rest of the context, or 16 for a raw prompt.
    #[schema(value_type = Option<u32>)]
    max_tokens: Option<i64>,
    /// Nothing ends the reply within this many tokens.
    #[schema(value_type = Option<u32>)]
    min_tokens: Option<i64>,
    /// Added to the stored stops.
    #[serde(default, deserialize_with = "one_or_many")]
    #[schema(value_type = Option<Strings>)]
    stop: Option<Vec<String>>,
    /// Added to the stored stops.
    #[schema(max_items = 1024)]
    stop_token_ids: Option<Vec<u32>>,
    include_stop_str_in_output: Option<bool>,
    /// Switches off the EOS tokens and the inferred stop strings.
    ignore_eos: Option<bool>,
    /// LoRAX's name for `ignore_eos`.
    ignore_eos_token: Option<bool>,
    /// False switches off the stop strings and EOS tokens that are inferred from the template.
    infer_stops: Option<bool>,
    /// True by default.
    skip_special_tokens: Option<bool>,
    /// Keeps this many of the prompt's tokens. -1 keeps as many as fit.
    truncate_prompt_tokens: Option<i64>,
    #[schema(inline)]
    truncation_side: Option<Side>,
    /// Only requests with the same salt share the prefix cache.
    #[schema(max_length = 1024)]
    cache_salt: Option<String>,
}

/// The end of a prompt that is cut off.
#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Side {
    Left,
    Right,
}

#[derive(Deserialize, ToSchema)]
struct SamplingParams {
    /// 0 is greedy.
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f64>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f64>,
    /// 0 and -1 are off.
    top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    min_p: Option<f64>,
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    typical_p: Option<f32>,
    #[schema(exclusive_minimum = 0)]
    repetition_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f64>,
    /// From a token's id to a number from -100 to 100.
    #[schema(value_type = Option<BTreeMap<String, f32>>)]
    logit_bias: Option<BTreeMap<u32, f32>>,
    /// -1 is unset.
    seed: Option<i64>,
}

impl GenerationOptions {
    /// `length_field` is the route's own name for `max_tokens`, which takes its place.
    pub(super) fn parse(object: &mut JsonObject, length_field: &str) -> Result<Self, ApiError> {
        refuse_unsupported(object)?;
        if object.has(length_field) {
            object.retain(|name| name != "max_tokens");
        }
        if object.field("ignore_eos")? == Some(true) {
            object.retain(|name| name != "ignore_eos_token");
        }
        Ok(Self {
            adapter: object.parse()?,
            general: object.parse()?,
            sampling: object.parse()?,
            constraint: object.parse()?,
        })
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.general.stream == Some(true)
    }

    /// The parameters for one choice with no log-probabilities, for a route to add its own fields to.
    /// `format` is what the route's own field for structured output asks for.
    pub(super) fn validate(
        self,
        format: FieldConstraint,
    ) -> Result<(ModelRequest, GenerationParams), ApiError> {
        let output_copies = usize::from(!self.is_streamed());
        let general = self.general;
        let stop_token_ids = general.stop_token_ids.unwrap_or_default();
        check_entries("stop_token_ids", stop_token_ids.len())?;
        let cache_salt = general.cache_salt.unwrap_or_default();
        if cache_salt.len() > MAX_SALT_BYTES {
            let message = format!("`cache_salt` is longer than {MAX_SALT_BYTES} bytes; shorten it");
            return Err(invalid("cache_salt", message));
        }
        let params = GenerationParams {
            truncation: general.truncate_prompt_tokens.map(|tokens| Truncation {
                tokens: (tokens != -1).then_some(tokens),
                keeps_start: general.truncation_side == Some(Side::Right),
                leaves_room: true,
            }),
            n: 1,
            length: OutputLength {
                max_tokens: general.max_tokens,
                min_tokens: general.min_tokens,
                ..OutputLength::default()
            },
            sampling: self.sampling.validate()?,
            reply: ReplyOptions {
                stop: general.stop.unwrap_or_default(),
                stop_token_ids,
                include_stop: general.include_stop_str_in_output == Some(true),
                ignore_eos: general.ignore_eos_token.or(general.ignore_eos) == Some(true),
                infer_stops: general.infer_stops.unwrap_or(true),
                skip_special_tokens: general.skip_special_tokens.unwrap_or(true),
                constraint: self.constraint.validate(format)?,
                ..ReplyOptions::default()
            },
            logprobs: None,
            prompt_logprobs: None,
            cache_salt,
            buffering: Buffering {
                output_copies,
                ..Buffering::default()
            },
        };
        let model = (self.adapter).validate("model", general.model, MergeStrategy::Cat)?;
        Ok((model, params))
    }
}

impl SamplingParams {
    fn validate(self) -> Result<SamplingOptions, ApiError> {
        let logit_bias = self.logit_bias.unwrap_or_default();
        check_entries("logit_bias", logit_bias.len())?;
        // A `top_p` of 0 leaves the likeliest token alone.
        let is_greedy = self.top_p == Some(0.0);
        Ok(SamplingOptions {
            values: SamplingDefaults {
                temperature: self.temperature,
                top_p: self.top_p.filter(|_| !is_greedy),
                top_k: self.top_k,
                min_p: self.min_p,
                repetition_penalty: self.repetition_penalty,
                presence_penalty: self.presence_penalty,
                frequency_penalty: self.frequency_penalty,
                max_tokens: None,
            },
            typical_p: self.typical_p,
            seed: (self.seed.filter(|&seed| seed != -1)).map(i64::cast_unsigned),
            logit_bias: logit_bias.into_iter().collect(),
            is_greedy,
            defaults: Defaults::GenerationConfig,
        })
    }
}

fn check_entries(field: &str, count: usize) -> Result<(), ApiError> {
    if count <= MAX_TOKEN_ENTRIES {
        return Ok(());
    }
    let message = format!("`{field}` has {count} entries, but the limit is {MAX_TOKEN_ENTRIES}");
    Err(invalid(field, message))
}

/// Clients that shorten a request and retry look for the words "maximum context length".
pub(super) fn to_api_error(error: GenerationError) -> ApiError {
    match error {
        GenerationError::OutOfRange(range)
            if range.field == "max_tokens" && range.value > range.high as i64 =>
        {
            let (count, context) = (range.value, range.high);
            let message = format!(
                "`max_tokens` is {count}, but this model's maximum context length is {context} \
                 tokens; lower it"
            );
            invalid("max_tokens", message)
        }
        other => other.into(),
    }
}

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct StreamOptions {
    /// Adds a last chunk with `usage` and no choices.
    pub include_usage: Option<bool>,
    /// With `include_usage`, puts its choice's usage so far on each chunk.
    pub continuous_usage_stats: Option<bool>,
    #[schema(ignore)]
    include_obfuscation: Option<bool>,
}

impl StreamOptions {
    pub(super) fn validate(&self) -> Result<(), ApiError> {
        if self.include_obfuscation == Some(true) {
            let message = "`stream_options.include_obfuscation` is not supported; set it to false";
            return Err(invalid("stream_options", message));
        }
        Ok(())
    }
}
