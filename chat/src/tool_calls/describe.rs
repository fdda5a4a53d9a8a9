//! Puts into the messages' text whatever a template would leave out: tools, calls and results.

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::format::MISTRAL_ID_LENGTH;
use super::{ToolFormat, ToolSupport};
use crate::chat_template::{Message, Template};

/// `messages` and `tools` are as the template reads them, with users' special tokens already
/// escaped, so that only the markers written here are special. Without `may_call`, tools that the
/// template ignores go undescribed.
pub(crate) fn fit_to_template(
    template: &Template,
    support: ToolSupport,
    messages: &mut Vec<Value>,
    tools: &mut Value,
    may_call: bool,
) {
    if !support.writes_history {
        write_history(template, support.format, messages);
    } else if support.format == ToolFormat::Mistral {
        messages.iter_mut().for_each(shorten_ids);
    }
    if support.lists_tools {
        return;
    }
    let Value::Array(tools) = tools.take() else {
        return;
    };
    if !may_call {
        return;
    }
    let description = describe(&tools, support.format);
    let role = match support.writes_system {
        true => "system",
        false => "user",
    };
    let Some(first) = messages.first_mut().filter(|first| first["role"] == role) else {
        return messages.insert(0, Message::new(role, &description).for_template(template));
    };
    let text = match support.writes_system {
        true => joined(&text_of(first), "\n\n", &description),
        false => joined(&description, "\n\n", &text_of(first)),
    };
    set_text(template, first, &text);
}

fn describe(tools: &[Value], format: ToolFormat) -> String {
    let schemas: Vec<_> = tools.iter().map(spaced_json).collect();
    let example = format.write(&[("function name", r#"{"argument name": "value"}"#.into())]);
    format!(
        "You can call these functions:\n<tools>\n{}\n</tools>\n\n\
         To call a function, reply in exactly this form:\n{example}",
        schemas.join("\n")
    )
}

/// A run of results becomes one user turn, since many templates want the roles to alternate.
fn write_history(template: &Template, format: ToolFormat, messages: &mut Vec<Value>) {
    let is_plain = |message: &Value| message["role"] != "tool" && message["tool_calls"].is_null();
    if messages.iter().all(is_plain) {
        return;
    }
    let mut results = String::new();
    for mut message in std::mem::take(messages) {
        if message["role"] == "tool" {
            let separator = if results.is_empty() { "" } else { "\n" };
            let text = text_of(&message);
            results.extend([separator, "<tool_response>\n", &text, "\n</tool_response>"]);
            continue;
        }
        let results = std::mem::take(&mut results);
        if !results.is_empty() && message["role"] == "user" {
            let text = joined(&results, "\n\n", &text_of(&message));
            set_text(template, &mut message, &text);
        } else if !results.is_empty() {
            messages.push(Message::new("user", &results).for_template(template));
        }
        let fields = message.as_object_mut();
        if let Some(Value::Array(calls)) = fields.and_then(|map| map.shift_remove("tool_calls")) {
            let functions = calls.iter().map(|call| &call["function"]);
            let calls = Vec::from_iter(functions.map(|function| {
                let name = function["name"].as_str().unwrap_or_default();
                (name, spaced_json(&function["arguments"]))
            }));
            let text = joined(&text_of(&message), "\n", &format.write(&calls));
            set_text(template, &mut message, &text);
        }
        messages.push(message);
    }
    if !results.is_empty() {
        messages.push(Message::new("user", &results).for_template(template));
    }
}

/// A conversation may have begun with another model, whose ids Mistral's templates would refuse.
fn shorten_ids(message: &mut Value) {
    let shorten = |id: Option<&mut Value>| {
        if let Some(Value::String(id)) = id {
            let chars: Vec<_> = id.chars().filter(char::is_ascii_alphanumeric).collect();
            let last = &chars[chars.len().saturating_sub(MISTRAL_ID_LENGTH)..];
            *id = format!("{:0>MISTRAL_ID_LENGTH$}", String::from_iter(last));
        }
    };
    shorten(message.get_mut("tool_call_id"));
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten() {
        shorten(call.get_mut("id"));
    }
}

fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => {
            let texts = parts.iter().filter_map(|part| part["text"].as_str());
            texts.collect::<Vec<_>>().join("\n")
        }
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn set_text(template: &Template, message: &mut Value, text: &str) {
    message["content"] = Message::new("", text).for_template(template)["content"].take();
}

fn joined(first: &str, separator: &str, second: &str) -> String {
    if first.is_empty() || second.is_empty() {
        return [first, second].concat();
    }
    [first, separator, second].concat()
}

/// With the separators that a template's `tojson` writes, which models have seen most.
fn spaced_json(value: &Value) -> String {
    let (mut bytes, unindented) = (Vec::new(), PrettyFormatter::with_indent(b""));
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, unindented));
    written.expect("memory takes any write");
    // A line break inside a string is escaped, so these are all between tokens.
    let lines = String::from_utf8_lossy(&bytes);
    lines.replace(",\n", ", ").replace('\n', "")
}
