//! The KV pool, as maps.

use std::collections::HashMap;

use super::recurrent::State;
use crate::{KvDtype, KvShape, PAGE_TOKENS, PageLayout, kv_scale};

pub struct KvPool {
    pub(super) layout: PageLayout,
    /// By page, and then by layer and slot: all that a position caches.
    pages: HashMap<u32, HashMap<(usize, usize), Vec<f32>>>,
    /// By a state's first page, and then by layer.
    pub(super) states: HashMap<(u32, usize), State>,
}

impl KvPool {
    pub(super) fn new(layout: &PageLayout) -> Self {
        Self {
            layout: layout.clone(),
            pages: HashMap::new(),
            states: HashMap::new(),
        }
    }

    pub(super) fn copy_page(&mut self, from: u32, to: u32) {
        self.pages.insert(to, self.pages[&from].clone());
    }

    pub(super) fn store(&mut self, page: u32, layer: usize, position: usize, mut values: Vec<f32>) {
        match (self.layout.dtype, self.layout.layers[layer].shape) {
            (KvDtype::Auto, _) => {}
            (KvDtype::Fp8, KvShape::Heads { head_size, .. }) => {
                values.chunks_mut(head_size).for_each(kv_scale::round);
            }
            (KvDtype::Fp8, KvShape::Latent { rank, .. }) => kv_scale::round(&mut values[..rank]),
        }
        let page = self.pages.entry(page).or_default();
        page.insert((layer, position % PAGE_TOKENS), values);
    }

    pub(super) fn cached(&self, page: u32, layer: usize, position: usize) -> &[f32] {
        &self.pages[&page][&(layer, position % PAGE_TOKENS)]
    }
}
