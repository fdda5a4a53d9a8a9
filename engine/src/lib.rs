//! Loraloom's engine: models, adapters, the scheduler and the KV cache.
//!
//! [`Engine`] turns token ids into token ids.
//!
//! Invariants:
//! - This crate knows nothing of text, HTTP, SQL or keys.
//! - One thread owns the scheduler, the KV pages and the device. Loading never runs on it.
//! - The crate is internal to Loraloom: its items carry no promise of stability.

mod adapter;
mod devices;
pub mod diagnostics;
mod engine;
mod events;
mod files;
mod grammar;
mod model;
mod options;
mod request;
mod sampling;
mod scheduler;
mod sizing;
mod token_rules;
mod worker;

pub use adapter::{
    Adapter, AdapterError, Elementwise, MergeMember, MergeMethod, Pruning, SignElection,
};
pub use engine::{Engine, ModelInfo};
pub use events::{Finish, Logprobs, Token, TokenEvent, TokenStream};
pub use files::{FileError, excerpt, not_json, read_json, read_text, type_fault};
pub use grammar::GrammarMatcher;
pub use loraloom_kernels::CpuKernels;
pub use model::{CheckpointError, ConfigError, LoadError};
pub use options::{Device, EngineOptions, ModelDtype, Quantization, Sharing};
pub use request::{InvalidValue, MAX_LOGPROBS, Request, Share, SubmitError, check_ids};
pub use sampling::Sampling;
pub use sizing::host_memory;
pub use token_rules::TokenRules;
pub use worker::{BACKLOG, QueueSlot, Stats, TenantStats};
