//! The server's behaviour, through its real routes, on the tiny models in `tests/reference/tiny`.
//!
//! Tests that use the registry run on SQLite and, if `LORALOOM_TEST_POSTGRES_URL` is set, on
//! Postgres.

#[macro_use]
mod support;

mod access;
mod adapters;
mod apidoc;
mod check;
mod command_line;
mod console;
mod crash;
mod deployments;
mod diagnostics;
mod folders;
mod hub;
mod lorax;
mod metering;
mod openai;
mod port;
mod releases;
mod stores;
mod tenants;
mod torch_files;
mod unread;
mod uploads;
mod vllm;
