//! Opens the back end that the options ask for. No other module of the engine names one, apart
//! from `selftest`, which compares it with the reference.

use loraloom_kernels::{Cpu, CpuKernels, Cuda, CudaOptions, Dtype, KernelError};

use crate::{Device, EngineOptions, StartError};

pub(crate) enum AnyBackend {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

/// Opens a back end by `$options`, and evaluates `$body`, which is generic over its type.
macro_rules! with_backend {
    ($options:expr, |$backend:ident| $body:expr) => {
        match $crate::devices::open($options)? {
            $crate::devices::AnyBackend::Cpu($backend) => $body,
            $crate::devices::AnyBackend::Cuda(cuda) => {
                let $backend = *cuda;
                $body
            }
        }
    };
}
pub(crate) use with_backend;

/// `auto` takes the CPU where there is no GPU. A GPU that is there but cannot be used is an error,
/// because the CPU would serve a hundred times slower than the operator expects.
pub(crate) fn open(options: &EngineOptions) -> Result<AnyBackend, StartError> {
    let dtype = options.dtype.fixed();
    let wants_cpu = options.device == Device::Cpu
        || (options.device == Device::Auto && options.cpu_kernels.is_some());
    if !wants_cpu {
        match Cuda::open(CudaOptions { dtype }) {
            Ok(_) if options.cpu_kernels.is_some() => return Err(StartError::CpuKernelsOnGpu),
            Ok(cuda) => return Ok(AnyBackend::Cuda(Box::new(cuda))),
            Err(KernelError::NoDevice(_)) if options.device == Device::Auto => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    if dtype == Some(Dtype::F16) {
        return Err(StartError::Float16OnCpu);
    }
    let kernels = options.cpu_kernels.unwrap_or_else(CpuKernels::best);
    Ok(AnyBackend::Cpu(Cpu::new(kernels, options.threads())?))
}
