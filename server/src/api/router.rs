//! Every route, and which of them need no key.

use std::sync::OnceLock;

use axum::Router;
use axum::extract::{DefaultBodyLimit, OriginalUri, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{from_fn, map_request, map_request_with_state};
use axum::response::IntoResponse;
use utoipa_axum::routes;

use crate::api::app::{App, Routes};
use crate::api::error::ApiError;
use crate::api::http::MAX_JSON_BYTES;
use crate::api::{admin, apidoc, auth, console, lorax, openai, tokenize, vllm};
use crate::services::context::RequestContext;
use crate::services::quota::Work;
use crate::stores::names::Quoted;

pub(crate) fn router(app: App) -> Router {
    let guarded = Router::from(guarded())
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_route)
        .layer(map_request_with_state(app.clone(), auth::authenticate));
    Router::from(open())
        .merge(console::routes())
        .merge(apidoc::page())
        .merge(guarded)
        .layer(map_request(console::redirect_browsers))
        .layer(from_fn(lorax::error_bodies))
        .layer(DefaultBodyLimit::max(MAX_JSON_BYTES))
        .with_state(app)
}

pub(crate) fn describe() -> String {
    apidoc::describe(open(), guarded())
}

fn open() -> Routes {
    Routes::default()
        .routes(routes!(health))
        .routes(routes!(ready))
        .routes(routes!(description))
}

fn guarded() -> Routes {
    let for_admin = Routes::default()
        .routes(routes!(metrics))
        .route_layer(map_request(auth::admin_only));
    let dialects = openai::routes()
        .routes(routes!(tokenize::tokenize))
        .merge(vllm::routes())
        .merge(lorax::routes());
    Routes::default()
        .merge(dialects.clone())
        .nest(lorax::DEPLOYMENT_URL, dialects)
        .merge(lorax::deployment_routes())
        .nest("/admin/v1", admin::routes())
        .merge(for_admin)
}

/// Check that the server is alive
///
/// It starts to listen only once it can generate, so this is 200 until an engine fails.
#[utoipa::path(
    get, path = "/health", operation_id = "check_liveness", tag = "Server",
    responses(
        (status = 200, description = "It can generate"),
        (status = 503, description = "It needs a restart"),
    ),
)]
async fn health(State(app): State<App>) -> Result<(), ApiError> {
    if app.bases.are_healthy() {
        return Ok(());
    }
    Err(loraloom_engine::SubmitError::Stopped.into())
}

/// Check that the server should get traffic
///
/// A replica that is stopping, or that alone has lost the database, should get none.
#[utoipa::path(
    get, path = "/ready", operation_id = "check_readiness", tag = "Server",
    responses(
        (status = 200, description = "It should"),
        (status = 503, description = "It should not"),
    ),
)]
async fn ready(State(app): State<App>) -> Result<(), ApiError> {
    app.server_quota.registry().check_grace()?;
    health(State(app)).await
}

/// Read this replica's metrics
#[utoipa::path(
    get, path = "/metrics", operation_id = "get_metrics", tag = "Server",
    responses(
        (status = 200, description = "In the OpenMetrics text format",
         content((String = "application/openmetrics-text"))),
    ),
)]
async fn metrics(
    State(app): State<App>,
    RequestContext { quota, .. }: RequestContext,
) -> Result<impl IntoResponse, ApiError> {
    let snapshot = app.metering.snapshot(&quota, &app.bases, &app.loader).await;
    let text = quota.spawn_blocking(Work::Replies, || snapshot.into_text());
    let text = text.await?.map_err(ApiError::internal)?;
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, content_type)], text))
}

/// Read this description
#[utoipa::path(
    get, path = "/openapi.json", operation_id = "get_openapi", tag = "Server",
    responses((status = 200, description = "An OpenAPI 3.1 document", body = Object)),
)]
async fn description() -> impl IntoResponse {
    static DOCUMENT: OnceLock<String> = OnceLock::new();
    let document = DOCUMENT.get_or_init(describe).as_str();
    ([(header::CONTENT_TYPE, "application/json")], document)
}

async fn no_such_route(OriginalUri(uri): OriginalUri) -> ApiError {
    ApiError::not_found(format!("there is no route {}", Quoted(uri.path())))
}

async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> ApiError {
    let message = format!("{} does not take {method}", Quoted(uri.path()));
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
