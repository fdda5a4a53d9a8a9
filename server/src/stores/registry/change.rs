//! A change to the registry. The only way to commit one is with its entry in the audit log.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::freshness::{News, Topic};
use super::{Registry, Scope, Tenant, Transaction, now, tenants, to_column};
use crate::api::http::ApiError;

/// Who makes a change, as the audit log names them.
#[derive(Clone)]
pub(crate) struct Actor {
    pub(crate) name: Arc<str>,
    pub(crate) request_id: Option<Arc<str>>,
}

impl Actor {
    pub(crate) fn command_line() -> Self {
        Self {
            name: "command_line".into(),
            request_id: None,
        }
    }
}

/// A tenant, in the hands of someone who may change it.
#[derive(Clone)]
pub(crate) struct Editor {
    pub(crate) tenant: Tenant,
    pub(crate) actor: Actor,
    pub(crate) scope: Arc<Scope>,
}

impl Editor {
    pub(crate) fn command_line(tenant: Tenant) -> Self {
        Self {
            tenant,
            actor: Actor::command_line(),
            scope: Arc::default(),
        }
    }
}

impl Deref for Editor {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

/// What a change is about. Caches drop what they have read about it, and nothing else.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Tenant,
    Key(&'a str),
    /// With its versions and aliases.
    Adapter(&'a str),
    Deployment(&'a str),
    AdminKey,
    BaseModel(&'a str),
}

pub(super) const TENANT_KIND: &str = "tenant";

impl<'a> Subject<'a> {
    /// The tenant that owns it, if one does, then its kind and its name.
    fn locate(self, tenant: &'a Tenant) -> (Option<&'a Tenant>, &'static str, &'a str) {
        match self {
            Self::Tenant => (Some(tenant), TENANT_KIND, &tenant.name),
            Self::Key(id) => (Some(tenant), "key", id),
            Self::Adapter(name) => (Some(tenant), "adapter", name),
            Self::Deployment(name) => (Some(tenant), "deployment", name),
            Self::AdminKey => (None, "admin_key", "admin"),
            Self::BaseModel(name) => (None, "base_model", name),
        }
    }

    pub(crate) fn of(self, tenant: &'a Tenant) -> Topic {
        let (owner, kind, name) = self.locate(tenant);
        Topic::new(owner.map(|owner| owner.id.as_str()), kind, name)
    }
}

pub(crate) struct Event<'a> {
    action: &'static str,
    subject: Subject<'a>,
    details: Value,
}

impl<'a> Event<'a> {
    pub(crate) fn new(action: &'static str, subject: Subject<'a>) -> Self {
        Self {
            action,
            subject,
            details: json!({}),
        }
    }

    /// Names, numbers and digests only: an entry outlives a purge of its tenant.
    pub(crate) fn details(self, details: Value) -> Self {
        Self { details, ..self }
    }
}

/// Stands for its connection in queries. Dropping it undoes them.
pub(super) struct Change<'a> {
    transaction: Transaction,
    registry: &'a Registry,
    editor: &'a Editor,
    /// Whether it frees space or withdraws access, and so must commit on a full disk too.
    pub(super) is_urgent: bool,
}

impl Registry {
    /// Starts a change to what a tenant owns. It takes the tenant's row lock in Postgres and the
    /// write lock in SQLite, so what the change reads stays true until it commits.
    pub(super) async fn begin<'a>(&'a self, editor: &'a Editor) -> Result<Change<'a>, ApiError> {
        let mut change = self.begin_unlocked(editor).await?;
        let locked = sqlx::query(
            "UPDATE tenants SET revision = revision + 1, used_bytes_revision = revision + 1,
                 used_bytes = CASE WHEN used_bytes_revision = revision THEN used_bytes END
             WHERE id = $1 AND purged_at IS NULL",
        )
        .bind(&editor.id)
        .execute(&mut *change)
        .await?;
        match locked.rows_affected() {
            0 => Err(Tenant::not_found(&editor.name)),
            _ => Ok(change),
        }
    }

    /// For a tenant that has no row yet.
    pub(super) async fn begin_unlocked<'a>(
        &'a self,
        editor: &'a Editor,
    ) -> Result<Change<'a>, ApiError> {
        Ok(Change {
            transaction: self.transaction().await?,
            registry: self,
            editor,
            is_urgent: false,
        })
    }
}

impl Change<'_> {
    /// This replica's caches know of the change on return, and the others' at their next poll.
    pub(super) async fn commit(mut self, event: Event<'_>) -> Result<(), ApiError> {
        let Editor { tenant, actor, .. } = self.editor;
        let standing = match event.subject {
            Subject::Tenant => tenants::by_id(&mut self, &tenant.id).await?,
            _ => None,
        };
        let id =
            sqlx::query_scalar("UPDATE audit_clock SET last_id = last_id + 1 RETURNING last_id")
                .fetch_one(&mut *self)
                .await?;
        let (owner, kind, name) = event.subject.locate(tenant);
        sqlx::query(
            "INSERT INTO audit_log (id, created_at, tenant_id, tenant_name, actor, request_id,
                                    action, target_kind, target, details)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        )
        .bind(id)
        .bind(now())
        .bind(owner.map(|owner| owner.id.clone()))
        .bind(owner.map(|owner| owner.name.clone()))
        .bind(&*actor.name)
        .bind(actor.request_id.as_deref().map(String::from))
        .bind(event.action)
        .bind(kind)
        .bind(name)
        .bind(to_column(&event.details)?)
        .execute(&mut *self)
        .await?;
        match self.is_urgent || event.action.ends_with(".delete") {
            true => self.transaction.commit_on_reserve().await?,
            false => self.transaction.commit().await?,
        }
        let news = News::new(event.subject.of(tenant), standing);
        self.registry.freshness.learn(id, news);
        Ok(())
    }
}

impl Deref for Change<'_> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.transaction
    }
}

impl DerefMut for Change<'_> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.transaction
    }
}
