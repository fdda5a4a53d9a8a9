//! The layers that decide who may call an admin route, and with what.

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::api::app::App;
use crate::api::http::{ApiError, Path};
use crate::services::auth::{Access, Caller};
use crate::services::metering::Visit;
use crate::stores::names::Quoted;
use crate::stores::registry::{Scope, Tenant};

pub(crate) async fn admin_only(caller: Caller, request: Request) -> Result<Request, ApiError> {
    match caller.access {
        Access::Admin => Ok(request),
        Access::Tenant(_) => Err(ApiError::forbidden("this needs the admin key")),
    }
}

#[derive(Deserialize)]
pub(super) struct ManagedPath {
    tenant: String,
    name: Option<String>,
}

pub(super) async fn manage_tenant(
    State(app): State<App>,
    caller: Caller,
    route: MatchedPath,
    Path(path): Path<ManagedPath>,
    mut request: Request,
) -> Result<Request, ApiError> {
    caller.require_manage()?;
    let editor = match caller.access {
        Access::Admin => (app.registry.tenant(&path.tenant).await?).map(|it| caller.editor_of(it)),
        Access::Tenant(_) => (caller.tenant.name == path.tenant).then(|| caller.editor()),
    };
    let editor = editor.ok_or_else(|| Tenant::not_found(&path.tenant))?;
    let (name, is_read) = (path.name.as_deref(), request.method().is_safe());
    check_scope(&caller.scope, route.as_str(), name, is_read)?;
    request.extensions_mut().insert(editor);
    Ok(request)
}

/// A route that is not known here is closed to scoped keys, so a new one cannot leak by neglect.
fn check_scope(
    scope: &Scope,
    route: &str,
    name: Option<&str>,
    is_read: bool,
) -> Result<(), ApiError> {
    let below_tenant = route.split_once("{tenant}/").map_or("", |(_, rest)| rest);
    match (below_tenant, name) {
        _ if scope.is_whole_tenant() => Ok(()),
        (route, Some(name)) if route.starts_with("adapters/{name}") => match is_read {
            true => Ok(scope.check_adapter(name)?),
            false => Ok(scope.check_adapter_change(name)?),
        },
        (route, Some(name)) if route.starts_with("deployments/{name}") => match is_read {
            true => Ok(scope.check_deployment(name)?),
            false => Ok(scope.check_deployment_change(name)?),
        },
        // Their handlers leave out what lies beyond the scope.
        ("adapters" | "deployments" | "keys" | "keys/{id}" | "pins" | "preview", _) => Ok(()),
        _ => Err(ApiError::forbidden(
            "this concerns the whole tenant, so it needs a key with no scope",
        )),
    }
}

pub(super) async fn unless_database_is_down(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let handling = async { Ok(next.run(request).await) };
    app.registry.unless_down(handling).await
}

/// Ignoring it would make `DELETE …/adapters/x?version=1` delete every version.
pub(super) async fn refuse_unread_input(request: Request) -> Result<Request, ApiError> {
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
pub(super) async fn refuse_body(request: Request) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    match to_bytes(body, 64).await.as_deref().map(<[u8]>::trim_ascii) {
        Ok(b"" | b"{}" | b"null") => Ok(Request::from_parts(parts, Body::empty())),
        _ => Err(ApiError::bad_request("this route takes no body; remove it")),
    }
}

/// A handler is normally dropped when its client leaves. One that had just committed would then
/// tell the caches late, and one that had written blobs would leave them behind. A handler that
/// should give up asks the request's [`CancellationToken`].
pub(crate) async fn run_to_the_end(mut request: Request, next: Next) -> Result<Response, ApiError> {
    let client_left = CancellationToken::new();
    let _cancel_on_drop = client_left.clone().drop_guard();
    request.extensions_mut().insert(client_left);
    Ok(tokio::spawn(Visit::carry(next.run(request))).await?)
}
