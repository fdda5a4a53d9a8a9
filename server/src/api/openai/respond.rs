//! Runs a request, and writes its choices as one reply or as server-sent events.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use loraloom_chat::{Ending, StopReason};
use serde::Serialize;
use utoipa::ToSchema;

use super::logprobs::PromptDetails;
use super::settings::Output;
use super::unsupported::refuse_unsupported;
use crate::api::events::{self, EventWriter, write_event};
use crate::api::http::{ApiError, Fields};
use crate::api::lorax::resolve_model;
use crate::services::auth::Caller;
use crate::services::generation::{Delta, Generation, Plan};
use crate::services::metering::{Lane, Reservation, Visit, off_thread};
use crate::services::serving::{Endpoint, Target};

const REQUEST_ID: &str = "x-request-id";

/// What differs between the routes.
pub(super) trait Route: Sized + Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;
    type Choice: Serialize;

    /// Blocks, for it runs the template and the tokeniser.
    fn plan(fields: &Fields, target: &Target, output: Output) -> Result<(Self, Plan), ApiError>;

    /// A chunk to send ahead of a choice's first token.
    fn preamble(&self, _index: usize) -> Option<Self::Choice> {
        None
    }

    /// What the reply's top level says about the prompt, once it has been read.
    fn prompt_details(&self, _first: &Delta) -> PromptDetails {
        PromptDetails::default()
    }

    fn choice(&mut self, delta: Delta) -> Self::Choice;
}

pub(super) async fn respond<R: Route>(
    endpoint: Endpoint,
    caller: Caller,
    headers: &HeaderMap,
    fields: Fields,
) -> Result<Response, ApiError> {
    refuse_unsupported(&fields)?;
    let output = Output::read(&fields)?;
    let id = format!("{}-{}", R::ID_PREFIX, request_id(headers, &fields)?);
    let target = resolve_model(&endpoint, &caller, &fields).await?;
    let (route, generation, target) = off_thread(move || {
        let (route, plan) = R::plan(&fields, &target, output)?;
        Ok::<_, ApiError>((route, Generation::start(&target, plan)?, target))
    })
    .await??;

    let writer = Writer {
        route,
        output,
        id,
        created: jiff::Timestamp::now().as_second(),
        model: target.model,
        prompt_lengths: generation.prompt_lengths.clone(),
        samples: generation.samples,
        cached: vec![0; generation.deltas.len()],
        generated: vec![0; generation.deltas.len()],
    };
    if output.stream {
        return Ok((target.headers, events::stream(writer, generation)).into_response());
    }
    let memory = generation.memory.clone();
    // If the client leaves, this future is dropped, and the generation with it.
    let choices = generation.fold().await?;
    let write = move || writer.whole(choices, memory);
    Ok((target.headers, Lane::Replies.run(write).await?).into_response())
}

fn request_id(headers: &HeaderMap, fields: &Fields) -> Result<String, ApiError> {
    let given = match headers.get(REQUEST_ID) {
        Some(id) => Some(String::from_utf8_lossy(id.as_bytes()).into_owned()),
        None => fields.get("request_id")?,
    };
    match given.filter(|id| !id.is_empty()) {
        // Every chunk repeats it.
        Some(id) if id.len() > 256 => Err(ApiError::bad_request(
            "`request_id` is longer than 256 bytes; shorten it",
        )),
        Some(id) => Ok(id),
        None => Ok(Visit::current_id().unwrap_or_default()),
    }
}

/// Why a choice ended. Both are null until it has.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct Reasons {
    /// `stop`, `length` or `tool_calls`.
    finish_reason: Option<&'static str>,
    /// The stop string or the token's id. Null for the tokeniser's own EOS token.
    stop_reason: Option<StopReason>,
}

impl From<Option<Ending>> for Reasons {
    fn from(ending: Option<Ending>) -> Self {
        let (finish_reason, stop_reason) = match ending {
            None => (None, None),
            Some(Ending::Length) => (Some("length"), None),
            Some(Ending::ToolCalls) => (Some("tool_calls"), None),
            Some(Ending::Eos) => (Some("stop"), None),
            Some(Ending::Stop(reason)) => (Some("stop"), Some(reason)),
        };
        Self {
            finish_reason,
            stop_reason,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Reply)]
pub(super) struct Envelope<'a, Choice> {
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

struct Writer<R> {
    route: R,
    output: Output,
    id: String,
    created: i64,
    model: String,
    prompt_lengths: Vec<usize>,
    samples: usize,
    /// Each choice's prompt tokens that came from the prefix cache.
    cached: Vec<usize>,
    /// Each choice's tokens so far.
    generated: Vec<usize>,
}

impl<R: Route> Writer<R> {
    fn whole(mut self, deltas: Vec<Delta>, memory: Arc<Reservation>) -> Response {
        self.cached = deltas.iter().map(Delta::cached_tokens).collect();
        self.generated = deltas.iter().map(|delta| delta.tokens.len()).collect();
        let prompt = deltas.first().map(|first| self.route.prompt_details(first));
        let choices: Vec<_> = deltas
            .into_iter()
            .map(|delta| self.route.choice(delta))
            .collect();
        let whole = self.envelope(&choices, Some(self.usage()), prompt.unwrap_or_default());
        events::whole(&whole, memory)
    }

    fn envelope<'a>(
        &'a self,
        choices: &'a [R::Choice],
        usage: Option<Usage>,
        prompt: PromptDetails,
    ) -> Envelope<'a, R::Choice> {
        Envelope {
            id: &self.id,
            object: if self.output.stream {
                R::CHUNK_OBJECT
            } else {
                R::OBJECT
            },
            created: self.created,
            model: &self.model,
            choices,
            usage,
            prompt,
        }
    }

    fn usage(&self) -> Usage {
        Usage::new(
            self.prompt_lengths.iter().sum(),
            // A prompt counts once, as its first choice found it.
            self.cached.iter().step_by(self.samples).sum(),
            self.generated.iter().sum(),
        )
    }

    /// That of one choice.
    fn running_usage(&self, index: usize) -> Option<Usage> {
        let usage = || {
            Usage::new(
                self.prompt_lengths[index / self.samples],
                self.cached[index],
                self.generated[index],
            )
        };
        self.output.running_usage.then(usage)
    }
}

impl<R: Route> EventWriter for Writer<R> {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        let index = delta.index;
        self.cached[index] += delta.cached_tokens();
        if delta.opening.is_some()
            && let Some(preamble) = self.route.preamble(index)
        {
            let prompt = (index == 0).then(|| self.route.prompt_details(&delta));
            write_event(
                bytes,
                &self.envelope(
                    &[preamble],
                    self.running_usage(index),
                    prompt.unwrap_or_default(),
                ),
            );
        }
        self.generated[index] += delta.tokens.len();
        let choice = [self.route.choice(delta)];
        write_event(
            bytes,
            &self.envelope(&choice, self.running_usage(index), PromptDetails::default()),
        );
    }

    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        match outcome {
            Ok(()) if self.output.final_usage => {
                let usage = self.envelope(&[], Some(self.usage()), PromptDetails::default());
                write_event(bytes, &usage);
            }
            Ok(()) => {}
            Err(error) => write_event(bytes, &error.body()),
        }
        bytes.extend_from_slice(b"data: [DONE]\n\n");
    }
}
