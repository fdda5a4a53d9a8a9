//! Loraloom's command line, HTTP routes, authentication and registry.
//!
//! The crate has four floors, and imports run down only: `commands`, `api`, `services`, `stores`.
//!
//! Invariants:
//! - This crate knows nothing of tensors.
//! - A route needs a key unless `api::router` lists it as open.
//! - A route is in `/openapi.json`, unless it is one of the console's files.
//! - Every lookup takes the tenant, so another tenant's thing is the same 404 as a missing one.
//! - A version's blobs are on disk before its row commits, and a change is acknowledged only after
//!   its commit.
//! - The library exists for the binary and its tests: its items carry no promise of stability.

mod api;
mod commands;
#[cfg(test)]
#[path = "../../tests/seeded.rs"]
mod seeded;
mod services;
mod stores;

pub use commands::{ServeArgs, Server, run};
#[cfg(test)]
use seeded::seeded;
