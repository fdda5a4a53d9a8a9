//! `POST /v1/completions`

use std::collections::HashMap;

use axum::http::HeaderMap;
use axum::response::Response;
use loraloom_chat::ChatProcessor;
use loraloom_engine::MAX_LOGPROBS;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::choice_options::{ChoiceOptions, OutputOptions, ReplySettings};
use super::choices::{ChoiceFormat, Reasons, Reply, respond};
use super::logprobs::{CompletionLogprobs, PromptDetails};
use super::options::GenerationOptions;
use crate::api::error::{ApiError, invalid};
use crate::api::http::Json;
use crate::api::inference::events::ServerSentEvent;
use crate::api::inference::{
    JsonObject, RequestBody, Requester, Translated, Validated, parse_value,
};
use crate::services::generation::{Delta, Input, Prefill, RawPrompt, in_range};

const DEFAULT_MAX_TOKENS: usize = 16;

/// Continue raw prompts
///
/// A stream has a `data:` line for each token, shaped like the whole reply, and ends with `data:
/// [DONE]`.
#[utoipa::path(
    post, path = "/v1/completions", tag = "OpenAI",
    request_body = CompletionRequest,
    responses(
        (status = 200, description = "The reply, or its events",
         content((Reply<Choice> = "application/json"), (ServerSentEvent = "text/event-stream"))),
    ),
)]
pub(super) async fn create_completion(
    requester: Requester,
    headers: HeaderMap,
    Json(Validated(request)): Json<Validated<CompletionRequest>>,
) -> Result<Response, ApiError> {
    respond(requester, &headers, request?).await
}

#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "prompt": "Once upon a time", "max_tokens": 16}))]
pub(super) struct CompletionRequest {
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    choices: ChoiceOptions,
    #[serde(flatten)]
    #[schema(inline)]
    completion: CompletionOptions,
}

#[derive(Deserialize, ToSchema)]
struct CompletionOptions {
    #[schema(inline, value_type = Prompts)]
    prompt: Box<RawValue>,
    /// Scores each token, with this many alternatives.
    #[schema(value_type = Option<u32>, maximum = 20)]
    logprobs: Option<i64>,
    /// Puts the prompt before the text. With it, `max_tokens` may be 0.
    echo: Option<bool>,
    /// Adds the tokeniser's BOS. True by default.
    add_special_tokens: Option<bool>,
}

#[derive(ToSchema)]
#[serde(untagged)]
enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    ListsOfIds(Vec<Vec<u32>>),
}

impl Prompts {
    /// The first characters decide the form. serde's own `untagged` would buffer every id, and its
    /// error would not name the item at fault.
    fn parse(json: &RawValue) -> Result<Self, ApiError> {
        let items = json.get().strip_prefix('[');
        match items.and_then(|items| items.trim_start().chars().next()) {
            None => parse_value("prompt", json).map(Self::Text),
            Some('"') => parse_value("prompt", json).map(Self::Texts),
            Some('[') => parse_value("prompt", json).map(Self::ListsOfIds),
            Some(_) => parse_value("prompt", json).map(Self::Ids),
        }
    }

    fn validate(self) -> Result<Vec<RawPrompt>, ApiError> {
        let prompts = match self {
            Self::Text(text) => vec![RawPrompt::Text(text)],
            Self::Texts(texts) => texts.into_iter().map(RawPrompt::Text).collect(),
            Self::Ids(ids) => vec![RawPrompt::Ids(ids)],
            Self::ListsOfIds(lists) => lists.into_iter().map(RawPrompt::Ids).collect(),
        };
        if prompts.iter().any(RawPrompt::is_empty) {
            let message = "`prompt` is empty; send some text or token ids";
            return Err(invalid("prompt", message));
        }
        Ok(prompts)
    }
}

impl RequestBody for CompletionRequest {
    type Valid = Translated<ReplySettings<CompletionFormat>>;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        object.refuse("tools", &["[]"])?;
        object.refuse("reasoning_effort", &[r#""none""#])?;
        object.refuse("tool_choice", &[r#""none""#, r#""auto""#])?;
        let request = Self {
            generation: GenerationOptions::parse(object, "max_completion_tokens")?,
            choices: ChoiceOptions::parse(object)?,
            completion: object.parse()?,
        };
        if request.completion.echo == Some(true) {
            object.refuse("truncate_prompt_tokens", &[])?;
        }
        Ok(request)
    }

    fn validate(self) -> Result<Self::Valid, ApiError> {
        let echo = self.completion.echo == Some(true);
        let logprobs = in_range("logprobs", self.completion.logprobs, 0..=MAX_LOGPROBS)?;
        let input = Input::Prompts {
            prompts: Prompts::parse(&self.completion.prompt)?.validate()?,
            add_special_tokens: self.completion.add_special_tokens.unwrap_or(true),
        };
        let offsets = HashMap::new();
        let format = CompletionFormat { echo, offsets };
        let mut valid = self
            .choices
            .validate(self.generation, input, logprobs, format)?;
        let params = &mut valid.request.params;
        params.length.default_max_tokens = Some(DEFAULT_MAX_TOKENS);
        if echo {
            // The prompt's tokens are then part of `logprobs`.
            params.prompt_logprobs = params.prompt_logprobs.max(logprobs);
            params.buffering.prompt_logprob_lists += usize::from(logprobs.is_some());
            params.buffering.echoes_prompt = true;
            params.length.may_be_zero = true;
        }
        Ok(valid)
    }
}

pub(super) struct CompletionFormat {
    echo: bool,
    /// By a choice's index, the characters in its tokens so far.
    offsets: HashMap<usize, usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = CompletionChoice)]
pub(super) struct Choice {
    index: usize,
    text: String,
    logprobs: Option<CompletionLogprobs>,
    #[serde(flatten)]
    reasons: Reasons,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
    #[serde(flatten)]
    prompt: PromptDetails,
}

impl ChoiceFormat for CompletionFormat {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const HAS_PROMPT_AT_TOP: bool = false;
    type Choice = Choice;

    fn choice(&mut self, delta: Delta, processor: &ChatProcessor, output: OutputOptions) -> Choice {
        let echoed = delta.prefill.as_ref().filter(|_| self.echo);
        let logprobs = output.logprobs.map(|count| {
            let offset = self.offsets.entry(delta.index).or_default();
            let prompt = echoed.into_iter().flat_map(Prefill::tokens);
            let generated = (delta.tokens.iter().copied()).zip(delta.logprobs.iter().map(Some));
            let mut list = CompletionLogprobs::default();
            for (id, logprobs) in prompt.chain(generated) {
                list.push(processor, id, logprobs, count, offset);
            }
            list
        });
        Choice {
            index: delta.index,
            logprobs,
            prompt: PromptDetails::new(processor, &delta, output),
            text: match echoed {
                Some(prefill) => prefill.prompt.text.clone() + &delta.text,
                None => delta.text,
            },
            reasons: delta.finish_reason.into(),
            token_ids: output.token_ids.then_some(delta.tokens),
        }
    }
}
