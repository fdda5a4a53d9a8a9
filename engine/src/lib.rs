//! Loraloom's engine: models, adapters, turns, the scheduler and the KV cache.
//!
//! [`Engine`] turns token ids into token ids. The `turns` module turns conversations into prompts,
//! and token ids into text that ends where it should.
//!
//! Invariants:
//! - This crate knows nothing of HTTP, SQL or keys.
//! - One thread owns the scheduler, the KV pages and the device. Loading, templating and
//!   detokenising never run on it.
//! - The crate is internal to Loraloom: its items carry no promise of stability.

mod adapter;
mod devices;
pub mod diagnostics;
mod engine;
mod events;
mod files;
mod guide;
mod model;
mod options;
mod request;
mod sampling;
mod sandbox;
mod sandbox_jobs;
mod scheduler;
mod sizing;
mod token_rules;
pub mod turns;
mod worker;

pub use adapter::{
    Adapter, AdapterError, Elementwise, MergeMember, MergeMethod, Pruning, SignElection,
};
pub use engine::{Engine, ModelInfo};
pub use events::{Finish, Logprobs, Token, TokenEvent, TokenStream};
pub use files::{FileError, read_json, type_fault};
pub use guide::{Guide, Reserve};
pub use loraloom_kernels::CpuKernels;
pub use model::{CheckpointError, ConfigError, LoadError};
pub use options::{Device, EngineOptions, ModelDtype, Quantization, Sharing};
pub use request::{InvalidValue, MAX_LOGPROBS, Request, Share, SubmitError};
pub use sampling::Sampling;
pub use sizing::host_memory;
pub use token_rules::TokenRules;
pub use worker::{BACKLOG, Stats, TenantStats};
