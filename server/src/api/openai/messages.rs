//! A conversation and its template fields, as chat and `/tokenize` take them.

use loraloom_chat::{Chat, ChatProcessor, Content, Message};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::arguments::object_of_malformed;
use super::bodies::MessageContent;
use super::tools::{read_tool_choice, read_tools};
use crate::api::http::{ApiError, Fields, invalid};

pub(super) fn read_chat(fields: &Fields, processor: &ChatProcessor) -> Result<Chat, ApiError> {
    let messages: Vec<WireMessage> = fields.require("messages")?;
    Ok(Chat {
        messages: messages
            .into_iter()
            .enumerate()
            .map(read_message)
            .collect::<Result<_, _>>()?,
        tools: read_tools(fields)?,
        tool_choice: read_tool_choice(fields)?,
        parallel_tool_calls: fields.get_or("parallel_tool_calls", true)?,
        variables: read_variables(fields, processor)?,
        add_generation_prompt: fields.get_or("add_generation_prompt", true)?,
        continue_final_message: fields.get_or("continue_final_message", false)?,
        add_special_tokens: fields.get_or("add_special_tokens", false)?,
    })
}

/// As in vLLM, `reasoning_effort` is only a word to the template, under either of two names.
fn read_variables(
    fields: &Fields,
    processor: &ChatProcessor,
) -> Result<Map<String, Value>, ApiError> {
    const EFFORT: &str = "reasoning_effort";
    const THINKING: &str = "enable_thinking";
    const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
    let mut variables = fields.get_or("chat_template_kwargs", Map::new())?;
    let Some(effort) = fields.get::<String>(EFFORT)? else {
        return Ok(variables);
    };
    if !LEVELS.contains(&&*effort) {
        let message = format!("`{EFFORT}` must be one of {}", LEVELS.join(", "));
        return Err(invalid(EFFORT, message));
    }
    let template = processor.template_source().unwrap_or_default();
    if !template.contains(EFFORT) && !template.contains(THINKING) {
        if effort == "none" && !processor.has_reasoning() {
            return Ok(variables);
        }
        let message =
            format!("this model's chat template has no setting for `{EFFORT}`; leave it out");
        return Err(invalid(EFFORT, message));
    }
    variables
        .entry(THINKING)
        .or_insert((effort != "none").into());
    variables.insert(EFFORT.into(), effort.into());
    Ok(variables)
}

/// Its other fields, such as `name`, `tool_calls` and `tool_call_id`, reach the template.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message with a `role` and a `content`")]
#[schema(as = Message)]
pub(super) struct WireMessage {
    #[schema(example = "user")]
    role: String,
    #[schema(value_type = Option<MessageContent>)]
    #[serde(default)]
    content: Value,
    #[schema(ignore)]
    #[serde(flatten)]
    fields: Map<String, Value>,
}

fn read_message((index, mut message): (usize, WireMessage)) -> Result<Message, ApiError> {
    let fault = |field: &str, rule: &str| {
        invalid("messages", format!("`messages[{index}].{field}` {rule}"))
    };
    // Templates ask only whether a field is there, so an empty one must go.
    message.fields.retain(|_, value| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    });
    if let Some(name) = ["function_call", "audio"]
        .into_iter()
        .find(|name| message.fields.contains_key(*name))
    {
        return Err(fault(name, "is not supported; leave it out"));
    }
    let calls = match message.fields.get_mut("tool_calls") {
        Some(Value::Array(calls)) => &mut calls[..],
        Some(_) => return Err(fault("tool_calls", "must be a list")),
        None => &mut [],
    };
    for (position, call) in calls.iter_mut().enumerate() {
        let fault = |field: &str, rule: &str| {
            fault(&format!("tool_calls[{position}].function.{field}"), rule)
        };
        if !call["function"]["name"].is_string() {
            return Err(fault("name", "must be a string"));
        }
        let arguments = &mut call["function"]["arguments"];
        if arguments.is_null() {
            *arguments = Map::new().into();
        } else if let Some(text) = arguments.as_str() {
            let parse = |json: &str| serde_json::from_str(json).ok();
            *arguments = parse(text).unwrap_or_else(|| object_of_malformed(text, parse));
        }
    }
    let read_part = |(position, part): (usize, Value)| {
        let text = match part["type"].as_str() {
            Some("text" | "input_text" | "output_text") => &part["text"],
            Some("refusal") => &part["refusal"],
            _ => &part,
        };
        text.as_str().map(str::to_owned).ok_or_else(|| {
            let rule = r#"must be {"type": "text", "text": "…"}, as this server reads only text"#;
            fault(&format!("content[{position}]"), rule)
        })
    };
    // No template knows this field, in which OpenAI's replies put the text of a refusal.
    if (message.content.is_null() || message.content == "")
        && let Some(refusal) = message.fields.get("refusal")
    {
        message.content = refusal.clone();
    }
    let content = match message.content {
        Value::String(text) => Content::Text(text),
        Value::Array(parts) => Content::Parts(
            parts
                .into_iter()
                .enumerate()
                .map(read_part)
                .collect::<Result<_, _>>()?,
        ),
        // A function may return nothing.
        Value::Null if matches!(&*message.role, "assistant" | "tool") => {
            Content::Text(String::new())
        }
        _ => return Err(fault("content", "must be a string or a list of text parts")),
    };
    Ok(Message {
        role: message.role,
        content,
        fields: message.fields,
    })
}
