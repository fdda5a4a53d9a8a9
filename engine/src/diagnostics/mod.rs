//! Checks and benchmarks of a device that need no files and no network.

mod adapter_files;
mod error;
mod random_model;
mod roofline;
mod selftest;
mod serving;
mod sgmv;
mod shapes;
mod stored_formats;

pub use adapter_files::RandomAdapters;
pub use error::DiagnosticError;
pub use random_model::RandomModel;
pub use roofline::Roofline;
pub use selftest::{Finding, selftest};
pub use serving::{
    ADAPTERS, LONG_PROMPT_TOKENS, Load, OUTPUT_TOKENS, PROMPT_TOKENS, Throughput, Workload,
};
pub use sgmv::SgmvTiming;
pub use shapes::Shape;
pub use stored_formats::StoredFormat;

use std::path::Path;

use loraloom_kernels::{Backend, Peak};

use crate::devices::with_backend;
use crate::{Engine, EngineOptions, Logprobs, TokenEvent, TokenStream};
use serving::WARM_UP_TOKENS;

/// One result of [`benchmark`], reported as soon as it is known.
#[derive(Debug, Clone)]
pub enum Measurement {
    Device { name: String, peak: Peak },
    Roofline(Roofline),
    Sgmv(SgmvTiming),
    Serving(Throughput),
}

/// The device's name and peak rates, which take about a second, and what they allow `model`.
pub fn limits(
    options: &EngineOptions,
    model: Option<&Path>,
    mut report: impl FnMut(Measurement),
) -> Result<(), DiagnosticError> {
    let (name, peak) = with_backend!(options, |backend| (
        backend.describe(),
        backend.measure_peak()?
    ));
    report(Measurement::Device { name, peak });
    if let Some(folder) = model {
        let base = crate::engine::open(folder, options)?;
        let roofline = Roofline::new(&base, options.kv_cache_dtype, Load::default(), peak)?;
        report(Measurement::Roofline(
            roofline.ok_or(DiagnosticError::NoRoofline)?,
        ));
    }
    Ok(())
}

/// Times SGMV against the device's memory bandwidth, then serves `workloads` on `model`.
pub fn benchmark(
    options: &EngineOptions,
    model: RandomModel,
    workloads: &[Workload],
    load: Load,
    mut report: impl FnMut(Measurement),
) -> Result<(), DiagnosticError> {
    let base = model.open(options.quantize)?;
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
    let adapter_bytes = ADAPTERS
        * (2 * serving::adapter_parameters(&base.layout, |stack| stack.shape.count) * 9 / 8
            + (1 << 16));
    let options = EngineOptions {
        max_model_len: Some(load.prompt_tokens + load.output_tokens.max(WARM_UP_TOKENS)),
        gpu_adapter_memory: options.gpu_adapter_memory.or(Some(adapter_bytes)),
        ..options.clone()
    };
    let roofline = Roofline::new(&base, options.kv_cache_dtype, load, peak)?;
    let engine = Engine::start(base, &options)?;
    let served = serving::run(
        &engine,
        workloads,
        load,
        roofline,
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
