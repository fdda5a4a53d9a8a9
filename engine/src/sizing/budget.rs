//! The arithmetic: what the weights leave, and how the pools divide it.

use bytesize::ByteSize;
use loraloom_kernels::{PAGE_TOKENS, StepLimits};

use super::hardware::{Card, Hardware, Memory};
use super::shards::ShardSizes;
use crate::cache::CacheGroups;
use crate::scheduler::MAX_DRAFT_TOKENS;
use crate::{EngineOptions, GpuShortfall, MAX_STEP_SIZE, StartError};

/// The recurrent states that one sequence has use for: its own, the one that it starts from, and
/// snapshots of its prompt and its reply.
const STATES_PER_SEQUENCE: usize = 4;
/// The snapshots that the CPU's prefix cache has room for, however small the weights are.
const MIN_CACHED_STATES: usize = 16;

/// One for all shards, since they run the same steps on the same page tables.
pub(crate) struct Budget {
    pub(crate) limits: StepLimits,
    pub(crate) kv_pages: usize,
    /// The most of those that the prefix cache keeps once no sequence holds them.
    pub(crate) prefix_cache_pages: usize,
    /// What those pages hold, in sequences of the longest context.
    pub(crate) kv_tokens: usize,
    /// On each card, or for all shards on the CPU.
    pub(crate) kv_bytes: usize,
    /// On each card. `None` where adapters run from host memory.
    pub(crate) adapter_bytes: Option<usize>,
}

struct Pools {
    adapter_bytes: Option<usize>,
    kv_bytes: usize,
    prefix_cache_bytes: usize,
    /// What one page takes of `kv_bytes`.
    page_bytes: usize,
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

/// A model's shards on some hardware. Its refusals have no remedies yet.
#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub(super) shards: &'a ShardSizes,
    pub(super) hardware: &'a Hardware,
    pub(super) options: &'a EngineOptions,
}

impl Placement<'_> {
    pub(super) fn budget(&self) -> Result<Budget, StartError> {
        let mut limits = self.step_limits()?;
        let pools = match &self.hardware.memory {
            Memory::Cards(cards) => self.card_pools(cards, limits)?,
            Memory::Host(total) => self.host_pools(*total)?,
        };
        limits.context = self.context(&pools, limits.rows)?;
        let kv_pages = (pools.kv_bytes / pools.page_bytes).min(self.useful_pages(limits));
        let sequence_pages = self.cache().peak_pages(limits.context, limits.rows);
        Ok(Budget {
            limits,
            kv_pages,
            prefix_cache_pages: match self.options.prefix_caching {
                true => pools.prefix_cache_bytes.div_ceil(pools.page_bytes),
                false => 0,
            },
            kv_tokens: kv_pages * limits.context.next_multiple_of(PAGE_TOKENS) / sequence_pages,
            kv_bytes: pools.kv_bytes,
            adapter_bytes: pools.adapter_bytes,
        })
    }

    /// For counting pages, in which all shards agree.
    fn cache(&self) -> &CacheGroups {
        &self.shards.layouts[0].cache
    }

    /// By shard.
    fn page_bytes(&self) -> impl Iterator<Item = usize> {
        let layouts = self.shards.layouts.iter();
        layouts.map(|layout| (self.hardware.device.page_bytes)(&layout.cache.page))
    }

    /// Enough for a full batch of the longest sequences. With a window, the prefix cache gets the
    /// pages that those would have released.
    fn useful_pages(&self, limits: StepLimits) -> usize {
        let table_pages = limits.cache_groups * (limits.context.div_ceil(PAGE_TOKENS) + 1);
        let drafts = match self.options.speculate {
            true => (limits.output_rows).min(limits.sequences * MAX_DRAFT_TOKENS),
            false => 0,
        };
        let states = limits.sequences * STATES_PER_SEQUENCE + drafts;
        limits.sequences * table_pages + states * limits.state_pages
    }

    fn step_limits(&self) -> Result<StepLimits, StartError> {
        let sequences = self.options.max_num_seqs;
        if !(1..=MAX_STEP_SIZE).contains(&sequences) {
            return Err(StartError::MaxNumSeqs(sequences));
        }
        let default_rows = MAX_STEP_SIZE.min(sequences + self.hardware.device.prompt_rows);
        let rows = self.options.max_num_batched_tokens.unwrap_or(default_rows);
        if !(1..=MAX_STEP_SIZE).contains(&rows) {
            return Err(StartError::MaxNumBatchedTokens(rows));
        }
        Ok(StepLimits {
            rows,
            sequences: sequences.min(rows),
            // Each is a whole vocabulary of logits, so a prompt is scored in pieces.
            output_rows: sequences.max(128).min(rows),
            context: self.shards.model_context,
            cache_groups: self.cache().specs.len(),
            state_pages: self.cache().state_pages,
        })
    }

    fn host_pools(&self, total: usize) -> Result<Pools, StartError> {
        let (options, weights) = (self.options, self.shards.weight_bytes());
        let sharing = options.sharing;
        let allowed = sharing.part(total, weights, sharing.other_weights(weights));
        let left = allowed.checked_sub(weights).ok_or(StartError::HostMemory {
            weights: size(weights),
            allowed: size(allowed),
            remedies: None,
        })?;
        let page_bytes = self.page_bytes().sum();
        let snapshots = MIN_CACHED_STATES * self.cache().state_pages * page_bytes;
        Ok(Pools {
            adapter_bytes: None,
            kv_bytes: (options.kv_memory).unwrap_or((total / 4 / sharing.models).min(left / 2)),
            // Host pages cost memory only once they are touched, and the prefix cache would in time
            // touch them all. So unless the pool's size was given, it keeps only the weights'
            // worth, and some snapshots.
            prefix_cache_bytes: options.kv_memory.unwrap_or(weights + snapshots),
            page_bytes,
        })
    }

    /// Every card gets the pools of the one that has the least room.
    fn card_pools(&self, cards: &[Card], limits: StepLimits) -> Result<Pools, StartError> {
        let mut spare = usize::MAX;
        for (index, &card) in cards.iter().enumerate() {
            spare = spare.min(self.spare_bytes(index, card, limits)?);
        }
        // A pool with no size given takes what is spare, and the two share it one to three.
        let given = (self.options.gpu_adapter_memory, self.options.kv_memory);
        let (adapter_bytes, kv_bytes) = match given {
            (None, None) => (spare / 4, spare - spare / 4),
            (adapters, kv) => (adapters.unwrap_or(spare), kv.unwrap_or(spare)),
        };
        Ok(Pools {
            adapter_bytes: Some(adapter_bytes),
            kv_bytes,
            prefix_cache_bytes: kv_bytes,
            page_bytes: self.page_bytes().fold(0, usize::max),
        })
    }

    /// What the card of shard `index` has left for the pools whose size is not given.
    fn spare_bytes(
        &self,
        index: usize,
        card: Card,
        limits: StepLimits,
    ) -> Result<usize, StartError> {
        let (options, memory) = (self.options, card.memory);
        let utilization = options.gpu_memory_utilization;
        if !(utilization > 0.0 && utilization <= 1.0) {
            return Err(StartError::GpuMemoryUtilization(utilization));
        }
        let (weights, cards) = (self.shards.weights[index].bytes, self.shards.weights.len());
        // A model that has several cards has them to itself.
        let others = options.sharing.other_weights(self.shards.weight_bytes());
        let for_all_models = (memory.total as f64 * utilization) as usize;
        let allowed = (options.sharing.part(for_all_models, weights, others)).min(memory.free);
        let working = self.working_bytes(index, card.measured_working, limits);
        let fixed = (options.kv_memory.unwrap_or(0))
            .saturating_add(options.gpu_adapter_memory.unwrap_or(0));
        let spare = allowed.checked_sub((weights + working).saturating_add(fixed));
        spare.ok_or(StartError::GpuMemory {
            shortfall: GpuShortfall {
                card: (cards > 1).then_some(index),
                weights: size(weights),
                working: size(working),
                fixed_pools: size(fixed),
                allowed: size(allowed),
                free: size(memory.free),
                total: size(memory.total),
                utilization,
                is_unified: memory.is_unified,
            },
            remedies: None,
        })
    }

    /// What shard `index` needs on its card beside its weights and the pools.
    pub(super) fn working_bytes(&self, index: usize, measured: usize, limits: StepLimits) -> usize {
        let device = self.hardware.device;
        let is_quantized = self.shards.weights[index].is_quantized();
        let scratch = usize::from(is_quantized) * device.dequantize_bytes;
        let buffers = self.shards.layouts[index].buffer_bytes(limits) + scratch;
        buffers.max(measured) + device.headroom_bytes
    }

    /// The longest sequence to serve from the KV pool.
    fn context(&self, pools: &Pools, step_rows: usize) -> Result<usize, StartError> {
        let (cache, limit) = (self.cache(), self.shards.model_context);
        let longest = cache.longest_sequence(pools.kv_bytes / pools.page_bytes, limit, step_rows);
        let context = (self.options.max_model_len).unwrap_or(limit.min(longest.max(PAGE_TOKENS)));
        if !(1..=limit).contains(&context) {
            return Err(StartError::MaxModelLen {
                asked: context,
                limit,
            });
        }
        if context > longest {
            return Err(StartError::KvPoolTooSmall {
                context,
                needed: size(cache.peak_pages(context, step_rows) * pools.page_bytes),
                pool: size(pools.kv_bytes),
                remedies: None,
            });
        }
        Ok(context)
    }
}

/// For each of `models`, when they share the hardware. `options` are those of all together.
pub(super) fn shared_budgets(
    models: &[ShardSizes],
    hardware: &Hardware,
    options: &EngineOptions,
) -> Result<Vec<Budget>, StartError> {
    let weights = Vec::from_iter(models.iter().map(ShardSizes::weight_bytes));
    let options = &options.clone().shared_by(&weights);
    let placements = models.iter().map(|shards| Placement {
        shards,
        hardware,
        options,
    });
    placements.map(|placement| placement.budget()).collect()
}
