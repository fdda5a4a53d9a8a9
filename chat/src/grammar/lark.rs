//! Pieces of Lark's syntax.
//!
//! llguidance's lexer is greedy and never backs up. So optional white space is always part of the
//! terminal that follows it: as one of its own, it would lose to a longer one that then fails.

use serde_json::Value;

use crate::pattern::{Pattern, Piece};

/// Any text, inside a terminal.
pub(super) const TEXT: &str = "/(?s:.*)/";

/// Lark's strings are JSON's, except that DEL needs an escape too.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// The body of a terminal. A key that is left to fill is any plain name.
pub(super) fn terminal(pattern: &Pattern) -> String {
    let pieces = pattern.pieces().iter().map(|piece| match piece {
        Piece::Space(text) if text.is_empty() => r"/[ \n]?/".into(),
        Piece::Text(text) | Piece::Space(text) => literal(text),
        Piece::Name | Piece::Key => "/[0-9A-Za-z_$@.-]+/".into(),
        Piece::Id => "/[0-9A-Za-z]{1,9}/".into(),
        Piece::Any => literal(""),
    });
    match pattern.is_empty() {
        true => literal(""),
        false => Vec::from_iter(pieces).join(" "),
    }
}
