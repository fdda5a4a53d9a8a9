//! Reads calls out of a reply's text, a character at a time.
//!
//! A call is held back until it is whole, because one that turns out malformed must become content.
//! Only where a grammar rules that out are its arguments released as they come.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::format::{ARGS, CALL_ID, HERMES_CLOSE, HERMES_OPEN, PYTHON_TAG, TOOL_CALLS};
use super::nesting::Nesting;
use super::{CallableTools, MAX_NAME_BYTES, ToolCallDelta, ToolCallHeader, ToolChoice, ToolFormat};
use crate::reasoning::harmony::RECIPIENT;

/// What the text so far ends with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Start,
    Content,
    Call,
    /// What closes a call, or a list of them.
    Closer,
}

/// What a marker does.
#[derive(Debug, Clone, Copy)]
enum Marker {
    Opener,
    /// The marker is itself the call's first character.
    Object,
    Closer,
}

/// Each position is a byte offset into `held`.
#[derive(Debug, Clone)]
enum State {
    /// White space is held, and from `marker` on, what may begin a marker.
    Between { marker: usize },
    /// An opener has been read.
    Opened,
    /// A bare name, and what stands between it and the arguments.
    Name { start: usize },
    /// With a `name`, the object is the arguments alone.
    Object { start: usize, name: Option<String> },
    /// The call has been announced, and its arguments go out as they come. With `is_wrapped`, the
    /// call's own brace follows them.
    Arguments { is_wrapped: bool },
    /// Streamed arguments have ended, and the call's own closing brace is due.
    Brace,
}

#[derive(Debug, Clone)]
pub(crate) struct ToolCallParser {
    tools: Arc<CallableTools>,
    /// Content has a grammar of its own, so a marker inside it is content too.
    has_constraint: bool,
    state: State,
    /// That of the JSON which `State::Object` or `State::Arguments` is reading.
    nesting: Nesting,
    place: Place,
    /// All that would be content if no call came of it.
    held: String,
    /// How many calls are complete.
    count: usize,
}

impl ToolCallParser {
    pub(crate) fn new(tools: Arc<CallableTools>, has_constraint: bool) -> Self {
        Self {
            tools,
            has_constraint,
            state: State::Between { marker: 0 },
            nesting: Nesting::default(),
            place: Place::Start,
            held: String::new(),
            count: 0,
        }
    }

    /// Whether the reply has the one call that it may have, and no grammar to end it.
    pub(crate) fn is_full(&self) -> bool {
        self.count > 0 && !self.tools.is_parallel && !self.tools.is_forced()
    }

    /// Whether the model chose to call, and no call is cut short.
    pub(crate) fn awaits_results(&self) -> bool {
        self.count > 0
            && !matches!(self.state, State::Arguments { .. })
            && !matches!(self.tools.choice, ToolChoice::Named(_))
    }

    pub(crate) fn is_in_string(&self) -> bool {
        matches!(self.state, State::Object { .. } | State::Arguments { .. })
            && self.nesting.in_string
    }

    pub(crate) fn push(&mut self, ch: char, text: &mut String, calls: &mut Vec<ToolCallDelta>) {
        let at = self.held.len();
        self.held.push(ch);
        let fits = match &mut self.state {
            State::Between { marker } if *marker == at && ch.is_whitespace() => {
                *marker = self.held.len();
                true
            }
            &mut State::Between { marker } => self.read_marker(marker),
            State::Opened => self.read_start(ch, at),
            &mut State::Name { start } => self.read_name(ch, start, calls),
            &mut State::Object { start, .. } => self.read_object(ch, start, calls),
            State::Arguments { .. } | State::Brace => {
                self.stream_arguments(ch, calls);
                true
            }
        };
        if fits {
            return;
        }
        // The character that broke one marker or call may begin the next.
        let is_first = matches!(self.state, State::Between { marker } if marker == at);
        if !is_first {
            self.held.truncate(at);
        }
        text.push_str(&self.held);
        self.restart(Place::Content);
        if !is_first {
            self.push(ch, text, calls);
        }
    }

    /// Ends the reply. What is held becomes content, unless it is white space after the last call,
    /// or the grammar allows nothing but calls.
    pub(crate) fn flush(&mut self, text: &mut String) {
        let follows_call = matches!(self.place, Place::Call | Place::Closer);
        let is_syntax = self.tools.is_forced() || (follows_call && self.held.trim().is_empty());
        if !is_syntax {
            text.push_str(&self.held);
        }
        self.held.clear();
    }

    fn restart(&mut self, place: Place) {
        self.held.clear();
        (self.state, self.place) = (State::Between { marker: 0 }, place);
    }

    fn expected_markers(&self) -> &'static [(&'static str, Marker)] {
        use Marker::{Closer, Object, Opener};
        use ToolFormat::{Harmony, Hermes, Llama3, Mistral};
        match (self.tools.format, self.place) {
            (_, Place::Content) if self.has_constraint => &[],
            (Hermes, Place::Call) => &[(HERMES_OPEN, Opener), (HERMES_CLOSE, Closer)],
            (Hermes, _) => &[(HERMES_OPEN, Opener)],
            (Llama3, Place::Start) => &[(PYTHON_TAG, Opener), ("{", Object)],
            (Llama3, Place::Call) => &[(PYTHON_TAG, Opener), ("{", Object), (";", Opener)],
            (Llama3, _) => &[(PYTHON_TAG, Opener)],
            (Mistral, Place::Call) => &[(TOOL_CALLS, Opener), (",", Opener), ("]", Closer)],
            (Mistral, _) => &[(TOOL_CALLS, Opener)],
            (Harmony, _) => &[(RECIPIENT, Opener)],
        }
    }

    fn read_marker(&mut self, start: usize) -> bool {
        let so_far = &self.held[start..];
        let mut markers = self.expected_markers().iter();
        match markers.find(|(marker, _)| marker.starts_with(so_far)) {
            None => return false,
            Some((marker, _)) if marker.len() > so_far.len() => {}
            Some((_, Marker::Opener)) => self.state = State::Opened,
            Some((_, Marker::Object)) => self.start_object(start, None),
            Some((_, Marker::Closer)) => self.restart(Place::Closer),
        }
        true
    }

    fn start_object(&mut self, start: usize, name: Option<String>) {
        self.nesting = Nesting::default();
        self.nesting.push('{');
        self.state = State::Object { start, name };
    }

    fn read_start(&mut self, ch: char, at: usize) -> bool {
        let is_mistral = self.tools.format == ToolFormat::Mistral;
        match ch {
            _ if self.tools.format == ToolFormat::Harmony => self.state = State::Name { start: at },
            '{' => self.start_object(at, None),
            '[' if is_mistral => {}
            _ if ch.is_whitespace() => {}
            _ if is_mistral => self.state = State::Name { start: at },
            _ => return false,
        }
        true
    }

    fn read_name(&mut self, ch: char, start: usize, calls: &mut Vec<ToolCallDelta>) -> bool {
        let so_far = &self.held[start..];
        if ch != '{' {
            return so_far.len() <= 2 * MAX_NAME_BYTES;
        }
        let name = so_far[..so_far.len() - 1].trim_end();
        let name = match self.tools.format {
            ToolFormat::Harmony => name.split("<|").next().map(str::trim_end),
            _ => (name.strip_suffix(ARGS).unwrap_or(name).split(CALL_ID)).next(),
        };
        let name = name.unwrap_or_default().to_owned();
        if !self.knows(&name) {
            return false;
        }
        if self.tools.is_forced() {
            self.announce(name, false, calls);
        } else {
            self.start_object(self.held.len() - 1, Some(name));
        }
        true
    }

    fn read_object(&mut self, ch: char, start: usize, calls: &mut Vec<ToolCallDelta>) -> bool {
        let depth_before = self.nesting.depth;
        if !self.nesting.push(ch) {
            return false;
        }
        let json = &self.held[start..];
        let call = match (depth_before, self.nesting.depth) {
            // A grammar writes the name first, so these are the arguments.
            (1, 2) if self.tools.is_forced() => {
                if let Some((name, _)) = read_call(&format!("{json}}}}}")) {
                    self.announce(name, true, calls);
                }
                return true;
            }
            (_, 0) => match &self.state {
                State::Object {
                    name: Some(name), ..
                } => Some(name.clone()).zip(read_arguments(json)),
                _ => read_call(json),
            },
            _ => return true,
        };
        let Some((name, arguments)) = call.filter(|(name, _)| self.knows(name)) else {
            return false;
        };
        calls.push(self.first_delta(name, arguments));
        self.count += 1;
        self.restart(Place::Call);
        true
    }

    fn knows(&self, name: &str) -> bool {
        let mut functions = self.tools.functions.iter();
        functions.any(|function| function.name == name)
    }

    fn first_delta(&self, name: String, arguments: String) -> ToolCallDelta {
        let id = self.tools.format.new_id();
        ToolCallDelta {
            index: self.count,
            header: Some(ToolCallHeader { id, name }),
            arguments,
        }
    }

    /// Starts to stream a call, whose arguments' opening brace has just been read.
    fn announce(&mut self, name: String, is_wrapped: bool, calls: &mut Vec<ToolCallDelta>) {
        calls.push(self.first_delta(name, String::new()));
        (self.state, self.nesting) = (State::Arguments { is_wrapped }, Nesting::default());
        self.stream_arguments('{', calls);
    }

    fn stream_arguments(&mut self, ch: char, calls: &mut Vec<ToolCallDelta>) {
        self.held.clear();
        let State::Arguments { is_wrapped } = self.state else {
            if ch == '}' {
                self.restart(Place::Call);
            }
            return;
        };
        self.nesting.push(ch);
        let delta = ToolCallDelta {
            index: self.count,
            header: None,
            arguments: ch.into(),
        };
        delta.join_to(calls);
        if self.nesting.depth == 0 {
            self.count += 1;
            match is_wrapped {
                true => self.state = State::Brace,
                false => self.restart(Place::Call),
            }
        }
    }
}

/// A call's name and arguments. An object with other keys is not a call, since they would be lost.
fn read_call(json: &str) -> Option<(String, String)> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Call<'a> {
        name: String,
        #[serde(borrow, alias = "parameters")]
        arguments: Option<&'a RawValue>,
        #[serde(rename = "id")]
        _id: Option<IgnoredAny>,
        #[serde(rename = "type")]
        _type: Option<IgnoredAny>,
    }

    let call: Call = serde_json::from_str(json).ok()?;
    let arguments = call.arguments.map_or("{}", RawValue::get);
    // Some models copy the wire format, in which the arguments are a string.
    let unquoted = serde_json::from_str::<String>(arguments);
    let arguments = read_arguments(unquoted.as_deref().unwrap_or(arguments))?;
    Some((call.name, arguments))
}

/// The text as the model wrote it, so that no number is rounded.
fn read_arguments(json: &str) -> Option<String> {
    let json = serde_json::from_str::<&RawValue>(json).ok()?.get();
    json.starts_with('{').then(|| json.into())
}
