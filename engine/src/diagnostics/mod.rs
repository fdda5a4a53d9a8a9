//! Checks and benchmarks of a device that need no files and no network.

mod adapter_files;
mod error;
mod random_model;
mod selftest;
mod serving;
mod sgmv;

pub use adapter_files::RandomAdapters;
pub use error::DiagnosticError;
pub use random_model::Shape;
pub use selftest::{Finding, selftest};
pub use serving::{ADAPTERS, OUTPUT_TOKENS, PROMPT_TOKENS, Throughput, Workload};
pub use sgmv::SgmvTiming;

use loraloom_kernels::{Backend, Peak};

use crate::devices::with_backend;
use crate::{Engine, EngineOptions, Logprobs, TokenEvent, TokenStream};

/// One result of [`benchmark`], reported as soon as it is known.
#[derive(Debug, Clone)]
pub enum Measurement {
    Device { name: String, peak: Peak },
    Sgmv(SgmvTiming),
    Serving(Throughput),
}

/// The device's name and its limits alone, which take about a second.
pub fn limits(options: &EngineOptions) -> Result<Measurement, DiagnosticError> {
    with_backend!(options, |backend| Ok(Measurement::Device {
        name: backend.describe(),
        peak: backend.measure_peak()?,
    }))
}

/// Times SGMV against the device's memory bandwidth, then serves `workloads` on a model of `shape`
/// with random weights. `layers` overrides the shape's depth.
pub fn benchmark(
    options: &EngineOptions,
    shape: Shape,
    layers: Option<usize>,
    workloads: &[Workload],
    mut report: impl FnMut(Measurement),
) -> Result<(), DiagnosticError> {
    let base = random_model::model(shape, layers, options.quantize)?;
    // The device is opened afresh for the model, so that the model gets all of its memory.
    let (peak, has_own_memory) = with_backend!(options, |backend| {
        let peak = backend.measure_peak()?;
        report(Measurement::Device {
            name: backend.describe(),
            peak,
        });
        sgmv::time_all(&backend, base.config.layers.len(), peak, |timing| {
            report(Measurement::Sgmv(timing))
        })?;
        (peak, backend.memory()?.is_some())
    });
    // Room for every adapter at once, with some to spare for their padding.
    let adapter_bytes = ADAPTERS * (2 * serving::adapter_parameters(&base) * 9 / 8 + (1 << 16));
    let options = EngineOptions {
        max_model_len: Some(PROMPT_TOKENS + OUTPUT_TOKENS),
        gpu_adapter_memory: options.gpu_adapter_memory.or(Some(adapter_bytes)),
        ..options.clone()
    };
    let engine = Engine::start(base, &options)?;
    // The limits are those of 16-bit weights, and would flatter any others.
    let flops = peak.flops.filter(|_| options.quantize.is_none());
    let served = serving::run(
        &engine,
        workloads,
        Peak { flops, ..peak },
        has_own_memory,
        |throughput| report(Measurement::Serving(throughput)),
    );
    engine.shut_down();
    served
}

/// Waits for a reply's end, and gives the log-probabilities that it was asked for, the prompt's
/// first.
fn read_to_end(mut stream: TokenStream) -> Result<Vec<Logprobs>, DiagnosticError> {
    let mut logprobs = Vec::new();
    while let Some(event) = stream.blocking_next() {
        match event {
            TokenEvent::Cached(_) => {}
            TokenEvent::PromptLogprobs(prompt) => logprobs.extend(prompt),
            TokenEvent::Token(token) => logprobs.extend(token.logprobs),
            TokenEvent::Unsampleable(cause) => return Err(DiagnosticError::Unsampleable(cause)),
            TokenEvent::Failed(cause) => return Err(DiagnosticError::Failed(cause)),
        }
    }
    Ok(logprobs)
}
