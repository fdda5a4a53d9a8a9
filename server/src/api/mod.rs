//! The HTTP floor: the port, extractors, each dialect, the admin routes, the console and the API
//! description. It knows no SQL, and no dialect knows another.

pub(crate) mod admin;
pub(crate) mod apidoc;
pub(crate) mod app;
mod auth;
pub(crate) mod console;
pub(crate) mod error;
pub(crate) mod http;
pub(crate) mod inference;
pub(crate) mod lorax;
pub(crate) mod openai;
pub(crate) mod router;
pub(crate) mod tokenize;
pub(crate) mod vllm;
