//! Puts into the messages' text whatever a template would leave out: tools, calls and results.

use serde_json::{Value, json};

use super::history::{name_ids, shorten_ids};
use super::notation::spaced_json;
use super::{CallSyntax, ToolFormat, ToolSupport};
use crate::chat_template::{Message, Template};

/// `messages` and `tools` are as the template reads them, with users' special tokens already
/// escaped, so that only the markers written here are special. Without `may_call`, tools that the
/// template ignores go undescribed.
pub(crate) fn fit_to_template(
    template: &Template,
    support: &ToolSupport,
    messages: &mut Vec<Value>,
    tools: &mut Value,
    may_call: bool,
) {
    match support.history {
        Some(form) => form.fit(messages),
        None => write_history(template, support, messages),
    }
    match support.syntax.format {
        Some(ToolFormat::Mistral) => messages.iter_mut().for_each(shorten_ids),
        Some(ToolFormat::KimiK2) => name_ids(messages),
        _ => {}
    }
    if support.needs_descriptions {
        let tools = tools.as_array_mut().into_iter().flatten();
        let descriptions = tools.map(|tool| &mut tool["function"]["description"]);
        descriptions
            .filter(|it| it.is_null())
            .for_each(|it| *it = "".into());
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
    let description = describe(&tools, &support.syntax);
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

fn describe(tools: &[Value], syntax: &CallSyntax) -> String {
    let schemas: Vec<_> = tools.iter().map(spaced_json).collect();
    let example = syntax.write(&[("function name", &json!({"argument name": "value"}))], 0);
    format!(
        "You can call these functions:\n<tools>\n{}\n</tools>\n\n\
         To call a function, reply in exactly this form:\n{example}",
        schemas.join("\n")
    )
}

/// Unless the template writes results, a run of them becomes one user turn, since many templates
/// want the roles to alternate.
fn write_history(template: &Template, support: &ToolSupport, messages: &mut Vec<Value>) {
    let is_plain = |message: &Value| message["role"] != "tool" && message["tool_calls"].is_null();
    if messages.iter().all(is_plain) {
        return;
    }
    let (mut results, mut earlier_calls) = (String::new(), 0);
    for mut message in std::mem::take(messages) {
        if message["role"] == "tool" && !support.writes_results {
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
                (name, &function["arguments"])
            }));
            let written = support.syntax.write(&calls, earlier_calls);
            earlier_calls += calls.len();
            let text = joined(&text_of(&message), "\n", &written);
            set_text(template, &mut message, &text);
        }
        messages.push(message);
    }
    if !results.is_empty() {
        messages.push(Message::new("user", &results).for_template(template));
    }
}

pub(super) fn text_of(message: &Value) -> String {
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

pub(super) fn joined(first: &str, separator: &str, second: &str) -> String {
    if first.is_empty() || second.is_empty() {
        return [first, second].concat();
    }
    [first, separator, second].concat()
}
