//! Gives a template earlier calls in the form that it reads.

use std::collections::HashMap;

use serde_json::Value;

use super::describe::{joined, text_of};
use super::notation::spaced_json;
use super::syntax::MISTRAL_ID_LENGTH;

/// The default is what transformers documents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct HistoryForm {
    /// It reads arguments as JSON text, as DeepSeek's templates do.
    has_text_arguments: bool,
    /// It writes a message's calls only if its content is null.
    has_null_content: bool,
    /// It refuses calls with both content and reasoning, as that of gpt-oss does.
    pub(super) has_one_text: bool,
}

impl HistoryForm {
    /// In the order in which they are tried.
    pub(super) const ALL: [Self; 4] = [
        Self::new(false, false),
        Self::new(true, false),
        Self::new(false, true),
        Self::new(true, true),
    ];

    const fn new(has_text_arguments: bool, has_null_content: bool) -> Self {
        Self {
            has_text_arguments,
            has_null_content,
            has_one_text: false,
        }
    }

    pub(super) fn fit(self, messages: &mut Vec<Value>) {
        for mut message in std::mem::take(messages) {
            if message["tool_calls"].is_array() {
                messages.extend(self.fit_calls(&mut message));
            }
            messages.push(message);
        }
    }

    /// Returns a message that must go before this one.
    fn fit_calls(self, message: &mut Value) -> Option<Value> {
        if self.has_text_arguments {
            for call in message["tool_calls"].as_array_mut()? {
                let arguments = call.pointer_mut("/function/arguments");
                if let Some(arguments) = arguments.filter(|it| !it.is_string()) {
                    *arguments = spaced_json(arguments).into();
                }
            }
        }
        let text = text_of(message);
        if self.has_one_text
            && let Some(reasoning) = message["thinking"].as_str()
        {
            let both = Value::from(joined(reasoning, "\n", &text));
            (message["thinking"], message["reasoning_content"]) = (both.clone(), both);
            message["content"] = "".into();
        }
        if !self.has_null_content {
            return None;
        }
        let mut says = message.clone();
        says.as_object_mut()?.shift_remove("tool_calls");
        message["content"] = Value::Null;
        (!text.is_empty()).then_some(says)
    }
}

/// A conversation may have begun with another model, whose ids Mistral's templates would refuse.
pub(super) fn shorten_ids(message: &mut Value) {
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

/// Kimi's template writes an earlier call's id, and no other trace of its name.
pub(super) fn kimi_id(name: &str, number: usize) -> String {
    format!("functions.{name}:{number}")
}

/// Gives Kimi's ids to calls that have others, and to their results. Its model would not know what
/// was called, and would copy the form of those ids in place of naming a function.
pub(super) fn name_ids(messages: &mut [Value]) {
    let (mut renamed, mut number) = (HashMap::<Value, Value>::new(), 0);
    for message in messages {
        if let Some(id) = message.get_mut("tool_call_id")
            && let Some(new) = renamed.get(id)
        {
            *id = new.clone();
        }
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten().filter(|call| call.is_object()) {
            let name = call["function"]["name"].as_str().unwrap_or_default();
            let old = call["id"].as_str().unwrap_or_default();
            if !old.starts_with(&format!("functions.{name}:")) {
                let new = Value::from(kimi_id(name, number));
                renamed.insert(std::mem::replace(&mut call["id"], new.clone()), new);
            }
            number += 1;
        }
    }
}
