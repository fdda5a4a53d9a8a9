//! The model that a request asks for. With LoRAX's fields, which every route that generates takes,
//! that may be an adapter to import first, or a merge of several.

use axum::http::StatusCode;
use serde::Deserialize;
use tracing::Instrument;
use utoipa::ToSchema;

use super::merges::{Merge, MergeOptions, MergeStrategy};
use super::{Requester, WordError};
use crate::api::error::{ApiError, invalid};
use crate::services::adapters::{Import, Source, Terms, publish_from};
use crate::services::auth::Access;
use crate::services::models::{Admission, ResolvedModel};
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
        let merge = self.merged_adapters;
        Ok(ModelRequest {
            id_field,
            id: id.unwrap_or_default(),
            source: self.adapter_source,
            hub_token: self.api_token,
            merge: merge
                .map(|merge| merge.validate(default_strategy))
                .transpose()?,
        })
    }
}

impl ModelRequest {
    /// Resolves the model, and admits a request for `choices`. If it has to import an adapter, it
    /// admits the request first.
    pub(super) async fn admit(
        self,
        requester: &Requester,
        choices: usize,
        word_error: WordError<'_>,
    ) -> Result<(ResolvedModel, Admission), ApiError> {
        let mut importer = Importer {
            requester,
            choices,
            word_error,
            admission: None,
            source: self.source.unwrap_or(AdapterSource::Pbase),
            token: self.hub_token.clone(),
        };
        let model = self.resolve(&mut importer).await?;
        let admit = || (requester.catalog).admit(&requester.context.record, &model, choices);
        let admission = importer.admission.map_or_else(admit, Ok);
        Ok((model, admission.map_err(|error| word_error(error.into()))?))
    }

    async fn resolve(self, importer: &mut Importer<'_>) -> Result<ResolvedModel, ApiError> {
        let Self { id_field, id, .. } = self;
        let catalog = &importer.requester.catalog;
        let Some(mut merge) = self.merge else {
            let name = importer.stored_name(id).await?;
            return Ok(catalog.resolve(Some(&name)).await?);
        };
        // OpenAI's clients must send some `model`, so a merge may come with its base model's name.
        let named_base = catalog.bases().named(&id);
        if !id.is_empty() && named_base.is_none() {
            let message =
                format!("name adapters in `{id_field}` or in `merged_adapters`, not both");
            return Err(invalid("merged_adapters", message));
        }
        for (id, _) in &mut merge.members {
            *id = importer.stored_name(std::mem::take(id)).await?;
        }
        let model = catalog.resolve_merge(&merge.members, merge.method).await?;
        if named_base.is_some_and(|base| base.name != model.base().name) {
            let message = format!(
                "`merged_adapters` are for `{}`, and not `{id}`",
                model.base().name
            );
            return Err(invalid("merged_adapters", message));
        }
        Ok(model)
    }
}

struct Importer<'a> {
    requester: &'a Requester,
    choices: usize,
    word_error: WordError<'a>,
    /// Set before the first import.
    admission: Option<Admission>,
    source: AdapterSource,
    /// The client's own, for the hub.
    token: Option<String>,
}

impl Importer<'_> {
    /// The name of `id` in the registry. An adapter that the tenant lacks is imported first.
    async fn stored_name(&mut self, id: String) -> Result<String, ApiError> {
        let catalog = &self.requester.catalog;
        let is_reference = || AdapterRef::parse(&id).is_some();
        let name = match self.source {
            AdapterSource::Pbase => return Ok(id),
            _ if id.is_empty() || catalog.bases().named(&id).is_some() => return Ok(id),
            AdapterSource::Hub if is_reference() || id.matches('/').count() != 1 => return Ok(id),
            AdapterSource::Hub => without_slashes(&id),
            _ if is_reference() && catalog.has_model(&id).await? => return Ok(id),
            AdapterSource::Local | AdapterSource::S3 => name_for_path(&id),
        };
        if is_name(&name) && !catalog.has_model(&name).await? {
            self.import(&id, name.clone()).await?;
        }
        Ok(name)
    }

    async fn import(&mut self, id: &str, name: String) -> Result<(), ApiError> {
        let Requester {
            app,
            catalog,
            context,
        } = self.requester;
        let missing = |who: &str| {
            let id = Quoted(id);
            let message = format!("the model {id} does not exist, and only {who} can import it");
            Err(ApiError::not_found(message).param("model"))
        };
        let source = match self.source {
            AdapterSource::Local if context.caller.access == Access::Admin => {
                Source::Folder(id.into())
            }
            AdapterSource::Local => return missing("the admin key"),
            _ if context.caller.require_manage().is_err() => return missing("a `manage` key"),
            AdapterSource::S3 => {
                Source::parse(&format!("s3://{}", id.trim_start_matches("s3://")))?
            }
            _ => Source::parse(&format!("hf://{id}"))?,
        };
        let import = Import {
            terms: Terms {
                precondition: Precondition::absent(),
                ..Terms::new(catalog.base().await?)
            },
            token: (self.token.clone()).filter(|_| self.source == AdapterSource::Hub),
            source,
        };
        if self.admission.is_none() {
            let admission = catalog.admit_import(&context.record, self.choices).await;
            self.admission = Some(admission.map_err(|error| (self.word_error)(error.into()))?);
        }
        let (app, context) = (app.clone(), context.clone());
        // It runs to its end even if the client leaves, so that a retry after a time-out finds it.
        let importing = async move {
            let (quota, editor) = (&context.quota, context.caller.editor());
            let publishing = publish_from(&app, quota, &editor, &name, import);
            let published = quota.registry().unless_down(publishing).await;
            drop(context);
            published
        };
        match tokio::spawn(importing.in_current_span()).await? {
            Ok(_) => Ok(()),
            // Another request imported it first.
            Err(error) if error.status() == StatusCode::PRECONDITION_FAILED => Ok(()),
            Err(error) => {
                let message = error.to_string().replace("`token`", "`api_token`");
                Err(ApiError::new(error.status(), message))
            }
        }
    }
}

/// The digest tells apart the many paths that end in `final` or `checkpoint-500`.
fn name_for_path(path: &str) -> String {
    let last = path
        .rsplit('/')
        .find(|part| is_name(part))
        .unwrap_or("adapter");
    let digest = digest::of_bytes(path);
    format!("{last:.100}-{}", &digest[digest.len() - 12..])
}
