//! One stop string.

use std::sync::Arc;

use super::matcher::PartialMatch;

/// A stop string, prepared for Knuth-Morris-Pratt matching: its state is the length of the text
/// that may begin the stop, which is exactly what must be held back.
#[derive(Debug)]
pub(crate) struct StopString {
    pub text: String,
    pub kind: StopKind,
    /// For a stop that the template also writes inside a reply: what it writes next. Until the
    /// reply's last message has begun, the stop counts only if none of these follows it.
    pub(super) continuations: Vec<String>,
    /// The failure table: for each length of a partial match, the next shorter one that ends there.
    pub(super) fallback: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopKind {
    /// From the request. It ends a reply even inside a tool call's string.
    Requested,
    Plain,
    /// The white space before it is cut too.
    UserOpener,
    /// As `UserOpener`, but it counts only once the reply has some text.
    AssistantOpener,
}

impl StopString {
    /// `text` is not empty.
    pub(crate) fn new(text: &str, kind: StopKind) -> Arc<Self> {
        Self::unless_followed_by(text, kind, Vec::new())
    }

    pub(crate) fn unless_followed_by(
        text: &str,
        kind: StopKind,
        continuations: Vec<String>,
    ) -> Arc<Self> {
        let mut stop = Self {
            text: text.into(),
            kind,
            continuations,
            fallback: vec![0, 0],
        };
        let mut matched = 0;
        for byte in text.bytes().skip(1) {
            matched = stop.advance(matched, byte);
            stop.fallback.push(matched);
        }
        Arc::new(stop)
    }

    /// Whether it ends a reply whatever follows.
    pub(crate) fn is_final(&self) -> bool {
        self.continuations.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.fallback[..])
    }

    /// The most memory that one reply's match of it takes, with the hidden tokens that it can span.
    pub(crate) fn match_bytes(&self) -> usize {
        size_of::<PartialMatch>() + 4 * self.text.len()
    }

    /// The length of the partial match once `byte` is appended.
    pub(super) fn advance(&self, mut matched: usize, byte: u8) -> usize {
        while self.text.as_bytes().get(matched) != Some(&byte) {
            if matched == 0 {
                return 0;
            }
            matched = self.fallback[matched];
        }
        matched + 1
    }
}
