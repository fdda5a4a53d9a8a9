//! Harmony, the chat format of gpt-oss. A reply in it is several messages. Each has a header that
//! names its channel and, for a tool call, the function. The `analysis` channel is the reasoning.

use crate::pattern::push_until;

pub(crate) const START: &str = "<|start|>";
pub(crate) const CHANNEL: &str = "<|channel|>";
pub(crate) const CONSTRAIN: &str = "<|constrain|>";
pub(crate) const MESSAGE: &str = "<|message|>";
pub(crate) const END: &str = "<|end|>";
pub(super) const FINAL: &str = "<|channel|>final<|message|>";
/// The function's name follows it.
pub(crate) const RECIPIENT: &str = "to=functions.";

/// The longest header, with a function's name. Longer text means that the model ignores the format.
const MAX_HEADER_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Header,
    Reasoning,
    Answer,
}

/// A tool call stays in the answer, from [`RECIPIENT`] on.
#[derive(Debug, Clone)]
pub(crate) struct HarmonyParser {
    place: Place,
    /// That of the last message that was not a tool call.
    previous: Place,
    /// A header, or what may begin a message's end.
    held: String,
}

impl HarmonyParser {
    pub(super) fn new(is_in_reasoning: bool) -> Self {
        let place = match is_in_reasoning {
            true => Place::Reasoning,
            false => Place::Header,
        };
        Self {
            place,
            previous: place,
            held: String::new(),
        }
    }

    pub(super) fn is_inside(&self) -> bool {
        self.place == Place::Reasoning
    }

    pub(super) fn push(&mut self, ch: char, reasoning: &mut String, answer: &mut String) {
        if self.place == Place::Header {
            self.held.push(ch);
            return self.read_header(reasoning, answer);
        }
        let out = if self.is_inside() { reasoning } else { answer };
        if push_until(END, ch, &mut self.held, out) {
            self.place = Place::Header;
        }
    }

    fn read_header(&mut self, reasoning: &mut String, answer: &mut String) {
        if !self.held.ends_with(MESSAGE) {
            if self.held.len() > MAX_HEADER_BYTES {
                self.place = Place::Answer;
                self.flush(reasoning, answer);
            }
            return;
        }
        let header = std::mem::take(&mut self.held);
        if let Some(at) = header.find(RECIPIENT) {
            answer.push_str(&header[at..]);
            self.place = Place::Answer;
            return;
        }
        let (place, out) = match header.contains("analysis") {
            true => (Place::Reasoning, reasoning),
            false => (Place::Answer, answer),
        };
        if self.previous == place {
            out.push('\n');
        }
        (self.place, self.previous) = (place, place);
    }

    /// Releases what was held. A header that was cut short is dropped.
    pub(super) fn flush(&mut self, reasoning: &mut String, answer: &mut String) {
        let held = std::mem::take(&mut self.held);
        match self.place {
            Place::Header if held.contains("<|") || held.starts_with(" to=") => {}
            Place::Reasoning => reasoning.push_str(&held),
            Place::Header | Place::Answer => answer.push_str(&held),
        }
    }
}
