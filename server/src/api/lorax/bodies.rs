//! The request bodies, for the API description. The routes read them one field at a time.
//!
//! A test holds these to the fields that the routes read.

#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use serde_json::Value;
use utoipa::ToSchema;

use super::adapters::AdapterSource;
use super::merges::WireMerge;

#[derive(ToSchema)]
pub(crate) struct AdapterOptions {
    adapter_source: Option<AdapterSource>,
    /// The hub token for an import.
    api_token: Option<String>,
    /// Serves a merge in place of one adapter.
    merged_adapters: Option<WireMerge>,
}

#[derive(ToSchema)]
#[schema(example = json!({
    "inputs": "Once upon a time", "parameters": {"adapter_id": "support", "max_new_tokens": 16},
}))]
pub(super) struct GenerateRequest {
    /// A raw prompt.
    #[schema(min_length = 1)]
    inputs: String,
    parameters: Option<GenerateParameters>,
    /// Adds the tokeniser's BOS. True by default.
    add_special_tokens: Option<bool>,
}

#[derive(ToSchema)]
#[schema(as = GenerateEitherWayRequest)]
#[schema(example = json!({"inputs": "Once upon a time", "parameters": {"max_new_tokens": 16}}))]
pub(super) struct RootRequest {
    stream: Option<bool>,
    #[serde(flatten)]
    request: GenerateRequest,
}

/// A profile's `defaults` count as if they had been sent.
#[derive(ToSchema)]
struct GenerateParameters {
    /// `NAME`, `NAME/VERSION` or `NAME@ALIAS`, or an id in `adapter_source`.
    adapter_id: Option<String>,
    /// By default, the rest of the context.
    #[schema(minimum = 1)]
    max_new_tokens: Option<u32>,
    /// Keeps this many of the prompt's last tokens.
    #[schema(minimum = 1)]
    truncate: Option<u32>,
    /// A temperature other than 1, or any filter, also starts sampling.
    do_sample: Option<bool>,
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f64>,
    #[schema(minimum = 1)]
    top_k: Option<u32>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f64>,
    #[schema(minimum = 0, maximum = 1)]
    typical_p: Option<f64>,
    #[schema(exclusive_minimum = 0)]
    repetition_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f64>,
    seed: Option<u64>,
    /// Above 1 it needs sampling, no `seed` and no stream.
    #[schema(minimum = 1, maximum = 16)]
    best_of: Option<u32>,
    /// Added to the stored stops.
    #[schema(max_items = 256)]
    stop: Option<Vec<String>>,
    include_stop_str_in_output: Option<bool>,
    /// False switches off the stop strings and EOS tokens that are inferred from the template.
    infer_stops: Option<bool>,
    /// Switches off the EOS tokens and the inferred stop strings.
    ignore_eos_token: Option<bool>,
    /// `{"type": "json_object"}`, with an optional `schema`.
    response_format: Option<BTreeMap<String, Value>>,
    /// Puts `inputs` before the text.
    return_full_text: Option<bool>,
    /// Adds the tokens and `finish_reason`.
    details: Option<bool>,
    /// Implies `details`, and scores the prompt. Not in a stream.
    decoder_input_details: Option<bool>,
    #[schema(minimum = 1, maximum = 20)]
    return_k_alternatives: Option<u32>,
    #[serde(flatten)]
    adapter: AdapterOptions,
}

#[derive(ToSchema)]
pub(crate) struct TokenizeInputs {
    /// A raw prompt, in LoRAX's request.
    inputs: Option<String>,
    #[schema(inline)]
    parameters: Option<TokenizeParameters>,
}

#[derive(ToSchema)]
struct TokenizeParameters {
    adapter_id: Option<String>,
}
