//! Reads an object or a list in JSON or a notation close to it, and writes it as JSON.
//!
//! JSON passes unchanged, so no number is rounded. Bare keys, a format's own quotes, and Python's
//! strings, constants and keyword arguments are rewritten. Nothing else is checked or mended.

use serde_json::Value;

use super::{Progress, push_escaped};
use crate::pattern::push_until;
use crate::tool_calls::Quotes;
use crate::tool_calls::notation::is_in_word;

/// What no bare key has.
const ENDS_KEY: &str = r#":=,{}[]()<>"'"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// `held` is the bare word so far.
    Outside,
    /// `held` is the start of the format's own opening quote.
    Opening,
    /// Between the format's own quotes. `held` may be the start of the closing one.
    Raw,
    String {
        quote: char,
        is_escaped: bool,
    },
}

#[derive(Debug, Clone)]
pub(in crate::tool_calls) struct JsonReader {
    quotes: Option<Quotes>,
    state: State,
    held: String,
    /// For each open bracket, whether it began an object.
    open: Vec<bool>,
    expects_key: bool,
}

impl JsonReader {
    pub(super) fn new(quotes: Option<Quotes>) -> Self {
        Self {
            quotes,
            state: State::Outside,
            held: String::new(),
            open: Vec::new(),
            expects_key: false,
        }
    }

    pub(super) fn is_in_string(&self) -> bool {
        matches!(self.state, State::Raw | State::String { .. })
    }

    /// The first character is an opening bracket.
    pub(super) fn push(&mut self, ch: char, out: &mut String) -> Progress {
        match (self.state, &self.quotes) {
            (State::String { quote, is_escaped }, _) => {
                self.read_string(ch, quote, is_escaped, out);
            }
            (State::Raw, Some(quotes)) => {
                let mut text = String::new();
                let has_ended = push_until(&quotes.close, ch, &mut self.held, &mut text);
                push_escaped(&text, out);
                if has_ended {
                    out.push('"');
                    self.state = State::Outside;
                }
            }
            (State::Opening, Some(quotes)) => {
                self.held.push(ch);
                if self.held == quotes.open {
                    self.held.clear();
                    out.push('"');
                    self.state = State::Raw;
                } else if !quotes.open.starts_with(&self.held) {
                    return Progress::Ended(std::mem::take(&mut self.held));
                }
            }
            (_, Some(quotes)) if self.held.is_empty() && quotes.open.starts_with(ch) => {
                self.state = State::Opening;
                return self.push(ch, out);
            }
            _ => return self.read_outside(ch, out),
        }
        Progress::Unfinished
    }

    /// Writes what is held of a text that was cut.
    pub(super) fn flush(&mut self, out: &mut String) {
        match self.state {
            State::Outside => self.end_word(out),
            State::Raw => push_escaped(&self.held, out),
            State::Opening | State::String { .. } => {}
        }
    }

    /// A backslash waits for the next character, since JSON has no `\'`.
    fn read_string(&mut self, ch: char, quote: char, was_escaped: bool, out: &mut String) {
        let is_escaped = !was_escaped && ch == '\\';
        self.state = State::String { quote, is_escaped };
        match ch {
            _ if is_escaped => {}
            '\'' if was_escaped => out.push(ch),
            '"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't' | 'u' if was_escaped => {
                out.extend(['\\', ch]);
            }
            // As in Python, a backslash that escapes nothing is itself: `\d` in a regular expression.
            _ if was_escaped => push_escaped(&format!("\\{ch}"), out),
            _ if ch == quote => {
                out.push('"');
                self.state = State::Outside;
            }
            '"' | '\0'..' ' => push_escaped(ch.encode_utf8(&mut [0; 4]), out),
            _ => out.push(ch),
        }
    }

    fn read_outside(&mut self, ch: char, out: &mut String) -> Progress {
        let is_in_key = self.expects_key
            && !ENDS_KEY.contains(ch)
            && (!ch.is_whitespace() || (ch == ' ' && !self.held.is_empty()));
        if is_in_word(ch) || is_in_key {
            self.held.push(ch);
            return Progress::Unfinished;
        }
        self.end_word(out);
        match ch {
            '"' | '\'' => {
                out.push('"');
                self.state = State::String {
                    quote: ch,
                    is_escaped: false,
                };
            }
            '{' | '[' | '(' => {
                // Parentheses hold the keyword arguments, and below those a tuple.
                let is_object = ch == '{' || (ch == '(' && self.open.is_empty());
                out.push(if is_object { '{' } else { '[' });
                self.open.push(is_object);
                self.expects_key = is_object;
            }
            '}' | ']' | ')' => {
                let is_object = self.open.pop() == Some(true);
                out.push(if is_object { '}' } else { ']' });
                self.expects_key = false;
                if self.open.is_empty() {
                    return Progress::Ended(String::new());
                }
            }
            ',' => {
                out.push(ch);
                self.expects_key = self.open.last() == Some(&true);
            }
            ':' | '=' => {
                out.push(':');
                self.expects_key = false;
            }
            _ if ch.is_ascii_whitespace() => out.push(ch),
            _ => return Progress::Ended(ch.into()),
        }
        Progress::Unfinished
    }

    fn end_word(&mut self, out: &mut String) {
        match self.held.trim_end() {
            "" => {}
            key if self.expects_key => out.push_str(&Value::from(key).to_string()),
            "True" => out.push_str("true"),
            "False" => out.push_str("false"),
            "None" => out.push_str("null"),
            word => out.push_str(word),
        }
        self.held.clear();
    }
}

/// `text` as JSON, if it is one well-formed object or list.
pub(super) fn to_json(text: &str) -> Option<String> {
    let (mut reader, mut json, mut chars) = (JsonReader::new(None), String::new(), text.chars());
    let end = (chars.by_ref().map(|ch| reader.push(ch, &mut json)))
        .find(|progress| *progress != Progress::Unfinished)?;
    let is_whole = end == Progress::Ended(String::new()) && chars.as_str().is_empty();
    let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok();
    (is_whole && is_valid).then_some(json)
}
