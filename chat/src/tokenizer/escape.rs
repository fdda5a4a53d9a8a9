//! Keeps a special token that a user typed in a message as plain text.
//!
//! Before the template runs, the first character of each such token is swapped for a placeholder
//! that occurs nowhere else. The tokeniser then finds only the template's own special tokens, and
//! swaps the placeholders back before it splits words. So the text around a typed token gets the
//! ids that it would if the vocabulary had no such token. Tokenising the prompt in parts would not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Tokenizer;
use crate::ChatError;

/// Rare ideographs: they have no case and no other normal form, and Python prints them as they are.
const PLACEHOLDERS: RangeInclusive<char> = '\u{20000}'..='\u{2a6d6}';

/// Bounds the search in one prompt. Long tokens that begin alike can take hundreds of steps for
/// each byte of text.
const MAX_STEPS: usize = 20_000_000;

/// The placeholders of one prompt. Only what [`Self::unescape`] needs is sent to the sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Escapes {
    /// From a placeholder to its character.
    originals: BTreeMap<char, char>,
    /// From a character to its placeholder.
    #[serde(skip)]
    placeholders: BTreeMap<char, char>,
    /// Those of [`PLACEHOLDERS`] that the prompt's own text has.
    #[serde(skip)]
    taken: BTreeSet<char>,
    /// How many of [`PLACEHOLDERS`] have been tried.
    #[serde(skip)]
    tried: usize,
    /// Bytes that have matched the start of a special token.
    #[serde(skip)]
    steps: usize,
}

impl Escapes {
    /// Rules out the characters of `text` as placeholders. Call this with every text that the
    /// template can see, before the first call of [`Self::escape`].
    pub(crate) fn avoid(&mut self, text: &str) {
        if !text.is_ascii() {
            let taken = text.chars().filter(|ch| PLACEHOLDERS.contains(ch));
            self.taken.extend(taken);
        }
    }

    /// `more_tokens` are treated as special too.
    pub(crate) fn escape(
        &mut self,
        tokenizer: &Tokenizer,
        more_tokens: &[String],
        text: &mut String,
    ) -> Result<(), ChatError> {
        let (mut escaped, mut copied) = (String::new(), 0);
        let trimmed_end = text.trim_end().len();
        for (start, ch) in text.char_indices() {
            let trimmed_len = trimmed_end.saturating_sub(start);
            let rest = &text[start..];
            let may_start = |token: &String| {
                rest.starts_with(token)
                    || (trimmed_len > 0 && token.starts_with(&rest[..trimmed_len]))
            };
            if self.may_start_special(tokenizer, rest, trimmed_len)
                || more_tokens.iter().any(may_start)
            {
                escaped.push_str(&text[copied..start]);
                escaped.push(self.placeholder(ch)?);
                copied = start + ch.len_utf8();
            }
            if self.steps > MAX_STEPS {
                let message = "the messages hold too much text that resembles special tokens; \
                               send less text";
                return Err(ChatError::invalid("messages", message));
            }
        }
        if copied > 0 {
            *text = escaped + &text[copied..];
        }
        Ok(())
    }

    /// Whether `text` starts with a special token, or ends inside one. A template may trim the text
    /// to `trimmed_len`, and follow it with another that completes the token.
    fn may_start_special(&mut self, tokenizer: &Tokenizer, text: &str, trimmed_len: usize) -> bool {
        for (length, (token, _)) in tokenizer.special.prefixes(text) {
            if [token.len(), trimmed_len, text.len()].contains(&length) {
                return true;
            }
            self.steps += 1;
        }
        false
    }

    fn placeholder(&mut self, ch: char) -> Result<char, ChatError> {
        if let Some(&placeholder) = self.placeholders.get(&ch) {
            return Ok(placeholder);
        }
        let (position, free) = (PLACEHOLDERS.rev().enumerate().skip(self.tried))
            .find(|(_, free)| !self.taken.contains(free))
            .ok_or_else(|| {
                let message = "the messages hold a special token and all 42,711 characters from \
                               U+20000 on, so it cannot be kept as text; remove either";
                ChatError::invalid("messages", message)
            })?;
        self.tried = position + 1;
        self.placeholders.insert(ch, free);
        self.originals.insert(free, ch);
        Ok(free)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.originals.is_empty()
    }

    pub(crate) fn unescape(&self, ch: char) -> char {
        self.originals.get(&ch).copied().unwrap_or(ch)
    }
}
