//! Who sent a request, and what they may do.

use std::sync::Arc;

use jiff::Timestamp;

use super::AuthError;
use crate::stores::registry::{Actor, Editor, Grant, Role, Scope, Tenant};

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

    pub(super) fn with_grant(grant: Grant, tenant: Arc<Tenant>, actor_name: &str) -> Self {
        Self {
            tenant,
            access: Access::Tenant(grant.role),
            scope: Arc::new(grant.scope),
            expires_at: grant.expires_at,
            actor: actor(actor_name),
        }
    }

    pub(crate) fn require_admin(&self) -> Result<(), AuthError> {
        match self.access {
            Access::Admin => Ok(()),
            Access::Tenant(_) => Err(AuthError::NeedsAdmin),
        }
    }

    pub(crate) fn require_manage(&self) -> Result<(), AuthError> {
        match self.access {
            Access::Admin | Access::Tenant(Role::Manage) => Ok(()),
            Access::Tenant(Role::Infer) => Err(AuthError::NeedsManage),
        }
    }

    /// The grant of a key that this caller creates, which can do nothing that the caller cannot, and
    /// for no longer. What `asked` leaves open is inherited.
    pub(crate) fn delegate(&self, asked: Grant) -> Result<Grant, AuthError> {
        if let Some(own) = self.expires_at
            && asked.expires_at > Some(own)
        {
            let own = Timestamp::from_second(own).unwrap_or(Timestamp::MAX);
            return Err(AuthError::OutlastsCaller(own));
        }
        let grant = Grant {
            role: asked.role,
            expires_at: asked.expires_at.or(self.expires_at),
            scope: self.scope.narrowed_to(asked.scope)?,
        };
        self.scope.check_grant(&grant)?;
        Ok(grant)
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
