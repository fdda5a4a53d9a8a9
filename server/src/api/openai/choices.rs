//! The reply of chat and of completions: a list of choices, whole or as server-sent events.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use loraloom_chat::{ChatProcessor, FinishReason, StopReason};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::choice_options::{OutputOptions, ReplySettings};
use super::logprobs::PromptDetails;
use super::options::to_api_error;
use crate::api::error::ApiError;
use crate::api::http::adapter_header;
use crate::api::inference::events::{self, EventWriter, write_event};
use crate::api::inference::{self, Requester, Translated, parse_value};
use crate::services::generation::Delta;
use crate::services::metering::Reservation;

/// What differs between the two routes' replies.
pub(super) trait ChoiceFormat: Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;
    /// `prompt_token_ids` and `prompt_logprobs` are at the reply's top level, and not in each choice.
    const HAS_PROMPT_AT_TOP: bool;
    type Choice: Serialize;

    /// A chunk to send ahead of a choice's first token.
    fn first_chunk(_index: usize) -> Option<Self::Choice> {
        None
    }

    /// A whole choice from all of its tokens, or a chunk from one.
    fn choice(
        &mut self,
        delta: Delta,
        processor: &ChatProcessor,
        output: OutputOptions,
    ) -> Self::Choice;
}

pub(super) async fn respond<F: ChoiceFormat>(
    requester: Requester,
    headers: &HeaderMap,
    valid: Translated<ReplySettings<F>>,
) -> Result<Response, ApiError> {
    let reply = valid.reply;
    let id = request_id(headers, reply.request_id.as_deref())?;
    let id = id.as_deref().unwrap_or(requester.context.record.id());
    let names = [("max_tokens", reply.max_tokens_field)];
    let to_api_error = |error| to_api_error(error).rename_fields(&names);
    let mut generation =
        inference::generate(&requester, valid.model, valid.request, to_api_error).await?;

    let (headers, stream) = (adapter_header(&generation.model), reply.output.stream);
    let writer = Writer {
        format: reply.format,
        output: reply.output,
        processor: generation.model.processor.clone(),
        id: format!("{}-{id}", F::ID_PREFIX),
        object: if stream { F::CHUNK_OBJECT } else { F::OBJECT },
        created: jiff::Timestamp::now().as_second(),
        model: generation.model.name.clone(),
        prompt_lengths: generation.prompt_lengths.clone(),
        n: generation.n,
        cached: vec![0; generation.deltas.len()],
        generated: vec![0; generation.deltas.len()],
    };
    if stream {
        return Ok((headers, events::stream(writer, generation)).into_response());
    }
    // If the client leaves, this future is dropped, and the generation with it.
    let choices = generation.collect().await?;
    let write = move || writer.whole(choices, generation.memory);
    requester.write_reply(headers, write).await
}

/// The client's own, if it sent one.
fn request_id(headers: &HeaderMap, in_body: Option<&RawValue>) -> Result<Option<String>, ApiError> {
    let id: String = match (headers.get("x-request-id"), in_body) {
        (Some(header), _) => String::from_utf8_lossy(header.as_bytes()).into(),
        (None, Some(json)) => parse_value("request_id", json)?,
        (None, None) => return Ok(None),
    };
    // Every chunk repeats it.
    if id.len() > 256 {
        let message = "`request_id` is longer than 256 bytes; shorten it";
        return Err(ApiError::bad_request(message));
    }
    Ok(Some(id).filter(|id| !id.is_empty()))
}

/// Why a choice ended. Both are null until it has.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct Reasons {
    /// `stop`, `length` or `tool_calls`.
    finish_reason: Option<&'static str>,
    /// The stop string or the token's id. Null for the tokeniser's own EOS token.
    stop_reason: Option<StopReason>,
}

impl From<Option<FinishReason>> for Reasons {
    fn from(reason: Option<FinishReason>) -> Self {
        let (finish_reason, stop_reason) = match reason {
            None => (None, None),
            Some(FinishReason::Length) => (Some("length"), None),
            Some(FinishReason::ToolCalls) => (Some("tool_calls"), None),
            Some(FinishReason::Eos) => (Some("stop"), None),
            Some(FinishReason::Stop(reason)) => (Some("stop"), Some(reason)),
        };
        Self {
            finish_reason,
            stop_reason,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Reply<'a, Choice> {
    id: &'a str,
    object: &'static str,
    created: i64,
    model: &'a str,
    choices: &'a [Choice],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(flatten)]
    prompt: PromptDetails,
}

#[derive(Serialize, ToSchema)]
struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    #[schema(inline)]
    prompt_tokens_details: PromptTokensDetails,
}

#[derive(Serialize, ToSchema)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

impl Usage {
    fn new(prompt_tokens: usize, cached_tokens: usize, completion_tokens: usize) -> Self {
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptTokensDetails { cached_tokens },
        }
    }
}

struct Writer<F> {
    format: F,
    output: OutputOptions,
    processor: ChatProcessor,
    id: String,
    object: &'static str,
    created: i64,
    model: String,
    prompt_lengths: Vec<usize>,
    /// Choices for each prompt.
    n: usize,
    /// Each choice's prompt tokens that came from the prefix cache.
    cached: Vec<usize>,
    /// Each choice's tokens so far.
    generated: Vec<usize>,
}

impl<F: ChoiceFormat> Writer<F> {
    fn whole(mut self, deltas: Vec<Delta>, memory: Arc<Reservation>) -> Response {
        self.cached = deltas.iter().map(Delta::cached_tokens).collect();
        self.generated = deltas.iter().map(|delta| delta.tokens.len()).collect();
        let prompt = deltas.first().and_then(|first| self.prompt_details(first));
        let choices: Vec<_> = deltas
            .into_iter()
            .map(|delta| self.format.choice(delta, &self.processor, self.output))
            .collect();
        events::whole(&self.reply(&choices, Some(self.usage()), prompt), memory)
    }

    fn reply<'a>(
        &'a self,
        choices: &'a [F::Choice],
        usage: Option<Usage>,
        prompt: Option<PromptDetails>,
    ) -> Reply<'a, F::Choice> {
        Reply {
            id: &self.id,
            object: self.object,
            created: self.created,
            model: &self.model,
            choices,
            usage,
            prompt: prompt.unwrap_or_default(),
        }
    }

    /// For the reply's top level.
    fn prompt_details(&self, first: &Delta) -> Option<PromptDetails> {
        let details = || PromptDetails::new(&self.processor, first, self.output);
        (F::HAS_PROMPT_AT_TOP && first.index == 0).then(details)
    }

    fn usage(&self) -> Usage {
        Usage::new(
            self.prompt_lengths.iter().sum(),
            // A prompt counts once, so its cached tokens are those of its first choice.
            self.cached.iter().step_by(self.n).sum(),
            self.generated.iter().sum(),
        )
    }

    fn write_chunk(
        &self,
        index: usize,
        choice: F::Choice,
        prompt: Option<PromptDetails>,
        bytes: &mut Vec<u8>,
    ) {
        let prompt_tokens = self.prompt_lengths[index / self.n];
        let usage = Usage::new(prompt_tokens, self.cached[index], self.generated[index]);
        let usage = self.output.running_usage.then_some(usage);
        write_event(bytes, &self.reply(&[choice], usage, prompt));
    }
}

impl<F: ChoiceFormat> EventWriter for Writer<F> {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        let index = delta.index;
        self.cached[index] += delta.cached_tokens();
        if let Some(first) = delta.prefill.as_ref().and_then(|_| F::first_chunk(index)) {
            self.write_chunk(index, first, self.prompt_details(&delta), bytes);
        }
        self.generated[index] += delta.tokens.len();
        let choice = self.format.choice(delta, &self.processor, self.output);
        self.write_chunk(index, choice, None, bytes);
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        match outcome {
            Ok(()) if self.output.final_usage => {
                write_event(bytes, &self.reply(&[], Some(self.usage()), None));
            }
            Ok(()) => {}
            Err(error) => write_event(bytes, &error.body()),
        }
        bytes.extend_from_slice(b"data: [DONE]\n\n");
    }
}
