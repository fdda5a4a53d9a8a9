//! The fields that go with `messages`, and say how the chat template is run.

use loraloom_chat::{Chat, Message};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::messages::{ChatMessage, read_messages};
use super::tools::{Tool, read_tool_choice, read_tools};
use crate::api::error::{ApiError, invalid};
use crate::api::inference::JsonObject;
use crate::services::generation::Conversation;

/// What goes with `messages`.
#[derive(ToSchema)]
pub(super) struct ConversationOptions {
    #[serde(flatten)]
    pub template: TemplateOptions,
    #[serde(flatten)]
    #[schema(inline)]
    tools: ToolsAndReasoning,
}

#[derive(Deserialize, ToSchema)]
struct ToolsAndReasoning {
    #[schema(max_items = 512)]
    tools: Option<Vec<Tool>>,
    /// `auto`, `none`, `required`, `{"type": "function", "function": {"name": …}}`, or
    /// `{"type": "allowed_tools", "allowed_tools": {"mode": …, "tools": […]}}`.
    tool_choice: Option<Value>,
    /// `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`, if the template reads it.
    reasoning_effort: Option<String>,
}

/// How the chat template is run.
#[derive(Deserialize, ToSchema)]
pub(super) struct TemplateOptions {
    /// True by default.
    parallel_tool_calls: Option<bool>,
    /// More variables for the template.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Opens the assistant's turn. True by default.
    add_generation_prompt: Option<bool>,
    /// Leaves the last message open. It needs `add_generation_prompt: false`.
    continue_final_message: Option<bool>,
    /// Adds the tokeniser's BOS. By default a raw prompt gets it, and a conversation does not.
    pub add_special_tokens: Option<bool>,
}

impl ConversationOptions {
    pub(super) fn parse(object: &JsonObject) -> Result<Self, ApiError> {
        Ok(Self {
            template: object.parse()?,
            tools: object.parse()?,
        })
    }

    pub(super) fn validate(self, messages: Vec<ChatMessage>) -> Result<Conversation, ApiError> {
        let mut chat = self.template.into_chat(read_messages(messages)?);
        chat.tools = read_tools(self.tools.tools.unwrap_or_default())?;
        if let Some(choice) = &self.tools.tool_choice {
            chat.tool_choice = read_tool_choice(choice)?;
        }
        let reasoning_effort = self.tools.reasoning_effort;
        check_reasoning_effort("reasoning_effort", reasoning_effort.as_deref())?;
        Ok(Conversation {
            chat,
            reasoning_effort,
        })
    }
}

impl TemplateOptions {
    /// It has no tools yet.
    pub(super) fn into_chat(self, messages: Vec<Message>) -> Chat {
        Chat {
            parallel_tool_calls: self.parallel_tool_calls.unwrap_or(true),
            variables: self.chat_template_kwargs.unwrap_or_default(),
            add_generation_prompt: self.add_generation_prompt.unwrap_or(true),
            continue_final_message: self.continue_final_message == Some(true),
            add_special_tokens: self.add_special_tokens == Some(true),
            ..Chat::new(messages)
        }
    }
}

pub(super) fn check_reasoning_effort(field: &str, effort: Option<&str>) -> Result<(), ApiError> {
    const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
    if effort.is_none_or(|effort| LEVELS.contains(&effort)) {
        return Ok(());
    }
    let message = format!("`{field}` must be one of {}", LEVELS.join(", "));
    Err(invalid(field, message))
}
