//! `POST /v1/load_lora_adapter` and `/v1/unload_lora_adapter`, on the caller's own tenant.

use std::path::Path;

use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::{from_fn, map_request};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::api::admin::run_to_the_end;
use crate::api::app::{App, Routes};
use crate::api::error::{ApiError, invalid};
use crate::api::http::Json;
use crate::services::auth::{Access, Caller};
use crate::services::context::RequestContext;
use crate::services::models::Catalog;
use crate::services::publishing::{Import, PublishOptions, Source};
use crate::stores::names::{Quoted, without_slashes};
use crate::stores::registry::{LoadAction, Precondition};

pub(super) fn routes() -> Routes {
    Routes::default()
        .routes(routes!(load))
        .routes(routes!(unload))
        .route_layer(from_fn(run_to_the_end))
        .route_layer(map_request(managers_only))
}

async fn managers_only(context: RequestContext, request: Request) -> Result<Request, ApiError> {
    context.caller.require_manage()?;
    Ok(request)
}

#[derive(Deserialize, ToSchema)]
#[schema(as = LoadAdapter)]
#[schema(example = json!({"lora_name": "support", "lora_path": "acme/support-lora"}))]
struct Load {
    lora_name: String,
    /// A hub id, an `hf://` or `s3://` URL or, for the admin key, a folder on the server.
    lora_path: String,
    /// Gives an adapter that exists a new version.
    load_inplace: Option<bool>,
}

/// Import an adapter
///
/// It needs a `manage` key.
#[utoipa::path(
    post, path = "/v1/load_lora_adapter", operation_id = "load_lora_adapter", tag = "vLLM",
    responses(
        (status = 200, description = "One line of text", body = String),
        (status = 409, description = "It would take a deployment to another base model"),
        (status = 422, description = "The adapter cannot be served exactly, or is missing"),
        (status = 429, description = "The tenant's `storage_bytes` limit"),
        (status = 502, description = "The source failed"),
    ),
)]
async fn load(
    State(app): State<App>,
    catalog: Catalog,
    RequestContext { caller, quota, .. }: RequestContext,
    Extension(cancellation): Extension<CancellationToken>,
    Json(load): Json<Load>,
) -> Result<String, ApiError> {
    let editor = caller.editor();
    let name = stored_name(&app, &caller, &load.lora_name)?;
    let import = Import {
        source: source(&caller, &load.lora_path).await?,
        token: None,
        options: PublishOptions {
            precondition: match load.load_inplace {
                Some(true) => Precondition::default(),
                _ => Precondition::absent(),
            },
            is_copy: true,
            cancellation,
            ..PublishOptions::new(catalog.base().await?)
        },
    };
    let publishing = app.publisher.import(&quota, &editor, &name, import);
    match quota.registry().unless_down(publishing).await {
        Ok(_) => Ok(success(&load.lora_name, "added")),
        Err(error) if error.is_precondition_failed() => {
            let message = format!(
                "the adapter `{name}` has already been loaded; set `load_inplace` to true to give \
                 it a new version"
            );
            Err(invalid("lora_name", message))
        }
        Err(error) => Err(error.into()),
    }
}

#[derive(Deserialize, ToSchema)]
#[schema(as = UnloadAdapter, example = json!({"lora_name": "retired"}))]
struct Unload {
    lora_name: String,
}

/// Take an adapter out of service
///
/// It needs a `manage` key. The versions that `/v1/load_lora_adapter` made are deleted, and all
/// others stay.
#[utoipa::path(
    post, path = "/v1/unload_lora_adapter", operation_id = "unload_lora_adapter", tag = "vLLM",
    responses(
        (status = 200, description = "One line of text", body = String),
        (status = 409, description = "An alias or a deployment uses it"),
    ),
)]
async fn unload(
    State(app): State<App>,
    catalog: Catalog,
    RequestContext { caller, quota, .. }: RequestContext,
    Json(Unload { lora_name }): Json<Unload>,
) -> Result<String, ApiError> {
    let editor = caller.editor();
    let name = stored_name(&app, &caller, &lora_name)?;
    // Refuses a deployment that does not exist, or is outside the scope.
    catalog.base().await?;
    let (action, always) = (LoadAction::UnloadAndDeleteCopies, Precondition::default());
    let unloading = app
        .publisher
        .set_loaded(&quota, &editor, &name, action, &always);
    quota.registry().unless_down(unloading).await?;
    Ok(success(&lora_name, "removed"))
}

/// Scripts look for vLLM's exact words.
fn success(name: &str, verb: &str) -> String {
    format!("Success: LoRA adapter '{name}' {verb} successfully.")
}

fn stored_name(app: &App, caller: &Caller, given: &str) -> Result<String, ApiError> {
    let name = match app.bases.named(given) {
        Some(_) => given.into(),
        None => without_slashes(given),
    };
    let checked = app.publisher.check_name(&name);
    checked.map_err(|refusal| ApiError::from(refusal).param("lora_name"))?;
    caller.scope.check_adapter(&name)?;
    Ok(name)
}

/// Only the admin key's request looks at the disk, so no tenant learns which paths exist.
async fn source(caller: &Caller, path: &str) -> Result<Source, ApiError> {
    let is_admin = caller.access == Access::Admin;
    if is_admin && tokio::fs::metadata(path).await.is_ok_and(|it| it.is_dir()) {
        return Ok(Source::Folder(path.into()));
    }
    if path.contains("://") {
        return Source::parse(path).map_err(|refusal| ApiError::from(refusal).param("lora_path"));
    }
    Source::parse(&format!("hf://{path}")).map_err(|_| {
        let shown = Quoted(path);
        let refusal = if is_admin {
            ApiError::not_found(format!("{shown} is neither a folder nor a hub id"))
        } else if Path::new(path).is_absolute() || path.starts_with('.') {
            ApiError::forbidden("a path on the server needs the admin key; upload the adapter")
        } else {
            ApiError::bad_request(format!(
                "{shown} is neither a hub id nor an hf:// or s3:// URL"
            ))
        };
        refusal.param("lora_path")
    })
}
