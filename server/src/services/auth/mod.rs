//! The layer that turns a bearer key or a JWT into a [`Caller`].

mod args;
mod caller;
mod claims;
mod first_key;
mod jwks;
mod jwt;
mod keys;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};

pub(crate) use args::AccessArgs;
pub(crate) use caller::{Access, Caller};
pub(crate) use first_key::AdminKey;
pub(crate) use keys::{Keys, new_key};

use crate::api::app::App;
use crate::api::http::{ApiError, Ticket};
use crate::services::metering::Visit;
use crate::stores::registry::{Blocked, now};

pub(crate) async fn authenticate(
    State(app): State<App>,
    mut request: Request,
) -> Result<Request, ApiError> {
    let key = bearer_key(request.headers())
        .ok_or_else(|| unauthorized("send a key in the header `Authorization: Bearer KEY`"))?;
    let mut caller = app.keys.caller(&app.registry, key).await?;
    app.metering.identify(&caller.tenant);
    if caller.expires_at.is_some_and(|end| end <= now()) {
        return Err(expired());
    }
    let barred = app.registry.blocked_during_outage(&caller.tenant);
    if barred == Some(Blocked::Purged) {
        return Err(unauthorized(
            "this key's or token's tenant has been deleted",
        ));
    }
    if caller.tenant.suspended || barred.is_some() {
        return Err(ApiError::forbidden(format!(
            "tenant `{}` is suspended; ask this server's operator",
            caller.tenant.name
        )));
    }
    if let Some(ticket) = Ticket::of(&request) {
        // The operator gets in whatever tenant `default` holds.
        ticket.claim(match caller.access {
            Access::Admin => "admin",
            Access::Tenant(_) => &caller.tenant.id,
        })?;
    }
    caller.actor.request_id = Visit::current_id().map(Into::into);
    request.extensions_mut().insert(caller);
    Ok(request)
}

fn bearer_key(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, key) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

fn unauthorized(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

fn expired() -> ApiError {
    unauthorized("this key or token has expired; get a new one")
}
