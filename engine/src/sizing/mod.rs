//! Divides memory between the weights, the KV pool and adapters, and sets the size of a step.

use bytesize::ByteSize;
use loraloom_kernels::{Capabilities, DeviceMemory, PAGE_TOKENS, StepLimits};
use sysinfo::System;

use crate::model::{Footprint, Layout};
use crate::scheduler::MAX_DRAFT_TOKENS;
use crate::{EngineOptions, GpuShortfall, MAX_STEP_SIZE, StartError};

/// The recurrent states that one sequence has use for: its own, the one that it starts from, and
/// snapshots of its prompt and its reply.
const STATES_PER_SEQUENCE: usize = 4;
/// The snapshots that the CPU's prefix cache has room for, however small the weights are.
const MIN_CACHED_STATES: usize = 16;

/// The memory that this process may use, in bytes: the machine's, or its container's limit.
pub fn host_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let limit = (system.cgroup_limits()).map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(limit) as usize
}

/// The part of a device's own memory that models may use.
pub(crate) fn usable(memory: DeviceMemory, options: &EngineOptions) -> DeviceMemory {
    if !memory.is_unified {
        return memory;
    }
    let mut system = System::new();
    system.refresh_memory();
    // The driver counts the page cache as used, though the kernel gives it up on demand.
    let page_cache = (system.available_memory()).saturating_sub(system.free_memory()) as usize;
    let total = memory.total.min(host_memory());
    let beside_adapters = |bytes: usize| bytes.saturating_sub(options.host_adapter_memory);
    DeviceMemory {
        free: beside_adapters(total.min(memory.free + page_cache)),
        total: beside_adapters(total),
        ..memory
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

/// A model, and the device that it is to fit.
pub(crate) struct Sizing<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) weights: &'a Footprint,
    /// The longest sequence that the model was made for.
    pub(crate) model_context: usize,
    pub(crate) device: Capabilities,
    /// The device's [`usable`] memory before the model took any, or `None` if it works in the
    /// host's.
    pub(crate) memory: Option<DeviceMemory>,
    pub(crate) options: &'a EngineOptions,
}

pub(crate) struct Budget {
    pub(crate) limits: StepLimits,
    pub(crate) pools: Pools,
    pub(crate) kv_pages: usize,
    /// The most of those that the prefix cache keeps once no sequence holds them.
    pub(crate) prefix_cache_pages: usize,
}

pub(crate) struct Pools {
    /// `None` where adapters run from host memory.
    pub(crate) adapter_bytes: Option<usize>,
    pub(crate) kv_bytes: usize,
    prefix_cache_bytes: usize,
}

impl Sizing<'_> {
    /// `measured` is what the loaded model was seen to take of the device's own memory, or 0.
    pub(crate) fn budget(&self, measured: usize) -> Result<Budget, StartError> {
        let mut limits = self.step_limits()?;
        let pools = match self.memory {
            Some(memory) => self.device_pools(memory, limits, measured)?,
            None => self.host_pools()?,
        };
        limits.context = self.context(pools.kv_bytes, limits.rows)?;
        let page_bytes = (self.device.page_bytes)(&self.layout.cache.page);
        Ok(Budget {
            limits,
            kv_pages: (pools.kv_bytes / page_bytes).min(self.useful_pages(limits)),
            prefix_cache_pages: match self.options.prefix_caching {
                true => pools.prefix_cache_bytes.div_ceil(page_bytes),
                false => 0,
            },
            pools,
        })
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
        let default_rows = MAX_STEP_SIZE.min(sequences + self.device.prompt_rows);
        let rows = self.options.max_num_batched_tokens.unwrap_or(default_rows);
        if !(1..=MAX_STEP_SIZE).contains(&rows) {
            return Err(StartError::MaxNumBatchedTokens(rows));
        }
        Ok(StepLimits {
            rows,
            sequences: sequences.min(rows),
            // Each is a whole vocabulary of logits, so a prompt is scored in pieces.
            output_rows: sequences.max(128).min(rows),
            context: self.model_context,
            cache_groups: self.layout.cache.specs.len(),
            state_pages: self.layout.cache.state_pages,
        })
    }

    fn host_pools(&self) -> Result<Pools, StartError> {
        let (options, weights) = (self.options, self.weights.bytes);
        let (total, sharing) = (host_memory(), options.sharing);
        let allowed = sharing.part(total, weights);
        let left = allowed.checked_sub(weights).ok_or(StartError::HostMemory {
            weights: size(weights),
            allowed: size(allowed),
            is_quantized: self.weights.is_quantized(),
        })?;
        Ok(Pools {
            adapter_bytes: None,
            kv_bytes: (options.kv_memory).unwrap_or((total / 4 / sharing.models).min(left / 2)),
            // Host pages cost memory only once they are touched, and the prefix cache would in time
            // touch them all. So unless the pool's size was given, it keeps only the weights'
            // worth, and some snapshots.
            prefix_cache_bytes: (options.kv_memory)
                .unwrap_or(weights + MIN_CACHED_STATES * self.layout.cache.state_bytes()),
        })
    }

    fn device_pools(
        &self,
        memory: DeviceMemory,
        limits: StepLimits,
        measured: usize,
    ) -> Result<Pools, StartError> {
        let (options, weights) = (self.options, self.weights.bytes);
        let utilization = options.gpu_memory_utilization;
        if !(utilization > 0.0 && utilization <= 1.0) {
            return Err(StartError::GpuMemoryUtilization(utilization));
        }
        let for_all_models = (memory.total as f64 * utilization) as usize;
        let allowed = options
            .sharing
            .part(for_all_models, weights)
            .min(memory.free);
        let scratch = usize::from(self.weights.is_quantized()) * self.device.dequantize_bytes;
        let buffers = self.layout.buffer_bytes(limits) + scratch;
        let working = buffers.max(measured.saturating_sub(weights)) + self.device.headroom_bytes;
        let fixed = (options.kv_memory.unwrap_or(0))
            .saturating_add(options.gpu_adapter_memory.unwrap_or(0));
        let Some(spare) = allowed.checked_sub((weights + working).saturating_add(fixed)) else {
            return Err(StartError::GpuMemory(GpuShortfall {
                weights: size(weights),
                working: size(working),
                fixed_pools: size(fixed),
                allowed: size(allowed),
                free: size(memory.free),
                total: size(memory.total),
                utilization,
                is_unified: memory.is_unified,
                is_quantized: self.weights.is_quantized(),
            }));
        };
        // A pool with no size given takes what is spare, and the two share it one to three.
        let (adapter_bytes, kv_bytes) = match (options.gpu_adapter_memory, options.kv_memory) {
            (None, None) => (spare / 4, spare - spare / 4),
            (adapters, kv) => (adapters.unwrap_or(spare), kv.unwrap_or(spare)),
        };
        Ok(Pools {
            adapter_bytes: Some(adapter_bytes),
            kv_bytes,
            prefix_cache_bytes: kv_bytes,
        })
    }

    /// The longest sequence to serve from a KV pool of `kv_bytes`.
    fn context(&self, kv_bytes: usize, step_rows: usize) -> Result<usize, StartError> {
        let (cache, limit) = (&self.layout.cache, self.model_context);
        let page_bytes = (self.device.page_bytes)(&cache.page);
        let longest = cache.longest_sequence(kv_bytes / page_bytes, limit, step_rows);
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
                needed: size(cache.peak_pages(context, step_rows) * page_bytes),
                pool: size(kv_bytes),
            });
        }
        Ok(context)
    }
}

#[cfg(test)]
mod tests;
