//! Picks a device, and fits the model onto it.

use std::sync::Arc;

use loraloom_kernels::{
    Backend, Cpu, CpuKernels, Cuda, CudaOptions, DeviceMemory, KernelError, PAGE_TOKENS, StepLimits,
};

use crate::adapter::BaseModel;
use crate::model::{Decoder, Layout, ModelConfig, Shard};
use crate::sizing::{self, Pools};
use crate::{Device, Engine, EngineOptions, LoadError};

/// On the CPU a longer step gains little, and stalls every stream for longer.
const CPU_PROMPT_ROWS: usize = 128;
const GPU_PROMPT_ROWS: usize = 2048;
/// Enough for every kind of kernel that a prompt runs.
const PROFILED_ROWS: usize = 80;

/// About how many rows' arithmetic takes as long as reading the weights once.
pub(crate) fn free_rows(backend: &impl Backend) -> Result<usize, KernelError> {
    Ok(if backend.memory()?.is_some() { 64 } else { 6 })
}

pub(crate) enum Opened {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

/// Evaluates `$body` with whichever back end was opened.
macro_rules! on_device {
    ($opened:expr, |$backend:ident| $body:expr) => {
        match $opened {
            $crate::devices::Opened::Cpu($backend) => $body,
            $crate::devices::Opened::Cuda(cuda) => {
                let $backend = *cuda;
                $body
            }
        }
    };
}
pub(crate) use on_device;

/// `auto` takes the CPU where there is no GPU. A GPU that is there but cannot be used is an error,
/// because serving a hundred times slower than expected is no kindness.
pub(crate) fn open(options: &EngineOptions) -> Result<Opened, LoadError> {
    let wants_cpu = options.device == Device::Cpu
        || (options.device == Device::Auto && options.cpu_kernels.is_some());
    if !wants_cpu {
        match Cuda::open(CudaOptions {
            dtype: options.dtype.fixed(),
        }) {
            Ok(_) if options.cpu_kernels.is_some() => {
                return Err(LoadError::Mismatch(
                    "--cpu-kernels has no effect with --device cuda; drop one of them".into(),
                ));
            }
            Ok(cuda) => return Ok(Opened::Cuda(Box::new(cuda))),
            Err(KernelError::NoDevice(_)) if options.device == Device::Auto => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    if options.dtype.fixed() == Some(loraloom_kernels::Dtype::F16) {
        return Err(LoadError::Mismatch(
            "the CPU computes in bfloat16; use --dtype auto, or --device cuda for float16".into(),
        ));
    }
    Ok(Opened::Cpu(Cpu::new(
        options.cpu_kernels.unwrap_or_else(CpuKernels::best),
        options.threads(),
    )?))
}

pub(crate) fn start(base: BaseModel, options: &EngineOptions) -> Result<Engine, LoadError> {
    match open(options)? {
        Opened::Cpu(cpu) => start_on_host(cpu, base, options),
        Opened::Cuda(cuda) => start_on_gpu(*cuda, base, options),
    }
}

pub(crate) fn start_on_host<B: Backend>(
    backend: B,
    base: BaseModel,
    options: &EngineOptions,
) -> Result<Engine, LoadError> {
    let pools = Pools::on_host(base.layout.weight_bytes(Shard::WHOLE), options)?;
    let context = sizing::context(&base.config, pools.kv_bytes, options)?;
    let limits = sizing::step_limits(options, CPU_PROMPT_ROWS, context)?;
    let backend = Arc::new(backend);
    let decoder = load_decoder(&backend, &base, limits, options)?;
    Engine::start(backend, base, decoder, limits, pools, options)
}

fn start_on_gpu(cuda: Cuda, base: BaseModel, options: &EngineOptions) -> Result<Engine, LoadError> {
    let model = &base.config;
    if model.architecture.overflows_f16 && cuda.dtype() == loraloom_kernels::Dtype::F16 {
        return Err(LoadError::Mismatch(format!(
            "{}'s activations overflow float16; use --dtype bfloat16, which needs an Ampere or later GPU, or --device cpu",
            model.architecture.class
        )));
    }
    let cuda = Arc::new(cuda);
    let fit = |memory, taken| fit_on_gpu(memory, taken, model, &base.layout, options);
    // A model that cannot fit is refused before any weight is loaded.
    let before = gpu_memory(&cuda, options)?;
    let (_, limits) = fit(before, 0)?;
    let mut decoder = load_decoder(&cuda, &base, limits, options)?;
    let free = free_once_warm(&cuda, &mut decoder, model, limits, options)?;
    let (pools, limits) = fit(before, before.free.saturating_sub(free))?;
    cuda.set_adapter_memory(pools.adapter_bytes.unwrap_or(0))?;
    Engine::start(cuda, base, decoder, limits, pools, options)
}

fn gpu_memory(cuda: &Cuda, options: &EngineOptions) -> Result<DeviceMemory, KernelError> {
    let memory = cuda.memory()?.expect("a GPU has memory of its own");
    Ok(sizing::for_models(memory, options))
}

/// The free memory once steps have run. The driver and cuBLASLt take theirs at first use, in
/// amounts that they do not tell. Our own buffers are made for the largest step, whatever runs.
fn free_once_warm(
    cuda: &Cuda,
    decoder: &mut Decoder<Cuda>,
    model: &ModelConfig,
    limits: StepLimits,
    options: &EngineOptions,
) -> Result<usize, KernelError> {
    let rows = PROFILED_ROWS.min(limits.rows).min(limits.context);
    let (shape, pages) = (model.kv_shape(), rows.div_ceil(PAGE_TOKENS));
    let mut pool = cuda.new_kv_pool(shape, pages)?;
    decoder.try_out(&mut pool, 0, rows)?;
    // Few rows get other kernels. A single one would be a decode, whose graph must not name this pool.
    if rows > 2 {
        decoder.try_out(&mut pool, 0, 2)?;
    }
    Ok(gpu_memory(cuda, options)?.free + pages * shape.page_bytes())
}

/// `taken` is what the model was seen to take of `memory`. Its own sizes are a lower bound on that.
fn fit_on_gpu(
    memory: DeviceMemory,
    taken: usize,
    model: &ModelConfig,
    layout: &Layout,
    options: &EngineOptions,
) -> Result<(Pools, StepLimits), LoadError> {
    let limits = sizing::step_limits(options, GPU_PROMPT_ROWS, model.context)?;
    let weights = layout.weight_bytes(Shard::WHOLE);
    let scratch: usize = layout.formats().into_iter().map(Cuda::scratch_bytes).sum();
    let buffers = (layout.buffer_bytes(limits) + scratch).max(taken.saturating_sub(weights));
    let pools = Pools::on_gpu(memory, weights, buffers, options)?;
    let context = sizing::context(model, pools.kv_bytes, options)?;
    Ok((pools, StepLimits { context, ..limits }))
}

fn load_decoder<B: Backend>(
    backend: &Arc<B>,
    base: &BaseModel,
    limits: StepLimits,
    options: &EngineOptions,
) -> Result<Decoder<B>, LoadError> {
    let (backend, threads) = (Arc::clone(backend), options.threads());
    Decoder::load(
        backend,
        &base.config,
        &base.layout,
        &*base.tensors,
        limits,
        threads,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Quantization;

    #[test]
    fn llama_3_8b_fits_a_t4_only_in_int8() {
        let config = json!({
            "model_type": "llama", "vocab_size": 128_256, "hidden_size": 4096,
            "intermediate_size": 14_336, "num_hidden_layers": 32, "num_attention_heads": 32,
            "num_key_value_heads": 8, "max_position_embeddings": 131_072,
        });
        let model = ModelConfig::parse(serde_json::from_value(config).unwrap()).unwrap();
        // Error correction and the driver take the rest of its 16 GB.
        let (free, total) = (14_700 << 20, 14_900 << 20);
        let fit = |quantize| {
            let options = EngineOptions {
                quantize,
                ..EngineOptions::default()
            };
            fit_on_gpu(
                DeviceMemory {
                    free,
                    total,
                    is_unified: false,
                },
                0,
                &model,
                &Layout::new(&model, quantize),
                &options,
            )
        };
        let refusal = fit(None).err().unwrap().to_string();
        assert!(refusal.contains("15.0 GiB for weights"), "{refusal}");
        assert!(refusal.contains("--quantize int8"), "{refusal}");

        let (pools, limits) = fit(Some(Quantization::Int8)).unwrap();
        assert_eq!(limits.context / 1000, 30);
        // A rank-16 adapter on every projection takes 80 MiB.
        assert_eq!(pools.adapter_bytes.unwrap() / (80 << 20), 15);
    }
}
