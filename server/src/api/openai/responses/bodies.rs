//! A request and a response, for the API description. The route handles them as plain JSON.

#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use serde_json::Value;
use utoipa::ToSchema;

use super::request::{Reasoning, Text};
use crate::api::openai::bodies::{
    GenerationOptions, MessageContent, TemplateOptions, ToolFunction,
};

#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "input": "Hello", "max_output_tokens": 32}))]
pub(super) struct ResponseRequest {
    #[schema(inline)]
    input: Input,
    /// A system message, which goes first.
    instructions: Option<String>,
    /// By default, the rest of the context.
    #[schema(minimum = 1)]
    max_output_tokens: Option<u32>,
    #[schema(max_items = 512)]
    tools: Option<Vec<ResponseTool>>,
    /// `auto`, `none`, `required`, `{"type": "function", "name": …}`, or
    /// `{"type": "allowed_tools", "mode": …, "tools": […]}`.
    tool_choice: Option<Value>,
    #[schema(inline)]
    text: Option<Text>,
    #[schema(inline)]
    reasoning: Option<Reasoning>,
    /// `message.output_text.logprobs` scores the tokens of the text.
    include: Option<Vec<String>>,
    #[schema(maximum = 20)]
    top_logprobs: Option<u32>,
    /// Comes back in the response.
    metadata: Option<BTreeMap<String, Value>>,
    #[serde(flatten)]
    generation: GenerationOptions,
    #[serde(flatten)]
    template: TemplateOptions,
}

#[derive(ToSchema)]
#[serde(untagged)]
enum Input {
    Text(String),
    Items(Vec<ResponseItem>),
}

/// A response's items can be sent back as they are.
#[derive(ToSchema)]
struct ResponseItem {
    /// `message`, which is the default, `reasoning`, `function_call` or `function_call_output`.
    r#type: Option<String>,
    id: Option<String>,
    status: Option<String>,
    /// Of a message.
    role: Option<String>,
    /// Of a message, or of reasoning.
    content: Option<MessageContent>,
    /// Of a call, and of its output.
    call_id: Option<String>,
    /// Of a call.
    name: Option<String>,
    /// Of a call, as JSON text.
    arguments: Option<String>,
    /// Of a call's output.
    output: Option<MessageContent>,
}

#[derive(ToSchema)]
struct ResponseTool {
    #[schema(example = "function")]
    r#type: String,
    #[serde(flatten)]
    function: ToolFunction,
}

/// It also repeats the request's settings.
#[derive(ToSchema)]
#[schema(as = Response)]
pub(super) struct ResponseBody {
    id: String,
    #[schema(example = "response")]
    object: String,
    created_at: i64,
    model: String,
    /// `completed`, or `incomplete` where the reply was cut.
    status: String,
    output: Vec<ResponseItem>,
    usage: ResponseUsage,
}

#[derive(ToSchema)]
struct ResponseUsage {
    input_tokens: u32,
    /// Holds `cached_tokens`.
    input_tokens_details: BTreeMap<String, u32>,
    output_tokens: u32,
    /// Holds `reasoning_tokens`.
    output_tokens_details: BTreeMap<String, u32>,
    total_tokens: u32,
}
