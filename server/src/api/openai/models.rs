//! `GET /v1/models`

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::api::http::Path;
use crate::services::models::{Catalog, ListedModel};
use crate::stores::names::Quoted;

#[derive(Serialize, ToSchema)]
pub(super) struct Model {
    id: String,
    #[schema(example = "model")]
    object: &'static str,
    created: i64,
    owned_by: &'static str,
    root: String,
    /// An adapter's base model.
    parent: Option<String>,
    /// A base model's context length.
    max_model_len: Option<usize>,
    /// Always empty.
    permission: Vec<String>,
}

impl From<ListedModel> for Model {
    fn from(model: ListedModel) -> Self {
        Self {
            id: model.id,
            object: "model",
            created: model.created,
            owned_by: "loraloom",
            root: model.root,
            parent: model.parent,
            max_model_len: model.max_model_len,
            permission: Vec::new(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct ModelList {
    #[schema(example = "list")]
    object: &'static str,
    data: Vec<Model>,
}

#[derive(Deserialize)]
pub(super) struct ModelPath {
    id: String,
}

/// List the models that this key can name
#[utoipa::path(
    get, path = "/v1/models", operation_id = "list_models", tag = "OpenAI",
    responses((status = 200, description = "The base models, then the adapters", body = ModelList)),
)]
pub(super) async fn list(catalog: Catalog) -> Result<Json<ModelList>, ApiError> {
    let models = catalog.models().await?;
    Ok(Json(ModelList {
        object: "list",
        data: models.into_iter().map(Model::from).collect(),
    }))
}

/// Read a model
///
/// `id` is whatever `model` takes, such as `support@prod` or `support/3`.
#[utoipa::path(
    get, path = "/v1/models/{*id}", operation_id = "get_model", tag = "OpenAI",
    responses((status = 200, description = "The model", body = Model)),
)]
pub(super) async fn show(
    catalog: Catalog,
    Path(ModelPath { id }): Path<ModelPath>,
) -> Result<Json<Model>, ApiError> {
    let Some(model) = catalog.model(&id).await? else {
        let id = Quoted(&id);
        let message = format!("there is no model {id}; GET /v1/models lists them");
        return Err(ApiError::not_found(message).param("model"));
    };
    Ok(Json(model.into()))
}
