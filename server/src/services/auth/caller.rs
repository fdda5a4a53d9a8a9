//! Who sent a request, and what they may do.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::api::http::ApiError;
use crate::stores::registry::{Actor, Editor, Grant, Role, Scope, Tenant};

/// Only [`super::authenticate`] can attach one.
#[derive(Clone)]
pub(crate) struct Caller {
    /// With its present limits.
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) access: Access,
    pub(crate) scope: Arc<Scope>,
    pub(crate) expires_at: Option<i64>,
    pub(crate) actor: Actor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Admin,
    Tenant(Role),
}

impl Caller {
    pub(super) fn admin(default_tenant: Arc<Tenant>) -> Self {
        Self {
            tenant: default_tenant,
            access: Access::Admin,
            scope: Arc::default(),
            expires_at: None,
            actor: actor("admin"),
        }
    }

    pub(super) fn holding(grant: Grant, tenant: Arc<Tenant>, name: &str) -> Self {
        Self {
            tenant,
            access: Access::Tenant(grant.role),
            scope: Arc::new(grant.scope),
            expires_at: grant.expires_at,
            actor: actor(name),
        }
    }

    pub(crate) fn require_manage(&self) -> Result<(), ApiError> {
        match self.access {
            Access::Admin | Access::Tenant(Role::Manage) => Ok(()),
            Access::Tenant(Role::Infer) => Err(ApiError::forbidden(
                "this needs a key with the role `manage`",
            )),
        }
    }

    /// For changes to the caller's own tenant. This checks no role.
    pub(crate) fn editor(&self) -> Editor {
        self.editor_of(Tenant::clone(&self.tenant))
    }

    pub(crate) fn editor_of(&self, tenant: Tenant) -> Editor {
        Editor {
            tenant,
            actor: self.actor.clone(),
            scope: self.scope.clone(),
        }
    }
}

fn actor(name: &str) -> Actor {
    Actor {
        name: name.into(),
        request_id: None,
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| ApiError::internal("a route outside authentication needs a caller"))
    }
}
