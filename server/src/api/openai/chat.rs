//! `POST /v1/chat/completions`

use axum::http::HeaderMap;
use axum::response::Response;
use loraloom_chat::{ChatProcessor, ToolCallDelta};
use loraloom_engine::MAX_LOGPROBS;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::choice_options::{ChoiceOptions, OutputOptions, ReplySettings};
use super::choices::{ChoiceFormat, Reasons, Reply, respond};
use super::conversation::ConversationOptions;
use super::logprobs::{ChatLogprobs, chat_entries};
use super::messages::ChatMessage;
use super::options::GenerationOptions;
use crate::api::error::{ApiError, invalid};
use crate::api::http::Json;
use crate::api::inference::events::ServerSentEvent;
use crate::api::inference::{JsonObject, RequestBody, Requester, Translated, Validated};
use crate::services::generation::{Delta, Input, in_range};

/// Answer a conversation
///
/// It goes through the adapter's own chat template, and ends at its stored stops. A stream has a
/// `data:` line for each token, shaped like the whole reply, and ends with `data: [DONE]`.
#[utoipa::path(
    post, path = "/v1/chat/completions", tag = "OpenAI",
    request_body = ChatRequest,
    responses(
        (status = 200, description = "The reply, or its events",
         content((Reply<Choice> = "application/json"), (ServerSentEvent = "text/event-stream"))),
    ),
)]
pub(super) async fn create_chat_completion(
    requester: Requester,
    headers: HeaderMap,
    Json(Validated(request)): Json<Validated<ChatRequest>>,
) -> Result<Response, ApiError> {
    respond(requester, &headers, request?).await
}

#[derive(ToSchema)]
#[schema(example = json!({
    "model": "support", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32,
}))]
pub(super) struct ChatRequest {
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    choices: ChoiceOptions,
    #[serde(flatten)]
    conversation: ConversationOptions,
    #[serde(flatten)]
    #[schema(inline)]
    chat: ChatOptions,
}

#[derive(Deserialize, ToSchema)]
struct ChatOptions {
    #[schema(min_items = 1)]
    messages: Vec<ChatMessage>,
    logprobs: Option<bool>,
    /// It needs `logprobs: true`.
    #[schema(value_type = Option<u32>, maximum = 20)]
    top_logprobs: Option<i64>,
    /// False leaves the reply's `reasoning` null.
    include_reasoning: Option<bool>,
}

impl RequestBody for ChatRequest {
    type Valid = Translated<ReplySettings<ChatFormat>>;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        object.refuse("echo", &["false"])?;
        Ok(Self {
            generation: GenerationOptions::parse(object, "max_completion_tokens")?,
            choices: ChoiceOptions::parse(object)?,
            conversation: ConversationOptions::parse(object)?,
            chat: object.parse()?,
        })
    }

    fn validate(self) -> Result<Self::Valid, ApiError> {
        let chat = self.chat;
        let count = in_range("top_logprobs", chat.top_logprobs, 0..=MAX_LOGPROBS)?.unwrap_or(0);
        let logprobs = (chat.logprobs == Some(true)).then_some(count);
        if count > 0 && logprobs.is_none() {
            let message = "`top_logprobs` needs `logprobs: true`";
            return Err(invalid("top_logprobs", message));
        }
        let input = Input::Conversation(self.conversation.validate(chat.messages)?);
        let format = ChatFormat {
            include_reasoning: chat.include_reasoning.unwrap_or(true),
        };
        self.choices
            .validate(self.generation, input, logprobs, format)
    }
}

pub(super) struct ChatFormat {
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
        let (id, name) = part.header.map(|call| (call.id, call.name)).unzip();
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

impl ChoiceFormat for ChatFormat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const HAS_PROMPT_AT_TOP: bool = true;
    type Choice = Choice;

    fn first_chunk(index: usize) -> Option<Choice> {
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

    fn choice(&mut self, delta: Delta, processor: &ChatProcessor, output: OutputOptions) -> Choice {
        let entries = (output.logprobs).map(|count| chat_entries(processor, &delta, count));
        let calls = delta.calls.into_iter();
        let tool_calls: Vec<_> = calls.map(|part| Call::new(part, output.stream)).collect();
        let reasoning =
            Some(delta.reasoning).filter(|text| self.include_reasoning && !text.is_empty());
        let has_only_text = reasoning.is_none() && tool_calls.is_empty();
        let content = Some(delta.text).filter(|text| has_only_text || !text.is_empty());
        Choice {
            index: delta.index,
            text: if output.stream {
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
            logprobs: entries.map(|content| ChatLogprobs { content }),
            reasons: delta.finish_reason.into(),
            token_ids: output.token_ids.then_some(delta.tokens),
        }
    }
}
