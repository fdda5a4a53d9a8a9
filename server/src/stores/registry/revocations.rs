//! Withdrawals of access, which the blob store keeps too: a restored dump lacks them, and a
//! replica that is cut off from the database cannot read them there.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{PoisonError, RwLock};

use sqlx::AnyConnection;

use super::keys::ADMIN_KEY_SETTING;
use super::{Actor, Change, Editor, Event, Registry, Subject, Tenant, first_id_at, new_id, purge};
use crate::api::http::ApiError;
use crate::stores::digest;

const ID_KIND: &str = "at";

#[derive(Clone)]
pub(super) enum Revoked {
    /// By its digest. It may be an admin key.
    Key(String),
    Suspension(String),
    /// Lifts what came before it for this tenant.
    Resumption(String),
    Purge {
        tenant_id: String,
        name: String,
    },
}

/// Its file's name says all, so that one listing reads a thousand.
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

    /// Sorts before the names of those that were made from this second on.
    pub(crate) fn first_at(second: i64) -> String {
        first_id_at(ID_KIND, second)
    }
}

/// How a tenant has lost its access.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Barred {
    Suspended,
    Purged,
}

/// What this replica has read in the blob store.
#[derive(Default)]
pub(super) struct Known(RwLock<Lists>);

#[derive(Default)]
struct Lists {
    keys: HashSet<String>,
    /// By id, as of the last listing.
    tenants: HashMap<String, Barred>,
}

impl Change<'_> {
    pub(super) async fn revoke(&mut self, revoked: Revoked) -> sqlx::Result<()> {
        let id = new_id(ID_KIND);
        let query = sqlx::query("INSERT INTO revocations (id, unstored) VALUES ($1, $2)");
        let query = query
            .bind(id.clone())
            .bind(Revocation { id, revoked }.to_string());
        self.is_urgent = true;
        query.execute(&mut **self).await.map(drop)
    }
}

impl Registry {
    pub(crate) fn is_key_revoked(&self, digest: &str) -> bool {
        let lists = self.revoked.0.read();
        lists
            .unwrap_or_else(PoisonError::into_inner)
            .keys
            .contains(digest)
    }

    /// Only while the database is down. At other times that has the last word.
    pub(crate) fn barred_in_outage(&self, tenant: &Tenant) -> Option<Barred> {
        let lists = self.is_down().then(|| self.revoked.0.read())?;
        let lists = lists.unwrap_or_else(PoisonError::into_inner);
        lists.tenants.get(&tenant.id).copied()
    }

    pub(crate) async fn unstored_revocations(&self) -> Result<Vec<Revocation>, ApiError> {
        let query = "SELECT unstored FROM revocations WHERE unstored IS NOT NULL ORDER BY id";
        let names: Vec<String> = sqlx::query_scalar(query)
            .fetch_all(&mut *self.connection().await?)
            .await?;
        Ok(names
            .iter()
            .filter_map(|it| Revocation::parse(it))
            .collect())
    }

    pub(crate) async fn note_revocation_stored(&self, id: &str) -> Result<(), ApiError> {
        let query = sqlx::query("UPDATE revocations SET unstored = NULL WHERE id = $1");
        self.write(query.bind(id)).await?;
        Ok(())
    }

    /// `listed` is in order of id. This needs no database.
    pub(crate) fn learn_revocations(&self, listed: &[Revocation]) {
        let keys = listed.iter().filter_map(|it| match &it.revoked {
            Revoked::Key(digest) => Some(digest.clone()),
            _ => None,
        });
        let tenants = barred_tenants(listed);
        let lists = self.revoked.0.write();
        let mut lists = lists.unwrap_or_else(PoisonError::into_inner);
        lists.keys.extend(keys);
        lists.tenants = tenants;
    }

    /// Carries out those of `listed`, in order of id, that the database has lost.
    pub(crate) async fn redo_revocations(&self, listed: &[Revocation]) -> Result<(), ApiError> {
        let Some(first) = listed.first() else {
            return Ok(());
        };
        let done: Vec<String> = sqlx::query_scalar("SELECT id FROM revocations WHERE id >= $1")
            .bind(&first.id)
            .fetch_all(&mut *self.connection().await?)
            .await?;
        let (done, barred) = (HashSet::<_>::from_iter(done), barred_tenants(listed));
        for Revocation { id, revoked } in listed.iter().filter(|it| !done.contains(&it.id)) {
            match revoked {
                Revoked::Key(digest) => self.redo_key(digest).await?,
                Revoked::Suspension(tenant_id) if barred.contains_key(tenant_id) => {
                    self.redo_suspension(id, tenant_id).await?;
                }
                Revoked::Purge { tenant_id, name } => {
                    let mut transaction = self.transaction().await?;
                    purge::remember_name(&mut transaction, name).await?;
                    transaction.commit().await?;
                    self.redo_purge(tenant_id).await?;
                    if barred.contains_key(tenant_id) {
                        self.redo_suspension(id, tenant_id).await?;
                    }
                }
                Revoked::Suspension(_) | Revoked::Resumption(_) => {}
            }
            let mut transaction = self.transaction().await?;
            claim(&mut transaction, id).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    async fn redo_key(&self, digest: &str) -> Result<(), ApiError> {
        let (tenant, key, statement) = match self.key_holder(digest).await? {
            Some((tenant, key)) => (tenant, Some(key), "DELETE FROM api_keys WHERE digest = $1"),
            None if self.setting(ADMIN_KEY_SETTING).await?.as_deref() == Some(digest) => {
                let statement =
                    "DELETE FROM settings WHERE name = 'admin_key_digest' AND value = $1";
                (self.default_tenant().await?, None, statement)
            }
            None => return Ok(()),
        };
        let editor = restorer(tenant);
        let mut change = self.begin(&editor).await?;
        let query = sqlx::query(statement).bind(digest);
        if query.execute(&mut *change).await?.rows_affected() == 0 {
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

    /// The tenant loses its keys but not its data, since the restore may be for the sake of that.
    async fn redo_purge(&self, tenant_id: &str) -> Result<(), ApiError> {
        let digests: Vec<String> =
            sqlx::query_scalar("SELECT digest FROM api_keys WHERE tenant_id = $1")
                .bind(tenant_id)
                .fetch_all(&mut *self.connection().await?)
                .await?;
        for digest in &digests {
            self.redo_key(digest).await?;
        }
        Ok(())
    }

    async fn redo_suspension(&self, id: &str, tenant_id: &str) -> Result<(), ApiError> {
        let Some(editor) = self.tenant_by_id(tenant_id).await?.map(restorer) else {
            return Ok(());
        };
        let mut change = self.begin(&editor).await?;
        // With the change, so that it happens once and the operator can lift it.
        if !claim(&mut change, id).await? {
            return Ok(());
        }
        let query = sqlx::query("UPDATE tenants SET suspended = 1 WHERE id = $1");
        query.bind(tenant_id).execute(&mut *change).await?;
        let name = &editor.name;
        tracing::warn!("tenant {name} is suspended, since it lost its access after the backup");
        let event = Event::new("tenant.update", Subject::Tenant);
        let details = serde_json::json!({"limits": editor.limits, "suspended": true});
        change.commit(event.details(details)).await
    }
}

fn barred_tenants(listed: &[Revocation]) -> HashMap<String, Barred> {
    let mut barred = HashMap::new();
    for Revocation { revoked, .. } in listed {
        match revoked {
            Revoked::Key(_) => None,
            Revoked::Suspension(id) => barred.insert(id.clone(), Barred::Suspended),
            Revoked::Resumption(id) => barred.remove(id),
            Revoked::Purge { tenant_id, .. } => barred.insert(tenant_id.clone(), Barred::Purged),
        };
    }
    barred
}

fn restorer(tenant: Tenant) -> Editor {
    let actor = Actor {
        name: "restore".into(),
        request_id: None,
    };
    Editor {
        actor,
        ..Editor::command_line(tenant)
    }
}

/// Says whether this replica is the first to carry it out.
async fn claim(connection: &mut AnyConnection, id: &str) -> sqlx::Result<bool> {
    let query = sqlx::query("INSERT INTO revocations (id) VALUES ($1) ON CONFLICT (id) DO NOTHING");
    Ok(query.bind(id).execute(connection).await?.rows_affected() > 0)
}
