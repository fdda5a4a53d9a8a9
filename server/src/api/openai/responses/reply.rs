//! A response, and the items of its output.

use serde::Serialize;
use serde_json::{Number, Value};
use utoipa::ToSchema;

use crate::api::openai::logprobs::ChatEntry;

#[derive(Serialize, ToSchema)]
#[schema(as = Response)]
pub(super) struct ResponseObject {
    pub id: String,
    #[schema(example = "response")]
    pub object: &'static str,
    pub created_at: i64,
    pub model: String,
    /// `completed`, or `incomplete` where the reply was cut. A stream also has `in_progress` and
    /// `failed`.
    pub status: &'static str,
    #[schema(inline)]
    pub error: Option<Failure>,
    /// Holds `reason`.
    pub incomplete_details: Option<Value>,
    #[schema(value_type = ResponseUsage)]
    pub usage: Option<ResponseUsage>,
    #[serde(flatten)]
    #[schema(inline)]
    pub settings: EchoedSettings,
    pub output: Vec<ResponseOutputItem>,
}

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Failure {
    pub code: &'static str,
    pub message: String,
}

/// The request's settings, which a response repeats.
#[derive(Serialize, ToSchema)]
pub(super) struct EchoedSettings {
    // The model's default fills in either of these two that the request leaves out.
    #[schema(value_type = f64)]
    pub temperature: Option<Number>,
    #[schema(value_type = f64)]
    pub top_p: Option<Number>,
    pub instructions: Option<String>,
    pub max_output_tokens: Option<i64>,
    pub metadata: Value,
    pub parallel_tool_calls: bool,
    pub previous_response_id: Option<String>,
    pub reasoning: Value,
    pub store: bool,
    pub text: Value,
    pub tool_choice: Value,
    pub tools: Value,
    pub truncation: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_logprobs: Option<usize>,
}

impl EchoedSettings {
    /// Roughly the memory that they take.
    pub(super) fn bytes(&self) -> usize {
        let values = [&self.metadata, &self.text, &self.tool_choice, &self.tools];
        let instructions = self.instructions.as_ref().map_or(0, String::len);
        instructions + values.into_iter().map(value_bytes).sum::<usize>()
    }
}

fn value_bytes(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(value_bytes).sum(),
        Value::Object(fields) => {
            let bytes = |(key, value): (&String, _)| key.len() + value_bytes(value);
            fields.iter().map(bytes).sum()
        }
        _ => 0,
    };
    size_of::<Value>() + inside
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct ResponseUsage {
    pub input_tokens: usize,
    #[schema(inline)]
    pub input_tokens_details: InputTokensDetails,
    pub output_tokens: usize,
    #[schema(inline)]
    pub output_tokens_details: OutputTokensDetails,
    pub total_tokens: usize,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct InputTokensDetails {
    pub cached_tokens: usize,
    /// Always 0.
    cache_write_tokens: usize,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct OutputTokensDetails {
    pub reasoning_tokens: usize,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResponseOutputItem {
    #[serde(flatten)]
    #[schema(inline)]
    pub body: ItemBody,
    pub id: String,
    pub status: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ItemBody {
    Reasoning {
        /// Always empty.
        summary: Vec<String>,
        content: Vec<ResponseOutputPart>,
    },
    Message {
        role: &'static str,
        content: Vec<ResponseOutputPart>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        arguments: String,
    },
}

impl ItemBody {
    /// Sets a call's arguments, or the item's one part, which it gives.
    pub(super) fn set_text(
        &mut self,
        text: String,
        logprobs: Vec<ChatEntry>,
    ) -> Option<&ResponseOutputPart> {
        match self {
            Self::Reasoning { content, .. } => {
                *content = vec![ResponseOutputPart::ReasoningText { text }];
                content.first()
            }
            Self::Message { content, .. } => {
                *content = vec![ResponseOutputPart::OutputText {
                    text,
                    annotations: Vec::new(),
                    logprobs,
                }];
                content.first()
            }
            Self::FunctionCall { arguments, .. } => {
                *arguments = text;
                None
            }
        }
    }
}

/// Reasoning and a message each have one.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ResponseOutputPart {
    ReasoningText {
        text: String,
    },
    OutputText {
        text: String,
        /// Always empty.
        annotations: Vec<String>,
        logprobs: Vec<ChatEntry>,
    },
}
