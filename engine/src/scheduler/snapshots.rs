//! Decides where a sequence leaves snapshots of its recurrent state.
//!
//! A snapshot is as large as the keys and values of some thousand tokens, so there are few, each at
//! a place from which another sequence is likely to go on. They take only pages that are free once
//! the step is planned, so none costs a preemption.

use std::collections::HashSet;

use loraloom_kernels::PAGE_TOKENS;

use super::{Chunk, Scheduler, Sequence};
use crate::cache::{KvCache, Priority, SnapshotKey};

/// The last tokens of a prompt, which the next turn may not repeat: a chat template ends a prompt
/// with an opened or empty think block, and leaves that out once the reply is history.
const PROMPT_TAIL: usize = 8;
/// A long prompt has a snapshot this often, for a later one that differs somewhere within it.
const PROMPT_INTERVAL: usize = 4096;
/// A snapshot that would save fewer tokens than this is the first to be evicted, until it is hit.
/// Otherwise a few hundred short requests would flush the cache.
const WORTHWHILE_TOKENS: usize = 128;

/// What a running sequence knows of the snapshots along its tokens.
#[derive(Clone, Default)]
pub(super) struct Snapshots {
    /// How far the prefix cache had its keys and values when it started. Another prompt parted from
    /// it there, so more are likely to.
    shared_prefix: usize,
    /// The latest that is worth keeping, apart from its reply's.
    latest_kept: usize,
}

impl Snapshots {
    /// For a sequence that is about to start at position `start`.
    pub(super) fn new(cache: &KvCache, sequence: &Sequence, start: usize) -> Self {
        // With no attention layer, nothing is left of the prompts that came before.
        let shared_prefix = match cache.state_pages() > 0 && cache.groups() > 0 {
            true => cache.longest_hit(&sequence.hashes, sequence.long_rope, sequence.fork_at()),
            false => 0,
        };
        Self {
            shared_prefix,
            latest_kept: start.min(sequence.prompt_len),
        }
    }
}

impl Sequence {
    /// Whether the prefix cache should get a snapshot at the page boundary `end`.
    fn wants_snapshot(&self, end: usize) -> bool {
        if end >= self.prompt_len {
            // For the next turn, and for this sequence if it is paused or loses its batch slot.
            return end + PAGE_TOKENS >= self.tokens;
        }
        let before_tail = self.prompt_len.saturating_sub(PROMPT_TAIL) / PAGE_TOKENS * PAGE_TOKENS;
        end == before_tail.max(PAGE_TOKENS)
            || end == self.snapshots.shared_prefix
            || end.is_multiple_of(PROMPT_INTERVAL)
    }

    fn snapshot_key(&self, end: usize) -> SnapshotKey {
        self.hashes.snapshot_key(end, self.long_rope)
    }

    /// Lists the snapshots of the step that was just committed. One within the reply replaces the
    /// reply's previous one.
    pub(super) fn cache_snapshots(&mut self, cache: &mut KvCache) {
        for end in cache.cacheable_snapshots(&self.pages) {
            let key = self.snapshot_key(end);
            if cache.has_snapshot(key) {
                continue;
            }
            let priority = match end - self.snapshots.latest_kept < WORTHWHILE_TOKENS {
                true => Priority::Low,
                false => Priority::Normal,
            };
            if end >= self.prompt_len {
                if let Some(previous) = self.reply_snapshot.replace(key) {
                    cache.evict_snapshot(previous);
                }
            } else if priority == Priority::Normal {
                self.snapshots.latest_kept = end;
            }
            cache.cache_snapshot(&self.pages, end, key, priority);
        }
    }
}

impl Scheduler {
    /// Gives the chunks of `plan` pages for their snapshots, for as long as there are free ones.
    pub(super) fn add_snapshots(&mut self, plan: &[Chunk]) {
        if self.cache.state_pages() == 0 {
            return;
        }
        // These come first: without one, each choice reads the prompt again.
        for chunk in plan {
            self.update(chunk.id, |cache, tenant, sequence| {
                if sequence.shares_prompt(chunk)
                    && !tenant.prompts.contains_key(&sequence.prompt_key())
                {
                    let end = sequence.fork_at();
                    cache.add_snapshot(&mut sequence.pages, end);
                }
            });
        }
        if !self.cache.caches_prefixes() {
            return;
        }
        // Sequences that start alike need only one between them.
        let mut planned = HashSet::new();
        for chunk in plan {
            let first = chunk.positions.start.max(1).next_multiple_of(PAGE_TOKENS);
            for end in (first..chunk.positions.end).step_by(PAGE_TOKENS) {
                let sequence = &self.sequences[&chunk.id];
                let key = sequence.snapshot_key(end);
                if sequence.wants_snapshot(end)
                    && !self.cache.has_snapshot(key)
                    && planned.insert(key)
                {
                    self.update(chunk.id, |cache, _, sequence| {
                        cache.add_snapshot(&mut sequence.pages, end);
                    });
                }
            }
        }
    }
}
