//! `instructions` and `input`, as a conversation's messages.

use loraloom_chat::{Content, Message};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::api::error::{ApiError, invalid};
use crate::api::inference::parse_value;
use crate::api::openai::arguments::parse_arguments;
use crate::api::openai::messages::{MessageContent, TextPart, medium_of, text_model_rule};

#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum ResponseInput {
    Text(String),
    // Parsed one at a time, since as one JSON value they would take ten times their size.
    #[schema(value_type = Vec<ResponseItem>)]
    Items(Vec<Box<RawValue>>),
}

/// A response's items can be sent back as they are.
// Which fields count depends on `type`, so a value of the wrong type is an error only once it is used.
#[derive(Default, Deserialize, ToSchema)]
pub(super) struct ResponseItem {
    /// `message`, which is the default, `reasoning`, `function_call` or `function_call_output`.
    #[serde(default, deserialize_with = "string_or_none")]
    r#type: Option<String>,
    #[serde(rename = "id")]
    #[schema(value_type = Option<String>)]
    _id: Option<IgnoredAny>,
    #[serde(rename = "status")]
    #[schema(value_type = Option<String>)]
    _status: Option<IgnoredAny>,
    /// Of a message.
    #[serde(default, deserialize_with = "string_or_none")]
    role: Option<String>,
    /// Of a message, or of reasoning.
    content: Option<MessageContent>,
    /// Of reasoning. It is read where there is no `content`.
    summary: Option<MessageContent>,
    /// Of a call, and of its output.
    #[serde(default, deserialize_with = "string_or_none")]
    call_id: Option<String>,
    /// Of a call.
    #[serde(default, deserialize_with = "string_or_none")]
    name: Option<String>,
    /// Of a call, as JSON text.
    #[serde(default, deserialize_with = "string_or_none")]
    arguments: Option<String>,
    /// Of a call's output.
    output: Option<MessageContent>,
    #[schema(ignore)]
    namespace: Option<Value>,
}

fn string_or_none<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(String::deserialize(Value::deserialize(input)?).ok())
}

impl ResponseItem {
    /// Anything but an object has none of the fields.
    fn parse(index: usize, json: &RawValue) -> Result<Self, ApiError> {
        let item = parse_value(&format!("input[{index}]"), json);
        Ok(match item.map_err(|error| error.param("input"))? {
            Value::Object(fields) => Self::deserialize(fields).unwrap_or_default(),
            _ => Self::default(),
        })
    }
}

pub(super) fn read_input(
    instructions: Option<&str>,
    input: Option<&RawValue>,
) -> Result<Vec<Message>, ApiError> {
    let mut conversation = Transcript::default();
    if let Some(text) = instructions {
        conversation.push("system".into(), text.into());
    }
    let parse = |json: &RawValue| match json.get().chars().next() {
        Some('"') => parse_value("input", json).map(ResponseInput::Text),
        Some('[') => parse_value("input", json).map(ResponseInput::Items),
        _ => Err(invalid(
            "input",
            "`input` must be a string or a list of items",
        )),
    };
    match input.map(parse).transpose()? {
        None if instructions.is_some() => {}
        None => return Err(invalid("input", "`input` is required")),
        Some(ResponseInput::Text(text)) => _ = conversation.push("user".into(), text),
        Some(ResponseInput::Items(items)) => {
            for (index, item) in items.into_iter().enumerate() {
                let item = ResponseItem::parse(index, &item)?;
                conversation.add(item).map_err(|BadField { path, rule }| {
                    invalid("input", format!("`input[{index}].{path}` {rule}"))
                })?;
            }
        }
    }
    Ok(conversation.messages)
}

/// What is wrong with one of an item's fields.
struct BadField {
    path: String,
    rule: String,
}

fn bad_field(path: impl Into<String>, rule: &str) -> BadField {
    let (path, rule) = (path.into(), rule.into());
    BadField { path, rule }
}

/// Joins items into messages. One message of the assistant's is several items: its reasoning, its
/// text and each call.
#[derive(Default)]
struct Transcript {
    messages: Vec<Message>,
    /// The last message is the assistant's, and further items may join it.
    is_open: bool,
}

impl Transcript {
    fn add(&mut self, item: ResponseItem) -> Result<(), BadField> {
        let string = |name, value: Option<String>| value.ok_or(bad_field(name, "must be a string"));
        match item.r#type.as_deref().unwrap_or("message") {
            "message" if item.role.as_deref() == Some("assistant") => {
                let text = texts("content", item.content)?.concat();
                // Text joins reasoning or calls, but two plain texts are two messages.
                self.is_open &= self.messages.last().is_some_and(|last| {
                    matches!(&last.content, Content::Text(text) if text.is_empty())
                        || last.fields.contains_key("tool_calls")
                });
                if let Content::Text(content) = &mut self.assistant().content {
                    content.push_str(&text);
                }
            }
            "message" => {
                let role = string("role", item.role)?;
                self.push(role, texts("content", item.content)?.join("\n"));
            }
            "reasoning" => {
                self.is_open = false;
                let content = match item.content {
                    Some(MessageContent::Parts(parts)) if parts.is_empty() => None,
                    content => content,
                };
                let text = match (content, item.summary) {
                    (None, None) => String::new(),
                    (None, summary) => texts("summary", summary)?.concat(),
                    (content, _) => texts("content", content)?.concat(),
                };
                if !text.is_empty() {
                    self.assistant()
                        .fields
                        .insert("reasoning".into(), text.into());
                }
            }
            "function_call" => {
                let arguments = string("arguments", item.arguments)?;
                if item.namespace.is_some() {
                    return Err(bad_field("namespace", "is not supported; leave it out"));
                }
                let (name, id) = (string("name", item.name)?, string("call_id", item.call_id)?);
                let mut call = json!({"id": id, "type": "function", "function": {"name": name}});
                call["function"]["arguments"] = parse_arguments(&arguments);
                let calls = self.assistant().fields.entry("tool_calls");
                if let Value::Array(calls) = calls.or_insert(json!([])) {
                    calls.push(call);
                }
            }
            "function_call_output" => {
                let message = self.push("tool".into(), texts("output", item.output)?.join("\n"));
                for (name, value) in [("tool_call_id", item.call_id), ("name", item.name)] {
                    (message.fields).extend(value.map(|value| (name.into(), value.into())));
                }
            }
            kind => {
                let other = "must be message, reasoning, function_call or function_call_output";
                // Such a part may be sent as an item. `file_search_call` and the like are no parts.
                let medium = medium_of(kind).filter(|_| !kind.ends_with("_call"));
                let rule = medium.map_or(other.into(), text_model_rule);
                return Err(bad_field("type", &rule));
            }
        }
        Ok(())
    }

    fn push(&mut self, role: String, text: String) -> &mut Message {
        self.is_open = false;
        self.messages.push(Message {
            role,
            content: Content::Text(text),
            fields: Default::default(),
        });
        self.messages.last_mut().expect("it was just pushed")
    }

    /// The assistant's open message, or a new one.
    fn assistant(&mut self) -> &mut Message {
        if !self.is_open {
            self.push("assistant".into(), String::new());
            self.is_open = true;
        }
        self.messages
            .last_mut()
            .expect("an open message is the last")
    }
}

/// The texts in the item's field `name`.
fn texts(name: &str, content: Option<MessageContent>) -> Result<Vec<String>, BadField> {
    let read_part = |(position, part): (usize, TextPart)| {
        let kinds = [
            "input_text",
            "output_text",
            "reasoning_text",
            "summary_text",
            "text",
            "refusal",
        ];
        let is_text = part.r#type.is_some_and(|kind| kinds.contains(&&*kind));
        part.text.filter(|_| is_text).ok_or_else(|| {
            let rule = part
                .medium
                .map_or("must be a text part".into(), text_model_rule);
            bad_field(format!("{name}[{position}]"), &rule)
        })
    };
    match content {
        Some(MessageContent::Text(text)) => Ok(vec![text]),
        Some(MessageContent::Parts(parts)) => {
            parts.into_iter().enumerate().map(read_part).collect()
        }
        _ => Err(bad_field(name, "must be a string or a list of text parts")),
    }
}
