//! Revocations of keys and of tenants' access. The blob store keeps a copy of each, since a
//! restored dump lacks the later ones, and a replica that is cut off from the database cannot read
//! them there.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::PoisonError;

use super::query::execute;
use super::{Change, Editor, Event, Registry, Result, Subject, Tenant, first_id_at, new_id, purge};
use crate::stores::digest;

const ID_KIND: &str = "at";
/// Records a revocation as applied. Only the first replica to do so changes a row.
const CLAIM: &str = "INSERT INTO revocations (id) VALUES ($1) ON CONFLICT (id) DO NOTHING";

#[derive(Clone)]
pub(super) enum Revoked {
    /// By its digest. It may be an admin key.
    Key(String),
    /// By the tenant's id.
    Suspension(String),
    /// Ends this tenant's earlier suspensions.
    Resumption(String),
    Purge {
        tenant_id: String,
        name: String,
    },
}

/// Stored as an empty file that is named by its `Display` form, so that listing a folder reads them
/// all, with no request for each.
#[derive(Clone)]
pub(crate) struct Revocation {
    pub(crate) id: String,
    revoked: Revoked,
}

impl fmt::Display for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.id)?;
        match &self.revoked {
            Revoked::Key(digest) => write!(f, "key.{}", digest::hex_part(digest)),
            Revoked::Suspension(tenant_id) => write!(f, "suspend.{tenant_id}"),
            Revoked::Resumption(tenant_id) => write!(f, "resume.{tenant_id}"),
            Revoked::Purge { tenant_id, name } => write!(f, "purge.{tenant_id}.{name}"),
        }
    }
}

impl Revocation {
    /// `None` for a file of another kind, such as a later release may write.
    pub(crate) fn parse(file_name: &str) -> Option<Self> {
        let parts: Vec<_> = file_name.splitn(4, '.').collect();
        let revoked = match parts[1..] {
            ["key", hex] => Revoked::Key(digest::from_hex(hex)),
            ["suspend", tenant_id] => Revoked::Suspension(tenant_id.into()),
            ["resume", tenant_id] => Revoked::Resumption(tenant_id.into()),
            ["purge", tenant_id, name] => Revoked::Purge {
                tenant_id: tenant_id.into(),
                name: name.into(),
            },
            _ => return None,
        };
        let id = parts[0].into();
        Some(Self { id, revoked })
    }

    /// A string that sorts before the name of every revocation made in or after `second`.
    pub(crate) fn first_at(second: i64) -> String {
        first_id_at(ID_KIND, second)
    }
}

/// How a tenant has lost its access.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Blocked {
    Suspended,
    Purged,
}

/// The revocations that this replica has read in the blob store.
#[derive(Default)]
pub(super) struct RevokedAccess {
    keys: HashSet<String>,
    /// By id, as of the last listing.
    tenants: HashMap<String, Blocked>,
}

impl Change<'_> {
    pub(super) async fn revoke(&mut self, revoked: Revoked) -> sqlx::Result<()> {
        self.may_use_disk_reserve = true;
        let id = new_id(ID_KIND);
        let revocation = Revocation { id, revoked };
        let sql = "INSERT INTO revocations (id, unstored) VALUES ($1, $2)";
        execute(self, sql, &[&revocation.id, &revocation.to_string()]).await?;
        Ok(())
    }
}

impl Registry {
    pub(crate) fn is_key_revoked(&self, digest: &str) -> bool {
        let lists = self.revoked.read();
        let lists = lists.unwrap_or_else(PoisonError::into_inner);
        lists.keys.contains(digest)
    }

    /// `None` while the database is up, since the tenant's row then decides.
    pub(crate) fn blocked_during_outage(&self, tenant: &Tenant) -> Option<Blocked> {
        let lists = self.is_down().then(|| self.revoked.read())?;
        let lists = lists.unwrap_or_else(PoisonError::into_inner);
        lists.tenants.get(&tenant.id).copied()
    }

    /// Those that are yet to be written to the blob store.
    pub(crate) async fn unstored_revocations(&self) -> Result<Vec<Revocation>> {
        let sql = "SELECT unstored FROM revocations WHERE unstored IS NOT NULL ORDER BY id";
        let names: Vec<String> = self.fetch_all(sql, &[]).await?;
        let parsed = names.iter().filter_map(|name| Revocation::parse(name));
        Ok(parsed.collect())
    }

    pub(crate) async fn note_revocation_stored(&self, id: &str) -> Result<()> {
        let sql = "UPDATE revocations SET unstored = NULL WHERE id = $1";
        self.write(sql, &[&id]).await
    }

    /// Makes `listed`, which is in order of id, known to this replica. It needs no database.
    pub(crate) fn cache_revocations(&self, listed: &[Revocation]) {
        let keys = listed.iter().filter_map(|it| match &it.revoked {
            Revoked::Key(digest) => Some(digest.clone()),
            _ => None,
        });
        let tenants = blocked_tenants(listed);
        let lists = self.revoked.write();
        let mut lists = lists.unwrap_or_else(PoisonError::into_inner);
        lists.keys.extend(keys);
        lists.tenants = tenants;
    }

    /// Applies those of `listed`, which is in order of id, that the database does not have.
    pub(crate) async fn replay_revocations(&self, listed: &[Revocation]) -> Result<()> {
        let Some(first) = listed.first() else {
            return Ok(());
        };
        let sql = "SELECT id FROM revocations WHERE id >= $1";
        let done: Vec<String> = self.fetch_all(sql, &[&first.id]).await?;
        let (done, blocked) = (HashSet::<_>::from_iter(done), blocked_tenants(listed));
        for Revocation { id, revoked } in listed.iter().filter(|it| !done.contains(&it.id)) {
            match revoked {
                Revoked::Key(digest) => self.replay_key(digest).await?,
                Revoked::Suspension(tenant_id) if blocked.contains_key(tenant_id) => {
                    self.replay_suspension(id, tenant_id).await?;
                }
                Revoked::Purge { tenant_id, name } => {
                    self.write(purge::RECORD_PURGED_NAME, &[&name]).await?;
                    self.replay_purge(tenant_id).await?;
                    if blocked.contains_key(tenant_id) {
                        self.replay_suspension(id, tenant_id).await?;
                    }
                }
                Revoked::Suspension(_) | Revoked::Resumption(_) => {}
            }
            self.write(CLAIM, &[&id]).await?;
        }
        Ok(())
    }

    async fn replay_key(&self, digest: &str) -> Result<()> {
        let (tenant, key, statement) = match self.key_by_digest(digest).await? {
            Some((tenant, key)) => (tenant, Some(key), "DELETE FROM api_keys WHERE digest = $1"),
            None if self.admin_key_digest().await?.as_deref() == Some(digest) => {
                let statement =
                    "DELETE FROM settings WHERE name = 'admin_key_digest' AND value = $1";
                (self.default_tenant().await?, None, statement)
            }
            None => return Ok(()),
        };
        let editor = as_restore(tenant);
        let mut change = self.begin(&editor).await?;
        if execute(&mut change, statement, &[&digest]).await? == 0 {
            return Ok(());
        }
        let event = match &key {
            Some(key) => Event::new("key.delete", Subject::Key(&key.id)),
            None => {
                tracing::warn!(
                    "the restored admin key had been replaced, and stays revoked; the next start, \
                     or `loraloom reset-admin-key`, makes a new one"
                );
                Event::new("admin_key.delete", Subject::AdminKey)
            }
        };
        change.commit(event).await
    }

    /// Deletes the tenant's keys but not its data, which may be what the restore is for.
    async fn replay_purge(&self, tenant_id: &str) -> Result<()> {
        let sql = "SELECT digest FROM api_keys WHERE tenant_id = $1";
        for digest in self.fetch_all::<String>(sql, &[&tenant_id]).await? {
            self.replay_key(&digest).await?;
        }
        Ok(())
    }

    async fn replay_suspension(&self, id: &str, tenant_id: &str) -> Result<()> {
        let Some(editor) = self.tenant_by_id(tenant_id).await?.map(as_restore) else {
            return Ok(());
        };
        let mut change = self.begin(&editor).await?;
        // Claimed in the same transaction, so that it happens once and the operator can lift it.
        if execute(&mut change, CLAIM, &[&id]).await? == 0 {
            return Ok(());
        }
        let sql = "UPDATE tenants SET suspended = 1 WHERE id = $1";
        execute(&mut change, sql, &[&tenant_id]).await?;
        let name = &editor.name;
        tracing::warn!("tenant {name} is suspended, since it lost its access after the backup");
        let event = Event::new("tenant.update", Subject::Tenant);
        let details = serde_json::json!({"limits": editor.limits, "suspended": true});
        change.commit(event.details(details)).await
    }
}

fn blocked_tenants(listed: &[Revocation]) -> HashMap<String, Blocked> {
    let mut blocked = HashMap::new();
    for Revocation { revoked, .. } in listed {
        match revoked {
            Revoked::Key(_) => None,
            Revoked::Suspension(id) => blocked.insert(id.clone(), Blocked::Suspended),
            Revoked::Resumption(id) => blocked.remove(id),
            Revoked::Purge { tenant_id, .. } => blocked.insert(tenant_id.clone(), Blocked::Purged),
        };
    }
    blocked
}

fn as_restore(tenant: Tenant) -> Editor {
    let mut editor = Editor::command_line(tenant);
    editor.actor.name = "restore".into();
    editor
}
