//! `POST /v1/chat/completions`

use axum::http::HeaderMap;
use axum::response::Response;
use loraloom_chat::{ChatProcessor, ToolCallDelta};
use loraloom_engine::MAX_LOGPROBS;
use serde::Serialize;
use utoipa::ToSchema;

use super::bodies::ChatRequest;
use super::logprobs::{ChatLogprobs, PromptDetails};
use super::messages::read_chat;
use super::respond::{Envelope, Reasons, Route, respond};
use super::settings::{Output, RouteSettings, read_settings, truncate};
use crate::api::events::ServerSentEvent;
use crate::api::http::{ApiError, Fields, Json, invalid, refuse};
use crate::services::auth::Caller;
use crate::services::generation::{Delta, Plan};
use crate::services::serving::{Endpoint, Target};

/// Answer a conversation
///
/// It goes through the adapter's own chat template, and ends at its stored stops. A stream has a
/// `data:` line for each token, shaped like the whole reply, and ends with `data: [DONE]`.
#[utoipa::path(
    post, path = "/v1/chat/completions", operation_id = "create_chat_completion", tag = "OpenAI",
    request_body = ChatRequest,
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
    respond::<ChatCompletions>(endpoint, caller, &headers, fields).await
}

pub(super) struct ChatCompletions {
    processor: ChatProcessor,
    output: Output,
    logprobs: Option<usize>,
    include_reasoning: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ChatCompletionChoice)]
pub(super) struct Choice {
    index: usize,
    #[serde(flatten)]
    text: Text,
    logprobs: Option<ChatLogprobs>,
    #[serde(flatten)]
    reasons: Reasons,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
}

/// A whole reply has `message`, and a chunk has `delta`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ChatText)]
enum Text {
    Message {
        role: &'static str,
        content: Option<String>,
        reasoning: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call>,
    },
    Delta {
        #[serde(skip_serializing_if = "Option::is_none")]
        role: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call>,
    },
}

/// Clients join the strings that a stream repeats, so the id, type and name go out once.
#[derive(Serialize, ToSchema)]
#[schema(as = ToolCall)]
struct Call {
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[schema(inline)]
    function: Function,
}

#[derive(Serialize, ToSchema)]
struct Function {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

impl Call {
    fn new(part: ToolCallDelta, is_streamed: bool) -> Self {
        let (id, name) = part.opening.map(|call| (call.id, call.name)).unzip();
        Self {
            index: is_streamed.then_some(part.index),
            r#type: id.is_some().then_some("function"),
            id,
            function: Function {
                name,
                arguments: part.arguments,
            },
        }
    }
}

impl Route for ChatCompletions {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    type Choice = Choice;

    fn plan(fields: &Fields, target: &Target, output: Output) -> Result<(Self, Plan), ApiError> {
        refuse(fields, "echo", &["false"])?;
        let context = target.context();
        let logprobs = read_logprobs(fields)?;
        let settings = read_settings(
            fields,
            target,
            output,
            RouteSettings {
                default_max_tokens: context,
                echo: false,
                logprobs,
            },
        )?;
        let processor = target.processor.clone();
        let mut prompt = processor.chat_prompt(read_chat(fields, &processor)?, context)?;
        truncate(fields, &mut prompt.ids, context)?;
        let prompts = vec![prompt];
        Ok((
            Self {
                processor,
                output,
                logprobs,
                include_reasoning: fields.get_or("include_reasoning", true)?,
            },
            Plan { prompts, settings },
        ))
    }

    fn preamble(&self, index: usize) -> Option<Choice> {
        Some(Choice {
            index,
            text: Text::Delta {
                role: Some("assistant"),
                content: Some(String::new()),
                reasoning: None,
                tool_calls: Vec::new(),
            },
            logprobs: None,
            reasons: Reasons::default(),
            token_ids: None,
        })
    }

    fn prompt_details(&self, first: &Delta) -> PromptDetails {
        PromptDetails::new(&self.processor, first.opening.as_ref(), self.output)
    }

    fn choice(&mut self, delta: Delta) -> Choice {
        let calls = delta.calls.into_iter();
        let tool_calls: Vec<_> = calls
            .map(|part| Call::new(part, self.output.stream))
            .collect();
        let reasoning =
            Some(delta.reasoning).filter(|text| self.include_reasoning && !text.is_empty());
        let is_alone = reasoning.is_none() && tool_calls.is_empty();
        let content = Some(delta.text).filter(|text| is_alone || !text.is_empty());
        Choice {
            index: delta.index,
            text: if self.output.stream {
                Text::Delta {
                    role: None,
                    content,
                    reasoning,
                    tool_calls,
                }
            } else {
                Text::Message {
                    role: "assistant",
                    content,
                    reasoning,
                    tool_calls,
                }
            },
            logprobs: self.logprobs.map(|count| {
                ChatLogprobs::new(&self.processor, &delta.tokens, &delta.logprobs, count)
            }),
            reasons: delta.ending.into(),
            token_ids: self.output.token_ids.then_some(delta.tokens),
        }
    }
}

fn read_logprobs(fields: &Fields) -> Result<Option<usize>, ApiError> {
    let count = fields.count("top_logprobs", 0..=MAX_LOGPROBS)?.unwrap_or(0);
    match fields.get_or("logprobs", false)? {
        false if count > 0 => Err(invalid(
            "top_logprobs",
            "`top_logprobs` needs `logprobs: true`",
        )),
        wanted => Ok(wanted.then_some(count)),
    }
}
