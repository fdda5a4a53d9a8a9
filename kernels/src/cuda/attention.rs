//! The KV pool, and the launches of kernels/cuda/attention.cu.

use std::sync::Arc;

use super::Cuda;
use super::compile::Program;
use super::context::Context;
use super::memory::{Address, Allocation, NULL};
use super::module::{Kernel, Module};
use super::recurrent::RecurrentKernels;
use super::step::Step;
use super::table::ListAddresses;
use super::tensor::Buffer;
use crate::error::Result;
use crate::{Attention, Dtype, KernelError, KvShape, PAGE_TOKENS, PageLayout, Rows};

/// The queries that one warp takes.
const WARP_QUERIES: usize = 16;

pub struct KvPool {
    context: Arc<Context>,
    /// `[layer][page][KV head][keys, values][position][element]`. It is never cleared, because the
    /// kernels read only positions that the sequence has written.
    memory: Allocation,
    layout: PageLayout,
    pub(super) pages: usize,
    pub(super) recurrent: Option<RecurrentKernels>,
    rotate_and_store: Kernel,
    prefill: Kernel,
    decode: Kernel,
    merge: Kernel,
    copy_page: Kernel,
}

fn heads_of(shape: KvShape) -> (usize, usize) {
    let KvShape::Heads {
        kv_heads,
        head_size,
    } = shape
    else {
        todo!()
    };
    (kv_heads, head_size)
}

impl KvPool {
    pub(super) fn new(
        context: &Arc<Context>,
        dtype: Dtype,
        layout: &PageLayout,
        pages: usize,
    ) -> Result<Self> {
        let head_size = layout
            .layers
            .first()
            .map_or(16, |layer| heads_of(layer.shape).1);
        if !head_size.is_multiple_of(16) || !(16..=256).contains(&head_size) {
            return Err(KernelError::Unsupported(format!(
                "the model's head size is {head_size}, but the CUDA back end needs a multiple of 16 \
                 up to 256; use --device cpu"
            )));
        }
        let module = Module::load(
            context,
            &Program::attention(&context.card, dtype, head_size),
        )?;
        let memory = Allocation::new(
            context,
            pages.saturating_mul(layout.page_bytes()),
            "the KV cache",
        )?;
        assert!(
            pages * PAGE_TOKENS <= i32::MAX as usize,
            "slots fit a kernel's int"
        );
        Ok(Self {
            context: Arc::clone(context),
            memory,
            layout: layout.clone(),
            pages,
            recurrent: RecurrentKernels::new(context, dtype, layout)?,
            rotate_and_store: module.kernel(c"rotate_and_store", 512)?,
            prefill: module.kernel(c"attend_prefill", 128)?,
            decode: module.kernel(c"attend_decode", 32)?,
            merge: module.kernel(c"merge_splits", 128)?,
            copy_page: module.kernel(c"copy_page", 512)?,
        })
    }

    fn group_layers(&self) -> usize {
        self.layout.layers.iter().filter(|it| it.group == 0).count()
    }

    /// Where page 0 starts, and the bytes from one page to the next, for the recurrent layers' state.
    pub(super) fn page_memory(&self) -> (Address, usize) {
        (self.memory.address(), self.layout.page_bytes())
    }

    pub(super) fn copy_page(&mut self, from: usize, to: usize) -> Result<()> {
        assert!(from < self.pages && to < self.pages);
        let (pool, stream) = (self.memory.address(), self.context.compute);
        // SAFETY: the list matches the kernel's parameters in attention.cu.
        unsafe {
            self.copy_page.launch(
                stream,
                [self.group_layers(), 1],
                [
                    &pool,
                    &self.pages,
                    &heads_of(self.layout.layers[0].shape).0,
                    &from,
                    &to,
                ],
            )
        }
    }

    pub(super) fn attend(
        &mut self,
        step: &mut Step,
        attention: Attention<'_, Cuda>,
        angles: Option<&Buffer>,
        qkv: &mut Buffer,
        out: &mut Buffer,
    ) -> Result<()> {
        let Attention {
            layer,
            heads,
            scale,
            window,
            softcap,
            ..
        } = attention;
        let (angles, head_norms) = (
            angles.unwrap(),
            attention
                .query_norm
                .zip(attention.key_norm)
                .map(<[_; 2]>::from),
        );
        let (kv_heads, head_size) = heads_of(self.layout.layers[layer].shape);
        let (cache_group, layers) = (self.layout.layers[layer].group, self.group_layers());
        let layer = self.layout.layers[..layer]
            .iter()
            .filter(|it| it.group == cache_group)
            .count();
        assert!(heads.is_multiple_of(kv_heads) && angles.width <= head_size);
        assert_eq!(
            (qkv.width, out.width),
            ((heads + 2 * kv_heads) * head_size, heads * head_size)
        );
        assert!(step.highest_page < self.pages && cache_group < step.plan.shape.cache_groups);

        // Sized for any batch, so that it never moves under a recorded graph.
        let items = step.plan.max_decodes(step.limits.sequences);
        let bytes = items * heads * (head_size + 2) * size_of::<f32>();
        let partials = step
            .partials
            .reserve(&self.context, bytes, "attention's scratch space")?;
        let partials = partials.address();

        let (shape, stream) = (step.plan.shape, step.stream);
        let rows = step.rows(Rows::All, &[angles, qkv, out]);
        let layer_bytes = self.memory.bytes() / layers;
        let cache = self.memory.span(layer * layer_bytes, layer_bytes);
        let window = window.unwrap_or(usize::MAX).min(i32::MAX as usize);
        let (pairs, angles) = (angles.width / 2, angles.floats());
        let query_bytes = step.limits.rows * out.width * size_of::<u16>();
        let queries = step
            .queries
            .reserve(&self.context, query_bytes, "the queries")?
            .address();
        let (qkv, out) = (qkv.floats(), out.halves());
        let ListAddresses {
            slots,
            table_starts,
            pages,
            prefills,
            decodes,
            merges,
            norm_adapters: adapters,
            ..
        } = step.lists;
        let group_offset = cache_group * shape.rows[Rows::All as usize] * size_of::<u32>();
        let [slots, table_starts] =
            [slots, table_starts].map(|list| list + group_offset as Address);
        let [query, key] = head_norms.map_or([(NULL, 0, 0.0); 2], |norms| {
            assert!(norms.iter().all(|norm| norm.weight.length == head_size));
            norms
                .each_ref()
                .map(|norm| (norm.weight.address(), norm.id, norm.epsilon))
        });
        let softcap = softcap.unwrap_or(0.0);
        let decode_runs = kv_heads * (heads / kv_heads).div_ceil(WARP_QUERIES);
        // SAFETY: each list matches the kernel's parameters in attention.cu.
        unsafe {
            self.rotate_and_store.launch(
                stream,
                [rows, 1],
                [
                    &slots, &angles, &pairs, &qkv, &queries, &cache, &heads, &kv_heads, &adapters,
                    &query.0, &query.1, &query.2, &key.0, &key.1, &key.2,
                ],
            )?;
            self.prefill.launch(
                stream,
                [shape.prefills, heads],
                [
                    &prefills,
                    &table_starts,
                    &pages,
                    &queries,
                    &cache,
                    &out,
                    &heads,
                    &kv_heads,
                    &window,
                    &scale,
                    &softcap,
                ],
            )?;
            self.decode.launch(
                stream,
                [shape.decodes, decode_runs],
                [
                    &decodes,
                    &table_starts,
                    &pages,
                    &queries,
                    &cache,
                    &out,
                    &partials,
                    &heads,
                    &kv_heads,
                    &window,
                    &scale,
                    &softcap,
                ],
            )?;
            self.merge.launch(
                stream,
                [shape.merges, heads],
                [&merges, &decodes, &partials, &out],
            )
        }
    }
}
