//! `POST /tenants/{tenant}/adapters/{name}[/versions/{version}]/check`

use axum::extract::State;
use loraloom_chat::{CheckError, CheckReport, check_adapter};

use super::Managed;
use super::adapters::AdapterPath;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::Path;
use crate::services::context::RequestContext;
use crate::services::metering::Demand;
use crate::services::models::{ReadyRequest, ServedModel};
use crate::services::quota::Work;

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
    context: RequestContext,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<axum::Json<CheckReport>, ApiError> {
    let (version, _) = tenant.version(&path.reference()?).await?;
    let name = format!("{}/{}", version.name, version.version);
    if app.bases.named(&name).is_some() {
        let message = format!("`{name}` is the base model's name");
        return Err(ApiError::conflict(message));
    }
    let catalog = (app.models).tenant_catalog(&tenant.quota, tenant.tenant.clone());
    let resolved = catalog.resolve(Some(&name)).await?;
    let admission = catalog.admit(&context.record, &resolved, 1)?;
    // The check makes its own prompts, so their tokens are counted afterwards.
    let demand = |_: &ServedModel| {
        let demand = Demand {
            prompt_lengths: vec![0],
            samples: 1,
            memory_bytes: 0,
        };
        Ok::<_, ApiError>(((), demand))
    };
    let admitted = catalog.run(resolved, admission, demand, |(), admitted| Ok(admitted));
    let ReadyRequest {
        model,
        adapter,
        meter,
        ..
    } = admitted.await?;
    let adapter = adapter.ok_or_else(|| ApiError::internal("a version has no weights"))?;
    let share = meter.share();
    let check = move || check_adapter(&model.base.engine, share, &adapter, &model.processor);
    match tenant.quota.spawn_blocking(Work::Admin, check).await? {
        Ok(report) => {
            meter.count_whole(report.prompt_tokens, report.completion_tokens());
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
    context: RequestContext,
    tenant: Managed,
    path: Path<AdapterPath>,
) -> Result<axum::Json<CheckReport>, ApiError> {
    check(app, context, tenant, path).await
}
