//! Finds whose key or token a request carries. Once warm, a key costs a hash and no query.

use std::path::Path;
use std::sync::Arc;

use moka::future::Cache;

use super::jwt::JwtVerifier;
use super::{AdminKeySource, AuthError, Caller, JwtSettings, TokenError};
use crate::services::metering::RequestRecord;
use crate::services::quota::Quota;
use crate::stores::registry::{
    Blocked, Cached, DEFAULT_TENANT, Editor, Grant, Registry, Role, Scope, Subject, Tenant, now,
};
use crate::stores::{digest, lru};

const PREFIX: &str = "llk_";
const RANDOM_BYTES: usize = 24;
const CACHED_CALLERS: u64 = 100_000;

/// A key holds 192 random bits, so a plain digest is as safe to store as a slow hash would be.
pub(crate) fn new_key() -> String {
    let random = hex::encode(rand::random::<[u8; RANDOM_BYTES]>());
    format!("{PREFIX}{random}")
}

/// What a server accepts besides the registry's keys.
pub(crate) struct AuthSettings {
    /// Takes the place of the registry's admin key.
    pub(crate) admin_key: Option<String>,
    /// `infer` keys of tenant `default`.
    pub(crate) infer_keys: Vec<String>,
    pub(crate) jwt: Option<JwtSettings>,
}

pub(crate) struct Authenticator {
    /// All requests share it until their tenant is known, so a flood of unknown keys cannot take
    /// every database connection.
    quota: Quota,
    fixed_admin_digest: Option<String>,
    fixed_infer_digests: Vec<String>,
    /// As it was at the start, for when the registry cannot be asked.
    default_tenant: Arc<Tenant>,
    jwt: Option<JwtVerifier>,
    /// By the key's digest.
    callers: Cache<String, Arc<Cached<Caller>>>,
    /// By name, for tokens and for the fixed keys.
    tenants: Cache<String, Arc<Cached<Arc<Tenant>>>>,
    /// By the digest of a token that lists several names: the one that is a tenant's.
    token_tenants: Cache<String, String>,
}

impl Authenticator {
    pub(crate) async fn new(settings: AuthSettings, registry: &Registry) -> anyhow::Result<Self> {
        let authenticator = Self {
            quota: Quota::new(registry),
            fixed_admin_digest: settings.admin_key.map(digest::of_bytes),
            fixed_infer_digests: settings.infer_keys.iter().map(digest::of_bytes).collect(),
            default_tenant: registry.default_tenant().await?.into(),
            jwt: settings.jwt.map(JwtVerifier::new).transpose()?,
            callers: lru::with_capacity(CACHED_CALLERS).build(),
            tenants: lru::with_capacity(CACHED_CALLERS).build(),
            token_tenants: lru::with_capacity(CACHED_CALLERS).build(),
        };
        // Cached now, so that the fixed keys work even if an outage comes before their first use.
        authenticator.tenant(DEFAULT_TENANT).await?;
        Ok(authenticator)
    }

    /// Makes an admin key if there is none.
    pub(crate) async fn ensure_admin_key(&self, data_dir: &Path) -> anyhow::Result<AdminKeySource> {
        if self.fixed_admin_digest.is_some() {
            return Ok(AdminKeySource::Given);
        }
        let editor = Editor::command_line(Tenant::clone(&self.default_tenant));
        AdminKeySource::find_or_create(self.quota.registry(), &editor, data_dir).await
    }

    /// Gives the new key.
    pub(crate) async fn rotate_admin_key(
        &self,
        quota: &Quota,
        editor: &Editor,
    ) -> Result<String, AuthError> {
        if self.fixed_admin_digest.is_some() {
            return Err(AuthError::AdminKeyIsFixed);
        }
        let key = new_key();
        let digest = digest::of_bytes(&key);
        quota.registry().replace_admin_key(editor, &digest).await?;
        Ok(key)
    }

    /// `key` may also be a JWT.
    pub(crate) async fn authenticate(
        &self,
        key: &str,
        record: &RequestRecord,
    ) -> Result<Caller, AuthError> {
        let mut caller = self.identify(key).await?;
        record.set_tenant(&caller.tenant.name);
        if caller.expires_at.is_some_and(|end| end <= now()) {
            return Err(AuthError::Expired);
        }
        let blocked = self.quota.registry().blocked_during_outage(&caller.tenant);
        if blocked == Some(Blocked::Purged) {
            return Err(AuthError::TenantDeleted);
        }
        if caller.tenant.suspended || blocked.is_some() {
            return Err(AuthError::Suspended(caller.tenant.name.clone()));
        }
        caller.actor.request_id = Some(record.id().into());
        Ok(caller)
    }

    async fn identify(&self, key: &str) -> Result<Caller, AuthError> {
        // Only digests are compared, so the time that this takes says nothing about a key.
        let digest = digest::of_bytes(key);
        if self.fixed_admin_digest.as_ref() == Some(&digest) {
            // This key cannot have been revoked, so it reads `/metrics` however long an outage is.
            let tenant = self.tenant(DEFAULT_TENANT).await;
            let tenant = tenant.unwrap_or_else(|_| self.default_tenant.clone());
            return Ok(Caller::admin(tenant));
        }
        if self.fixed_infer_digests.contains(&digest) {
            let grant = Grant {
                role: Role::Infer,
                expires_at: None,
                scope: Scope::default(),
            };
            let tenant = self.tenant(DEFAULT_TENANT).await?;
            return Ok(Caller::with_grant(grant, tenant, "api_key"));
        }
        let random = key.strip_prefix(PREFIX);
        if random.is_some_and(|random| random.len() == 2 * RANDOM_BYTES) {
            return self.stored_key(digest).await;
        }
        let jwt = self.jwt.as_ref().filter(|_| key.contains('.'));
        let token = jwt.ok_or(AuthError::UnknownKey)?.verify(key).await?;
        let tenant = match &token.tenants[..] {
            [name] => self.tenant(name).await?,
            names => self.only_tenant(names, digest).await?,
        };
        if !tenant.trust_name {
            return Err(TokenError::UntrustedName(tenant.name.clone()).into());
        }
        Ok(Caller::with_grant(token.grant, tenant, &token.actor))
    }

    async fn stored_key(&self, digest: String) -> Result<Caller, AuthError> {
        let registry = self.quota.registry();
        let read = async {
            if let Some((tenant, key)) = registry.key_by_digest(&digest).await? {
                let tags = [Subject::Tenant, Subject::Key(&key.id)].map(|it| it.cache_tag(&tenant));
                let caller = Caller::with_grant(key.grant, tenant.into(), &key.id);
                return Ok((caller, tags.into()));
            }
            if self.fixed_admin_digest.is_some()
                || registry.admin_key_digest().await?.as_ref() != Some(&digest)
            {
                return Err(AuthError::UnknownKey);
            }
            let tenant = registry.default_tenant().await?;
            let tags = vec![Subject::AdminKey.cache_tag(&tenant)];
            Ok((Caller::admin(tenant.into()), tags))
        };
        let cached = registry.get_or_read(&self.callers, digest.clone(), read);
        let cached = cached.await?;
        if registry.is_key_revoked(&digest) {
            return Err(AuthError::UnknownKey);
        }
        Ok(Caller {
            tenant: registry.current_tenant(&cached.value.tenant, &cached),
            ..cached.value.clone()
        })
    }

    /// Two tenants are refused: to pick one would let a list's order decide whose data a call changes.
    async fn only_tenant(
        &self,
        names: &[String],
        token_digest: String,
    ) -> Result<Arc<Tenant>, AuthError> {
        let registry = self.quota.registry();
        let choose = registry.unless_down(async {
            let mut found = Vec::new();
            for name in names {
                found.extend(registry.tenant(name).await?.map(|tenant| tenant.name));
            }
            match &found[..] {
                [name] => Ok::<_, AuthError>(name.clone()),
                [] => Err(TokenError::UnknownTenants.into()),
                [a, b, ..] => Err(TokenError::SeveralTenants(a.clone(), b.clone()).into()),
            }
        });
        let name = Box::pin(self.token_tenants.try_get_with(token_digest, choose)).await;
        self.tenant(&name.map_err(Arc::unwrap_or_clone)?).await
    }

    async fn tenant(&self, name: &str) -> Result<Arc<Tenant>, AuthError> {
        let registry = self.quota.registry();
        let read = async {
            let tenant = registry.tenant(name).await?;
            let tenant = tenant.ok_or_else(|| TokenError::UnknownTenant(name.into()))?;
            let tags = vec![Subject::Tenant.cache_tag(&tenant)];
            Ok::<_, AuthError>((Arc::new(tenant), tags))
        };
        let cached = registry
            .get_or_read(&self.tenants, name.into(), read)
            .await?;
        Ok(registry.current_tenant(&cached.value, &cached))
    }
}
