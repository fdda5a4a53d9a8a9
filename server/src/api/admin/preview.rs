//! `POST /tenants/{tenant}/preview`: what a profile would do, without storing it.

use axum::extract::State;

use super::Managed;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::Json;
use crate::services::models::{Preview, PreviewRequest};

/// Show what a profile would do, without storing it
#[utoipa::path(
    post, path = "/preview", operation_id = "preview_profile", tag = "Adapters",
    responses(
        (status = 200, description = "The prompt, its tokens and the stops", body = Preview),
        (status = 409, description = "This server lacks the adapter's base model"),
    ),
)]
pub(super) async fn preview(
    State(app): State<App>,
    tenant: Managed,
    Json(body): Json<PreviewRequest>,
) -> Result<axum::Json<Preview>, ApiError> {
    Ok(app
        .models
        .preview(&tenant.quota, &tenant, body)
        .await?
        .into())
}
