//! `POST /tenants/{tenant}/adapters/{name}[/versions/{version}]/check`

use axum::extract::State;
use loraloom_chat::{CheckError, CheckReport, check_adapter};

use super::Managed;
use super::adapters::{AdapterPath, find};
use crate::api::app::App;
use crate::api::http::{ApiError, Path};
use crate::services::metering::Lane;
use crate::services::serving::Endpoint;

/// Try an adapter's newest version
///
/// It answers three questions, as `/v1` serves it. They count towards limits and usage.
#[utoipa::path(
    post, path = "/adapters/{name}/check", operation_id = "check_adapter", tag = "Adapters",
    responses(
        (status = 200, description = "The findings", body = CheckReport),
        (status = 409, description = "The adapter has a base model's name"),
        (status = 422, description = "It cannot give a reply"),
        (status = 429, description = "One of the tenant's limits"),
    ),
)]
pub(super) async fn check(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<axum::Json<CheckReport>, ApiError> {
    let (version, _) = find(&app, &tenant, &path.reference()?).await?;
    let model = format!("{}/{}", version.name, version.version);
    let target = Endpoint::of(&app, tenant.0.tenant)
        .resolve(Some(&model))
        .await?;
    let adapter = target
        .adapter
        .ok_or_else(|| ApiError::conflict(format!("`{model}` is the base model's name")))?;
    let admission = target.meter.admit(&[0], 1)?;
    let share = target.meter.share();
    let check = move || check_adapter(&target.base.engine, share, &adapter, &target.processor);
    match Lane::Admin.run(check).await? {
        Ok(report) => {
            admission.settle(report.prompt_tokens, report.completion_tokens());
            Ok(axum::Json(report))
        }
        Err(CheckError::Chat(cause)) => Err(ApiError::unprocessable(cause)),
        Err(CheckError::Unsampleable(cause)) => Err(ApiError::unprocessable(cause)),
        Err(CheckError::Submit(cause)) => Err(cause.into()),
        Err(cause) => Err(ApiError::internal(cause)),
    }
}

/// Try a version
#[utoipa::path(
    post, path = "/adapters/{name}/versions/{version}/check",
    operation_id = "check_version", tag = "Adapters",
    responses(
        (status = 200, description = "The findings", body = CheckReport),
        (status = 409, description = "The adapter has a base model's name"),
        (status = 422, description = "It cannot give a reply"),
        (status = 429, description = "One of the tenant's limits"),
    ),
)]
pub(super) async fn check_version(
    app: State<App>,
    tenant: Managed,
    path: Path<AdapterPath>,
) -> Result<axum::Json<CheckReport>, ApiError> {
    check(app, tenant, path).await
}
