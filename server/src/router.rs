//! Every route, and which of them need no key.

use axum::Router;
use axum::extract::{DefaultBodyLimit, OriginalUri, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{from_fn, map_request, map_request_with_state};
use axum::routing::get;

use crate::app::App;
use crate::http::{ApiError, MAX_JSON_BYTES, read_unread_body};
use crate::names::Quoted;
use crate::{admin, auth, console, lorax, metering, openai, vllm};

pub(crate) fn router(app: App) -> Router {
    let metrics = get(metering::metrics).route_layer(map_request(admin::admin_only));
    let dialects = openai::routes()
        .merge(vllm::routes())
        .merge(lorax::routes());
    let guarded = Router::new()
        .merge(dialects.clone())
        .nest(lorax::DEPLOYMENT_URL, dialects)
        .merge(lorax::deployment_routes())
        .nest("/admin/v1", admin::routes(&app))
        .route("/metrics", metrics)
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_route)
        .layer(map_request_with_state(app.clone(), auth::authenticate));
    let open = Router::new()
        .route("/health", get(health))
        .route("/ready", get(ready))
        .merge(console::routes());
    open.merge(guarded)
        .layer(map_request(console::lead_browsers))
        .layer(from_fn(lorax::error_bodies))
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .layer(map_request(read_unread_body))
        .with_state(app)
}

/// The server starts to listen only once it can generate, so this is 200 until the engine fails.
async fn health(State(app): State<App>) -> Result<(), ApiError> {
    if app.bases.are_healthy() {
        return Ok(());
    }
    Err(loraloom_engine::SubmitError::Stopped.into())
}

/// A replica that alone has lost the database should get no traffic, but needs no restart.
async fn ready(State(app): State<App>) -> Result<(), ApiError> {
    app.registry.check_grace()?;
    health(State(app)).await
}

async fn no_such_route(OriginalUri(uri): OriginalUri) -> ApiError {
    ApiError::not_found(format!("there is no route {}", Quoted(uri.path())))
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> ApiError {
    let message = format!("{} does not take {method}", Quoted(uri.path()));
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
