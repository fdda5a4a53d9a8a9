//! Keys, of which the registry holds only digests and prefixes.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::Row;
use sqlx::any::AnyRow;
use utoipa::ToSchema;

use super::query::{FromRow, Params, execute, fetch_optional};
use super::revocations::Revoked;
use super::{
    Editor, Event, Page, PageRequest, Registry, RegistryError, Result, Scope, Subject, Tenant,
    add_setting, from_column, new_id, now, put_setting, setting, tenants, to_column,
};
use crate::stores::names::is_name;

pub(super) const ADMIN_KEY_SETTING: &str = "admin_key_digest";
/// `llk_` and 32 of the key's 192 bits.
const PREFIX_CHARS: usize = 12;

macro_rules! select_keys {
    ($rest:literal) => {
        concat!(
            "SELECT id, name, prefix, role, expires_at, scope, created_at, tenant_id
             FROM api_keys WHERE ",
            $rest
        )
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Infer,
    Manage,
}

impl Role {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Infer => "infer",
            Self::Manage => "manage",
        }
    }
}

/// What a key or a token allows within its tenant.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Grant {
    pub(crate) role: Role,
    pub(crate) expires_at: Option<i64>,
    #[serde(flatten)]
    pub(crate) scope: Scope,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Key {
    pub(crate) id: String,
    name: Option<String>,
    /// The start of the secret. Null for a key that 0.1.0 made.
    prefix: Option<String>,
    #[serde(flatten)]
    pub(crate) grant: Grant,
    created_at: i64,
}

impl FromRow for Key {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        let role = serde_json::from_value(row.try_get::<String, _>("role")?.into());
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            prefix: row.try_get("prefix")?,
            grant: Grant {
                role: role.map_err(|cause| sqlx::Error::Decode(cause.into()))?,
                expires_at: row.try_get("expires_at")?,
                scope: from_column(row.try_get("scope")?)?,
            },
            created_at: row.try_get("created_at")?,
        })
    }
}

impl Key {
    pub(crate) fn not_found(id: &str) -> RegistryError {
        RegistryError::not_found("key with id", id)
    }
}

impl Registry {
    pub(crate) async fn admin_key_digest(&self) -> Result<Option<String>> {
        Ok(setting(&mut *self.connection().await?, ADMIN_KEY_SETTING).await?)
    }

    /// Says whether this became the admin key, which it does only if there was none.
    pub(crate) async fn create_admin_key(&self, editor: &Editor, digest: &str) -> Result<bool> {
        let mut change = self.begin(editor).await?;
        if !add_setting(&mut change, ADMIN_KEY_SETTING, digest).await? {
            return Ok(false);
        }
        let event = Event::new("admin_key.create", Subject::AdminKey);
        change.commit(event).await?;
        Ok(true)
    }

    pub(crate) async fn replace_admin_key(&self, editor: &Editor, digest: &str) -> Result<()> {
        let mut change = self.begin(editor).await?;
        if let Some(old) = setting(&mut change, ADMIN_KEY_SETTING).await? {
            change.revoke(Revoked::Key(old)).await?;
        }
        put_setting(&mut change, ADMIN_KEY_SETTING, digest).await?;
        let event = Event::new("admin_key.rotate", Subject::AdminKey);
        change.commit(event).await
    }

    pub(crate) async fn create_key(
        &self,
        editor: &Editor,
        name: Option<String>,
        grant: Grant,
        secret: &str,
    ) -> Result<Key> {
        let key = Key {
            id: new_id("key"),
            name,
            prefix: Some(secret.chars().take(PREFIX_CHARS).collect()),
            grant,
            created_at: now(),
        };
        let mut change = self.begin(editor).await?;
        let sql = "INSERT INTO api_keys
                (id, tenant_id, digest, role, expires_at, scope, created_at, name, prefix)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let params: Params = &[
            &key.id,
            &editor.id,
            &crate::stores::digest::of_bytes(secret),
            &key.grant.role.as_str(),
            &key.grant.expires_at,
            &to_column(&key.grant.scope)?,
            &key.created_at,
            &key.name,
            &key.prefix,
        ];
        execute(&mut change, sql, params).await?;
        let event = Event::new("key.create", Subject::Key(&key.id));
        let mut details = json!(key.grant);
        details["name"] = json!(key.name);
        details["prefix"] = json!(key.prefix);
        change.commit(event.details(details)).await?;
        Ok(key)
    }

    pub(crate) async fn key_by_digest(&self, digest: &str) -> Result<Option<(Tenant, Key)>> {
        let mut connection = self.connection().await?;
        let sql = select_keys!("digest = $1");
        let Some(row) = fetch_optional::<AnyRow>(&mut connection, sql, &[&digest]).await? else {
            return Ok(None);
        };
        let tenant = tenants::by_id(&mut connection, row.try_get("tenant_id")?).await?;
        Ok(tenant.zip(Some(Key::from_row(row)?)))
    }

    pub(crate) async fn key(&self, tenant: &Tenant, id: &str) -> Result<Option<Key>> {
        if !is_name(id) {
            return Ok(None);
        }
        let sql = select_keys!("tenant_id = $1 AND id = $2");
        self.fetch_optional(sql, &[&tenant.id, &id]).await
    }

    pub(crate) async fn keys(&self, tenant: &Tenant, page: &PageRequest) -> Result<Page<Key>> {
        let sql = select_keys!("tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3");
        let params: Params = &[&tenant.id, &page.after()?, &page.rows()?];
        let rows = self.fetch_all(sql, params).await?;
        Ok(page.page(rows, |key: &Key| key.id.clone()))
    }

    pub(crate) async fn delete_key(&self, editor: &Editor, id: &str) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let sql = "DELETE FROM api_keys WHERE tenant_id = $1 AND id = $2 RETURNING digest";
        let digest = fetch_optional(&mut change, sql, &[&editor.id, &id]).await?;
        let digest = digest.ok_or_else(|| Key::not_found(id))?;
        change.revoke(Revoked::Key(digest)).await?;
        let event = Event::new("key.delete", Subject::Key(id));
        change.commit(event).await
    }
}
