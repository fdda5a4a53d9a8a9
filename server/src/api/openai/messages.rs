//! `messages`, as chat and `/tokenize` take them.

use loraloom_chat::{Content, Message};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::arguments::parse_arguments;
use crate::api::error::{ApiError, invalid};

/// Its other fields, such as `name`, `tool_calls` and `tool_call_id`, reach the template.
#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message with a `role` and a `content`")]
#[schema(as = Message)]
pub(super) struct ChatMessage {
    #[schema(example = "user")]
    role: String,
    content: Option<MessageContent>,
    #[schema(ignore)]
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "Value")]
pub(super) enum MessageContent {
    Text(String),
    Parts(Vec<TextPart>),
    /// Any other JSON, which each route refuses in its own words.
    #[serde(skip)]
    Other,
}

#[derive(ToSchema)]
pub(super) struct TextPart {
    #[schema(value_type = String, example = "text")]
    pub r#type: Option<String>,
    #[schema(value_type = String)]
    pub text: Option<String>,
    /// What it holds in place of text, such as `an image`.
    #[schema(ignore)]
    pub medium: Option<&'static str>,
}

impl From<Value> for MessageContent {
    fn from(content: Value) -> Self {
        match content {
            Value::String(text) => Self::Text(text),
            Value::Array(parts) => Self::Parts(parts.into_iter().map(TextPart::from).collect()),
            _ => Self::Other,
        }
    }
}

impl From<Value> for TextPart {
    /// A bare string is a part with no type.
    fn from(mut part: Value) -> Self {
        let r#type = part["type"].as_str().map(str::to_owned);
        // vLLM also takes a part with no type, such as `{"image_url": …}`.
        let keys = part.as_object().into_iter().flat_map(Map::keys);
        let medium = match &r#type {
            Some(kind) => medium_of(kind),
            None => keys.map(String::as_str).find_map(medium_of),
        };
        let text = match r#type.as_deref() {
            None => part,
            Some("refusal") => part["refusal"].take(),
            Some(_) => part["text"].take(),
        };
        let text = serde_json::from_value(text).ok();
        Self {
            r#type,
            text,
            medium,
        }
    }
}

/// What a part of this type holds, as `input_image` holds an image.
pub(super) fn medium_of(kind: &str) -> Option<&'static str> {
    let media = [
        ("image", "an image"),
        ("screenshot", "an image"),
        ("audio", "audio"),
        ("video", "a video"),
        ("file", "a file"),
        ("document", "a file"),
    ];
    let found = media
        .into_iter()
        .find(|(word, _)| kind.split('_').any(|it| it == *word));
    found.map(|(_, medium)| medium)
}

/// Completes a sentence about the field that holds `medium`.
pub(super) fn text_model_rule(medium: &str) -> String {
    format!("holds {medium}, but this model is served as a text model; send only text")
}

pub(super) fn read_messages(messages: Vec<ChatMessage>) -> Result<Vec<Message>, ApiError> {
    messages.into_iter().enumerate().map(read_message).collect()
}

fn read_message((index, mut message): (usize, ChatMessage)) -> Result<Message, ApiError> {
    let error = |field: &str, rule: &str| {
        invalid("messages", format!("`messages[{index}].{field}` {rule}"))
    };
    // Templates test only whether a field is present, so a null or an empty list is removed.
    message.fields.retain(|_, value| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    });
    if message.fields.contains_key("function_call") {
        return Err(error("function_call", "is not supported; leave it out"));
    }
    // The second is how Ollama's clients attach an image.
    for (name, medium) in [("audio", "audio"), ("images", "an image")] {
        if message.fields.contains_key(name) {
            return Err(error(name, &text_model_rule(medium)));
        }
    }
    let calls = match message.fields.get_mut("tool_calls") {
        Some(Value::Array(calls)) => &mut calls[..],
        Some(_) => return Err(error("tool_calls", "must be a list")),
        None => &mut [],
    };
    for (position, call) in calls.iter_mut().enumerate() {
        if !call["function"]["name"].is_string() {
            let field = format!("tool_calls[{position}].function.name");
            return Err(error(&field, "must be a string"));
        }
        let arguments = &mut call["function"]["arguments"];
        if arguments.is_null() {
            *arguments = Map::new().into();
        } else if let Some(text) = arguments.as_str() {
            *arguments = parse_arguments(text);
        }
    }

    let is_empty = match &message.content {
        Some(MessageContent::Text(text)) => text.is_empty(),
        content => content.is_none(),
    };
    // OpenAI's replies put the text of a refusal in this field, which no template knows.
    if is_empty && let Some(refusal) = message.fields.get("refusal") {
        message.content = Some(refusal.clone().into());
    }
    let read_part = |(position, part): (usize, TextPart)| {
        let kinds = ["text", "input_text", "output_text", "refusal"];
        let is_text = part.r#type.is_none_or(|kind| kinds.contains(&&*kind));
        part.text.filter(|_| is_text).ok_or_else(|| {
            let other = r#"must be {"type": "text", "text": "…"}"#.into();
            let rule = part.medium.map_or(other, text_model_rule);
            error(&format!("content[{position}]"), &rule)
        })
    };
    let content = match message.content {
        Some(MessageContent::Text(text)) => Content::Text(text),
        Some(MessageContent::Parts(parts)) => {
            let texts = parts.into_iter().enumerate().map(read_part);
            Content::Parts(texts.collect::<Result<_, _>>()?)
        }
        // The assistant may only make calls, and a function may return nothing.
        None if matches!(&*message.role, "assistant" | "tool") => Content::Text(String::new()),
        _ => return Err(error("content", "must be a string or a list of text parts")),
    };
    Ok(Message {
        role: message.role,
        content,
        fields: message.fields,
    })
}
