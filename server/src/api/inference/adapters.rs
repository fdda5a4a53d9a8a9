//! The model that a request asks for. With LoRAX's fields, which every route that generates takes,
//! that may be an adapter to import first, or a merge of several.

use serde::Deserialize;
use tracing::Instrument;
use utoipa::ToSchema;

use super::Requester;
use super::merges::{Merge, MergeOptions, MergeStrategy};
use crate::api::error::{ApiError, invalid};
use crate::services::auth::{Access, Caller};
use crate::services::models::{Catalog, ResolvedModel};
use crate::services::publishing::{Import, PublishOptions, Source};
use crate::stores::digest;
use crate::stores::names::{AdapterRef, Quoted, is_name, without_slashes};
use crate::stores::registry::Precondition;

/// Where an adapter that the tenant lacks is imported from.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AdapterSource {
    Hub,
    Local,
    S3,
    /// Predibase's own store, which here is the registry.
    Pbase,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct AdapterOptions {
    adapter_source: Option<AdapterSource>,
    /// The hub token for an import.
    api_token: Option<String>,
    /// Serves a merge in place of one adapter.
    merged_adapters: Option<MergeOptions>,
}

pub(crate) struct ModelRequest {
    /// The field that `id` came in, for errors.
    id_field: &'static str,
    /// Empty for the deployment's default.
    id: String,
    /// Without one, nothing is imported, so a misspelt base model starts no download.
    pub source: Option<AdapterSource>,
    hub_token: Option<String>,
    merge: Option<Merge>,
}

impl AdapterOptions {
    pub(crate) fn validate(
        self,
        id_field: &'static str,
        id: Option<String>,
        default_strategy: MergeStrategy,
    ) -> Result<ModelRequest, ApiError> {
        let merge = (self.merged_adapters).map(|merge| merge.validate(default_strategy));
        Ok(ModelRequest {
            id_field,
            id: id.unwrap_or_default(),
            source: self.adapter_source,
            hub_token: self.api_token,
            merge: merge.transpose()?,
        })
    }
}

impl ModelRequest {
    /// Replaces each id by its name in the registry, and gives the adapters that must be imported
    /// before those names exist. It only looks names up.
    pub(super) async fn find_imports(
        &mut self,
        requester: &Requester,
    ) -> Result<Vec<MissingAdapter>, ApiError> {
        let catalog = &requester.catalog;
        let ids = match &mut self.merge {
            None => vec![&mut self.id],
            // OpenAI's clients must send some `model`, so a merge may come with its base model's.
            Some(merge) if self.id.is_empty() || catalog.bases().named(&self.id).is_some() => {
                merge.members.iter_mut().map(|(id, _)| id).collect()
            }
            Some(_) => {
                let field = self.id_field;
                let message =
                    format!("name adapters in `{field}` or in `merged_adapters`, not both");
                return Err(invalid("merged_adapters", message));
            }
        };
        let source = self.source.unwrap_or(AdapterSource::Pbase);
        let mut missing: Vec<MissingAdapter> = Vec::new();
        for id in ids {
            let Some(name) = source.imported_name(catalog, id).await? else {
                continue;
            };
            let is_listed = missing.iter().any(|adapter| adapter.name == name);
            if is_name(&name) && !is_listed && !catalog.has_model(&name).await? {
                missing.push(MissingAdapter {
                    name: name.clone(),
                    source: source.locate(&requester.context.caller, id)?,
                    token: (self.hub_token.clone()).filter(|_| source == AdapterSource::Hub),
                });
            }
            *id = name;
        }
        Ok(missing)
    }

    pub(super) async fn resolve(self, catalog: &Catalog) -> Result<ResolvedModel, ApiError> {
        let id = self.id;
        let Some(merge) = self.merge else {
            return Ok(catalog.resolve(Some(&id)).await?);
        };
        let model = catalog.resolve_merge(&merge.members, merge.method).await?;
        let base = &model.base().name;
        if (catalog.bases().named(&id)).is_some_and(|named| named.name != *base) {
            let message = format!("`merged_adapters` are for `{base}`, and not `{id}`");
            return Err(invalid("merged_adapters", message));
        }
        Ok(model)
    }
}

impl AdapterSource {
    /// The name under which `id` is stored once imported. `None` if `id` is to be taken as a name.
    async fn imported_name(self, catalog: &Catalog, id: &str) -> Result<Option<String>, ApiError> {
        let is_reference = || AdapterRef::parse(id).is_some();
        Ok(match self {
            Self::Pbase => None,
            _ if id.is_empty() || catalog.bases().named(id).is_some() => None,
            Self::Hub if is_reference() || id.matches('/').count() != 1 => None,
            Self::Hub => Some(without_slashes(id)),
            _ if is_reference() && catalog.has_model(id).await? => None,
            Self::Local | Self::S3 => Some(name_for_path(id)),
        })
    }

    /// Where `id` is, if `caller` may import it.
    fn locate(self, caller: &Caller, id: &str) -> Result<Source, ApiError> {
        let missing = |who: &str| {
            let id = Quoted(id);
            let message = format!("the model {id} does not exist, and only {who} can import it");
            Err(ApiError::not_found(message).param("model"))
        };
        Ok(match self {
            Self::Local if caller.access == Access::Admin => Source::Folder(id.into()),
            Self::Local => return missing("the admin key"),
            _ if caller.require_manage().is_err() => return missing("a `manage` key"),
            Self::S3 => Source::parse(&format!("s3://{}", id.trim_start_matches("s3://")))?,
            _ => Source::parse(&format!("hf://{id}"))?,
        })
    }
}

/// An adapter that the tenant lacks, and that the caller may import.
pub(super) struct MissingAdapter {
    name: String,
    source: Source,
    /// The client's own, for the hub.
    token: Option<String>,
}

impl MissingAdapter {
    pub(super) async fn import(self, requester: &Requester) -> Result<(), ApiError> {
        let import = Import {
            options: PublishOptions {
                precondition: Precondition::absent(),
                ..PublishOptions::new(requester.catalog.base().await?)
            },
            token: self.token,
            source: self.source,
        };
        let (app, context) = (requester.app.clone(), requester.context.clone());
        // It runs to its end even if the client leaves, so that a retry after a time-out finds it.
        let importing = async move {
            let (quota, editor) = (&context.quota, context.caller.editor());
            let publishing = app.publisher.import(quota, &editor, &self.name, import);
            let published = quota.registry().unless_down(publishing).await;
            // The request is logged when the last clone of its context is dropped.
            drop(context);
            published
        };
        match tokio::spawn(importing.in_current_span()).await? {
            Ok(_) => Ok(()),
            // Another request imported it first.
            Err(error) if error.is_precondition_failed() => Ok(()),
            Err(error) => {
                let error = ApiError::from(error);
                let message = error.to_string().replace("`token`", "`api_token`");
                Err(ApiError::new(error.status(), message))
            }
        }
    }
}

/// The digest tells apart the many paths that end in `final` or `checkpoint-500`.
fn name_for_path(path: &str) -> String {
    let last = path.rsplit('/').find(|part| is_name(part));
    let (last, digest) = (last.unwrap_or("adapter"), digest::of_bytes(path));
    format!("{last:.100}-{}", &digest[digest.len() - 12..])
}
