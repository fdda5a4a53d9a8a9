//! LoRAX's routes, which are also Predibase's.
//!
//! Like the OpenAI ones, they only translate to and from [`crate::services::generation`]. They fail with an
//! ordinary [`crate::api::http::ApiError`], which [`error_bodies`] rewrites.

mod adapters;
mod bodies;
mod errors;
mod generate;
mod health;
mod info;
mod merges;
mod parameters;
mod reply;
mod tokenize;

use utoipa_axum::routes;

use crate::api::apidoc::Routes;

pub(crate) use adapters::resolve_model;
pub(crate) use bodies::{AdapterOptions, TokenizeInputs};
pub(crate) use errors::{LoraxError, error_bodies};
pub(crate) use tokenize::{Piece, tokenize};

pub(crate) const DEPLOYMENT_URL: &str = "/{tenant}/deployments/v2/llms/{deployment}";

/// Those that are both at the root and under a deployment's URL. `/tokenize` is shared with vLLM.
pub(crate) fn routes() -> Routes {
    root()
        .routes(routes!(generate::whole))
        .routes(routes!(generate::streamed))
        .routes(routes!(info::info))
        .routes(routes!(health::ping, health::ping_by_post))
}

/// Those that [`routes`] lacks under a deployment's URL. The root's `/health` needs no key.
pub(crate) fn deployment_routes() -> Routes {
    let health = Routes::default().routes(routes!(health::health));
    Routes::default()
        .nest(&format!("{DEPLOYMENT_URL}/"), root())
        .nest(DEPLOYMENT_URL, health)
}

fn root() -> Routes {
    Routes::default().routes(routes!(generate::either, health::root))
}

/// Whether the route with this pattern is LoRAX's alone.
pub(crate) fn owns(pattern: &str) -> bool {
    matches!(
        pattern.strip_prefix(DEPLOYMENT_URL).unwrap_or(pattern),
        "" | "/" | "/generate" | "/generate_stream" | "/info" | "/ping" | "/health"
    )
}
