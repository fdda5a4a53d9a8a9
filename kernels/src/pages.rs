//! What the pages of a KV pool hold.
//!
//! All pages are of one size. A page holds either 16 positions of one cache group's layers, or a
//! part of one sequence's [recurrent state](crate::RecurrentLayers).

use std::str::FromStr;

use crate::state::StateLayout;
use crate::{PAGE_TOKENS, RecurrentLayers};

/// What the scales of one KV head's keys and values take in an FP8 page: 16 bits each.
pub(crate) const SCALE_BYTES: usize = 2 * PAGE_TOKENS * size_of::<u16>();

/// The format of cached keys and values. Recurrent states are f32 in either.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum KvDtype {
    /// The model's 16-bit format.
    #[default]
    Auto,
    /// e4m3, with a scale for each key, value and latent, so it needs no calibration. The rotated
    /// key beside a latent stays in 16 bits.
    Fp8,
}

impl FromStr for KvDtype {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "auto" => Ok(Self::Auto),
            "fp8" | "fp8_e4m3" => Ok(Self::Fp8),
            _ => Err(format!(
                "the KV cache cannot be kept as `{name}`; use fp8, which is e4m3, or auto for the \
                 model's 16-bit format"
            )),
        }
    }
}

/// What one attention layer caches for each position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KvShape {
    /// A key and a value for each KV head.
    Heads { kv_heads: usize, head_size: usize },
    /// One latent, and one rotated key.
    Latent { rank: usize, rope: usize },
}

impl KvShape {
    /// Its part of one page.
    pub fn bytes(self, dtype: KvDtype) -> usize {
        let (element, scales) = match dtype {
            KvDtype::Auto => (2, 0),
            KvDtype::Fp8 => (1, SCALE_BYTES),
        };
        match self {
            Self::Heads {
                kv_heads,
                head_size,
            } => kv_heads * (PAGE_TOKENS * 2 * head_size * element + scales),
            Self::Latent { rank, rope } => PAGE_TOKENS * (rank * element + rope * 2) + scales,
        }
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
    pub dtype: KvDtype,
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
    pub(crate) fn place(&self, bytes: impl Fn(KvShape, KvDtype) -> usize) -> (Vec<usize>, usize) {
        let groups = self.layers.iter().map(|layer| layer.group + 1).max();
        let mut ends = vec![0; groups.unwrap_or(0)];
        let starts = self.layers.iter().map(|layer| {
            let end = ends[layer.group] + bytes(layer.shape, self.dtype);
            std::mem::replace(&mut ends[layer.group], end)
        });
        let starts = starts.collect();
        let cell = self.recurrent.map(|recurrent| recurrent.shape.cell_bytes());
        (starts, ends.into_iter().chain(cell).max().unwrap_or(0))
    }
}
