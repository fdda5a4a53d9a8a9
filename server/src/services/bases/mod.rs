//! The base models that this server has loaded.

mod load;
mod weights;

use std::sync::Arc;

use loraloom_chat::{BaseChatFiles, Profile};
use loraloom_engine::Engine;

use crate::stores::names::Quoted;
use crate::stores::registry::{Deployment, Registry, RegistryError, Tenant};

pub(crate) use load::{BaseLoadError, BaseSettings, ModelSpec};

pub(crate) type Base = Arc<BaseModel>;

pub(crate) struct BaseModel {
    /// The served name, by which versions and deployments refer to it.
    pub(crate) name: String,
    /// Further names, which only requests use.
    other_names: Vec<String>,
    /// The hub id or folder that it was loaded from.
    pub(crate) source: String,
    /// `source` or, for a folder, a served name that has the form of a hub id.
    pub(crate) hub_id: Option<String>,
    /// The digest of its weights' files.
    pub(crate) digest: String,
    pub(crate) engine: Engine,
    pub(crate) chat_files: BaseChatFiles,
    pub(crate) loaded_at: i64,
}

/// Every tenant has a deployment of this name for each base model: its served name's last part.
pub(crate) fn deployment_name(served_name: &str) -> &str {
    let mut parts = served_name.rsplit('/');
    parts.find(|part| !part.is_empty()).unwrap_or(served_name)
}

impl BaseModel {
    /// Every name by which a request may ask for it.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let others = self.other_names.iter().map(String::as_str);
        [self.name.as_str()].into_iter().chain(others)
    }

    pub(crate) fn deployment_name(&self) -> &str {
        deployment_name(&self.name)
    }

    /// The deployment that `tenant` has for this model until it stores one of that name.
    pub(crate) fn implicit_deployment(&self, tenant: &Tenant) -> Deployment {
        Deployment {
            name: self.deployment_name().into(),
            base_model: self.name.clone(),
            adapter: None,
            profile: Profile::default(),
            created_at: tenant.created_at,
        }
    }

    /// The deployment through which `/v1` serves this model and its adapters.
    pub(crate) async fn deployment(
        &self,
        registry: &Registry,
        tenant: &Tenant,
    ) -> Result<Deployment, RegistryError> {
        let implicit = Some(self.implicit_deployment(tenant));
        (registry.deployment(tenant, self.deployment_name(), implicit)).await
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no base model {}; this server serves {served}", Quoted(.name))]
pub(crate) struct UnknownBase {
    name: String,
    served: String,
}

/// A stored adapter or deployment is for a base model that this server has not loaded.
#[derive(Debug, thiserror::Error)]
#[error("{owner} is for base model `{base_model}`, but this server serves {served}")]
pub(crate) struct NotServed {
    owner: String,
    base_model: String,
    served: String,
}

/// In the order that the operator gave them. There is at least one.
pub(crate) struct Bases(Vec<Base>);

impl Bases {
    pub(crate) fn new(bases: Vec<Base>) -> Self {
        assert!(!bases.is_empty());
        Self(bases)
    }

    /// The default, for a request that names none.
    pub(crate) fn first(&self) -> &Base {
        &self.0[0]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Base> {
        self.0.iter()
    }

    /// The one that a client means by `name`.
    pub(crate) fn named(&self, name: &str) -> Option<&Base> {
        self.iter().find(|base| base.names().any(|own| own == name))
    }

    /// The one whose implicit deployment is `name`.
    pub(crate) fn deployed_as(&self, name: &str) -> Option<&Base> {
        self.iter().find(|base| base.deployment_name() == name)
    }

    /// The tenant's deployment `name`, whether it is stored or implicit.
    pub(crate) async fn deployment(
        &self,
        registry: &Registry,
        tenant: &Tenant,
        name: &str,
    ) -> Result<Deployment, RegistryError> {
        match self.deployed_as(name) {
            Some(base) => base.deployment(registry, tenant).await,
            None => registry.deployment(tenant, name, None).await,
        }
    }

    /// The one that a request's `base_model` asks for.
    pub(crate) fn requested(&self, name: Option<&str>) -> Result<&Base, UnknownBase> {
        let Some(name) = name else {
            return Ok(self.first());
        };
        self.named(name).ok_or_else(|| UnknownBase {
            name: name.into(),
            served: self.names(),
        })
    }

    /// The one that `owner`, such as "adapter `a/1`", was stored for.
    pub(crate) fn serving(&self, owner: &str, base_model: &str) -> Result<&Base, NotServed> {
        let found = self.iter().find(|base| base.name == base_model);
        found.ok_or_else(|| NotServed {
            owner: owner.into(),
            base_model: base_model.into(),
            served: self.names(),
        })
    }

    pub(crate) fn are_healthy(&self) -> bool {
        self.iter().all(|base| base.engine.is_healthy())
    }

    /// Waits until any engine has stopped, and says which and why.
    pub(crate) async fn failure(&self) -> String {
        let failures = self.iter().map(|base| {
            Box::pin(async {
                let cause = base.engine.failure().await;
                format!("the engine of `{}` has stopped: {cause}", base.name)
            })
        });
        futures_util::future::select_all(failures).await.0
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.iter().map(|base| format!("`{}`", base.name)).collect();
        names.join(" and ")
    }
}
