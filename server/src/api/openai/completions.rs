//! `POST /v1/completions`

use axum::http::HeaderMap;
use axum::response::Response;
use loraloom_chat::{ChatProcessor, Prompt};
use loraloom_engine::{MAX_LOGPROBS, SubmitError};
use serde::Serialize;
use utoipa::ToSchema;

use super::bodies::CompletionRequest;
use super::logprobs::{CompletionLogprobs, PromptDetails};
use super::respond::{Envelope, Reasons, Route, respond};
use super::settings::{Output, RouteSettings, read_settings, truncate};
use crate::api::events::ServerSentEvent;
use crate::api::http::{ApiError, Fields, Json, invalid, refuse};
use crate::services::auth::Caller;
use crate::services::generation::{Delta, Plan, check_choices};
use crate::services::serving::{Endpoint, Target};

/// A few bytes of ids can stand for a long text.
const MAX_PROMPT_BYTES: usize = 32 << 20;

/// Continue raw prompts
///
/// A stream has a `data:` line for each token, shaped like the whole reply, and ends with `data:
/// [DONE]`.
#[utoipa::path(
    post, path = "/v1/completions", operation_id = "create_completion", tag = "OpenAI",
    request_body = CompletionRequest,
    responses(
        (status = 200, description = "The reply, or its events",
         content((Envelope<Choice> = "application/json"),
                 (ServerSentEvent = "text/event-stream")),
         headers(("X-Loraloom-Adapter" = String, description = "The version that served it"))),
        (status = 422, description = "An adapter cannot be imported or merged"),
        (status = 429, description = "One of the tenant's limits"),
        (status = 502, description = "An import's source failed"),
    ),
)]
pub(super) async fn serve(
    endpoint: Endpoint,
    caller: Caller,
    headers: HeaderMap,
    Json(fields): Json<Fields>,
) -> Result<Response, ApiError> {
    respond::<Completions>(endpoint, caller, &headers, fields).await
}

pub(super) struct Completions {
    processor: ChatProcessor,
    output: Output,
    echo: bool,
    logprobs: Option<usize>,
    /// The characters in each choice's tokens so far.
    offsets: Vec<usize>,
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

impl Route for Completions {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    type Choice = Choice;

    fn plan(fields: &Fields, target: &Target, output: Output) -> Result<(Self, Plan), ApiError> {
        refuse(fields, "tools", &["[]"])?;
        refuse(fields, "reasoning_effort", &[r#""none""#])?;
        refuse(fields, "tool_choice", &[r#""none""#, r#""auto""#])?;
        let echo = fields.get_or("echo", false)?;
        if echo {
            refuse(fields, "truncate_prompt_tokens", &[])?;
        }
        let logprobs = fields.count("logprobs", 0..=MAX_LOGPROBS)?;
        let settings = read_settings(
            fields,
            target,
            output,
            RouteSettings {
                default_max_tokens: 16,
                echo,
                logprobs,
            },
        )?;
        let prompts = read_prompts(fields, target, settings.samples)?;
        let route = Self {
            processor: target.processor.clone(),
            output,
            echo,
            logprobs,
            offsets: vec![0; prompts.len() * settings.samples],
        };
        Ok((route, Plan { prompts, settings }))
    }

    fn choice(&mut self, mut delta: Delta) -> Choice {
        let echoed = delta.opening.as_ref().filter(|_| self.echo);
        if let Some(opening) = echoed {
            delta.text.insert_str(0, &opening.prompt.text);
        }
        let logprobs = self.logprobs.map(|count| {
            // Nothing comes before the prompt's first token, so it has no score.
            let prompt = echoed.into_iter().flat_map(|opening| {
                let scores = std::iter::once(None).chain(opening.logprobs.iter().map(Some));
                opening.prompt.ids.iter().zip(scores)
            });
            let mut logprobs = CompletionLogprobs::default();
            for (&id, scores) in
                prompt.chain(delta.tokens.iter().zip(delta.logprobs.iter().map(Some)))
            {
                logprobs.push(
                    &self.processor,
                    id,
                    scores,
                    count,
                    &mut self.offsets[delta.index],
                );
            }
            logprobs
        });
        Choice {
            index: delta.index,
            logprobs,
            prompt: PromptDetails::new(&self.processor, delta.opening.as_ref(), self.output),
            text: delta.text,
            reasons: delta.ending.into(),
            token_ids: self.output.token_ids.then_some(delta.tokens),
        }
    }
}

enum Input {
    Text(String),
    Ids(Vec<u32>),
}

fn read_prompts(fields: &Fields, target: &Target, samples: usize) -> Result<Vec<Prompt>, ApiError> {
    // The first characters tell the four forms apart, so that an error can name the item at fault.
    let json = fields.raw("prompt").unwrap_or_default();
    let inputs: Vec<Input> = match json.strip_prefix('[').map(str::trim_start) {
        None => vec![Input::Text(fields.require("prompt")?)],
        Some(items) if items.starts_with('"') => fields
            .require::<Vec<_>>("prompt")?
            .into_iter()
            .map(Input::Text)
            .collect(),
        Some(items) if items.starts_with('[') => fields
            .require::<Vec<_>>("prompt")?
            .into_iter()
            .map(Input::Ids)
            .collect(),
        Some(_) => vec![Input::Ids(fields.require("prompt")?)],
    };
    check_choices(inputs.len(), samples)?;
    let add_special_tokens = fields.get_or("add_special_tokens", true)?;
    let (processor, context) = (&target.processor, target.context());
    let mut text_prompt = processor.text_prompts(add_special_tokens, context);
    let mut read = |input| match input {
        Input::Text(text) if !text.is_empty() => {
            let mut prompt = text_prompt(text)?;
            truncate(fields, &mut prompt.ids, context)?;
            Ok(prompt)
        }
        Input::Ids(mut ids) if !ids.is_empty() => {
            truncate(fields, &mut ids, context)?;
            Ok(processor.token_prompt(ids, context)?)
        }
        _ => Err(invalid(
            "prompt",
            "`prompt` is empty; send some text or token ids",
        )),
    };
    let (mut prompts, mut bytes) = (Vec::new(), 0);
    for input in inputs {
        let prompt = read(input)?;
        bytes += prompt.text.len();
        if bytes > MAX_PROMPT_BYTES {
            let mib = MAX_PROMPT_BYTES >> 20;
            let message = format!("the prompts spell more than {mib} MiB; split the request");
            return Err(invalid("prompt", message));
        }
        // The engine would refuse it too, but only once all the others had been tokenised.
        if prompt.ids.len() > context {
            let (prompt, limit) = (prompt.ids.len(), context);
            return Err(SubmitError::PromptTooLong { prompt, limit }.into());
        }
        prompts.push(prompt);
    }
    Ok(prompts)
}
