//! Turns a call's arguments into JSON as they are written, a character at a time.

mod json;
mod tagged;
mod tagged_value;
mod types;

use super::{CallSyntax, Notation};
use json::JsonReader;
use tagged::TaggedReader;
pub(crate) use types::{ParameterTypes, Types};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Unfinished,
    /// The arguments are whole, or are broken off. This text was read, but is not part of them.
    Ended(String),
}

#[derive(Debug, Clone)]
pub(super) enum ArgumentReader {
    Json(JsonReader),
    Tagged(TaggedReader),
}

impl ArgumentReader {
    /// `first` is the text that the reader is about to get.
    pub(super) fn new(notation: &Notation, first: &str, out: &mut String) -> Self {
        match notation {
            Notation::Tagged(tags) if !first.starts_with('{') => {
                Self::Tagged(TaggedReader::new(tags.clone(), out))
            }
            Notation::Quoted(quotes) => Self::Json(JsonReader::new(Some(quotes.clone()))),
            _ => Self::Json(JsonReader::new(None)),
        }
    }

    pub(super) fn push(
        &mut self,
        ch: char,
        types: &ParameterTypes,
        syntax: &CallSyntax,
        out: &mut String,
    ) -> Progress {
        match self {
            Self::Json(reader) => reader.push(ch, out),
            Self::Tagged(reader) => reader.push(ch, types, syntax, out),
        }
    }

    pub(super) fn is_in_string(&self) -> bool {
        match self {
            Self::Json(reader) => reader.is_in_string(),
            Self::Tagged(reader) => reader.is_in_value(),
        }
    }

    /// Ends the reply, and returns whether the arguments are whole all the same. With `is_cut`, the
    /// model had more to write.
    pub(super) fn flush(&mut self, is_cut: bool, out: &mut String) -> bool {
        match self {
            Self::Tagged(reader) => reader.flush(is_cut, out),
            Self::Json(reader) => {
                reader.flush(out);
                false
            }
        }
    }
}

/// Appends `text` as the inside of a JSON string.
fn push_escaped(text: &str, out: &mut String) {
    let quoted = serde_json::Value::from(text).to_string();
    out.push_str(&quoted[1..quoted.len() - 1]);
}
