//! LoRAX's request to generate.

use loraloom_chat::{Constraint, ReplyOptions, SamplingDefaults};
use loraloom_engine::MAX_LOGPROBS;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::reply::ReplyContents;
use crate::api::error::{ApiError, invalid};
use crate::api::inference::{
    AdapterOptions, JsonObject, MergeStrategy, RequestBody, Translated, json_schema,
};
use crate::services::generation::{
    Buffering, Defaults, GenerationParams, GenerationRequest, Input, OutputLength, RawPrompt,
    SamplingOptions, Truncation, in_range,
};

pub(super) const MAX_BEST_OF: usize = 16;

#[derive(ToSchema)]
#[schema(example = json!({
    "inputs": "Once upon a time", "parameters": {"adapter_id": "support", "max_new_tokens": 16},
}))]
pub(super) struct GenerateRequest {
    #[serde(flatten)]
    #[schema(inline)]
    prompt: Prompt,
    #[schema(value_type = Option<GenerateParameters>)]
    parameters: GenerateParameters,
}

#[derive(Deserialize, ToSchema)]
struct Prompt {
    /// A raw prompt.
    #[schema(min_length = 1)]
    inputs: String,
    /// Adds the tokeniser's BOS. True by default.
    add_special_tokens: Option<bool>,
}

/// A profile's `defaults` count as if they had been sent.
#[derive(ToSchema)]
struct GenerateParameters {
    #[serde(flatten)]
    adapter: AdapterOptions,
    #[serde(flatten)]
    #[schema(inline)]
    options: Options,
}

#[derive(Deserialize, ToSchema)]
struct Options {
    /// `NAME`, `NAME/VERSION` or `NAME@ALIAS`, or an id in `adapter_source`.
    adapter_id: Option<String>,
    /// By default, the rest of the context.
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_new_tokens: Option<i64>,
    /// Keeps this many of the prompt's last tokens.
    #[schema(value_type = Option<u32>, minimum = 1)]
    truncate: Option<i64>,
    /// A temperature other than 1, or any filter, also starts sampling.
    do_sample: Option<bool>,
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f64>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f64>,
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1)]
    typical_p: Option<f32>,
    #[schema(exclusive_minimum = 0)]
    repetition_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f64>,
    seed: Option<u64>,
    /// Above 1 it needs sampling, no `seed` and no stream.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 16)]
    best_of: Option<i64>,
    /// Added to the stored stops.
    #[schema(max_items = 256)]
    stop: Option<Vec<String>>,
    include_stop_str_in_output: Option<bool>,
    /// False switches off the stop strings and EOS tokens that are inferred from the template.
    infer_stops: Option<bool>,
    /// Switches off the EOS tokens and the inferred stop strings.
    ignore_eos_token: Option<bool>,
    /// `{"type": "json_object"}`, with an optional `schema`.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    response_format: Option<Value>,
    /// Puts `inputs` before the text.
    return_full_text: Option<bool>,
    /// Adds the tokens and `finish_reason`.
    details: Option<bool>,
    /// Implies `details`, and scores the prompt. Not in a stream.
    decoder_input_details: Option<bool>,
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 20)]
    return_k_alternatives: Option<i64>,
}

impl RequestBody for GenerateRequest {
    type Valid = Translated<ReplyContents>;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        let parameters: JsonObject = object.field("parameters")?.unwrap_or_default();
        parameters.refuse("watermark", &["false"])?;
        parameters.refuse("apply_chat_template", &["false"])?;
        Ok(Self {
            prompt: object.parse()?,
            parameters: GenerateParameters {
                adapter: parameters.parse()?,
                options: parameters.parse()?,
            },
        })
    }

    fn validate(self) -> Result<Self::Valid, ApiError> {
        let GenerateParameters { adapter, options } = self.parameters;
        let inputs = self.prompt.inputs;
        if inputs.is_empty() {
            return Err(invalid("inputs", "`inputs` is empty; send some text"));
        }
        in_range("top_k", options.top_k, 1..=i32::MAX as usize)?;
        let best_of = in_range("best_of", options.best_of, 1..=MAX_BEST_OF)?.unwrap_or(1);
        if best_of > 1 && options.seed.is_some() {
            let message = "a `best_of` above 1 cannot have a `seed`; leave that out";
            return Err(invalid("best_of", message));
        }
        let alternatives = options.return_k_alternatives;
        let alternatives = in_range("return_k_alternatives", alternatives, 1..=MAX_LOGPROBS)?;
        let has_prefill = options.decoder_input_details == Some(true);
        let reply = ReplyContents {
            prefix: match options.return_full_text {
                Some(true) => inputs.clone(),
                _ => String::new(),
            },
            has_details: options.details == Some(true) || has_prefill,
            has_prefill,
            alternatives,
        };
        let constraint = options.response_format.map(read_response_format);
        let input = Input::Prompts {
            prompts: vec![RawPrompt::Text(inputs)],
            add_special_tokens: self.prompt.add_special_tokens.unwrap_or(true),
        };
        let params = GenerationParams {
            truncation: options.truncate.map(|tokens| Truncation {
                tokens: Some(tokens),
                keeps_start: false,
                leaves_room: false,
            }),
            n: best_of,
            length: OutputLength {
                max_tokens: options.max_new_tokens,
                must_fit: true,
                ..OutputLength::default()
            },
            sampling: SamplingOptions {
                values: SamplingDefaults {
                    temperature: options.temperature,
                    top_p: options.top_p,
                    top_k: options.top_k,
                    repetition_penalty: options.repetition_penalty,
                    presence_penalty: options.presence_penalty,
                    frequency_penalty: options.frequency_penalty,
                    ..SamplingDefaults::default()
                },
                typical_p: options.typical_p,
                seed: options.seed,
                // LoRAX never reads generation_config.json, and its users expect greedy replies.
                defaults: Defaults::Greedy {
                    do_sample: options.do_sample == Some(true),
                },
                ..SamplingOptions::default()
            },
            reply: ReplyOptions {
                stop: options.stop.unwrap_or_default(),
                include_stop: options.include_stop_str_in_output == Some(true),
                ignore_eos: options.ignore_eos_token == Some(true),
                infer_stops: options.infer_stops.unwrap_or(true),
                constraint: constraint.transpose()?.flatten(),
                ..ReplyOptions::default()
            },
            // The best of several sequences is chosen by their log-probabilities.
            logprobs: (reply.has_details || best_of > 1).then_some(alternatives.unwrap_or(0)),
            prompt_logprobs: has_prefill.then_some(0),
            cache_salt: String::new(),
            buffering: Buffering {
                // Even a stream keeps the text, for its last event.
                output_copies: 1,
                echoes_prompt: !reply.prefix.is_empty(),
                prompt_logprob_lists: has_prefill.into(),
                other_bytes: reply.prefix.len(),
            },
        };
        Ok(Translated {
            model: adapter.validate("adapter_id", options.adapter_id, MergeStrategy::Linear)?,
            request: GenerationRequest { input, params },
            reply,
        })
    }
}

fn read_response_format(mut format: Value) -> Result<Option<Constraint>, ApiError> {
    let schema = format.get_mut("schema").map(Value::take);
    match (format["type"].as_str(), schema) {
        (Some("text"), _) | (Some("json_object"), Some(Value::Null)) => Ok(None),
        (Some("json_object"), None) => Ok(Some(Constraint::JsonObject)),
        (Some("json_object" | "json_schema"), Some(schema)) => {
            json_schema("response_format", schema).map(Some)
        }
        _ => Err(invalid(
            "response_format",
            r#"`response_format` must be {"type": "json_object"}, with an optional "schema""#,
        )),
    }
}
