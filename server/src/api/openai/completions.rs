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
use super::prompts::Prompts;
use crate::api::error::ApiError;
use crate::api::http::Json;
use crate::api::inference::events::ServerSentEvent;
use crate::api::inference::{JsonObject, RequestBody, Requester, Translated, Validated};
use crate::services::generation::{Delta, Input, Prefill, in_range};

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

impl RequestBody for CompletionRequest {
    type Valid = Translated<ReplySettings<CompletionFormat>>;

    fn parse(object: &JsonObject) -> Result<Self, ApiError> {
        object.refuse("tools", &["[]"])?;
        object.refuse("reasoning_effort", &[r#""none""#])?;
        object.refuse("tool_choice", &[r#""none""#, r#""auto""#])?;
        let request = Self {
            generation: GenerationOptions::parse(object)?,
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
        let request = &mut valid.request;
        request.length.default_max_tokens = Some(DEFAULT_MAX_TOKENS);
        if echo {
            // The prompt's tokens are then part of `logprobs`.
            request.prompt_logprobs = request.prompt_logprobs.max(logprobs);
            request.buffering.prompt_logprob_lists += usize::from(logprobs.is_some());
            request.buffering.echoes_prompt = true;
            request.length.may_be_zero = true;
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

    fn choice(
        &mut self,
        mut delta: Delta,
        processor: &ChatProcessor,
        output: OutputOptions,
    ) -> Choice {
        let echoed = delta.prefill.as_ref().filter(|_| self.echo);
        if let Some(prefill) = echoed {
            delta.text.insert_str(0, &prefill.prompt.text);
        }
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
            prompt: PromptDetails::new(processor, delta.prefill.as_ref(), output),
            text: delta.text,
            reasons: delta.finish_reason.into(),
            token_ids: output.token_ids.then_some(delta.tokens),
        }
    }
}
