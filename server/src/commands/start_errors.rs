//! Words the engine's start-up errors in terms of the flags that would fix them.

use loraloom_engine::{GpuShortfall, MAX_STEP_SIZE, StartError};

pub(super) fn explain(error: &StartError) -> String {
    match *error {
        StartError::CpuKernelsOnGpu => {
            "--cpu-kernels has no effect with --device cuda; drop one of them".into()
        }
        StartError::Float16OnCpu => {
            format!("{error}; use --dtype auto, or --device cuda for float16")
        }
        StartError::OverflowsFloat16 { .. } => format!(
            "{error}; use --dtype bfloat16, which needs an Ampere or later GPU, or --device cpu"
        ),
        StartError::GpuMemoryUtilization(share) => {
            format!("--gpu-memory-utilization must be above 0 and at most 1, but is {share}")
        }
        StartError::MaxNumSeqs(count) => {
            format!("--max-num-seqs must be from 1 to {MAX_STEP_SIZE}, but is {count}")
        }
        StartError::MaxNumBatchedTokens(count) => {
            format!("--max-num-batched-tokens must be from 1 to {MAX_STEP_SIZE}, but is {count}")
        }
        StartError::MaxModelLen { asked, limit } => format!(
            "--max-model-len is {asked}, but must be from 1 to this model's context of {limit} tokens"
        ),
        StartError::KvPoolTooSmall { .. } => format!(
            "{error}; raise --kv-memory (on a GPU, --gpu-memory-utilization) or lower --max-model-len"
        ),
        StartError::HostMemory { is_quantized, .. } => {
            format!(
                "{error}; use a larger machine, or {}",
                smaller_weights(is_quantized)
            )
        }
        StartError::GpuMemory(ref shortfall) => format!("{error}{}", gpu_advice(shortfall)),
        StartError::TensorParallelSize { asked, limit } => {
            format!("--tensor-parallel-size must be from 1 to {limit}, but is {asked}")
        }
        StartError::ShardsOfSeveralModels => format!(
            "{error}; drop --tensor-parallel-size, or run a server for each model on GPUs of its own"
        ),
        StartError::Model(_) | StartError::Device(_) | StartError::Thread(_) => error.to_string(),
    }
}

fn gpu_advice(shortfall: &GpuShortfall) -> String {
    let GpuShortfall {
        fixed_pools,
        allowed,
        free,
        total,
        utilization,
        ..
    } = shortfall;
    let pools = match fixed_pools.as_u64() {
        0 => String::new(),
        _ => {
            format!(", beside the {fixed_pools} that --kv-memory and --gpu-adapter-memory ask for")
        }
    };
    let unified = match shortfall.is_unified {
        true => "lower --adapter-memory, which comes out of the same memory, ",
        false => "",
    };
    format!(
        "{pools}, but may use only {allowed} ({free} of {total} are free, and \
         --gpu-memory-utilization is {utilization}); raise that share, {unified}free the GPU, or use {}",
        smaller_weights(shortfall.is_quantized)
    )
}

fn smaller_weights(is_quantized: bool) -> &'static str {
    match is_quantized {
        false => "--quantize int8 or a smaller model",
        true => "a smaller model",
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;

    use super::*;

    #[test]
    fn each_refusal_names_the_flag_that_fixes_it() {
        let size = ByteSize::gib(15);
        let shortfall = GpuShortfall {
            weights: size,
            working: size,
            fixed_pools: ByteSize(0),
            allowed: size,
            free: size,
            total: size,
            utilization: 0.9,
            is_unified: false,
            is_quantized: false,
        };
        let small_pool = StartError::KvPoolTooSmall {
            context: 200,
            needed: size,
            pool: size,
        };
        for (error, flag) in [
            (small_pool, "--kv-memory"),
            (
                StartError::MaxModelLen { asked: 9, limit: 8 },
                "--max-model-len",
            ),
            (StartError::MaxNumSeqs(0), "--max-num-seqs"),
            (StartError::GpuMemory(shortfall), "--quantize int8"),
        ] {
            assert!(explain(&error).contains(flag) && !error.to_string().contains("--"));
        }
    }
}
