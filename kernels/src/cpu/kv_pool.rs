//! The paged KV cache, laid out as weights for the micro-kernel.
//!
//! A page holds its group's layers in turn, and a layer each head's keys and then its values, so
//! memory is touched only for pages in use. A head's keys are one panel whose outputs are the 16
//! positions. Its values are panels whose inputs are the positions, and whose outputs are the
//! head's elements.

use super::grid::{Buffer, GridMut};
use super::isa::{Isa, Line};
use super::math::{LANES, to_bf16};
use super::memory::Region;
use super::rowwise::normalise;
use super::{Cpu, Step};
use crate::error::Result;
use crate::state::StateLayout;
use crate::{Attention, KvShape, PAGE_TOKENS, PageLayout};

const _: () = assert!(PAGE_TOKENS == LANES, "a page's keys are exactly one panel");

pub struct KvPool {
    memory: Region,
    pages: usize,
    /// By layer.
    pub(super) layers: Vec<KvLayout>,
    page_lines: usize,
    pub(super) states: Option<StateLayout>,
}

/// Sizes and offsets, in lines.
#[derive(Clone, Copy)]
pub(super) struct KvLayout {
    pub(super) group: usize,
    pub(super) kv_heads: usize,
    pub(super) head_size: usize,
    start: usize,
    page_lines: usize,
    pub(super) key_lines: usize,
    pub(super) value_panels: usize,
}

impl KvLayout {
    pub(super) fn head_lines(&self) -> usize {
        self.key_lines + self.value_panels * PAGE_TOKENS / 2
    }

    /// Where a head's keys start within a page.
    pub(super) fn head_start(&self, head: usize) -> usize {
        self.start + head * self.head_lines()
    }

    pub(super) fn page_lines(&self) -> usize {
        self.page_lines
    }

    #[inline(always)]
    fn write(&self, head: &mut [Line], slot: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = head[..self.head_lines()].split_at_mut(self.key_lines);
        if slot == 0 {
            // Empty slots get a weight of zero, but zero times a NaN left by the page's last user
            // would still spoil this sequence.
            values.fill([[0; 2]; LANES]);
        }
        for (line, pair) in keys.iter_mut().zip(key.as_chunks::<2>().0) {
            line[slot] = [to_bf16(pair[0]), to_bf16(pair[1])];
        }
        let pairs = values[slot / 2 * self.value_panels..].as_flattened_mut();
        for (pair, &value) in pairs.iter_mut().zip(value) {
            pair[slot % 2] = to_bf16(value);
        }
    }
}

impl KvPool {
    pub(super) fn new(layout: &PageLayout, pages: usize) -> Result<Self> {
        let unplaced = |shape| {
            let KvShape::Heads {
                kv_heads,
                head_size,
            } = shape
            else {
                todo!()
            };
            assert!(head_size.is_multiple_of(2));
            KvLayout {
                group: 0,
                kv_heads,
                head_size,
                start: 0,
                page_lines: 0,
                key_lines: head_size / 2,
                value_panels: head_size.div_ceil(LANES),
            }
        };
        let (starts, page_bytes) = layout.place(|shape| {
            let layer = unplaced(shape);
            layer.head_start(layer.kv_heads) * size_of::<Line>()
        });
        let page_lines = page_bytes / size_of::<Line>();
        let layers = layout
            .layers
            .iter()
            .zip(starts)
            .map(|(layer, start)| KvLayout {
                group: layer.group,
                start: start / size_of::<Line>(),
                page_lines,
                ..unplaced(layer.shape)
            });
        Ok(Self {
            memory: Region::new(pages * page_bytes, "the KV cache")?,
            pages,
            layers: layers.collect(),
            page_lines,
            states: layout.states(),
        })
    }

    /// A row for each page, for the recurrent layers' state.
    pub(super) fn floats(&mut self) -> GridMut<'_, f32> {
        GridMut::new(
            self.memory.as_mut_slice(),
            self.pages,
            self.page_lines * LANES,
        )
    }

    pub(super) fn lines(&self) -> &[Line] {
        self.memory.as_slice()
    }

    pub(super) fn copy_page(&mut self, from: usize, to: usize) {
        let lines = self.page_lines;
        (self.memory.as_mut_slice::<Line>())
            .copy_within(from * lines..(from + 1) * lines, to * lines);
    }
}

/// Normalises and rotates the batch's queries and keys in place, and stores its keys and values.
pub(super) fn rotate_and_store<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &Attention<'_, Cpu>,
    angles: Option<&Buffer>,
    qkv: &mut Buffer,
    kv: &mut KvPool,
) {
    let layout = kv.layers[attention.layer];
    let KvLayout {
        kv_heads,
        head_size,
        ..
    } = layout;
    let pages = GridMut::new(
        kv.memory.as_mut_slice::<Line>(),
        kv.pages,
        layout.page_lines(),
    );
    let qkv = qkv.grid();
    let writes = &step.page_writes[layout.group];
    step.pool.for_each(writes.len(), |task| {
        let write = &writes[task];
        // SAFETY: each write runs once, and `Step::begin` checked that no two of a group share a
        // page.
        let mut page = unsafe { pages.claim(write.page..write.page + 1, 0..pages.columns()) };
        // SAFETY: nor do two share a row.
        let mut qkv = unsafe { qkv.claim(write.rows.clone(), 0..qkv.columns()) };
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, row) in write.rows.clone().enumerate() {
                    let (rotated, values) = qkv
                        .row(index)
                        .split_at_mut((attention.heads + kv_heads) * head_size);
                    for (index, head) in rotated.chunks_exact_mut(head_size).enumerate() {
                        if let Some((queries, keys)) = attention.query_norm.zip(attention.key_norm)
                        {
                            let norm = if index < attention.heads {
                                queries
                            } else {
                                keys
                            };
                            normalise(norm, &step.batch, row, head);
                        }
                        if let Some(angles) = angles {
                            rotate(head, angles.row(row));
                        }
                    }
                    let keys = rotated[attention.heads * head_size..].chunks_exact(head_size);
                    for (head, (key, value)) in keys.zip(values.chunks_exact(head_size)).enumerate()
                    {
                        let lines = &mut page.row(0)[layout.head_start(head)..];
                        layout.write(lines, write.first_slot + index, key, value);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn rotate(head: &mut [f32], angles: &[f32]) {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    let (low, high) = head.split_at_mut(cos.len());
    for ((a, b), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
        (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
    }
}
