//! Reads from the registry what a `model` means.

use std::fmt;
use std::sync::Arc;

use rand::seq::IndexedRandom;

use super::{Catalog, ModelError};
use crate::services::adapters::{AdapterFiles, ProcessorRecipe};
use crate::services::bases::Base;
use crate::stores::digest::Manifest;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{CacheTag, Deployment, Subject, Tenant, Version};

/// A guess at a variant's size, without its profiles.
const VARIANT_BYTES: usize = 2048;

pub(super) struct Lookup {
    /// The reply's `model`.
    pub(super) name: String,
    /// One, unless an alias splits its traffic.
    pub(super) variants: Vec<Arc<Variant>>,
}

/// A version or a bare base model, on a deployment.
pub(super) struct Variant {
    /// Its share of a split.
    weight: u32,
    pub(super) base: Base,
    pub(super) deployment: String,
    pub(super) version: Option<AdapterVersion>,
    pub(super) processor: ProcessorRecipe,
}

pub(super) struct AdapterVersion {
    pub(super) name: String,
    pub(super) number: i64,
    pub(super) created_at: i64,
    pub(super) weights: Arc<AdapterFiles>,
}

impl fmt::Display for AdapterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.number)
    }
}

impl Variant {
    pub(super) fn adapter_name(&self) -> Option<&str> {
        Some(&self.version.as_ref()?.name)
    }

    pub(super) fn version_id(&self) -> Option<(&str, i64)> {
        (self.version.as_ref()).map(|version| (&*version.name, version.number))
    }
}

impl Lookup {
    pub(super) fn bytes(&self) -> u32 {
        let bytes = (self.variants.iter()).map(|variant| VARIANT_BYTES + variant.processor.bytes);
        u32::try_from(bytes.sum::<usize>()).unwrap_or(u32::MAX)
    }

    /// Picks the variant for one request, at random by weight.
    pub(super) fn pick_variant(&self) -> &Arc<Variant> {
        match &self.variants[..] {
            [only] => only,
            variants => {
                let drawn = variants.choose_weighted(&mut rand::rng(), |variant| variant.weight);
                drawn.expect("a split has a version with a weight above zero")
            }
        }
    }

    /// A change to any of these makes it stale.
    fn cache_tags(&self, tenant: &Tenant) -> Vec<CacheTag> {
        let mut subjects = Vec::new();
        for variant in &self.variants {
            subjects.push(Subject::BaseModel(&variant.base.name));
            subjects.push(Subject::Deployment(&variant.deployment));
            subjects.extend(variant.adapter_name().map(Subject::Adapter));
        }
        subjects.iter().map(|it| it.cache_tag(tenant)).collect()
    }
}

impl Catalog {
    pub(super) async fn read(&self, model: &str) -> Result<(Lookup, Vec<CacheTag>), ModelError> {
        let lookup = self.query(model).await?;
        let adapter = lookup.variants[0].adapter_name().unwrap_or_default();
        self.resolver.watch(&self.tenant.id, adapter).await;
        let tags = lookup.cache_tags(&self.tenant);
        Ok((lookup, tags))
    }

    pub(super) async fn named_deployment(
        &self,
        name: &str,
    ) -> Result<(&Base, Deployment), ModelError> {
        let (bases, registry) = (self.bases(), self.quota.registry());
        let deployment = bases.deployment(registry, &self.tenant, name).await?;
        let base = bases.serving(&format!("deployment `{name}`"), &deployment.base_model);
        Ok((base.map_err(ModelError::DeploymentElsewhere)?, deployment))
    }

    /// The deployment in the URL or, under `/v1`, that of `base`.
    async fn deployment_for(&self, base: &Base) -> Result<(&Base, Deployment), ModelError> {
        let name = self.deployment.as_deref().unwrap_or(base.deployment_name());
        self.named_deployment(name).await
    }

    async fn query(&self, model: &str) -> Result<Lookup, ModelError> {
        let named_base = self.bases().named(model);
        let wanted = named_base.unwrap_or(self.bases().first());
        let (base, deployment) = self.deployment_for(wanted).await?;
        let reference = match named_base {
            None if model.is_empty() => deployment.adapter,
            None => {
                Some(AdapterRef::of_model(model).ok_or_else(|| ModelError::Unknown(model.into()))?)
            }
            Some(named) if named.name == base.name => None,
            Some(_) => {
                let (name, base) = (&deployment.name, &base.name);
                let mismatch = format!("deployment `{name}` serves `{base}`, and not `{model}`");
                return Err(ModelError::OtherBase(mismatch));
            }
        };
        let Some(reference) = reference else {
            let variant = Variant {
                weight: 1,
                base: base.clone(),
                deployment: deployment.name,
                version: None,
                processor: ProcessorRecipe::new(base, deployment.profile, None),
            };
            let (name, variants) = (base.name.clone(), vec![variant.into()]);
            return Ok(Lookup { name, variants });
        };
        let name = match model {
            "" => reference.to_string(),
            given => given.into(),
        };
        let bases = match self.deployment {
            Some(_) => vec![base.name.as_str()],
            None => self.bases().iter().map(|base| &*base.name).collect(),
        };
        let registry = self.quota.registry();
        let versions = registry.weighted_versions_on(&self.tenant, &reference, &bases);
        let mut variants = Vec::new();
        for (weight, version, files) in versions.await? {
            variants.push(self.variant(weight, version, &files).await?.into());
        }
        if variants.is_empty() {
            return Err(ModelError::Unknown(name));
        }
        Ok(Lookup { name, variants })
    }

    async fn variant(
        &self,
        weight: u32,
        version: Version,
        files: &Manifest,
    ) -> Result<Variant, ModelError> {
        version.require_loaded()?;
        let owner = format!("adapter `{}/{}`", version.name, version.version);
        let base = self.bases().serving(&owner, &version.base_model);
        let base = base.map_err(|cause| ModelError::OtherBase(cause.to_string()))?;
        let (base, deployment) = self.deployment_for(base).await?;
        if let Some(mismatch) = deployment.mismatch(&version) {
            return Err(ModelError::OtherBase(mismatch));
        }
        Ok(Variant {
            weight,
            base: base.clone(),
            deployment: deployment.name,
            processor: ProcessorRecipe::new(base, deployment.profile, Some((&version, files))),
            version: Some(AdapterVersion {
                weights: AdapterFiles::weights(base, &version, files).into(),
                number: version.version,
                created_at: version.created_at,
                name: version.name,
            }),
        })
    }
}
