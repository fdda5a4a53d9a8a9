//! What the registry says that a `model` means.

use axum::http::{HeaderMap, HeaderValue};
use rand::seq::IndexedRandom;

use super::{ADAPTER_HEADER, Endpoint};
use crate::api::http::ApiError;
use crate::services::adapters::{Files, ProcessorRecipe};
use crate::services::bases::Base;
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Quoted};
use crate::stores::registry::{CacheTag, Deployment, Subject, Tenant, Version};

pub(super) struct Selection {
    pub(super) model: String,
    /// One, unless an alias splits its traffic.
    pub(super) arms: Vec<Arm>,
}

/// A version or a bare base model, on a deployment.
pub(super) struct Arm {
    weight: u32,
    pub(super) base: Base,
    pub(super) deployment: String,
    pub(super) version: Option<(String, i64)>,
    /// When the version was stored, or the base model loaded.
    pub(super) created: i64,
    pub(super) headers: HeaderMap,
    pub(super) weights: Option<Files>,
    pub(super) processor: ProcessorRecipe,
}

impl Selection {
    /// What a change must be about to alter it.
    fn topics(&self, tenant: &Tenant) -> Vec<CacheTag> {
        let mut subjects = Vec::new();
        for arm in &self.arms {
            subjects.push(Subject::BaseModel(&arm.base.name));
            subjects.push(Subject::Deployment(&arm.deployment));
            subjects.extend(arm.version.iter().map(|(name, _)| Subject::Adapter(name)));
        }
        subjects
            .iter()
            .map(|subject| subject.cache_tag(tenant))
            .collect()
    }

    /// Each request draws anew.
    pub(super) fn draw(&self) -> &Arm {
        match &self.arms[..] {
            [only] => only,
            arms => {
                let drawn = arms.choose_weighted(&mut rand::rng(), |arm| arm.weight);
                drawn.expect("a split has a version with a weight above zero")
            }
        }
    }
}

impl Endpoint {
    pub(super) async fn read(&self, model: &str) -> Result<(Selection, Vec<CacheTag>), ApiError> {
        let selection = self.select(model).await?;
        let topics = selection.topics(&self.tenant);
        let version = selection.arms[0].version.as_ref();
        let adapter = version.map_or("", |(name, _)| name);
        self.app.selections.watch(&self.tenant.id, adapter).await;
        Ok((selection, topics))
    }

    pub(super) async fn named_deployment(
        &self,
        name: &str,
    ) -> Result<(&Base, Deployment), ApiError> {
        let deployment = self.app.deployment(&self.tenant, name).await?;
        let owner = format!("deployment `{name}`");
        let base = self.app.bases.serving(&owner, &deployment.base_model);
        Ok((base.map_err(ApiError::not_found)?, deployment))
    }

    /// The deployment in the URL or, under `/v1`, that of `base`.
    async fn deployment(&self, base: &Base) -> Result<(&Base, Deployment), ApiError> {
        let name = self.deployment.as_deref();
        self.named_deployment(name.unwrap_or(base.deployment_name()))
            .await
    }

    pub(super) async fn select(&self, model: &str) -> Result<Selection, ApiError> {
        let named_base = self.app.bases.named(model);
        let wanted = named_base.unwrap_or(self.app.bases.first());
        let (base, deployment) = self.deployment(wanted).await?;
        let reference = match named_base {
            None if model.is_empty() => deployment.adapter,
            None => Some(AdapterRef::of_model(model).ok_or_else(|| unknown_model(model))?),
            Some(named) if named.name == base.name => None,
            Some(_) => {
                let (name, base) = (&deployment.name, &base.name);
                let message = format!("deployment `{name}` serves `{base}`, and not `{model}`");
                return Err(ApiError::not_found(message).param("model"));
            }
        };
        let Some(reference) = reference else {
            let arm = Arm {
                weight: 1,
                base: base.clone(),
                deployment: deployment.name,
                version: None,
                created: base.loaded_at,
                headers: HeaderMap::new(),
                weights: None,
                processor: ProcessorRecipe::new(base, deployment.profile, None),
            };
            let (model, arms) = (base.name.clone(), vec![arm]);
            return Ok(Selection { model, arms });
        };
        let model = match model {
            "" => reference.to_string(),
            given => given.into(),
        };
        let bases = match self.deployment {
            Some(_) => vec![base.name.as_str()],
            None => self.app.bases.iter().map(|base| &*base.name).collect(),
        };
        let split = self
            .app
            .registry
            .weighted_versions_on(&self.tenant, &reference, &bases);
        let mut arms = Vec::new();
        for (weight, version, files) in split.await? {
            arms.push(self.arm(weight, version, &files).await?);
        }
        if arms.is_empty() {
            return Err(unknown_model(&model));
        }
        Ok(Selection { model, arms })
    }

    async fn arm(&self, weight: u32, version: Version, files: &Manifest) -> Result<Arm, ApiError> {
        let not_here = |mismatch| ApiError::not_found(mismatch).param("model");
        if let Err(unloaded) = version.require_loaded() {
            return Err(not_here(unloaded.to_string()));
        }
        let served = format!("{}/{}", version.name, version.version);
        let owner = format!("adapter `{served}`");
        let base = self.app.bases.serving(&owner, &version.base_model);
        let (base, deployment) = self.deployment(base.map_err(not_here)?).await?;
        if let Some(mismatch) = deployment.mismatch(&version) {
            return Err(not_here(mismatch));
        }
        let served = HeaderValue::try_from(served).map_err(ApiError::internal)?;
        Ok(Arm {
            weight,
            base: base.clone(),
            deployment: deployment.name,
            headers: HeaderMap::from_iter([(ADAPTER_HEADER, served)]),
            weights: Some(Files::weights(base, &version, files)),
            processor: ProcessorRecipe::new(base, deployment.profile, Some((&version, files))),
            created: version.created_at,
            version: Some((version.name, version.version)),
        })
    }
}

fn unknown_model(model: &str) -> ApiError {
    let hint = if model.contains('@') {
        "the admin API lists an adapter's aliases"
    } else {
        "GET /v1/models lists the models that this key can use"
    };
    ApiError::not_found(format!(
        "the model {} does not exist; {hint}",
        Quoted(model)
    ))
    .param("model")
}
