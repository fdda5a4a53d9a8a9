//! LoRAX's routes, which are also Predibase's.
//!
//! Handlers fail with an ordinary `ApiError`, to which the layer [`error_bodies`] gives LoRAX's
//! status and body.

mod errors;
mod generate;
mod health;
mod info;
mod reply;
mod request;
mod tokenize;

use utoipa_axum::routes;

pub(crate) use errors::{LoraxError, error_bodies, with_error_body};
pub(crate) use tokenize::{TokenSpan, TokenizeRequest};

use crate::api::app::Routes;
use crate::api::inference::describe_generation;

pub(crate) const DEPLOYMENT_URL: &str = "/{tenant}/deployments/v2/llms/{deployment}";

const NOT_LOADED: (&str, &str) = ("424", "An adapter cannot be imported or merged");
const OVERLOADED: (&str, &str) = ("429", "One of the tenant's limits, or a full queue");

/// The routes that are served both at the root and under a deployment's URL.
pub(crate) fn routes() -> Routes {
    let whole = Routes::default().routes(routes!(generate::generate));
    let streamed = Routes::default().routes(routes!(generate::generate_stream));
    root()
        .merge(describe_generation(whole, &[NOT_LOADED, OVERLOADED]))
        .merge(describe_generation(streamed, &[OVERLOADED]))
        .routes(routes!(info::info))
        .routes(routes!(health::ping, health::ping_by_post))
}

/// What a deployment's URL has besides: itself with a trailing slash, and `/health`. The root's
/// `/health` is the server's own, and needs no key.
pub(crate) fn deployment_routes() -> Routes {
    let health = Routes::default().routes(routes!(health::health));
    Routes::default()
        .nest(&format!("{DEPLOYMENT_URL}/"), root())
        .nest(DEPLOYMENT_URL, health)
}

fn root() -> Routes {
    let routes = Routes::default().routes(routes!(generate::generate_either_way, health::root));
    describe_generation(routes, &[NOT_LOADED, OVERLOADED])
}

/// Whether every error of the route with this pattern has LoRAX's body.
pub(crate) fn is_own_route(pattern: &str) -> bool {
    matches!(
        pattern.strip_prefix(DEPLOYMENT_URL).unwrap_or(pattern),
        "" | "/" | "/generate" | "/generate_stream" | "/info" | "/ping" | "/health"
    )
}
