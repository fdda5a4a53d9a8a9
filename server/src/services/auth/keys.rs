//! Making keys, and finding who holds one. Once warm, that costs a hash and no query.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use moka::future::Cache;

use super::args::check_given_key;
use super::jwt::Tokens;
use super::{AccessArgs, AdminKey, Caller, unauthorized};
use crate::api::http::ApiError;
use crate::stores::names::Quoted;
use crate::stores::registry::{
    Cached, DEFAULT_TENANT, Editor, Grant, Registry, Role, Scope, Subject, Tenant,
};
use crate::stores::{digest, lru};

const PREFIX: &str = "llk_";
const RANDOM_BYTES: usize = 24;
const CACHED_CALLERS: u64 = 100_000;

/// A key holds 192 random bits, so a plain digest is as safe to store as a slow hash would be.
pub(crate) fn new_key() -> String {
    format!(
        "{PREFIX}{}",
        hex::encode(rand::random::<[u8; RANDOM_BYTES]>())
    )
}

pub(crate) struct Keys {
    /// That of `--admin-key`, which takes the place of the registry's.
    given_admin_digest: Option<String>,
    /// Those of `--api-key`.
    given_infer_digests: Vec<String>,
    /// As it was at the start, for when the registry cannot be asked.
    default_tenant: OnceLock<Arc<Tenant>>,
    tokens: Option<Tokens>,
    /// By the key's digest.
    callers: Cache<String, Arc<Cached<Caller>>>,
    /// By name, for tokens and for the keys that flags give.
    tenants: Cache<String, Arc<Cached<Arc<Tenant>>>>,
    /// By a token's digest: which of its several names is a tenant's.
    chosen_names: Cache<String, String>,
}

impl Keys {
    pub(crate) fn new(admin_key: Option<&str>, args: &AccessArgs) -> anyhow::Result<Self> {
        admin_key.map_or(Ok(()), |key| check_given_key("--admin-key", key))?;
        for key in &args.api_key {
            check_given_key("--api-key", key)?;
        }
        Ok(Self {
            given_admin_digest: admin_key.map(digest::of_bytes),
            given_infer_digests: args.api_key.iter().map(digest::of_bytes).collect(),
            default_tenant: OnceLock::new(),
            tokens: Tokens::new(&args.jwt)?,
            callers: lru::with_capacity(CACHED_CALLERS).build(),
            tenants: lru::with_capacity(CACHED_CALLERS).build(),
            chosen_names: lru::with_capacity(CACHED_CALLERS).build(),
        })
    }

    pub(crate) fn admin_key_is_given(&self) -> bool {
        self.given_admin_digest.is_some()
    }

    /// The last step of a start.
    pub(crate) async fn start(
        &self,
        registry: &Registry,
        data_dir: &Path,
    ) -> anyhow::Result<AdminKey> {
        let tenant = self.tenant(registry, DEFAULT_TENANT).await?;
        let tenant = self.default_tenant.get_or_init(|| tenant);
        if self.admin_key_is_given() {
            return Ok(AdminKey::Given);
        }
        let editor = Editor::command_line(Tenant::clone(tenant));
        AdminKey::settle(registry, &editor, data_dir).await
    }

    pub(super) async fn caller(&self, registry: &Registry, key: &str) -> Result<Caller, ApiError> {
        // Only digests are compared, so the time that this takes says nothing about a key.
        let digest = digest::of_bytes(key);
        if self.given_admin_digest.as_ref() == Some(&digest) {
            // This key cannot have been revoked, so it reads `/metrics` however long an outage is.
            let tenant = self.tenant(registry, DEFAULT_TENANT).await;
            let tenant = tenant.or_else(|cause| self.default_tenant.get().cloned().ok_or(cause));
            return Ok(Caller::admin(tenant?));
        }
        if self.given_infer_digests.contains(&digest) {
            let grant = Grant {
                role: Role::Infer,
                expires_at: None,
                scope: Scope::default(),
            };
            let tenant = self.tenant(registry, DEFAULT_TENANT).await?;
            return Ok(Caller::holding(grant, tenant, "api_key"));
        }
        let random = key.strip_prefix(PREFIX);
        if random.is_some_and(|random| random.len() == 2 * RANDOM_BYTES) {
            return self.holder(registry, digest).await;
        }
        let tokens = self.tokens.as_ref().filter(|_| key.contains('.'));
        let token = tokens.ok_or_else(unknown_key)?.verify(key).await?;
        let tenant = match &token.tenants[..] {
            [name] => self.tenant(registry, name).await?,
            names => self.only_tenant(registry, names, digest).await?,
        };
        if !tenant.trust_name {
            return Err(unauthorized(format!(
                "tenant `{}` has the name of a purged tenant, whose token this may be; the \
                 operator can allow tokens with `trust_name`",
                tenant.name
            )));
        }
        Ok(Caller::holding(token.grant, tenant, &token.actor))
    }

    async fn holder(&self, registry: &Registry, digest: String) -> Result<Caller, ApiError> {
        let read = async {
            if let Some((tenant, key)) = registry.key_by_digest(&digest).await? {
                let topics = vec![
                    Subject::Tenant.cache_tag(&tenant),
                    Subject::Key(&key.id).cache_tag(&tenant),
                ];
                return Ok((Caller::holding(key.grant, tenant.into(), &key.id), topics));
            }
            if self.admin_key_is_given()
                || registry.admin_key_digest().await?.as_ref() != Some(&digest)
            {
                return Err(unknown_key());
            }
            let tenant = registry.default_tenant().await?;
            let topics = vec![Subject::AdminKey.cache_tag(&tenant)];
            Ok((Caller::admin(tenant.into()), topics))
        };
        let known = registry
            .get_or_read(&self.callers, digest.clone(), read)
            .await?;
        if registry.is_key_revoked(&digest) {
            return Err(unknown_key());
        }
        Ok(Caller {
            tenant: registry.current_tenant(&known.value.tenant, &known),
            ..known.value.clone()
        })
    }

    /// To pick one of two would let the order of a list decide whose data a call changes.
    async fn only_tenant(
        &self,
        registry: &Registry,
        names: &[String],
        token_digest: String,
    ) -> Result<Arc<Tenant>, ApiError> {
        let choose = registry.unless_down(async {
            let mut found = Vec::new();
            for name in names {
                found.extend(registry.tenant(name).await?.map(|tenant| tenant.name));
            }
            match &found[..] {
                [name] => Ok(name.clone()),
                [] => Err(unauthorized("this token names no tenant that exists")),
                [a, b, ..] => Err(unauthorized(format!(
                    "this token names several tenants, `{a}` and `{b}`; get one that names just one"
                ))),
            }
        });
        let name = self.chosen_names.try_get_with(token_digest, choose);
        self.tenant(registry, &Box::pin(name).await?).await
    }

    async fn tenant(&self, registry: &Registry, name: &str) -> Result<Arc<Tenant>, ApiError> {
        let read = async {
            let tenant = registry.tenant(name).await?.ok_or_else(|| {
                unauthorized(format!(
                    "this token's tenant, {}, does not exist",
                    Quoted(name)
                ))
            })?;
            let topics = vec![Subject::Tenant.cache_tag(&tenant)];
            Ok::<_, ApiError>((Arc::new(tenant), topics))
        };
        let known = registry
            .get_or_read(&self.tenants, name.into(), read)
            .await?;
        Ok(registry.current_tenant(&known.value, &known))
    }
}

fn unknown_key() -> ApiError {
    unauthorized("this key is not valid")
}
