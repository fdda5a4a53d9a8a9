//! Writes the text between a parameter's tags as JSON of the parameter's type.

use super::json::JsonReader;
use super::{Progress, Types, push_escaped};
use crate::tool_calls::Padding;

/// A list or an object is held up to this length, so that a malformed one can stay a string. A
/// longer one goes out as it is written.
const MAX_HELD_BYTES: usize = 64;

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
pub(super) struct ValueReader {
    types: Types,
    padding: Padding,
    kind: Kind,
    has_begun: bool,
    /// Padding, if the closing tag comes next.
    space: String,
}

impl ValueReader {
    pub(super) fn new(types: Types, padding: Padding) -> Self {
        Self {
            types,
            padding,
            kind: Kind::Unknown(String::new()),
            has_begun: false,
            space: String::new(),
        }
    }

    pub(super) fn push(&mut self, text: &str, out: &mut String) {
        text.chars().for_each(|ch| self.push_char(ch, out));
    }

    fn push_char(&mut self, ch: char, out: &mut String) {
        let padding = self.padding;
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

    pub(super) fn end(self, out: &mut String) {
        match self.kind {
            Kind::Unknown(text) => out.push_str(&self.types.cast(&text)),
            Kind::String => out.push('"'),
            Kind::Container(_) | Kind::Ended => {}
        }
    }
}
