//! Reads parameters that each stand between tags, and writes them as a JSON object.

use std::iter::empty;

use super::tagged_value::ValueReader;
use super::{ParameterTypes, Progress, push_escaped};
use crate::pattern::{Miss, starts_with_any};
use crate::tool_calls::{CallSyntax, ParameterTags};

/// The longest opening tag, with its key.
const MAX_TAG_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub(in crate::tool_calls) struct TaggedReader {
    tags: ParameterTags,
    /// The start of the next tag, or of what may end the value.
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

    pub(super) fn push(
        &mut self,
        ch: char,
        types: &ParameterTypes,
        syntax: &CallSyntax,
        out: &mut String,
    ) -> Progress {
        let Some(value) = &mut self.value else {
            return self.read_tag(ch.encode_utf8(&mut [0; 4]), types, out);
        };
        self.held.push(ch);
        while let Some(first) = self.held.chars().next() {
            match after_value(&self.held, &self.tags, syntax) {
                Ok(rest) => {
                    // An implied close starts with the value's own padding.
                    if !self.held.starts_with(&self.tags.close) {
                        value.push(self.tags.padding.usual(), out);
                    }
                    let rest = rest.to_owned();
                    self.end_value(out);
                    return self.read_tag(&rest, types, out);
                }
                Err(Miss::Unfinished) => break,
                Err(Miss::Mismatch) => {
                    value.push(self.held.drain(..first.len_utf8()).as_str(), out);
                }
            }
        }
        Progress::Unfinished
    }

    /// Ends the reply, and with it the object, unless that is cut or has an unfinished parameter.
    pub(super) fn flush(&mut self, is_cut: bool, out: &mut String) -> bool {
        if self.held.starts_with(&self.tags.close) {
            self.end_value(out);
        }
        let is_whole = !is_cut && self.value.is_none() && self.held.is_empty();
        out.extend(is_whole.then_some('}'));
        is_whole
    }

    fn end_value(&mut self, out: &mut String) {
        if let Some(value) = self.value.take() {
            value.end(out);
            self.held.clear();
        }
    }

    /// Anything but a further parameter ends the arguments.
    fn read_tag(&mut self, text: &str, types: &ParameterTypes, out: &mut String) -> Progress {
        self.held.push_str(match self.held.is_empty() {
            true => text.trim_start(),
            false => text,
        });
        match self.tags.open.read(&self.held, empty()) {
            Ok(found) => {
                let key = found.capture.trim_start();
                out.push_str(if self.has_members { ", \"" } else { "\"" });
                push_escaped(key, out);
                out.push_str("\": ");
                self.value = Some(ValueReader::new(types.get(key), self.tags.padding));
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

/// If `text` starts with a value's end, what follows that. A value may hold its own closing tag, as
/// an XML file does, so the tag counts only before another part of the call.
fn after_value<'a>(
    text: &'a str,
    tags: &ParameterTags,
    syntax: &CallSyntax,
) -> Result<&'a str, Miss> {
    let Some(rest) = text.strip_prefix(&tags.close) else {
        let ends = tags.implied_closes.iter().chain([&tags.close]);
        return starts_with_any(text, ends.map(String::as_str)).map(|()| text);
    };
    if rest.len() < MAX_TAG_BYTES {
        let parts = tags.open.texts().take(1).chain(syntax.after_arguments());
        starts_with_any(rest.trim_start(), parts)?;
    }
    Ok(rest)
}
