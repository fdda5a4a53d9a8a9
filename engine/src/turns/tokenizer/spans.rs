//! Where each token lies in a text.

use std::ops::Range;

use tokenizers::OffsetType;

use super::{Disguise, Tokenizer};
use crate::turns::TurnsError;

impl Tokenizer {
    /// Each token, with its characters. Those that `framed` adds have none.
    pub(in crate::turns) fn spans(
        &self,
        text: &str,
        framed: bool,
    ) -> Result<Vec<(u32, Range<usize>)>, TurnsError> {
        let encoding = self.tokenize(text, &Disguise::default(), |pieces| {
            pieces.into_encoding(None, 0, OffsetType::Char)
        })?;
        let ids = encoding.get_ids();
        let spans = encoding.get_offsets().iter().map(|&(from, to)| from..to);
        let spans = ids.iter().copied().zip(spans);
        if !framed {
            return Ok(spans.collect());
        }
        let all = self.framed(ids);
        let before = all.len() - ids.len() - self.frame.1.len();
        let spanless = |&id: &u32| (id, 0..0);
        let opening = all[..before].iter().map(spanless);
        let closing = self.frame.1.iter().map(spanless);
        Ok(opening.chain(spans).chain(closing).collect())
    }
}
