//! Describes a stored version as `/v1` serves it.

use loraloom_chat::{ChatProcessor, Stop};
use serde::Serialize;
use utoipa::ToSchema;

use super::ModelResolver;
use crate::services::adapters::ProcessorRecipe;
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::registry::{RegistryError, Tenant, Version};

/// A version, with the template, stops and warnings that it has under `/v1`.
#[derive(Serialize, ToSchema)]
pub(crate) struct ServedVersion {
    #[serde(flatten)]
    pub(crate) version: Version,
    /// The Jinja text that applies, from whichever layer.
    chat_template: Option<String>,
    stops: Vec<Stop>,
    warnings: Vec<String>,
}

impl ServedVersion {
    pub(crate) fn new(version: Version, processor: &ChatProcessor) -> Self {
        Self {
            chat_template: processor.template_source().map(String::from),
            stops: processor.stops().to_vec(),
            warnings: [&version.warnings[..], processor.warnings()].concat(),
            version,
        }
    }

    fn unservable(version: Version, cause: impl ToString) -> Self {
        Self {
            chat_template: None,
            stops: Vec::new(),
            warnings: [version.warnings.clone(), vec![cause.to_string()]].concat(),
            version,
        }
    }
}

impl ModelResolver {
    /// A failure to load is only a warning: the version must stay readable when its files are not,
    /// and this also describes a rollback that has already been made.
    pub(crate) async fn describe(
        &self,
        quota: &Quota,
        tenant: &Tenant,
        (mut version, files): (Version, Manifest),
    ) -> Result<ServedVersion, RegistryError> {
        let base = match self.bases.serving("this version", &version.base_model) {
            Ok(base) => base,
            Err(cause) => return Ok(ServedVersion::unservable(version, cause)),
        };
        if version.base_digest != base.digest {
            version.warnings.push(format!(
                "the weights of base model `{}` have changed since this version was stored, so \
                 its replies may have too",
                base.name
            ));
        }
        let deployment = base.deployment(quota.registry(), tenant).await?.profile;
        let recipe = ProcessorRecipe::new(base, deployment, Some((&version, &files)));
        Ok(match self.loader.processor(quota, &recipe).await {
            Ok(processor) => ServedVersion::new(version, &processor),
            Err(cause) => ServedVersion::unservable(version, cause),
        })
    }
}
