//! The layers that decide who may call an admin route, and with what.

use std::ops::Deref;

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::api::error::ApiError;
use crate::api::http::Path;
use crate::services::auth::Access;
use crate::services::context::RequestContext;
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Quoted};
use crate::stores::registry::{Editor, Registry, Scope, Tenant, Version};

/// The tenant in the path, which the caller may manage.
#[derive(Clone)]
pub(super) struct ManagedTenant {
    editor: Editor,
    /// The caller's. The admin key uses that of tenant `default`, whichever tenant it manages.
    pub(super) quota: Quota,
}

impl ManagedTenant {
    pub(super) fn registry(&self) -> &Registry {
        self.quota.registry()
    }

    pub(super) async fn version(&self, name: &AdapterRef) -> Result<(Version, Manifest), ApiError> {
        Ok(self.registry().require_version(self, name).await?)
    }
}

impl Deref for ManagedTenant {
    type Target = Editor;

    fn deref(&self) -> &Editor {
        &self.editor
    }
}

#[derive(Deserialize)]
pub(super) struct ManagedPath {
    tenant: String,
    name: Option<String>,
}

pub(super) async fn manage_tenant(
    RequestContext { caller, quota, .. }: RequestContext,
    route: MatchedPath,
    Path(path): Path<ManagedPath>,
    mut request: Request,
) -> Result<Request, ApiError> {
    caller.require_manage()?;
    let editor = match caller.access {
        Access::Admin => {
            let tenant = quota.registry().tenant(&path.tenant).await?;
            tenant.map(|tenant| caller.editor_of(tenant))
        }
        Access::Tenant(_) => (caller.tenant.name == path.tenant).then(|| caller.editor()),
    };
    let editor = editor.ok_or_else(|| Tenant::not_found(&path.tenant))?;
    let (name, is_read) = (path.name.as_deref(), request.method().is_safe());
    check_scope(&caller.scope, route.as_str(), name, is_read)?;
    request
        .extensions_mut()
        .insert(ManagedTenant { editor, quota });
    Ok(request)
}

/// A route that is not known here is closed to scoped keys, so a new route is closed until it is listed.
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
    context: RequestContext,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let handling = async { Ok(next.run(request).await) };
    context.quota.registry().unless_down(handling).await
}

/// Refuses a query, and a DELETE's body. Ignoring them would make `DELETE …/adapters/x?version=1`
/// delete every version.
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

/// Some clients cannot leave a body out, so an empty object or null passes.
pub(super) async fn refuse_body(request: Request) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    match to_bytes(body, 64).await.as_deref().map(<[u8]>::trim_ascii) {
        Ok(b"" | b"{}" | b"null") => Ok(Request::from_parts(parts, Body::empty())),
        _ => Err(ApiError::bad_request("this route takes no body; remove it")),
    }
}

/// Keeps a handler running after its client has left. Dropped, one that had just committed would not
/// update the caches, and one that had written blobs would leave them behind. A handler that should
/// give up asks the request's [`CancellationToken`].
pub(crate) async fn run_to_the_end(
    context: RequestContext,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let client_left = CancellationToken::new();
    let _cancel_on_drop = client_left.clone().drop_guard();
    request.extensions_mut().insert(client_left);
    let handler = async move {
        let _logged_on_drop = context;
        next.run(request).await
    };
    Ok(tokio::spawn(handler.in_current_span()).await?)
}
