//! The fixed text that a format puts around what a model writes. One pattern serves to write that
//! text, to read it, and to hold a grammar to it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pattern(Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Piece {
    /// It has no white space.
    Text(String),
    /// Any white space is read here, or none. It is written as this, which is empty where models
    /// differ.
    Space(String),
    /// A function's name.
    Name,
    /// A parameter's name.
    Key,
    /// Letters and digits, which are passed over.
    Id,
    /// Anything up to the next text, or else up to a brace. It is passed over.
    Any,
}

static PLACEHOLDERS: [(&str, Piece); 5] = [
    ("{space}", Piece::Space(String::new())),
    ("{name}", Piece::Name),
    ("{key}", Piece::Key),
    ("{id}", Piece::Id),
    ("{any}", Piece::Any),
];

/// A pattern at the start of a text.
pub(crate) struct Found<'a> {
    /// The pattern's name or key.
    pub capture: &'a str,
    pub rest: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    /// More text may complete it.
    Unfinished,
    Mismatch,
}

impl Pattern {
    /// `source` is text, with any of the [`PLACEHOLDERS`] in it.
    pub(crate) fn new(mut source: &str) -> Self {
        let mut pieces = Vec::new();
        while let Some(ch) = source.chars().next() {
            let placeholder = PLACEHOLDERS.iter().find(|it| source.starts_with(it.0));
            let (length, piece) = match placeholder {
                Some((text, piece)) => (text.len(), piece.clone()),
                None if ch.is_whitespace() => (ch.len_utf8(), Piece::Space(ch.into())),
                None => (ch.len_utf8(), Piece::Text(ch.into())),
            };
            source = &source[length..];
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(last)), Piece::Text(text))
                | (Some(Piece::Space(last)), Piece::Space(text)) => last.push_str(&text),
                (_, piece) => pieces.push(piece),
            }
        }
        Self(pieces)
    }

    /// One after another, with room for white space between them.
    pub(crate) fn join(patterns: &[&Self]) -> Self {
        let pieces = Vec::from_iter(patterns.iter().map(|pattern| &pattern.0[..]));
        Self(pieces.join(&Piece::Space(String::new())))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        texts_of(&self.0)
    }

    /// With `capture` as the name or the key.
    pub(crate) fn filled(&self, capture: &str) -> Self {
        let fill = |piece: &Piece| match piece {
            Piece::Name | Piece::Key => Piece::Text(capture.into()),
            piece => piece.clone(),
        };
        Self(self.0.iter().map(fill).collect())
    }

    pub(crate) fn write(&self, capture: &str, id: usize) -> String {
        let write = |piece: &Piece| match piece {
            Piece::Text(text) | Piece::Space(text) => text.clone(),
            Piece::Name | Piece::Key => capture.into(),
            Piece::Id => id.to_string(),
            Piece::Any => String::new(),
        };
        self.0.iter().map(write).collect()
    }

    /// A name must be one of `names`. Nothing is read twice, so no pattern is costly.
    pub(crate) fn read<'a, 'n>(
        &self,
        text: &'a str,
        names: impl Iterator<Item = &'n str> + Clone,
    ) -> Result<Found<'a>, Miss> {
        let (mut rest, mut capture) = (text, "");
        for (index, piece) in self.0.iter().enumerate() {
            let length = match piece {
                Piece::Text(want) => starts_with(rest, want).map(|()| want.len())?,
                Piece::Space(_) => rest.len() - rest.trim_start().len(),
                Piece::Id => rest.len() - rest.trim_start_matches(is_in_id).len(),
                Piece::Name => name_length(rest, names.clone())?,
                Piece::Key | Piece::Any => {
                    let next = texts_of(&self.0[index..]).next().unwrap_or("{");
                    rest.find(next).ok_or(Miss::Unfinished)?
                }
            };
            if matches!(piece, Piece::Name | Piece::Key) {
                capture = rest[..length].trim_end();
            }
            rest = &rest[length..];
        }
        Ok(Found { capture, rest })
    }

    /// Whether `text` ends with this pattern, which has no name or key left to fill.
    pub(crate) fn ends(&self, text: &[u8]) -> bool {
        let mut pieces = self.0.iter().rev();
        let before = pieces.try_fold(text, |text, piece| match piece {
            Piece::Text(want) => text.strip_suffix(want.as_bytes()),
            Piece::Space(_) => Some(text.trim_ascii_end()),
            Piece::Id => {
                let id = text.iter().rev().take_while(|&&byte| is_in_id(byte.into()));
                Some(&text[..text.len() - id.count()])
            }
            Piece::Name | Piece::Key | Piece::Any => Some(text),
        });
        before.is_some()
    }
}

fn texts_of(pieces: &[Piece]) -> impl Iterator<Item = &str> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Text(text) => Some(text.as_str()),
        _ => None,
    })
}

fn is_in_id(ch: char) -> bool {
    ch.is_ascii_alphanumeric()
}

fn starts_with(text: &str, want: &str) -> Result<(), Miss> {
    if text.starts_with(want) {
        Ok(())
    } else if want.starts_with(text) {
        Err(Miss::Unfinished)
    } else {
        Err(Miss::Mismatch)
    }
}

pub(crate) fn starts_with_any<'a>(
    text: &str,
    wanted: impl IntoIterator<Item = &'a str>,
) -> Result<(), Miss> {
    let mut miss = Miss::Mismatch;
    for want in wanted {
        match starts_with(text, want) {
            Ok(()) => return Ok(()),
            Err(Miss::Unfinished) => miss = Miss::Unfinished,
            Err(Miss::Mismatch) => {}
        }
    }
    Err(miss)
}

/// That of the longest name that `text` starts with. `get` is not found in `get_time`.
fn name_length<'n>(text: &str, names: impl Iterator<Item = &'n str>) -> Result<usize, Miss> {
    let continues_name = |ch: char| ch.is_alphanumeric() || "_-.".contains(ch);
    let mut longest = None;
    for name in names {
        match text.strip_prefix(name) {
            _ if name.starts_with(text) => return Err(Miss::Unfinished),
            Some(rest) if !rest.starts_with(continues_name) => {
                longest = longest.max(Some(name.len()));
            }
            _ => {}
        }
    }
    longest.ok_or(Miss::Mismatch)
}

/// Returns whether `ch` completes `marker`. What may be the start of it stays in `held`, and all
/// other text goes to `out`.
pub(crate) fn push_until(marker: &str, ch: char, held: &mut String, out: &mut String) -> bool {
    held.push(ch);
    let mut starts = held.char_indices().map(|(at, _)| at);
    let start = starts.find(|&at| marker.starts_with(&held[at..]));
    out.extend(held.drain(..start.unwrap_or(held.len())));
    let is_complete = !marker.is_empty() && held == marker;
    if is_complete {
        held.clear();
    }
    is_complete
}
