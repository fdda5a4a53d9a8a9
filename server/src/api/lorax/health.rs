//! A deployment's health, at each place where LoRAX's clients and SageMaker ask for it.

use loraloom_engine::SubmitError;

use crate::api::error::ApiError;
use crate::services::models::Catalog;

/// Check the deployment's engine
#[utoipa::path(
    get, path = "/health", operation_id = "check_health", tag = "LoRAX",
    responses((status = 200, description = "It can generate")),
)]
pub(super) async fn health(catalog: Catalog) -> Result<(), ApiError> {
    match catalog.base().await?.engine.is_healthy() {
        true => Ok(()),
        false => Err(SubmitError::Stopped.into()),
    }
}

/// Check the deployment's engine
#[utoipa::path(
    get, path = "/", operation_id = "check_root", tag = "LoRAX",
    responses((status = 200, description = "It can generate")),
)]
pub(super) async fn root(catalog: Catalog) -> Result<(), ApiError> {
    health(catalog).await
}

/// Check the deployment's engine
#[utoipa::path(
    get, path = "/ping", operation_id = "ping", tag = "LoRAX",
    responses((status = 200, description = "It can generate")),
)]
pub(super) async fn ping(catalog: Catalog) -> Result<(), ApiError> {
    health(catalog).await
}

/// Check the deployment's engine
#[utoipa::path(
    post, path = "/ping", operation_id = "ping_by_post", tag = "LoRAX",
    responses((status = 200, description = "It can generate")),
)]
pub(super) async fn ping_by_post(catalog: Catalog) -> Result<(), ApiError> {
    health(catalog).await
}
