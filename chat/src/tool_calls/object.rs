//! Reads a call that is one JSON object, with the function's name beside its arguments.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::ObjectKeys;

/// Finds where a JSON object ends, in text that arrives in pieces. It checks nothing else.
#[derive(Debug, Clone, Copy)]
pub(super) struct Nesting {
    /// The objects and lists that are open.
    pub depth: usize,
    pub in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Inside an object, between two of its tokens.
    pub(super) const INSIDE: Self = Self {
        depth: 1,
        in_string: false,
        is_escaped: false,
    };

    /// Returns false where `ch` shows that the text is not JSON, so that a call which was left open
    /// does not swallow the next one.
    pub(super) fn push(&mut self, ch: char) -> bool {
        if self.in_string {
            self.in_string = self.is_escaped || ch != '"';
            self.is_escaped = !self.is_escaped && ch == '\\';
            return ch != '\n';
        }
        match ch {
            '"' => self.in_string = true,
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => return ch.is_ascii_alphanumeric() || " \t\r\n:,.+-".contains(ch),
        }
        true
    }
}

/// A call's name, and its arguments as the model wrote them, if it wrote any. An object with other
/// keys is not a call, since they would be lost.
pub(super) fn read_call(json: &str, keys: &ObjectKeys) -> Option<(String, Option<String>)> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let name = serde_json::from_str(members.remove(&keys.name)?.get()).ok()?;
    let spellings = [&*keys.arguments, "arguments", "parameters"];
    let arguments = spellings.iter().find_map(|key| members.remove(*key));
    if members.keys().any(|key| key != "id" && key != "type") {
        return None;
    }
    let Some(arguments) = arguments.map(RawValue::get).filter(|it| *it != "null") else {
        return Some((name, None));
    };
    // Some models copy the wire format, in which the arguments are a string.
    let unquoted = serde_json::from_str::<String>(arguments);
    let arguments = unquoted.as_deref().unwrap_or(arguments);
    let arguments = serde_json::from_str::<&RawValue>(arguments).ok()?.get();
    (arguments.starts_with('{')).then(|| (name, Some(arguments.into())))
}
