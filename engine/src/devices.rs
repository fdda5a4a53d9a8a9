//! Picks a device, and fits the model onto it.

use std::sync::Arc;

use loraloom_kernels::{Backend, Cpu, CpuKernels, Cuda, CudaOptions, KernelError, StepLimits};

use crate::adapter::BaseModel;
use crate::model::{Decoder, Weights};
use crate::sizing::{self, Pools};
use crate::{Device, Engine, EngineOptions, LoadError};

/// On the CPU a longer step gains little, and stalls every stream for longer.
const CPU_PROMPT_ROWS: usize = 128;
const GPU_PROMPT_ROWS: usize = 2048;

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
    let pools = Pools::on_host(
        base.description
            .weight_bytes(&base.layout, options.quantize),
        options,
    )?;
    let context = sizing::context(&base.description, pools.kv_bytes, options)?;
    let limits = sizing::step_limits(options, CPU_PROMPT_ROWS, context)?;
    let backend = Arc::new(backend);
    let decoder = load_decoder(&backend, &base, limits, options)?;
    Engine::start(backend, base, decoder, limits, pools, options)
}

fn start_on_gpu(cuda: Cuda, base: BaseModel, options: &EngineOptions) -> Result<Engine, LoadError> {
    let model = &base.description;
    if model.family.overflows_f16 && cuda.dtype() == loraloom_kernels::Dtype::F16 {
        return Err(LoadError::Mismatch(format!(
            "{}'s activations overflow float16; use --dtype bfloat16, which needs an Ampere or later GPU, or --device cpu",
            model.architecture
        )));
    }
    let limits = sizing::step_limits(options, GPU_PROMPT_ROWS, model.context)?;
    let memory = cuda.memory()?.expect("a GPU has memory of its own");
    let pools = Pools::on_gpu(
        memory,
        model.weight_bytes(&base.layout, options.quantize),
        model.buffer_bytes(limits),
        options,
    )?;
    let limits = StepLimits {
        context: sizing::context(model, pools.kv_bytes, options)?,
        ..limits
    };
    cuda.set_adapter_memory(pools.adapter_bytes.unwrap_or(0))?;
    let cuda = Arc::new(cuda);
    let decoder = load_decoder(&cuda, &base, limits, options)?;
    Engine::start(cuda, base, decoder, limits, pools, options)
}

fn load_decoder<B: Backend>(
    backend: &Arc<B>,
    base: &BaseModel,
    limits: StepLimits,
    options: &EngineOptions,
) -> Result<Decoder<B>, LoadError> {
    let weights = Weights::load(
        &**backend,
        &base.description,
        &base.layout,
        &*base.tensors,
        options,
    )?;
    Ok(Decoder::new(
        Arc::clone(backend),
        base.description.clone(),
        weights,
        limits,
    )?)
}
