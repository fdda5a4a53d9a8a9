//! The reference workloads, and a way to run them on an engine with no server in front.

use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{DiagnosticError, Roofline, random_model, read_to_end};
use crate::model::{Layout, Stack};
use crate::{Engine, Request, Sampling};

pub const PROMPT_TOKENS: usize = 128;
pub const OUTPUT_TOKENS: usize = 64;
pub const LONG_PROMPT_TOKENS: usize = 4096;
pub const ADAPTERS: usize = 32;
const RANK: usize = 16;
/// Passes that warm a GPU up, and passes that count. The first ones record graphs and load
/// cuBLASLt's kernels, which would slow whichever workload came first and flatter the others.
const GPU_PASSES: (usize, usize) = (3, 3);

/// Each adapter generates this many before the clock starts.
pub(super) const WARM_UP_TOKENS: usize = 4;

/// How much each of a workload's clients asks for. The default is the reference load.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub prompt_tokens: usize,
    pub output_tokens: usize,
    /// The requests that each client sends, in place of the workload's own number.
    pub rounds: Option<usize>,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            prompt_tokens: PROMPT_TOKENS,
            output_tokens: OUTPUT_TOKENS,
            rounds: None,
        }
    }
}

/// Who sends requests, and to which adapters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// One client, on one adapter.
    Single,
    /// 32 clients, on the base model.
    Base,
    /// 32 clients, on one adapter.
    Identical,
    /// 32 clients; each adapter is half as popular again as the next.
    Skewed,
    /// 32 clients, on an adapter each.
    Distinct,
}

impl Workload {
    pub const ALL: [Self; 5] = [
        Self::Single,
        Self::Base,
        Self::Identical,
        Self::Skewed,
        Self::Distinct,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Base => "base",
            Self::Identical => "identical",
            Self::Skewed => "skewed",
            Self::Distinct => "distinct",
        }
    }

    pub fn clients(self) -> usize {
        if self == Self::Single { 1 } else { ADAPTERS }
    }

    /// Each request's adapter, or `None` for the base model.
    pub fn requests(self, rounds: Option<usize>) -> Vec<Option<usize>> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let adapter = |request: usize| match self {
            Self::Base => None,
            Self::Single | Self::Identical => Some(0),
            Self::Skewed => (0..ADAPTERS)
                .find(|_| random.random_ratio(1, 3))
                .or(Some(0)),
            Self::Distinct => Some(request % ADAPTERS),
        };
        let rounds = rounds.unwrap_or(if self == Self::Single { 6 } else { 2 });
        (0..rounds * self.clients()).map(adapter).collect()
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL
            .into_iter()
            .find(|workload| workload.name() == name);
        found.ok_or_else(|| format!("use any of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// In output tokens a second.
#[derive(Debug, Clone)]
pub struct Throughput {
    pub workload: Workload,
    pub measured: f64,
    /// What perfect kernels would reach, where the device's arithmetic peak is known.
    pub limit: Option<f64>,
}

pub(super) fn run(
    engine: &Engine,
    workloads: &[Workload],
    load: Load,
    roofline: Option<Roofline>,
    has_own_memory: bool,
    mut report: impl FnMut(Throughput),
) -> Result<(), DiagnosticError> {
    let base = &engine.adapters.base;
    let weights = random_model::adapter_weights(base, RANK);
    let called = workloads
        .iter()
        .flat_map(|workload| workload.requests(load.rounds));
    let count = called.flatten().max().map_or(1, |last| last + 1);
    let adapters = (0..count)
        .map(|_| random_model::adapter(engine, &weights))
        .collect::<Result<Vec<_>, _>>()?;
    let generate = |adapter: Option<usize>, prompt: usize, max_tokens: usize| {
        let stream = engine
            .submit(Request {
                adapter: adapter.map(|adapter| adapters[adapter].clone()),
                prompt: (0..prompt)
                    .map(|_| rand::random_range(0..engine.info().vocab_size as u32))
                    .collect(),
                max_tokens,
                sampling: Sampling {
                    temperature: 0.0,
                    ..Sampling::default()
                },
                ..Request::default()
            })
            .map_err(DiagnosticError::Refused)?;
        read_to_end(stream).map(drop)
    };
    // Warming up brings every adapter onto the device.
    run_clients(count, count, |adapter| {
        generate(Some(adapter), 1, WARM_UP_TOKENS)
    })?;
    for &workload in workloads {
        let requests = workload.requests(load.rounds);
        let pass = |_| {
            let start = Instant::now();
            run_clients(workload.clients(), requests.len(), |request| {
                generate(requests[request], load.prompt_tokens, load.output_tokens)
            })?;
            Ok((requests.len() * load.output_tokens) as f64 / start.elapsed().as_secs_f64())
        };
        let (warm_ups, timed) = if has_own_memory { GPU_PASSES } else { (0, 1) };
        let passes = (0..warm_ups + timed).map(pass);
        let mut rates = passes.collect::<Result<Vec<_>, DiagnosticError>>()?;
        rates[warm_ups..].sort_by(f64::total_cmp);
        let measured = rates[warm_ups + timed / 2];
        report(Throughput {
            workload,
            measured,
            limit: roofline.as_ref().map(|limits| match workload {
                Workload::Single => limits.single,
                _ => limits.batched,
            }),
        });
    }
    Ok(())
}

/// Each client takes the next request as soon as its last one has ended.
fn run_clients(
    clients: usize,
    requests: usize,
    send: impl Fn(usize) -> Result<(), DiagnosticError> + Sync,
) -> Result<(), DiagnosticError> {
    let next = AtomicUsize::new(0);
    let client = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&request| request < requests)
            .try_for_each(&send)
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        clients.into_iter().try_for_each(|client| {
            client
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

/// Of one adapter, counting as many of each stack's matrices as `matrices` says.
pub(super) fn adapter_parameters(layout: &Layout, matrices: impl Fn(&Stack) -> usize) -> usize {
    let linears = layout.layer_linears().iter();
    let linears = linears.map(|linear| linear.modules.len() * linear.inputs + linear.outputs());
    let stacks = (layout.stacks.iter())
        .map(|stack| matrices(stack) * (stack.shape.inputs + stack.shape.outputs));
    RANK * linears.chain(stacks).sum::<usize>()
}
