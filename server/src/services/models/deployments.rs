//! Checks that a new deployment can serve, and stores it.

use loraloom_chat::{Profile, only_object};
use serde::Deserialize;
use utoipa::ToSchema;

use super::ModelResolver;
use crate::services::adapters::{
    AdapterLoader, LoadError, ProcessorRecipe, ProfileError, check_new_profile,
};
use crate::services::bases::{Base, UnknownBase};
use crate::services::quota::Quota;
use crate::stores::names::{AdapterRef, NameError, Quoted, check_name};
use crate::stores::registry::{
    Deployment, Editor, Precondition, RegistryError, ScopeError, Tenant, Version, now,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DeploymentError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    UnknownBase(#[from] UnknownBase),
    /// The name is that of a base model's implicit deployment.
    #[error("deployment `{name}` always serves base model `{base}`; choose another name")]
    NameOfOtherBase { name: String, base: String },
    #[error("`adapter` must be NAME, NAME/VERSION or NAME@ALIAS, but is {}", Quoted(.0))]
    MalformedAdapter(String),
    #[error(transparent)]
    AdapterOutOfScope(#[from] ScopeError),
    #[error("{0}")]
    AdapterForOtherBase(String),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"adapter": "support", "profile": {"stop": ["END"]}}))]
pub(crate) struct DeploymentSettings {
    /// By default, the server's first.
    base_model: Option<String>,
    /// `NAME`, `NAME/VERSION` or `NAME@ALIAS`. It serves the requests that name no model.
    adapter: Option<String>,
    #[serde(default, deserialize_with = "only_object")]
    profile: Option<Profile>,
}

impl ModelResolver {
    /// Gives the deployment, and whether it is the first of its name.
    pub(crate) async fn put_deployment(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: String,
        settings: DeploymentSettings,
        precondition: &Precondition,
    ) -> Result<(Deployment, bool), DeploymentError> {
        let (bases, loader, registry) = (&self.bases, &self.loader, quota.registry());
        let requested = bases.requested(settings.base_model.as_deref())?;
        let implicit_base = bases.deployed_as(&name);
        let base = implicit_base.unwrap_or(requested);
        if implicit_base.is_none() {
            check_name("deployment", &name)?;
        } else if settings.base_model.is_some() && requested.name != base.name {
            let base = base.name.clone();
            return Err(DeploymentError::NameOfOtherBase { name, base });
        }
        let parse = |text: String| AdapterRef::parse(&text).ok_or(text);
        let adapter = settings.adapter.map(parse).transpose();
        let mut deployment = Deployment {
            name,
            base_model: base.name.clone(),
            adapter: adapter.map_err(DeploymentError::MalformedAdapter)?,
            profile: settings.profile.unwrap_or_default(),
            created_at: now(),
        };
        if let Some(adapter) = &deployment.adapter {
            editor.scope.check_adapter(&adapter.name)?;
        }
        check_servable(loader, quota, editor, base, &deployment).await?;
        let implicit = implicit_base.map(|base| base.implicit_deployment(editor));
        let put = registry.put_deployment(editor, &mut deployment, implicit, precondition);
        let is_new = put.await?;
        Ok((deployment, is_new))
    }
}

/// The profile must work alone, since a request may name the base model, and with the adapter.
async fn check_servable(
    loader: &AdapterLoader,
    quota: &Quota,
    tenant: &Tenant,
    base: &Base,
    deployment: &Deployment,
) -> Result<(), DeploymentError> {
    let profile = &deployment.profile;
    let alone = ProcessorRecipe::new(base, profile.clone(), None);
    let processor = loader.processor_to_store(quota, &alone).await?;
    check_new_profile(quota, base, &processor, profile.clone(), None).await?;
    let Some(reference) = &deployment.adapter else {
        return Ok(());
    };
    let registry = quota.registry();
    let versions = registry.weighted_versions(tenant, reference).await?;
    if versions.is_empty() {
        let missing = Version::not_found(&reference.to_string());
        return Err(RegistryError::BadDefaultAdapter(missing.into()).into());
    }
    for (_, version, files) in &versions {
        if let Some(mismatch) = deployment.mismatch(version) {
            return Err(DeploymentError::AdapterForOtherBase(mismatch));
        }
        let both = ProcessorRecipe::new(base, profile.clone(), Some((version, files)));
        let processor = loader.processor(quota, &both).await?;
        processor.if_compiled().map_err(LoadError::Profile)?;
    }
    Ok(())
}
