//! What the pages of a KV pool hold.
//!
//! All pages are of one size. A page holds either 16 positions of one cache group's layers, or a
//! part of one sequence's [recurrent state](crate::RecurrentLayers).

use crate::state::StateLayout;
use crate::{PAGE_TOKENS, RecurrentLayers};

/// What one attention layer caches for each position, in 16 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KvShape {
    /// A key and a value for each KV head.
    Heads { kv_heads: usize, head_size: usize },
    /// One latent, and one rotated key.
    Latent { rank: usize, rope: usize },
}

impl KvShape {
    /// Its part of one page.
    pub fn bytes(self) -> usize {
        let elements = match self {
            Self::Heads {
                kv_heads,
                head_size,
            } => 2 * kv_heads * head_size,
            Self::Latent { rank, rope } => rank + rope,
        };
        2 * PAGE_TOKENS * elements
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KvLayer {
    /// Selects each sequence's page table.
    pub group: usize,
    pub shape: KvShape,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PageLayout {
    /// The layers that store keys and values. Those of one group share its pages, in this order.
    pub layers: Vec<KvLayer>,
    pub recurrent: Option<RecurrentLayers>,
}

impl PageLayout {
    /// A back end may pad a page beyond this, where sizes do not fit its tiles.
    pub fn page_bytes(&self) -> usize {
        self.place(KvShape::bytes).1
    }

    /// The pages that hold one state of one sequence.
    pub fn state_pages(&self) -> usize {
        self.states().map_or(0, StateLayout::pages)
    }

    pub(crate) fn states(&self) -> Option<StateLayout> {
        (self.recurrent).map(|layers| StateLayout::new(layers, self.page_bytes()))
    }

    /// Where each layer starts in its group's pages, and the size of a page, in bytes. A layer takes
    /// what `bytes` says, which is at least [`KvShape::bytes`].
    pub(crate) fn place(&self, bytes: impl Fn(KvShape) -> usize) -> (Vec<usize>, usize) {
        let groups = self.layers.iter().map(|layer| layer.group + 1).max();
        let mut ends = vec![0; groups.unwrap_or(0)];
        let starts = self.layers.iter().map(|layer| {
            let end = ends[layer.group] + bytes(layer.shape);
            std::mem::replace(&mut ends[layer.group], end)
        });
        let starts = starts.collect();
        let cell = self.recurrent.map(|recurrent| recurrent.shape.cell_bytes());
        (starts, ends.into_iter().chain(cell).max().unwrap_or(0))
    }
}
