//! The OpenAI routes, with vLLM's extensions.
//!
//! A route only translates: its body into a [`crate::services::generation::Plan`], and each [`crate::services::generation::Delta`]
//! into a choice. An unstreamed reply is the fold of the same deltas.

mod arguments;
mod bodies;
mod chat;
mod completions;
mod constraint;
mod logprobs;
mod messages;
mod models;
mod respond;
mod responses;
mod settings;
mod tokenize;
mod tools;
mod unsupported;

use utoipa_axum::routes;

use crate::api::apidoc::Routes;

pub(crate) use constraint::schema;
pub(crate) use logprobs::{floored, token_text};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(chat::serve))
        .routes(routes!(completions::serve))
        .routes(routes!(responses::serve))
        .routes(routes!(models::list))
        .routes(routes!(models::show))
        .routes(routes!(tokenize::serve))
}
