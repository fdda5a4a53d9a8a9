//! Shares memory out between the weights, the KV pool and adapters.

use bytesize::ByteSize;
use loraloom_kernels::{DeviceMemory, PAGE_TOKENS, StepLimits};
use sysinfo::System;

use crate::model::ModelConfig;
use crate::{EngineOptions, LoadError};

/// The memory that this process may use, in bytes: the machine's, or its container's limit.
pub fn host_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let limit = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(limit) as usize
}

/// What of a GPU's memory is there for models.
pub(crate) fn for_models(memory: DeviceMemory, options: &EngineOptions) -> DeviceMemory {
    if !memory.is_unified {
        return memory;
    }
    let mut system = System::new();
    system.refresh_memory();
    // The driver counts the page cache as used, though the kernel gives it up on demand.
    let page_cache = system
        .available_memory()
        .saturating_sub(system.free_memory()) as usize;
    let total = memory.total.min(host_memory());
    let beside_adapters = |bytes: usize| bytes.saturating_sub(options.host_adapter_memory);
    DeviceMemory {
        free: beside_adapters(total.min(memory.free + page_cache)),
        total: beside_adapters(total),
        ..memory
    }
}

pub(crate) fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

fn smaller_weights(options: &EngineOptions) -> &'static str {
    match options.quantize {
        None => "--quantize int8 or a smaller model",
        Some(_) => "a smaller model",
    }
}

/// The KV pool's bytes for a model that lives in host memory.
fn host_kv_bytes(weight_bytes: usize, options: &EngineOptions) -> Result<usize, LoadError> {
    let (whole, sharing) = (host_memory(), options.sharing);
    let memory = sharing.part(whole, weight_bytes);
    let left = memory.checked_sub(weight_bytes).ok_or_else(|| {
        LoadError::Mismatch(format!(
            "the model's weights need {}, but this process may use only {}; use a larger machine, or {}",
            size(weight_bytes),
            size(memory),
            smaller_weights(options)
        ))
    })?;
    let default = (whole / 4 / sharing.models).min(left / 2);
    Ok(options.kv_memory.unwrap_or(default))
}

/// How a device's memory is shared out.
#[derive(Clone, Copy)]
pub(crate) struct Pools {
    /// `None` where adapters run from host memory.
    pub(crate) adapter_bytes: Option<usize>,
    pub(crate) kv_bytes: usize,
    /// The most of those that the prefix cache keeps once their requests have ended.
    pub(crate) cache_bytes: usize,
}

impl Pools {
    /// For what grows with the traffic: recorded graphs, cuBLASLt's kernels for further shapes, and
    /// the lists that sampling and adapters' embeddings send.
    const WORKING_BYTES: usize = 384 << 20;

    /// The host's pool costs memory only as it is touched, and a cache would in time touch it all.
    /// So unless the pool's size was asked for, the cache keeps no more than the weights take.
    pub(crate) fn on_host(weights: usize, options: &EngineOptions) -> Result<Self, LoadError> {
        Ok(Self {
            adapter_bytes: None,
            kv_bytes: host_kv_bytes(weights, options)?,
            cache_bytes: options.kv_memory.unwrap_or(weights),
        })
    }

    /// `memory` is as it was before the model took any, and `buffers` is all that the model takes
    /// beside its weights.
    pub(crate) fn on_gpu(
        memory: DeviceMemory,
        weights: usize,
        buffers: usize,
        options: &EngineOptions,
    ) -> Result<Self, LoadError> {
        let share = options.gpu_memory_utilization;
        if !(share > 0.0 && share <= 1.0) {
            return Err(LoadError::Mismatch(format!(
                "--gpu-memory-utilization must be above 0 and at most 1, but is {share}"
            )));
        }
        let for_all = (memory.total as f64 * share) as usize;
        let allowed = options.sharing.part(for_all, weights).min(memory.free);
        let working = buffers + Self::WORKING_BYTES;
        let asked_for = options
            .kv_memory
            .unwrap_or(0)
            .saturating_add(options.gpu_adapter_memory.unwrap_or(0));
        let Some(spare) = allowed.checked_sub((weights + working).saturating_add(asked_for)) else {
            let pools = if asked_for > 0 {
                format!(
                    ", beside the {} that --kv-memory and --gpu-adapter-memory ask for",
                    size(asked_for)
                )
            } else {
                String::new()
            };
            let unified = match memory.is_unified {
                true => "lower --adapter-memory, which comes out of the same memory, ",
                false => "",
            };
            return Err(LoadError::Mismatch(format!(
                "the model does not fit the GPU's memory: it needs {} for weights and {} to work in{pools}, but may use \
 only {} ({} of {} are free, and --gpu-memory-utilization is {share}); \
 raise that share, {unified}free the GPU, or use {}",
                size(weights),
                size(working),
                size(allowed),
                size(memory.free),
                size(memory.total),
                smaller_weights(options)
            )));
        };
        // A pool with no size given takes what is spare, and the two share it one to three.
        let (adapter_bytes, kv_bytes) = match (options.gpu_adapter_memory, options.kv_memory) {
            (None, None) => (spare / 4, spare - spare / 4),
            (adapters, kv) => (adapters.unwrap_or(spare), kv.unwrap_or(spare)),
        };
        Ok(Self {
            adapter_bytes: Some(adapter_bytes),
            kv_bytes,
            cache_bytes: kv_bytes,
        })
    }
}

/// The longest sequence to serve, given a KV pool of `kv_bytes`.
pub(crate) fn context(
    model: &ModelConfig,
    kv_bytes: usize,
    options: &EngineOptions,
) -> Result<usize, LoadError> {
    let page_bytes = model.kv_shape().page_bytes();
    let kv_tokens = kv_bytes / page_bytes * PAGE_TOKENS;
    let context = options
        .max_model_len
        .unwrap_or(model.context.min(kv_tokens.max(PAGE_TOKENS)));
    if !(1..=model.context).contains(&context) {
        return Err(LoadError::Mismatch(format!(
            "--max-model-len is {context}, but must be from 1 to this model's context of {} tokens",
            model.context
        )));
    }
    if context > kv_tokens {
        return Err(LoadError::Mismatch(format!(
            "one sequence of {context} tokens needs {} of KV cache, but the pool has {}; \
             raise --kv-memory (on a GPU, --gpu-memory-utilization) or lower --max-model-len",
            size(context.div_ceil(PAGE_TOKENS) * page_bytes),
            size(kv_bytes)
        )));
    }
    Ok(context)
}

pub(crate) fn warn_of_short_context(
    model: &ModelConfig,
    context: usize,
    kv_bytes: usize,
    options: &EngineOptions,
) {
    if context < model.context && options.max_model_len.is_none() {
        tracing::warn!(
            "the KV pool of {} holds {context} tokens, so that is the longest sequence served, not the model's {}",
            size(kv_bytes),
            model.context
        );
    }
}

/// `prompt_rows` is how many prompt tokens join a full batch of decodes by default.
pub(crate) fn step_limits(
    options: &EngineOptions,
    prompt_rows: usize,
    context: usize,
) -> Result<StepLimits, LoadError> {
    const MOST: usize = 1 << 16;
    let checked = |flag: &str, value: usize| match value {
        1..=MOST => Ok(value),
        _ => Err(LoadError::Mismatch(format!(
            "{flag} must be from 1 to {MOST}, but is {value}"
        ))),
    };
    let sequences = checked("--max-num-seqs", options.max_num_seqs)?;
    let rows = options
        .max_num_batched_tokens
        .unwrap_or(MOST.min(sequences + prompt_rows));
    let rows = checked("--max-num-batched-tokens", rows)?;
    // Each output row is a whole vocabulary of logits, so scoring a prompt takes it in pieces.
    Ok(StepLimits {
        rows,
        sequences: sequences.min(rows),
        output_rows: sequences.max(128).min(rows),
        context,
    })
}
