//! The layer that authenticates a request, and the extractors for what it finds.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};

use super::app::App;
use super::error::ApiError;
use super::http::ConnectionId;
use crate::services::auth::Access;
use crate::services::context::RequestContext;
use crate::services::metering::RequestRecord;
use crate::services::models::Catalog;
use crate::stores::registry::Deployment;

/// Gives the request its [`RequestContext`].
pub(super) async fn authenticate(
    State(app): State<App>,
    Extension(record): Extension<Arc<RequestRecord>>,
    mut request: Request,
) -> Result<Request, ApiError> {
    let key = bearer_key(request.headers()).ok_or_else(|| {
        let message = "send a key in the header `Authorization: Bearer KEY`";
        ApiError::new(StatusCode::UNAUTHORIZED, message)
    })?;
    let caller = app.authenticator.authenticate(key, &record).await?;
    if let Some(connection) = ConnectionId::of(&request) {
        // The admin key has a share of its own, so tenant `default` cannot lock the operator out.
        connection.assign_to(match caller.access {
            Access::Admin => "admin",
            Access::Tenant(_) => &caller.tenant.id,
        })?;
    }
    request.extensions_mut().insert(RequestContext {
        quota: app.metering.quota_of(&caller.tenant),
        caller,
        record,
    });
    Ok(request)
}

fn bearer_key(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, key) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

pub(super) async fn admin_only(
    context: RequestContext,
    request: Request,
) -> Result<Request, ApiError> {
    context.caller.require_admin()?;
    Ok(request)
}

impl FromRequestParts<App> for Catalog {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let context = RequestContext::from_request_parts(parts, app).await?;
        let params = RawPathParams::from_request_parts(parts, app).await;
        let params = params.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        let param = |name| params.iter().find(|&(key, _)| key == name);
        let deployment = param("deployment").map(|(_, value)| value.to_owned());
        if param("tenant").is_some_and(|(_, tenant)| tenant != context.caller.tenant.name) {
            return Err(Deployment::not_found(&deployment.unwrap_or_default()).into());
        }
        Ok(app.models.catalog(context, deployment)?)
    }
}
