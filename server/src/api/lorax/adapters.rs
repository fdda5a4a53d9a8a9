//! Which adapter a request asks for, in LoRAX's fields: an id, its source, or a merge.

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use super::merges::{Merge, Strategy};
use crate::api::http::{ApiError, Fields, invalid};
use crate::services::adapters::{Import, Source, Terms, publish_from};
use crate::services::auth::{Access, Caller};
use crate::services::metering::Visit;
use crate::services::serving::{Endpoint, Target};
use crate::stores::digest;
use crate::stores::names::{AdapterRef, Quoted, is_name, without_slashes};
use crate::stores::registry::Precondition;

/// Where an adapter that the tenant lacks is imported from.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum AdapterSource {
    Hub,
    Local,
    S3,
    /// Predibase's own store, which here is the registry.
    Pbase,
}

/// For LoRAX's routes.
pub(super) async fn resolve_parameters(
    endpoint: &Endpoint,
    caller: &Caller,
    parameters: &Fields,
) -> Result<Target, ApiError> {
    let default = match endpoint.is_deployment_url() {
        true => AdapterSource::Pbase,
        false => AdapterSource::Hub,
    };
    let defaults = (default, Strategy::Linear);
    resolve(endpoint, caller, parameters, "adapter_id", defaults).await
}

/// For the OpenAI routes, where a misspelt base model must not start a download.
pub(crate) async fn resolve_model(
    endpoint: &Endpoint,
    caller: &Caller,
    fields: &Fields,
) -> Result<Target, ApiError> {
    let defaults = (AdapterSource::Pbase, Strategy::Cat);
    resolve(endpoint, caller, fields, "model", defaults).await
}

async fn resolve(
    endpoint: &Endpoint,
    caller: &Caller,
    fields: &Fields,
    id_field: &str,
    (default_source, default_strategy): (AdapterSource, Strategy),
) -> Result<Target, ApiError> {
    let id = fields.get_or(id_field, String::new())?;
    let finder = Finder {
        endpoint,
        caller,
        source: fields.get_or("adapter_source", default_source)?,
        token: fields.get("api_token")?,
    };
    let Some(mut merge) = Merge::read(fields, default_strategy)? else {
        return endpoint.resolve(Some(&finder.name_of(id).await?)).await;
    };
    // OpenAI's clients must send some `model`.
    let named_base = endpoint.app().bases.named(&id);
    if !id.is_empty() && named_base.is_none() {
        let message = format!("name adapters in `{id_field}` or in `merged_adapters`, not both");
        return Err(invalid("merged_adapters", message));
    }
    for (id, _) in &mut merge.members {
        *id = finder.name_of(std::mem::take(id)).await?;
    }
    let target = endpoint
        .resolve_merged(&merge.members, merge.method)
        .await?;
    if named_base.is_some_and(|base| base.name != target.base.name) {
        let message = format!(
            "`merged_adapters` are for `{}`, and not `{id}`",
            target.base.name
        );
        return Err(invalid("merged_adapters", message));
    }
    Ok(target)
}

struct Finder<'a> {
    endpoint: &'a Endpoint,
    caller: &'a Caller,
    source: AdapterSource,
    /// The client's own, for the hub.
    token: Option<String>,
}

impl Finder<'_> {
    /// What `id` is as a `model`, once it has been imported if need be.
    async fn name_of(&self, id: String) -> Result<String, ApiError> {
        let is_reference = || AdapterRef::parse(&id).is_some();
        let name = match self.source {
            AdapterSource::Pbase => return Ok(id),
            _ if id.is_empty() || self.endpoint.app().bases.named(&id).is_some() => return Ok(id),
            AdapterSource::Hub if is_reference() || id.matches('/').count() != 1 => return Ok(id),
            AdapterSource::Hub => without_slashes(&id),
            _ if is_reference() && self.endpoint.has_model(&id).await? => return Ok(id),
            AdapterSource::Local | AdapterSource::S3 => name_for_path(&id),
        };
        if is_name(&name) && !self.endpoint.has_model(&name).await? {
            self.import(&id, name.clone()).await?;
        }
        Ok(name)
    }

    async fn import(&self, id: &str, name: String) -> Result<(), ApiError> {
        let missing = |who: &str| {
            let id = Quoted(id);
            let message = format!("the model {id} does not exist, and only {who} can import it");
            Err(ApiError::not_found(message).param("model"))
        };
        let source = match self.source {
            AdapterSource::Local if self.caller.access == Access::Admin => {
                Source::Folder(id.into())
            }
            AdapterSource::Local => return missing("the admin key"),
            _ if self.caller.require_manage().is_err() => return missing("a `manage` key"),
            AdapterSource::S3 => {
                Source::parse(&format!("s3://{}", id.trim_start_matches("s3://")))?
            }
            _ => Source::parse(&format!("hf://{id}"))?,
        };
        let import = Import {
            terms: Terms {
                precondition: Precondition::absent(),
                ..Terms::new(self.endpoint.base().await?)
            },
            token: (self.token.clone()).filter(|_| self.source == AdapterSource::Hub),
            source,
        };
        let (app, editor) = (self.endpoint.app().clone(), self.caller.editor());
        // It runs to its end even if the client leaves, so that a retry after a time-out finds it.
        let importing = tokio::spawn(Visit::carry(async move {
            let publishing = publish_from(&app, &editor, &name, import);
            app.registry.unless_down(publishing).await
        }));
        match importing.await? {
            Ok(_) => Ok(()),
            // Another request was first.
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
