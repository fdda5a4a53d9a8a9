//! An adapter's tokeniser, beside the base model's.

use std::sync::Arc;

use tokenizers::Model;

use super::{Disguise, Tokenizer};
use crate::turns::TurnsError;
use crate::turns::folder::TOKENIZER;

/// Tells a changed pipeline from one that was only saved again. It has no digit after white space,
/// where the pre-tokenisers that transformers rebuilds are known to differ from the originals.
const PROBE: &str =
    "Hello, World!  It's A1b2024.\n\n\tfn x() -> [u8]; CAFÉ e\u{301} \u{fb01} 你好 🙂 ";

/// A prompt is refused unread only if it has more bytes than a context of the longest token, so an
/// adapter may not raise that length far.
const MAX_TOKEN_BYTES: usize = 256;

impl Tokenizer {
    pub(in crate::turns) fn share_vocabulary(&mut self, other: &Self) {
        if Arc::ptr_eq(&self.model, &other.model) || self.model == other.model {
            self.model = other.model.clone();
        }
    }

    /// Refuses an adapter's tokeniser that would fail on requests, or make them costly.
    pub(in crate::turns) fn check_beside(&self, base: &Self) -> Result<(), TurnsError> {
        let limit = base.longest_token.max(MAX_TOKEN_BYTES);
        if self.longest_token > limit {
            return Err(TurnsError::new(format!(
                "the tokeniser has a token of {} bytes, but the limit is {limit}; shorten it",
                self.longest_token
            )));
        }
        match self.encode(PROBE, &Disguise::default()) {
            Ok(_) => Ok(()),
            Err(cause) => Err(TurnsError::new(format!(
                "{TOKENIZER} fails on a sample: {cause}"
            ))),
        }
    }

    /// Whether this is `other` as a newer library writes it. Call `share_vocabulary` first.
    pub(in crate::turns) fn is_saved_copy_of(&self, other: &Self) -> bool {
        let marker = self.special.first().map_or("", String::as_str);
        let probe = format!("{PROBE}{marker}{PROBE}{marker} {PROBE}");
        let plain = Disguise::default();
        Arc::ptr_eq(&self.model, &other.model)
            && self.added.get_vocab() == other.added.get_vocab()
            && (&self.special, &self.frame) == (&other.special, &other.frame)
            && self.spelling == other.spelling
            && self.encode(&probe, &plain) == other.encode(&probe, &plain)
    }

    /// An estimate: the library keeps each token in two maps, and about as many merges.
    pub(in crate::turns) fn bytes_beyond(&self, base: &Self) -> usize {
        let mut tokens = 0;
        if !std::ptr::eq(self, base) {
            tokens += self.added.len();
        }
        if !Arc::ptr_eq(&self.model, &base.model) {
            tokens += self.model.get_vocab_size();
        }
        tokens * 200
    }
}
