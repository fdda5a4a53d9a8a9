//! Rotary embedding and paged attention, one position at a time.

use std::collections::HashMap;

use super::{Lease, Reference, cap, dot, normalise};
use crate::{Attention, KvShape, PAGE_TOKENS};

pub struct KvPool {
    shape: KvShape,
    /// By page, and then by layer and slot: every key head, then every value head.
    pages: HashMap<u32, HashMap<(usize, usize), Vec<f32>>>,
}

impl KvPool {
    pub(super) fn new(shape: KvShape) -> Self {
        Self {
            shape,
            pages: HashMap::new(),
        }
    }

    pub(super) fn copy_page(&mut self, from: u32, to: u32) {
        self.pages.insert(to, self.pages[&from].clone());
    }

    /// Normalises and rotates one row's query and key heads.
    pub(super) fn rotate(
        &self,
        attention: &Attention<'_, Reference>,
        adapter: Option<&Lease>,
        angles: &[f32],
        qkv: &mut [f32],
    ) {
        let (cos, sin) = angles.split_at(angles.len() / 2);
        let heads = qkv.chunks_mut(self.shape.head_size).enumerate();
        for (index, head) in heads.take(attention.heads + self.shape.kv_heads) {
            if let Some([queries, keys]) = attention.head_norms {
                normalise(
                    if index < attention.heads {
                        queries
                    } else {
                        keys
                    },
                    adapter,
                    head,
                );
            }
            for i in 0..cos.len() {
                let (a, b) = (head[i], head[i + cos.len()]);
                head[i] = a * cos[i] - b * sin[i];
                head[i + cos.len()] = b * cos[i] + a * sin[i];
            }
        }
    }

    /// Stores one position's keys and values, and returns its attention output.
    pub(super) fn attend(
        &mut self,
        attention: &Attention<'_, Reference>,
        page_of: impl Fn(usize) -> u32,
        position: usize,
        qkv: &[f32],
    ) -> Vec<f32> {
        let KvShape {
            kv_heads,
            head_size,
            ..
        } = self.shape;
        let (queries, kv) = qkv.split_at(attention.heads * head_size);
        let slot = |at: usize| (attention.layer, at % PAGE_TOKENS);
        let page = self.pages.entry(page_of(position)).or_default();
        page.insert(slot(position), kv.to_vec());

        let visible = attention.first_visible(position)..=position;
        let visible: Vec<&Vec<f32>> = visible
            .map(|at| &self.pages[&page_of(at)][&slot(at)])
            .collect();
        let mut out = Vec::new();
        for (head, query) in queries.chunks(head_size).enumerate() {
            let key = head / (attention.heads / kv_heads) * head_size;
            let value = key + kv_heads * head_size;
            let score = |kv: &&Vec<f32>| attention.scale * dot(kv[key..].iter().copied(), query);
            let scores: Vec<f32> = visible
                .iter()
                .map(|kv| cap(score(kv), attention.softcap))
                .collect();
            let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let weights: Vec<f32> = scores.iter().map(|score| (score - largest).exp()).collect();
            let total: f32 = weights.iter().sum();
            out.extend(
                (0..head_size)
                    .map(|i| dot(visible.iter().map(|kv| kv[value + i]), &weights) / total),
            );
        }
        out
    }
}
