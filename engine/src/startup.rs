//! Fits a model onto a device and loads it, in the same way for every back end.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytesize::ByteSize;
use loraloom_kernels::{
    Backend, DeviceMemory, Dtype, KernelError, KvDtype, PAGE_TOKENS, StepLimits, WeightFormat,
    with_retries,
};

use crate::adapter::{AdapterLoader, BaseModel};
use crate::cache::{CacheGroups, KvCache};
use crate::model::{Decoder, Footprint, Layout, Shard};
use crate::runner::{DeviceRunner, ModelRunner, Step};
use crate::scheduler::{Scheduler, SchedulerConfig};
use crate::sizing::{self, Budget, Sizing};
use crate::worker::{self, Queue, Speculation, Worker};
use crate::{EngineOptions, StartError};

/// Enough for every kind of kernel that a prompt runs.
const WARM_UP_ROWS: usize = 80;

#[derive(Debug, Clone)]
pub struct ModelInfo {
    pub architecture: String,
    /// For the start-up line.
    pub device: String,
    pub is_on_gpu: bool,
    /// Of activations, and of the KV cache unless that is FP8.
    pub dtype: Dtype,
    pub vocab_size: usize,
    pub max_model_len: usize,
    /// The tokens that the KV pool holds, in sequences of `max_model_len`. It holds fewer in
    /// shorter sequences if the model has a sliding window or a recurrent state.
    pub kv_tokens: usize,
    /// The KV cache that one token takes while every attention layer attends to it.
    pub kv_token_bytes: usize,
    /// What a sequence takes of the KV pool for its recurrent layers, whatever its length.
    pub state_bytes: usize,
}

/// An engine whose worker has no thread yet.
pub(crate) struct Parts {
    pub(crate) info: ModelInfo,
    pub(crate) adapters: AdapterLoader,
    pub(crate) queue: Queue,
    pub(crate) worker: Worker,
}

pub(crate) fn load<B: Backend>(
    backend: B,
    mut base: BaseModel,
    options: &EngineOptions,
) -> Result<Parts, StartError> {
    base.layout = Layout::on_device(&base.config, Shard::WHOLE, options.kv_cache_dtype);
    let (backend, model, cache) = (Arc::new(backend), &base.config, &base.layout.cache);
    let device = backend.capabilities();
    if model.overflows_f16 && device.dtype == Dtype::F16 {
        let architecture = model.class;
        return Err(StartError::OverflowsFloat16 { architecture });
    }
    let weights = base.weights().footprint(&base.layout)?;
    let sizing = Sizing {
        weights: &weights,
        layout: &base.layout,
        model_context: model.context,
        device,
        memory: usable_memory(&*backend, options)?,
        options,
    };
    // A model that cannot fit is refused before any weight is loaded.
    let mut budget = sizing.budget(0)?;
    let mut decoder = Decoder::load(
        Arc::clone(&backend),
        &base.layout,
        base.weights(),
        budget.limits,
        options.threads(),
    )?;
    if let Some(before) = sizing.memory {
        decoder = warm_up(&backend, decoder, cache, budget.limits)?;
        let after = usable_memory(&*backend, options)?.unwrap_or(before);
        budget = sizing.budget(before.free.saturating_sub(after.free))?;
    }
    if budget.limits.context < model.context && options.max_model_len.is_none() {
        tracing::warn!(
            "the KV pool of {} holds {} tokens, so that is the longest sequence served, not the model's {}",
            ByteSize(budget.pools.kv_bytes as u64),
            budget.limits.context,
            model.context
        );
    }

    let adapter_bytes = budget.pools.adapter_bytes;
    backend.reserve_adapter_memory(adapter_bytes.unwrap_or(0))?;
    let pool = backend.new_kv_pool(&cache.page, budget.kv_pages)?;
    let info = describe(&*backend, &base, &weights, &budget, sizing.memory.is_some());
    let runner = DeviceRunner::new(backend, decoder, pool);
    let store = Arc::clone(&runner.adapters);
    let capacity = options.max_num_seqs.saturating_add(options.max_queued);
    let (queue, inbox) = worker::channel(capacity, info.vocab_size, info.max_model_len);
    let speculation = options.speculate.then_some(Speculation {
        memory_bound_rows: device.memory_bound_rows,
    });
    Ok(Parts {
        info,
        queue,
        worker: Worker::new(
            inbox,
            scheduler(&base, &budget, options),
            Box::new(runner),
            speculation,
        ),
        adapters: AdapterLoader {
            base,
            store,
            device_bytes: adapter_bytes,
        },
    })
}

fn usable_memory(
    backend: &impl Backend,
    options: &EngineOptions,
) -> Result<Option<DeviceMemory>, KernelError> {
    Ok(backend
        .memory()?
        .map(|memory| sizing::usable(memory, options)))
}

/// Runs prompts on a small pool of their own. A driver and its libraries take memory at first use,
/// in amounts that they do not tell, so free memory is known only afterwards.
fn warm_up<B: Backend>(
    backend: &Arc<B>,
    decoder: Decoder<B>,
    cache: &CacheGroups,
    limits: StepLimits,
) -> Result<Decoder<B>, KernelError> {
    let rows = WARM_UP_ROWS.min(limits.rows).min(limits.context);
    let pages = Vec::from_iter(0..(limits.state_pages + rows.div_ceil(PAGE_TOKENS)) as u32);
    let (state, table) = pages.split_at(limits.state_pages);
    let pool = backend.new_kv_pool(&cache.page, pages.len())?;
    let mut runner = DeviceRunner::new(Arc::clone(backend), decoder, pool);
    // Few rows get other kernels. A single one would be a decode, whose graph must not name this
    // pool.
    for rows in [rows].into_iter().chain((rows > 2).then_some(2)) {
        let table = &table[..rows.div_ceil(PAGE_TOKENS)];
        // It starts from no state, so a failed try spoils nothing that the next reads.
        let step = Step::dummy(rows, limits.cache_groups, table, state);
        with_retries(|| runner.execute(&step))?;
    }
    Ok(runner.into_decoder())
}

fn scheduler(base: &BaseModel, budget: &Budget, options: &EngineOptions) -> Scheduler {
    let (limits, specs) = (budget.limits, &base.layout.cache.specs);
    let config = SchedulerConfig {
        limits,
        // By default a step stays short while streams decode, however few they are.
        prompt_rows: (options.max_num_batched_tokens)
            .unwrap_or((limits.rows - limits.sequences).max(PAGE_TOKENS)),
        long_rope_after: base.config.original_context().unwrap_or(usize::MAX),
    };
    let cache = KvCache::new(specs, limits, budget.kv_pages, budget.prefix_cache_pages);
    Scheduler::new(config, cache)
}

fn describe(
    backend: &impl Backend,
    base: &BaseModel,
    weights: &Footprint,
    budget: &Budget,
    is_on_gpu: bool,
) -> ModelInfo {
    let mut device = backend.describe();
    let quantized = weights
        .formats
        .iter()
        .filter(|&&format| format != WeightFormat::Float);
    for format in BTreeSet::from_iter(quantized.map(WeightFormat::to_string)) {
        device += &format!(", {format} weights");
    }
    let (cache, StepLimits { rows, context, .. }) = (&base.layout.cache, budget.limits);
    if cache.page.dtype == KvDtype::Fp8 {
        device += ", FP8 KV cache";
    }
    ModelInfo {
        architecture: base.config.class.into(),
        device,
        is_on_gpu,
        dtype: backend.capabilities().dtype,
        vocab_size: base.config.vocab_size,
        max_model_len: context,
        kv_tokens: budget.kv_pages * context.next_multiple_of(PAGE_TOKENS)
            / cache.peak_pages(context, rows),
        kv_token_bytes: cache.token_bytes(),
        state_bytes: cache.state_bytes(),
    }
}
