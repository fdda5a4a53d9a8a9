//! The KV pool: pages end to end, each with its cache group's layers in turn.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use super::attention::{AttentionKernels, Layer, Tiling, layer_bytes};
use super::context::Context;
use super::memory::{Address, Allocation};
use super::recurrent::RecurrentKernels;
use crate::error::Result;
use crate::{Dtype, PAGE_TOKENS, PageLayout};

const PAGE_ALIGNMENT: usize = 64;

pub struct KvPool {
    /// It is never cleared, because the kernels use only positions that the sequence has written.
    memory: Allocation,
    pub(super) pages: usize,
    page_bytes: usize,
    pub(super) layers: Vec<Layer>,
    pub(super) recurrent: Option<RecurrentKernels>,
}

/// What one page takes, padding included.
pub(super) fn page_bytes(layout: &PageLayout) -> usize {
    layout.place(layer_bytes).1.next_multiple_of(PAGE_ALIGNMENT)
}

impl KvPool {
    pub(super) fn new(
        context: &Arc<Context>,
        dtype: Dtype,
        layout: &PageLayout,
        pages: usize,
    ) -> Result<Self> {
        let mut programs = HashMap::new();
        for layer in &layout.layers {
            let tiling = Tiling::of(layer.shape, layout.dtype);
            if let Entry::Vacant(entry) = programs.entry(tiling) {
                entry.insert(Arc::new(AttentionKernels::load(context, dtype, tiling)?));
            }
        }
        let recurrent = RecurrentKernels::new(context, dtype, layout)?;
        let page_bytes = page_bytes(layout);
        let memory = Allocation::new(context, pages.saturating_mul(page_bytes), "the KV cache")?;
        assert!(
            pages * PAGE_TOKENS <= i32::MAX as usize,
            "slots fit a kernel's int"
        );
        let (starts, _) = layout.place(layer_bytes);
        let layers = (layout.layers.iter().zip(starts)).map(|(layer, start)| Layer {
            kernels: Arc::clone(&programs[&Tiling::of(layer.shape, layout.dtype)]),
            shape: layer.shape,
            group: layer.group,
            cache: memory.address() + start as Address,
            page_stride: page_bytes / size_of::<u16>(),
            pages,
        });
        Ok(Self {
            layers: layers.collect(),
            recurrent,
            memory,
            pages,
            page_bytes,
        })
    }

    /// Where page 0 starts, and the bytes from one page to the next, for the recurrent layers' state.
    pub(super) fn page_memory(&self) -> (Address, usize) {
        (self.memory.address(), self.page_bytes)
    }

    pub(super) fn copy_page(&mut self, from: usize, to: usize) -> Result<()> {
        let bytes = self.page_bytes;
        self.memory.copy_within(from * bytes, to * bytes, bytes)
    }
}
