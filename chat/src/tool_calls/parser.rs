//! Reads calls out of a reply's text, a character at a time.
//!
//! Text is held until it has named one of the request's functions and begun its arguments. If it
//! does not get that far, it is content. From there on it is a call, and goes out as it comes.

use std::sync::Arc;

use super::arguments::{ArgumentReader, Progress};
use super::lead::Place;
use super::object::{Nesting, read_call};
use super::{CallableTools, Notation, ObjectKeys, ToolCallDelta, ToolCallHeader, ToolChoice};
use crate::pattern::Miss;

/// The longest text from a call's opener to its arguments.
const MAX_LEAD_BYTES: usize = 512;

/// Each position is a byte offset into `held`.
#[derive(Debug, Clone)]
enum State {
    /// White space is held, and from `marker` on, what may begin or close a call.
    Between { marker: usize },
    /// A call that is one object, and has not shown both its name and its arguments.
    Object {
        start: usize,
        keys: ObjectKeys,
        nesting: Nesting,
        has_nested: bool,
    },
    /// With `is_wrapped`, the rest of the call's object follows the arguments.
    Arguments {
        function: usize,
        reader: ArgumentReader,
        is_wrapped: bool,
    },
    /// The rest of a call's object.
    ObjectEnd(Nesting),
}

#[derive(Debug, Clone)]
pub(crate) struct ToolCallParser {
    tools: Arc<CallableTools>,
    /// Content has a grammar of its own, so a marker inside it is content too.
    has_constraint: bool,
    /// The reply may have one call, and has no grammar to end it there.
    takes_one_call: bool,
    state: State,
    place: Place,
    /// All that would be content if no call came of it.
    held: String,
    /// How many calls are complete.
    count: usize,
}

/// Where the parser puts what it has read.
struct Output<'a> {
    text: &'a mut String,
    calls: &'a mut Vec<ToolCallDelta>,
}

impl ToolCallParser {
    pub(crate) fn new(tools: Arc<CallableTools>, has_constraint: bool) -> Self {
        Self {
            takes_one_call: !tools.is_parallel && !tools.is_forced(),
            tools,
            has_constraint,
            state: State::Between { marker: 0 },
            place: Place::Start,
            held: String::new(),
            count: 0,
        }
    }

    /// One that reads on after the first call, whatever the request allows.
    pub(crate) fn of_all_calls(tools: Arc<CallableTools>) -> Self {
        Self {
            takes_one_call: false,
            ..Self::new(tools, false)
        }
    }

    /// Whether the reply must end, as it has the one call that it may have.
    pub(crate) fn is_full(&self) -> bool {
        self.takes_one_call && self.count > 0
    }

    /// The end of the text so far, which may yet be either content or a call.
    pub(crate) fn held(&self) -> &str {
        &self.held
    }

    pub(crate) fn forget_calls(&mut self) {
        self.count = 0;
    }

    /// Whether the model chose to call, and no call is cut short.
    pub(crate) fn awaits_results(&self) -> bool {
        self.count > 0
            && !matches!(self.state, State::Arguments { .. })
            && !matches!(self.tools.choice, ToolChoice::Named(_))
    }

    pub(crate) fn is_in_string(&self) -> bool {
        match &self.state {
            State::Between { .. } => false,
            State::Object { nesting, .. } | State::ObjectEnd(nesting) => nesting.in_string,
            State::Arguments { reader, .. } => reader.is_in_string(),
        }
    }

    pub(crate) fn push(&mut self, ch: char, text: &mut String, calls: &mut Vec<ToolCallDelta>) {
        self.read(ch, &mut Output { text, calls });
    }

    /// Ends the reply. What is held becomes content, unless it follows the last call and is white
    /// space or part of a closer, or the grammar allows nothing but calls. With `is_cut`, the model
    /// had more to write.
    pub(crate) fn flush(
        &mut self,
        is_cut: bool,
        text: &mut String,
        calls: &mut Vec<ToolCallDelta>,
    ) {
        if let State::Arguments { reader, .. } = &mut self.state {
            let mut json = String::new();
            let is_whole = reader.flush(is_cut, &mut json);
            self.send_arguments(json, calls);
            if is_whole {
                self.end_call();
            }
        }
        let held = self.held.trim();
        let mut closers = self.tools.syntax.closers.iter();
        let closes_call = self.place == Place::Call
            && (held.is_empty() || closers.any(|closer| closer.starts_with(held)));
        if !closes_call && !self.tools.is_forced() {
            text.push_str(&self.held);
        }
        self.held.clear();
    }

    fn read(&mut self, ch: char, out: &mut Output<'_>) {
        if self.is_full() {
            return;
        }
        let at = self.held.len();
        let fits = match &mut self.state {
            State::Arguments { .. } => return self.read_arguments(ch, out),
            State::ObjectEnd(nesting) => {
                let fits = nesting.push(ch);
                if !fits || nesting.depth == 0 {
                    self.restart(Place::Call);
                }
                if !fits {
                    self.read(ch, out);
                }
                return;
            }
            State::Between { marker } if *marker == at && ch.is_whitespace() => {
                *marker += ch.len_utf8();
                return self.held.push(ch);
            }
            &mut State::Between { marker } => {
                self.held.push(ch);
                self.read_marker(marker, out)
            }
            State::Object { .. } => {
                self.held.push(ch);
                self.read_object(ch, out)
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
        // Where a grammar allows only calls, this is a marker that was cut inside a character.
        if !self.tools.is_forced() {
            out.text.push_str(&self.held);
        }
        self.restart(Place::Content);
        if !is_first {
            self.read(ch, out);
        }
    }

    fn restart(&mut self, place: Place) {
        self.held.clear();
        (self.state, self.place) = (State::Between { marker: 0 }, place);
    }

    /// Returns whether the text from `start` on is part of a call, or may yet be.
    fn read_marker(&mut self, start: usize, out: &mut Output<'_>) -> bool {
        let (tools, so_far) = (Arc::clone(&self.tools), &self.held[start..]);
        if (self.place == Place::Content && self.has_constraint) || so_far.len() > MAX_LEAD_BYTES {
            return false;
        }
        let mut may_fit = false;
        for lead in (tools.syntax.leads.iter()).filter(|lead| lead.earliest <= self.place) {
            match lead.read(&tools, so_far) {
                Ok((name, first)) => {
                    let (function, first) = (tools.position(name), first.to_owned());
                    let notation = &tools.syntax.forms[lead.form].notation;
                    return self.begin(notation, function, &first, out);
                }
                Err(miss) => may_fit |= miss == Miss::Unfinished,
            }
        }
        for closer in (tools.syntax.closers.iter()).filter(|_| self.place == Place::Call) {
            if closer == so_far {
                self.restart(Place::Call);
                return true;
            }
            may_fit |= closer.starts_with(so_far);
        }
        may_fit
    }

    /// `first` is the text after the call's head, with which `held` ends.
    fn begin(
        &mut self,
        notation: &Notation,
        function: Option<usize>,
        first: &str,
        out: &mut Output<'_>,
    ) -> bool {
        match (notation, function) {
            (Notation::Object(keys), _) => {
                self.state = State::Object {
                    start: self.held.len() - first.len(),
                    keys: keys.clone(),
                    nesting: Nesting::INSIDE,
                    has_nested: false,
                };
            }
            (_, Some(function)) => self.stream(notation, function, first, out),
            (_, None) => return false,
        }
        true
    }

    /// Announces a call whose arguments begin with `first`.
    fn stream(&mut self, notation: &Notation, function: usize, first: &str, out: &mut Output<'_>) {
        let mut json = String::new();
        self.state = State::Arguments {
            function,
            reader: ArgumentReader::new(notation, first, &mut json),
            is_wrapped: matches!(notation, Notation::Object(_)),
        };
        self.held.clear();
        self.announce(function, json, out.calls);
        first.chars().for_each(|ch| self.read(ch, out));
    }

    fn read_object(&mut self, ch: char, out: &mut Output<'_>) -> bool {
        let State::Object {
            start,
            keys,
            nesting,
            has_nested,
        } = &mut self.state
        else {
            return false;
        };
        if !nesting.push(ch) {
            return false;
        }
        let (json, tools) = (&self.held[*start..], &self.tools);
        let known = |(name, arguments): (String, _)| Some((tools.position(&name)?, arguments));
        if nesting.depth == 0 {
            let Some((function, arguments)) = read_call(json, keys).and_then(known) else {
                return false;
            };
            self.announce(function, arguments.unwrap_or("{}".into()), out.calls);
            self.end_call();
        } else if nesting.depth == 2 && !std::mem::replace(has_nested, true) {
            // If the name has come, closing the two objects makes a call.
            let call = read_call(&format!("{json}}}}}"), keys).and_then(known);
            if let Some((function, Some(_))) = call {
                let notation = Notation::Object(keys.clone());
                self.stream(&notation, function, "{", out);
            }
        }
        true
    }

    fn read_arguments(&mut self, ch: char, out: &mut Output<'_>) {
        let State::Arguments {
            function,
            reader,
            is_wrapped,
        } = &mut self.state
        else {
            return;
        };
        let (mut json, is_wrapped) = (String::new(), *is_wrapped);
        let types = &self.tools.functions[*function].types;
        let progress = reader.push(ch, types, &self.tools.syntax, &mut json);
        self.send_arguments(json, out.calls);
        if let Progress::Ended(unread) = progress {
            self.end_call();
            if is_wrapped {
                self.state = State::ObjectEnd(Nesting::INSIDE);
            }
            unread.chars().for_each(|ch| self.read(ch, out));
        }
    }

    fn announce(&self, function: usize, arguments: String, calls: &mut Vec<ToolCallDelta>) {
        let name = self.tools.functions[function].name.clone();
        let id = (self.tools.syntax).new_id(&name, self.tools.earlier_calls + self.count);
        calls.push(ToolCallDelta {
            index: self.count,
            header: Some(ToolCallHeader { id, name }),
            arguments,
        });
    }

    fn send_arguments(&self, arguments: String, calls: &mut Vec<ToolCallDelta>) {
        if !arguments.is_empty() {
            let delta = ToolCallDelta {
                index: self.count,
                header: None,
                arguments,
            };
            delta.join_to(calls);
        }
    }

    fn end_call(&mut self) {
        self.count += 1;
        self.restart(Place::Call);
    }
}
