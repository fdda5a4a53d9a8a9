//! The request bodies, for the API description. The routes read them one field at a time.
//!
//! A test holds these to the fields that the routes read.

#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use loraloom_chat::Strings;
use serde_json::Value;
use utoipa::ToSchema;

use super::constraint::{ResponseFormat, StructuredOutputs};
use super::messages::WireMessage;
use super::settings::{Side, StreamOptions};
use super::tokenize::Tokenized;
use crate::api::lorax::{AdapterOptions, Piece, TokenizeInputs};

/// What all three ways to generate take. A profile can change the sampling defaults.
#[derive(ToSchema)]
pub(super) struct GenerationOptions {
    /// A base model, or an adapter as `NAME`, `NAME/VERSION` or `NAME@ALIAS`. By default the
    /// deployment's adapter, else its base model.
    model: Option<String>,
    stream: Option<bool>,
    /// By default the rest of the context, or 16 for a raw prompt.
    max_tokens: Option<u32>,
    /// Nothing ends the reply within this many tokens.
    min_tokens: Option<u32>,
    /// 0 is greedy.
    #[schema(minimum = 0, maximum = 2)]
    temperature: Option<f64>,
    #[schema(minimum = 0, maximum = 1)]
    top_p: Option<f64>,
    /// 0 and -1 are off.
    top_k: Option<i64>,
    #[schema(minimum = 0, maximum = 1)]
    min_p: Option<f64>,
    #[schema(minimum = 0, maximum = 1)]
    typical_p: Option<f64>,
    #[schema(exclusive_minimum = 0)]
    repetition_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    presence_penalty: Option<f64>,
    #[schema(minimum = -2, maximum = 2)]
    frequency_penalty: Option<f64>,
    /// From a token's id to a number from -100 to 100.
    logit_bias: Option<BTreeMap<String, f32>>,
    /// -1 is unset.
    seed: Option<i64>,
    /// Added to the stored stops.
    stop: Option<Strings>,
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
    structured_outputs: Option<StructuredOutputs>,
    /// A JSON schema, or its text.
    guided_json: Option<Value>,
    guided_regex: Option<String>,
    guided_choice: Option<Vec<String>>,
    /// In GBNF or Lark.
    guided_grammar: Option<String>,
    /// Only requests with the same salt share the prefix cache.
    #[schema(max_length = 1024)]
    cache_salt: Option<String>,
    #[serde(flatten)]
    adapter: AdapterOptions,
}

/// What the two routes that answer with choices take.
#[derive(ToSchema)]
struct ChoiceOptions {
    /// Choices for each prompt.
    #[schema(minimum = 1, maximum = 1024)]
    n: Option<u32>,
    /// Takes the place of `max_tokens`.
    max_completion_tokens: Option<u32>,
    response_format: Option<ResponseFormat>,
    stream_options: Option<StreamOptions>,
    /// Scores each token of the prompt, with this many alternatives.
    #[schema(maximum = 20)]
    prompt_logprobs: Option<u32>,
    /// Adds `token_ids` and `prompt_token_ids`.
    return_token_ids: Option<bool>,
    /// Ends the reply's `id`, where there is no header `X-Request-Id`.
    #[schema(max_length = 256)]
    request_id: Option<String>,
}

/// How the chat template is run.
#[derive(ToSchema)]
pub(super) struct TemplateOptions {
    /// True by default.
    parallel_tool_calls: Option<bool>,
    /// More variables for the template.
    chat_template_kwargs: Option<BTreeMap<String, Value>>,
    /// Opens the assistant's turn. True by default.
    add_generation_prompt: Option<bool>,
    /// Leaves the last message open. It needs `add_generation_prompt: false`.
    continue_final_message: Option<bool>,
    /// Adds the tokeniser's BOS. By default a raw prompt gets it, and a conversation does not.
    add_special_tokens: Option<bool>,
}

/// What goes with `messages`.
#[derive(ToSchema)]
struct ConversationOptions {
    #[schema(max_items = 512)]
    tools: Option<Vec<Tool>>,
    /// `auto`, `none`, `required`, `{"type": "function", "function": {"name": …}}`, or
    /// `{"type": "allowed_tools", "allowed_tools": {"mode": …, "tools": […]}}`.
    tool_choice: Option<Value>,
    /// `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`, if the template reads it.
    reasoning_effort: Option<String>,
    #[serde(flatten)]
    template: TemplateOptions,
}

#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum MessageContent {
    Text(String),
    Parts(Vec<TextPart>),
}

#[derive(ToSchema)]
pub(super) struct TextPart {
    #[schema(example = "text")]
    r#type: String,
    text: String,
}

#[derive(ToSchema)]
struct Tool {
    #[schema(example = "function")]
    r#type: String,
    function: ToolFunction,
}

#[derive(ToSchema)]
pub(super) struct ToolFunction {
    name: String,
    description: Option<String>,
    /// A JSON schema.
    parameters: Option<BTreeMap<String, Value>>,
    /// Enforces the schema under `auto` too.
    strict: Option<bool>,
}

#[derive(ToSchema)]
#[schema(example = json!({
    "model": "support", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32,
}))]
pub(super) struct ChatRequest {
    #[schema(min_items = 1)]
    messages: Vec<WireMessage>,
    logprobs: Option<bool>,
    /// It needs `logprobs: true`.
    #[schema(maximum = 20)]
    top_logprobs: Option<u32>,
    /// False leaves the reply's `reasoning` null.
    include_reasoning: Option<bool>,
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    choices: ChoiceOptions,
    #[serde(flatten)]
    conversation: ConversationOptions,
}

#[derive(ToSchema)]
#[serde(untagged)]
enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    ListsOfIds(Vec<Vec<u32>>),
}

#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "prompt": "Once upon a time", "max_tokens": 16}))]
pub(super) struct CompletionRequest {
    #[schema(inline)]
    prompt: Prompts,
    /// Scores each token, with this many alternatives.
    #[schema(maximum = 20)]
    logprobs: Option<u32>,
    /// Puts the prompt before the text. With it, `max_tokens` may be 0.
    echo: Option<bool>,
    /// Adds the tokeniser's BOS. True by default.
    add_special_tokens: Option<bool>,
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    choices: ChoiceOptions,
}

/// One of `prompt`, `messages` and `inputs`.
#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "messages": [{"role": "user", "content": "Hello"}]}))]
pub(super) struct TokenizeRequest {
    model: Option<String>,
    prompt: Option<String>,
    messages: Option<Vec<WireMessage>>,
    return_token_strs: Option<bool>,
    #[serde(flatten)]
    conversation: ConversationOptions,
    #[serde(flatten)]
    lorax: TokenizeInputs,
}

#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum TokenizeReply {
    Vllm(Tokenized),
    Lorax(Vec<Piece>),
}
