//! The flags that choose a device, for every command that runs a model.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use loraloom_engine::{CpuKernels, Device, EngineOptions, ModelDtype, Quantization};

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub(crate) struct DeviceArgs {
    /// Where the model runs: auto, cpu or cuda
    #[arg(long, env = "LORALOOM_DEVICE", default_value_t)]
    device: Device,

    /// auto, bfloat16 or float16; auto is bfloat16 wherever the device has it
    #[arg(long, env = "LORALOOM_DTYPE", default_value = "auto")]
    dtype: ModelDtype,

    /// int8 halves the base model's memory, for a small loss of accuracy; adapters stay in 16 bits
    #[arg(long, env = "LORALOOM_QUANTIZE", value_name = "FORMAT")]
    quantize: Option<Quantization>,

    /// The share of a GPU's memory for weights, adapters and the KV cache together
    #[arg(long, env = "LORALOOM_GPU_MEMORY_UTILIZATION", value_name = "SHARE")]
    #[arg(default_value_t = EngineOptions::default().gpu_memory_utilization)]
    gpu_memory_utilization: f64,

    /// GPU memory for the adapters in use [default: a quarter of what the weights leave]
    #[arg(long, env = "LORALOOM_GPU_ADAPTER_MEMORY", value_name = "SIZE")]
    gpu_adapter_memory: Option<ByteSize>,

    /// The CPU back end's kernels, such as avx2 [default: the fastest that this CPU can run]
    #[arg(long, env = "LORALOOM_CPU_KERNELS", value_name = "NAME")]
    cpu_kernels: Option<CpuKernels>,

    /// Threads for the CPU back end [default: the cores that this process may use]
    #[arg(long, env = "LORALOOM_THREADS", value_name = "COUNT")]
    threads: Option<NonZeroUsize>,
}

impl DeviceArgs {
    pub(crate) fn engine_options(&self) -> EngineOptions {
        EngineOptions {
            device: self.device,
            dtype: self.dtype,
            quantize: self.quantize,
            gpu_memory_utilization: self.gpu_memory_utilization,
            gpu_adapter_memory: self.gpu_adapter_memory.map(|size| size.as_u64() as usize),
            cpu_kernels: self.cpu_kernels,
            threads: self.threads.map(usize::from),
            ..EngineOptions::default()
        }
    }
}
