//! The layers that decide who may call an admin route.

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;

use crate::app::App;
use crate::auth::{Access, Caller};
use crate::http::{ApiError, Path};
use crate::registry::{Scope, Tenant};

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
            true => scope.check_adapter(name),
            false => scope.check_adapter_change(name),
        },
        (route, Some(name)) if route.starts_with("deployments/{name}") => match is_read {
            true => scope.check_deployment(name),
            false => scope.check_deployment_change(name),
        },
        // Their handlers leave out what lies beyond the scope.
        ("adapters" | "deployments" | "keys" | "keys/{id}" | "preview", _) => Ok(()),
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
