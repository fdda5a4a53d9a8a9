//! Finds stop strings in text that arrives in pieces, and lets no byte of one through.

use std::ops::Range;
use std::sync::Arc;

use super::{StopKind, StopString};

/// How much of one stop string the reply ends with. A *hidden* token is a special one that decoding
/// skips. Each stop string is fed the visible text, and only those hidden tokens that it contains.
#[derive(Debug, Clone)]
pub(super) struct PartialMatch {
    string: Arc<StopString>,
    matched: usize,
    /// How many bytes it has been fed.
    seen: usize,
    /// Where the hidden tokens lie among those bytes.
    hidden: Vec<Range<usize>>,
}

impl PartialMatch {
    fn new(string: Arc<StopString>) -> Self {
        Self {
            string,
            matched: 0,
            seen: 0,
            hidden: Vec::new(),
        }
    }

    fn feed(&mut self, byte: u8) -> bool {
        self.seen += 1;
        self.matched = self.string.advance(self.matched, byte);
        self.matched == self.string.text.len()
    }

    /// How much of the visible text is part of the match so far.
    fn visible(&self) -> usize {
        let start = self.seen - self.matched;
        let inside = self.hidden.iter().rev().take_while(|it| it.end > start);
        let hidden: usize = inside.map(|it| it.end - it.start.max(start)).sum();
        self.matched - hidden
    }
}

/// A stop that has matched, and ends the reply unless `after` grows into one of its continuations.
#[derive(Debug, Clone)]
struct PendingStop {
    string: Arc<StopString>,
    /// Where in `held` the reply would end.
    cut: usize,
    after: String,
}

/// Whether the reply would be inside a string of a tool call after these two further texts.
type IsQuoted<'a> = &'a dyn Fn([&str; 2]) -> bool;

/// The stop strings of one reply.
#[derive(Debug, Clone, Default)]
pub(crate) struct StopMatcher {
    matches: Vec<PartialMatch>,
    pending: Option<PendingStop>,
    /// What opens the reply's last message. After it, every stop is final.
    answer: Option<PartialMatch>,
    is_answering: bool,
    /// Text that may be part of a stop, so has not been released.
    held: String,
    /// The reply has more than white space.
    has_text: bool,
    /// The reply is to end with its stop string.
    keep_stop: bool,
}

impl StopMatcher {
    pub(crate) fn new(strings: impl IntoIterator<Item = Arc<StopString>>, keep_stop: bool) -> Self {
        Self {
            matches: strings.into_iter().map(PartialMatch::new).collect(),
            keep_stop,
            ..Self::default()
        }
    }

    /// Makes every stop final once `opener` has come, whether in the reply or at the end of
    /// `prompt`.
    pub(crate) fn expect_answer(&mut self, opener: &Arc<StopString>, prompt: &str) {
        self.answer = Some(PartialMatch::new(opener.clone()));
        self.is_answering = prompt.rsplit_once(&opener.text).is_some_and(|(_, rest)| {
            let mut stops = self.matches.iter().map(|partial| &partial.string);
            stops.all(|stop| stop.kind == StopKind::Requested || !rest.contains(&stop.text))
        });
    }

    pub(crate) fn held(&self) -> &str {
        &self.held
    }

    /// Appends to `out` what can no longer be part of a stop, and gives the stop that ends the
    /// reply. Unless `may_stop`, a stop that completes here passes as text.
    pub(crate) fn push(
        &mut self,
        text: &str,
        may_stop: bool,
        is_quoted: IsQuoted<'_>,
        out: &mut String,
    ) -> Option<Arc<StopString>> {
        for ch in text.chars() {
            self.held.push(ch);
            let mut buffer = [0; 4];
            let piece = &*ch.encode_utf8(&mut buffer);
            let mut complete = false;
            for partial in active(&mut self.matches, self.has_text) {
                // Both are UTF-8, so a match can end only on a character's last byte.
                for byte in piece.bytes() {
                    complete |= partial.feed(byte);
                }
            }
            let is_quoted = complete && may_stop && is_quoted([out, &self.held]);
            if let Some(stop) = self.settle(piece, complete && may_stop, is_quoted, out) {
                return Some(stop);
            }
            self.has_text |= !ch.is_whitespace();
        }
        self.release(out);
        None
    }

    /// As [`Self::push`], for a hidden token. Only the stops that contain all of it see it, so that
    /// `end` is not found inside `<|im_end|>`.
    pub(crate) fn push_hidden(
        &mut self,
        token: &str,
        may_stop: bool,
        out: &mut String,
    ) -> Option<Arc<StopString>> {
        let mut complete = false;
        for partial in active(&mut self.matches, self.has_text) {
            if partial.string.text.contains(token) {
                let start = partial.seen;
                complete |= token.bytes().any(|byte| partial.feed(byte) && may_stop);
                partial.hidden.push(start..partial.seen);
                let match_start = partial.seen - partial.matched;
                partial.hidden.retain(|token| token.end > match_start);
            }
        }
        let stop = self.settle(token, complete, false, out);
        if stop.is_none() {
            self.release(out);
        }
        stop
    }

    /// The turn ends for another reason, so what was held is text after all.
    pub(crate) fn flush(&mut self, out: &mut String) {
        let end = (self.pending.take()).map_or(self.held.len(), |pending| pending.cut);
        out.push_str(&self.held[..end]);
        self.held.clear();
    }

    /// Decides whether the reply ends, now that the matches have been fed `piece`.
    fn settle(
        &mut self,
        piece: &str,
        has_match: bool,
        is_quoted: bool,
        out: &mut String,
    ) -> Option<Arc<StopString>> {
        if let Some(mut pending) = self.pending.take() {
            pending.after.push_str(piece);
            let (after, continuations) = (&pending.after, &pending.string.continuations);
            if continuations.iter().all(|text| !after.starts_with(text)) {
                if continuations.iter().all(|text| !text.starts_with(after)) {
                    return Some(self.stop(pending, out));
                }
                self.pending = Some(pending);
            }
        }
        if has_match {
            let counts = |stop: &StopString| !is_quoted || stop.kind == StopKind::Requested;
            let is_final = |stop: &StopString| self.is_answering || stop.is_final();
            if let Some(winner) = self.winner(|stop| counts(stop) && is_final(stop)) {
                let earlier = self.pending.take().filter(|other| other.cut < winner.cut);
                return Some(self.stop(earlier.unwrap_or(winner), out));
            }
            let may_end =
                |stop: &StopString| counts(stop) && !stop.continuations.contains(&String::new());
            self.pending = self.pending.take().or_else(|| self.winner(may_end));
        }
        if let Some(answer) = &mut self.answer {
            self.is_answering |= piece.bytes().any(|byte| answer.feed(byte));
        }
        None
    }

    /// Where in `held` the text that `partial` would cut begins.
    fn cut(&self, partial: &PartialMatch) -> usize {
        let start = self.held.len().saturating_sub(partial.visible());
        match partial.string.kind {
            StopKind::Requested | StopKind::Plain => start,
            _ if self.keep_stop => start,
            StopKind::AssistantOpener if !self.has_text => start,
            StopKind::UserOpener | StopKind::AssistantOpener => self.held[..start].trim_end().len(),
        }
    }

    /// Of the stops that complete together, the one that cuts most wins, so that none leaks.
    fn winner(&self, counts: impl Fn(&StopString) -> bool) -> Option<PendingStop> {
        let matches = self.matches.iter().filter(|it| counts(&it.string));
        let complete = matches.filter(|partial| partial.matched == partial.string.text.len());
        let winner = complete.min_by_key(|partial| self.cut(partial))?;
        Some(PendingStop {
            string: winner.string.clone(),
            cut: self.cut(winner),
            after: String::new(),
        })
    }

    fn stop(&mut self, stop: PendingStop, out: &mut String) -> Arc<StopString> {
        let PendingStop { string, cut, .. } = stop;
        out.push_str(&self.held[..cut]);
        if self.keep_stop {
            out.push_str(&string.text);
        }
        self.held.clear();
        string
    }

    fn release(&mut self, out: &mut String) {
        for partial in &mut self.matches {
            // A stop that passed as text may still overlap the next one.
            if partial.matched == partial.string.text.len() {
                partial.matched = partial.string.fallback[partial.matched];
            }
        }
        if self.pending.is_some() {
            return;
        }
        let cuts = self.matches.iter().map(|partial| self.cut(partial));
        let safe = cuts.min().unwrap_or(self.held.len());
        out.push_str(&self.held[..safe]);
        self.held.drain(..safe);
    }
}

/// The matches that count so far.
fn active(matches: &mut [PartialMatch], has_text: bool) -> impl Iterator<Item = &mut PartialMatch> {
    let matches = matches.iter_mut();
    matches.filter(move |partial| has_text || partial.string.kind != StopKind::AssistantOpener)
}
