//! The keys under which the prefix cache lists full pages.

use loraloom_kernels::PAGE_TOKENS;
use sha2::{Digest, Sha256};

/// Identifies what a full page holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PageKey {
    /// Covers the scope, and every token up to a page boundary.
    hash: [u8; 32],
    long_rope: bool,
    content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Content {
    /// One group's keys and values, for the positions just before the boundary.
    Group(usize),
    /// One of the pages of the recurrent state at the boundary.
    StatePart(usize),
}

impl PageKey {
    /// The snapshot that the page is a part of, if any.
    pub(super) fn snapshot(self) -> Option<SnapshotKey> {
        matches!(self.content, Content::StatePart(_)).then_some(SnapshotKey {
            hash: self.hash,
            long_rope: self.long_rope,
        })
    }
}

/// Identifies a recurrent state at a page boundary.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SnapshotKey {
    hash: [u8; 32],
    long_rope: bool,
}

impl SnapshotKey {
    pub(super) fn page(self, part: usize) -> PageKey {
        PageKey {
            hash: self.hash,
            long_rope: self.long_rope,
            content: Content::StatePart(part),
        }
    }
}

/// A chain of hashes over a sequence's tokens, with a link for each full page.
#[derive(Clone)]
pub(crate) struct PageHashes {
    scope: [u8; 32],
    pages: Vec<[u8; 32]>,
}

impl PageHashes {
    /// Two sequences share cached pages only if all parts of their `scope` are equal.
    pub(crate) fn new(scope: &[&[u8]]) -> Self {
        let mut digest = Sha256::new_with_prefix("scope");
        for part in scope {
            digest.update(part.len().to_le_bytes());
            digest.update(part);
        }
        Self {
            scope: digest.finalize().into(),
            pages: Vec::new(),
        }
    }

    /// Hashes the pages that `tokens`, the whole sequence, has filled since the last call.
    pub(super) fn extend(&mut self, tokens: &[u32]) {
        for page in tokens.chunks_exact(PAGE_TOKENS).skip(self.pages.len()) {
            let mut digest = Sha256::new_with_prefix(self.pages.last().unwrap_or(&self.scope));
            page.iter().for_each(|id| digest.update(id.to_le_bytes()));
            self.pages.push(digest.finalize().into());
        }
    }

    pub(super) fn len(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn key(&self, index: usize, group: usize, long_rope: bool) -> PageKey {
        PageKey {
            hash: self.pages[index],
            long_rope,
            content: Content::Group(group),
        }
    }

    /// For the state of the positions before `end`, which is the end of a hashed page.
    pub(crate) fn snapshot_key(&self, end: usize, long_rope: bool) -> SnapshotKey {
        SnapshotKey {
            hash: self.pages[end / PAGE_TOKENS - 1],
            long_rope,
        }
    }
}
