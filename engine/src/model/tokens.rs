//! One shard's range of the vocabulary: its rows of the embedding, and its columns of the logits.

use std::ops::Range;

use loraloom_kernels::{Batch, PATCH_ONLY};

use super::shard::Shard;

/// A token past every table, so that it adds nothing.
const ELSEWHERE: u32 = PATCH_ONLY | 1 << 30;

#[derive(Clone)]
pub(super) struct OwnTokens {
    range: Range<u32>,
    /// How many tokens each shard has.
    pub(super) widths: Vec<usize>,
}

impl OwnTokens {
    /// `None` for a lone shard, which has them all.
    pub(super) fn new(shard: Shard, vocab_size: usize) -> Option<Self> {
        let own = shard.width(vocab_size).own;
        (shard.count > 1).then(|| Self {
            range: own.start as u32..own.end as u32,
            widths: Vec::from_iter(Shard::all(shard.count).map(|it| it.width(vocab_size).len())),
        })
    }

    /// Rewrites `batch` so that the shards' embeddings add up to the whole one: each looks up its own
    /// tokens, and the first adds the patches.
    pub(super) fn localize<L>(&self, batch: &mut Batch<L>) {
        for token in &mut batch.tokens {
            // A patch replaces only the row of the main table, so such a token keeps its id too.
            *token = match self.range.contains(&(*token & !PATCH_ONLY)) {
                true => *token - self.range.start,
                false => ELSEWHERE,
            };
        }
        if self.range.start > 0 {
            batch.patched_rows.clear();
            batch.patches.clear();
        }
    }
}
