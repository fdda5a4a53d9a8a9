//! Loraloom's command line, HTTP routes, authentication and registry.
//!
//! Invariants:
//! - This crate knows nothing of tensors.
//! - A route needs a key unless `router` lists it as open.
//! - A route is in `/openapi.json`, unless it is one of the console's files.
//! - Every lookup takes the tenant, so another tenant's thing is the same 404 as a missing one.
//! - A version's blobs are on disk before its row commits, and a change is acknowledged only after
//!   its commit.
//! - The library exists for the binary and its tests: its items carry no promise of stability.

mod adapters;
mod admin;
mod apidoc;
mod app;
mod auth;
mod bases;
mod cli;
mod console;
mod digest;
mod events;
mod generation;
mod http;
mod hub;
mod logging;
mod lorax;
mod lru;
mod metering;
mod names;
mod openai;
mod registry;
mod router;
mod serving;
mod startup;
mod storage;
mod vllm;

pub use cli::{Cli, ServeArgs};
pub use hub::stay_offline;
pub use startup::Server;

/// The same cases in every run, unless `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
