//! A change to the registry. The only way to commit one is with its entry in the audit log.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::cached::CacheTag;
use super::query::{Params, execute, fetch_one};
use super::{Registry, Result, Scope, Tenant, Transaction, now, tenants, to_column};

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

/// The tenant that a change is made to, with who makes it and which names they may change.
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

/// What a change is about. The change invalidates the cached answers that are tagged with it.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Tenant,
    Key(&'a str),
    /// Covers the adapter's versions and aliases too.
    Adapter(&'a str),
    Deployment(&'a str),
    AdminKey,
    BaseModel(&'a str),
}

pub(super) const TENANT_KIND: &str = "tenant";

impl<'a> Subject<'a> {
    /// Its columns in the audit log: the tenant that owns it, if one does, its kind, and its name.
    fn columns(self, tenant: &'a Tenant) -> (Option<&'a Tenant>, &'static str, &'a str) {
        match self {
            Self::Tenant => (Some(tenant), TENANT_KIND, &tenant.name),
            Self::Key(id) => (Some(tenant), "key", id),
            Self::Adapter(name) => (Some(tenant), "adapter", name),
            Self::Deployment(name) => (Some(tenant), "deployment", name),
            Self::AdminKey => (None, "admin_key", "admin"),
            Self::BaseModel(name) => (None, "base_model", name),
        }
    }

    pub(crate) fn cache_tag(self, tenant: &'a Tenant) -> CacheTag {
        let (owner, kind, name) = self.columns(tenant);
        CacheTag::new(owner.map(|owner| owner.id.as_str()), kind, name)
    }
}

/// A change's entry in the audit log.
pub(super) struct Event<'a> {
    action: &'static str,
    subject: Subject<'a>,
    details: Value,
}

impl<'a> Event<'a> {
    pub(super) fn new(action: &'static str, subject: Subject<'a>) -> Self {
        Self {
            action,
            subject,
            details: json!({}),
        }
    }

    /// Names, numbers and digests only: an entry outlives a purge of its tenant.
    pub(super) fn details(self, details: Value) -> Self {
        Self { details, ..self }
    }
}

/// A transaction that commits with an audit entry. It dereferences to its connection, and rolls
/// back when dropped.
pub(super) struct Change<'a> {
    transaction: Transaction,
    registry: &'a Registry,
    editor: &'a Editor,
    /// Whether it frees space or withdraws access, and so must commit on a full disk too.
    pub(super) may_use_disk_reserve: bool,
}

impl Registry {
    /// Starts a change to what a tenant owns. It takes the tenant's row lock in Postgres and the
    /// write lock in SQLite, so what the change reads stays true until it commits.
    pub(super) async fn begin<'a>(&'a self, editor: &'a Editor) -> Result<Change<'a>> {
        let mut change = self.begin_unlocked(editor).await?;
        // A replica of 0.1.0 raises `revision` without updating `used_bytes`. The sum is then
        // cleared here, and counted anew when it is next needed.
        let sql = "UPDATE tenants SET revision = revision + 1, used_bytes_revision = revision + 1,
                used_bytes = CASE WHEN used_bytes_revision = revision THEN used_bytes END
            WHERE id = $1 AND purged_at IS NULL";
        match execute(&mut change, sql, &[&editor.id]).await? {
            0 => Err(Tenant::not_found(&editor.name)),
            _ => Ok(change),
        }
    }

    /// For a tenant that has no row yet.
    pub(super) async fn begin_unlocked<'a>(&'a self, editor: &'a Editor) -> Result<Change<'a>> {
        Ok(Change {
            transaction: self.transaction().await?,
            registry: self,
            editor,
            may_use_disk_reserve: false,
        })
    }
}

impl Change<'_> {
    /// This replica's caches know of the change on return, and the others' at their next poll.
    pub(super) async fn commit(mut self, event: Event<'_>) -> Result<()> {
        let Editor { tenant, actor, .. } = self.editor;
        let updated_tenant = match event.subject {
            Subject::Tenant => tenants::by_id(&mut self, &tenant.id).await?,
            _ => None,
        };
        let sql = "UPDATE audit_clock SET last_id = last_id + 1 RETURNING last_id";
        let id: i64 = fetch_one(&mut self, sql, &[]).await?;
        let (owner, kind, name) = event.subject.columns(tenant);
        let sql =
            "INSERT INTO audit_log (id, created_at, tenant_id, tenant_name, actor, request_id,
                                   action, target_kind, target, details)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
        let params: Params = &[
            &id,
            &now(),
            &owner.map(|owner| &owner.id),
            &owner.map(|owner| &owner.name),
            &&*actor.name,
            &actor.request_id.as_deref(),
            &event.action,
            &kind,
            &name,
            &to_column(&event.details)?,
        ];
        execute(&mut self, sql, params).await?;
        match self.may_use_disk_reserve || event.action.ends_with(".delete") {
            true => self.transaction.commit_even_on_full_disk().await?,
            false => self.transaction.commit().await?,
        }
        let tag = event.subject.cache_tag(tenant);
        self.registry.invalidations.record(id, tag, updated_tenant);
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
