//! Reads parameters that each stand between tags, and writes them as a JSON object.

use std::iter::empty;

use super::json::JsonReader;
use super::{ParameterTypes, Progress, Types, push_escaped};
use crate::pattern::{Miss, push_until};
use crate::tool_calls::{Padding, ParameterTags};

/// The longest opening tag, with its key.
const MAX_TAG_BYTES: usize = 512;
/// A list or an object is held up to this length, so that a malformed one can stay a string. A
/// longer one goes out as it is written.
const MAX_HELD_BYTES: usize = 64;

#[derive(Debug, Clone)]
pub(in crate::tool_calls) struct TaggedReader {
    tags: ParameterTags,
    /// The start of the next tag.
    held: String,
    /// `None` between parameters.
    value: Option<ValueReader>,
    has_members: bool,
}

impl TaggedReader {
    pub(super) fn new(tags: ParameterTags, out: &mut String) -> Self {
        out.push('{');
        Self {
            tags,
            held: String::new(),
            value: None,
            has_members: false,
        }
    }

    pub(super) fn is_in_value(&self) -> bool {
        self.value.is_some()
    }

    pub(super) fn push(&mut self, ch: char, types: &ParameterTypes, out: &mut String) -> Progress {
        let Some(value) = &mut self.value else {
            return self.read_tag(ch, types, out);
        };
        let mut text = String::new();
        let has_ended = push_until(&self.tags.close, ch, &mut self.held, &mut text);
        for ch in text.chars() {
            value.push(ch, self.tags.padding, out);
        }
        if let Some(value) = self.value.take_if(|_| has_ended) {
            value.end(out);
        }
        Progress::Unfinished
    }

    /// Ends the object, unless a tag or a value is unfinished.
    pub(super) fn close(&self, out: &mut String) -> bool {
        let is_between = self.value.is_none() && self.held.is_empty();
        out.extend(is_between.then_some('}'));
        is_between
    }

    /// Anything but a further parameter ends the arguments.
    fn read_tag(&mut self, ch: char, types: &ParameterTypes, out: &mut String) -> Progress {
        if self.held.is_empty() && ch.is_whitespace() {
            return Progress::Unfinished;
        }
        self.held.push(ch);
        match self.tags.open.read(&self.held, empty()) {
            Ok(found) => {
                let key = found.capture.trim_start();
                out.push_str(if self.has_members { ", \"" } else { "\"" });
                push_escaped(key, out);
                out.push_str("\": ");
                self.value = Some(ValueReader::new(types.get(key)));
                self.has_members = true;
                self.held.clear();
            }
            Err(Miss::Unfinished) if self.held.len() < MAX_TAG_BYTES => {}
            Err(_) => {
                out.push('}');
                return Progress::Ended(std::mem::take(&mut self.held));
            }
        }
        Progress::Unfinished
    }
}

#[derive(Debug, Clone)]
enum Kind {
    /// With the text so far.
    Unknown(String),
    String,
    Container(JsonReader),
    /// The container has closed.
    Ended,
}

#[derive(Debug, Clone)]
struct ValueReader {
    types: Types,
    kind: Kind,
    has_begun: bool,
    /// Padding, if the closing tag comes next.
    space: String,
}

impl ValueReader {
    fn new(types: Types) -> Self {
        Self {
            types,
            kind: Kind::Unknown(String::new()),
            has_begun: false,
            space: String::new(),
        }
    }

    fn push(&mut self, ch: char, padding: Padding, out: &mut String) {
        let may_pad = match padding {
            Padding::None => false,
            Padding::Newline => ch == '\n',
            Padding::Space => ch.is_whitespace(),
        };
        if may_pad && !self.has_begun {
            self.has_begun = padding == Padding::Newline;
            return;
        }
        self.has_begun = true;
        if !may_pad || padding == Padding::Newline {
            for ch in std::mem::take(&mut self.space).chars() {
                self.push_unpadded(ch, out);
            }
        }
        match may_pad {
            true => self.space.push(ch),
            false => self.push_unpadded(ch, out),
        }
    }

    fn push_unpadded(&mut self, ch: char, out: &mut String) {
        match &mut self.kind {
            Kind::String => push_escaped(ch.encode_utf8(&mut [0; 4]), out),
            Kind::Container(reader) => {
                if reader.push(ch, out) != Progress::Unfinished {
                    self.kind = Kind::Ended;
                }
            }
            Kind::Ended => {}
            Kind::Unknown(text) => {
                let was_short = text.len() <= MAX_HELD_BYTES;
                text.push(ch);
                let is_long_container = was_short
                    && text.len() > MAX_HELD_BYTES
                    && !self.types.has(Types::STRING)
                    && self.types.opens_container(text.trim_start());
                if self.types.must_be_string(text) {
                    out.push('"');
                    push_escaped(text, out);
                    self.kind = Kind::String;
                } else if is_long_container {
                    let (mut reader, mut json) = (JsonReader::new(None), String::new());
                    let mut chars = text.trim_start().chars();
                    if chars.all(|ch| reader.push(ch, &mut json) == Progress::Unfinished) {
                        out.push_str(&json);
                        self.kind = Kind::Container(reader);
                    }
                }
            }
        }
    }

    fn end(self, out: &mut String) {
        match self.kind {
            Kind::Unknown(text) => out.push_str(&self.types.cast(&text)),
            Kind::String => out.push('"'),
            Kind::Container(_) | Kind::Ended => {}
        }
    }
}
