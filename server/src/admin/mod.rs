//! The admin API, under `/admin/v1`. Layers decide who may call what, not the handlers.

mod adapters;
mod aliases;
mod audit;
mod check;
mod deployments;
mod guards;
mod keys;
mod pins;
mod preview;
mod tagged;
mod tenants;
mod upload;
mod usage;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::Method;
use axum::middleware::{Next, from_fn, from_fn_with_state, map_request, map_request_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};

pub(crate) use guards::admin_only;
use guards::{manage_tenant, unless_database_is_down};

use crate::adapters::MAX_UPLOAD_BYTES;
use crate::app::App;
use crate::http::ApiError;
use crate::metering::Visit;
use crate::names::Quoted;
use crate::registry::Editor;

/// The tenant in the path, which [`manage_tenant`] has let the caller manage.
type Managed = axum::Extension<Editor>;

pub(crate) fn routes(app: &App) -> Router<App> {
    let rotate = post(keys::rotate_admin_key).route_layer(map_request(refuse_body));
    let for_admin = Router::new()
        .route("/tenants", post(tenants::create))
        .route(
            "/tenants/{tenant}",
            get(tenants::read)
                .patch(tenants::patch)
                .delete(tenants::delete),
        )
        .route("/admin-key/rotate", rotate)
        .route_layer(map_request(refuse_unread_input))
        .route("/tenants", get(tenants::list))
        .route("/audit", get(audit::list_all))
        .route_layer(map_request(admin_only));

    let upload = post(upload::upload).layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES as usize));
    let adapter = get(adapters::read)
        .patch(adapters::patch)
        .delete(adapters::delete);
    let version = get(adapters::read).delete(adapters::delete);
    let check = post(check::check).route_layer(map_request(refuse_body));
    let alias = get(aliases::read).put(aliases::put).delete(aliases::delete);
    let bodiless = |route: MethodRouter<App>| route.route_layer(map_request(refuse_body));
    let pin = get(pins::read).put(pins::put).delete(pins::delete);
    let deployment = get(deployments::read)
        .put(deployments::put)
        .delete(deployments::delete);
    let for_managers = Router::new()
        .route("/keys", post(keys::create))
        .route("/keys/{id}", get(keys::read).delete(keys::delete))
        .route("/adapters/{name}", adapter)
        .route("/adapters/{name}/versions/{version}", version)
        .route("/adapters/{name}/check", check.clone())
        .route("/adapters/{name}/versions/{version}/check", check)
        .route("/adapters/{name}/rollback", post(adapters::roll_back))
        .route("/adapters/{name}/aliases/{alias}", alias)
        .route(
            "/adapters/{name}/aliases/{alias}/rollback",
            bodiless(post(aliases::roll_back)),
        )
        .route("/adapters/{name}/pin", bodiless(pin))
        .route(
            "/adapters/{name}/versions/{version}/preload",
            bodiless(post(pins::preload)),
        )
        .route("/deployments/{name}", deployment)
        .route("/preview", post(preview::preview))
        .route_layer(map_request(refuse_unread_input))
        // Only the routes from here on take a query.
        .route("/keys", get(keys::list))
        .route("/audit", get(audit::list))
        .route("/adapters", get(adapters::list))
        .route(
            "/adapters/{name}/versions",
            upload.get(adapters::list_versions),
        )
        .route("/adapters/{name}/aliases", get(aliases::list))
        .route(
            "/adapters/{name}/aliases/{alias}/history",
            get(aliases::history),
        )
        .route("/deployments", get(deployments::list))
        .route("/usage", get(usage::read))
        .route_layer(map_request_with_state(app.clone(), manage_tenant));

    for_admin
        .nest("/tenants/{tenant}", for_managers)
        .route_layer(from_fn_with_state(app.clone(), unless_database_is_down))
        .route_layer(from_fn(run_to_the_end))
        .route(
            "/whoami",
            get(keys::whoami).route_layer(map_request(refuse_unread_input)),
        )
}

/// Ignoring it would make `DELETE …/adapters/x?version=1` delete every version.
async fn refuse_unread_input(request: Request) -> Result<Request, ApiError> {
    if let Some(query) = request.uri().query().filter(|query| !query.is_empty()) {
        let message = format!("this route takes no query; remove {}", Quoted(query));
        return Err(ApiError::bad_request(message));
    }
    match *request.method() {
        Method::DELETE => refuse_body(request).await,
        _ => Ok(request),
    }
}

/// Some clients cannot leave a body out, so one that says nothing passes.
async fn refuse_body(request: Request) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    match to_bytes(body, 64).await.as_deref().map(<[u8]>::trim_ascii) {
        Ok(b"" | b"{}" | b"null") => Ok(Request::from_parts(parts, Body::empty())),
        _ => Err(ApiError::bad_request("this route takes no body; remove it")),
    }
}

/// A handler is normally dropped when its client leaves. One that had just committed would then
/// tell the caches late, and one that had written blobs would leave them behind.
pub(crate) async fn run_to_the_end(request: Request, next: Next) -> Result<Response, ApiError> {
    Ok(tokio::spawn(Visit::carry(next.run(request))).await?)
}
