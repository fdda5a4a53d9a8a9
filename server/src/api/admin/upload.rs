//! `POST /tenants/{tenant}/adapters/{name}/versions`: streams a multipart body to scratch space,
//! or imports from the source that a JSON body names.

use std::time::Duration;

use axum::Extension;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::{StatusCode, header};
use loraloom_chat::Profile;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};

use super::Managed;
use super::adapters::AdapterPath;
use super::tagged::Tagged;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, MAX_JSON_BYTES, Path, Query, content_length};
use crate::services::models::ServedVersion;
use crate::services::publishing::{
    Import, MAX_UPLOAD_BYTES, PublishOptions, Slot, Source, Staging, has_archive_name,
    profile_fields,
};
use crate::stores::names::{AdapterRef, Quoted};
use crate::stores::registry::Precondition;

const MAX_PROFILE_BYTES: usize = 1 << 20;
/// A client that sends nothing for this long loses its scratch space.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct UploadQuery {
    /// By default, the server's first. It holds even if the adapter's config names another.
    #[param(nullable = false)]
    base_model: Option<String>,
    /// Makes the previous version's base model the default.
    #[param(nullable = false)]
    keep_base_model: Option<bool>,
}

#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Upload {
    /// The adapter's files under their own names, or one zip, tar or tar.gz.
    #[schema(value_type = Vec<String>, format = Binary)]
    file: Staging,
    #[schema(value_type = Option<Profile>)]
    profile: Option<Map<String, Value>>,
}

/// Upload or import a version
///
/// Of the previous version's profile, it inherits each field that it does not set. What is refused,
/// or whose client leaves, leaves nothing behind.
#[utoipa::path(
    post, path = "/adapters/{name}/versions", operation_id = "create_version", tag = "Adapters",
    params(UploadQuery, Precondition),
    request_body(content((Upload = "multipart/form-data"), (ImportBody = "application/json"))),
    responses(
        (status = 201, description = "The version", body = ServedVersion, headers(("ETag" = String))),
        (status = 408, description = "The upload stalled"),
        (status = 409, description = "It would take a deployment to another base model"),
        (status = 422, description = "The adapter cannot be served exactly, or is missing"),
        (status = 429, description = "The tenant's `storage_bytes` limit"),
        (status = 502, description = "The source failed"),
        (status = 507, description = "The server's disk is full"),
    ),
)]
pub(super) async fn upload(
    State(app): State<App>,
    tenant: Managed,
    Path(AdapterPath { name, .. }): Path<AdapterPath>,
    Query(query): Query<UploadQuery>,
    precondition: Precondition,
    Extension(cancellation): Extension<CancellationToken>,
    request: Request,
) -> Result<(StatusCode, Tagged<ServedVersion>), ApiError> {
    let (publisher, quota) = (&app.publisher, &tenant.quota);
    publisher.check_name(&name)?;
    let reference = AdapterRef::newest(&name);
    let newest = tenant.registry().version(&tenant, &reference).await?;
    let newest = newest.as_ref().map(|(version, _)| version);
    let kept = newest.filter(|_| query.keep_base_model == Some(true));
    let base_model = (query.base_model.as_deref()).or(kept.map(|old| old.base_model.as_str()));
    let options = PublishOptions {
        base_is_explicit: query.base_model.is_some(),
        precondition,
        cancellation,
        ..PublishOptions::new(app.bases.requested(base_model)?.clone())
    };
    // The commit checks this too. Checking now saves a useless transfer.
    options.check(&name, newest)?;
    let kind = request.headers().get(header::CONTENT_TYPE);
    let kind = kind.map(|kind| kind.as_bytes().to_ascii_lowercase());
    let (version, processor) = if kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
        let import = read_import(request, options).await?;
        publisher.import(quota, &tenant, &name, import).await?
    } else {
        let _space = quota.upload_permit().await;
        let Upload { file, profile } = read_upload(&app, request).await?;
        let options = PublishOptions { profile, ..options };
        (publisher.publish_upload(quota, &tenant, &name, file, options)).await?
    };
    let served = ServedVersion::new(version, &processor);
    Ok((StatusCode::CREATED, served.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Import, example = json!({"source": "hf://acme/support-lora@main"}))]
struct ImportBody {
    /// `hf://OWNER/NAME[@REVISION][/FOLDER]`, or a folder or an archive as `s3://BUCKET/PATH`.
    source: String,
    /// The tenant's own hub token, which is not stored.
    token: Option<String>,
    #[schema(value_type = Option<Profile>)]
    profile: Option<Box<RawValue>>,
}

async fn read_import(mut request: Request, options: PublishOptions) -> Result<Import, ApiError> {
    // This route's own limit is that of an upload.
    DefaultBodyLimit::max(MAX_JSON_BYTES).apply(&mut request);
    let Json(body) = Json::<ImportBody>::from_request(request, &()).await?;
    let profile = |json: Box<RawValue>| match json.get().as_bytes() {
        json if json.len() > MAX_PROFILE_BYTES => Err(profile_too_large()),
        json => Ok(profile_fields("`profile`", json)?),
    };
    Ok(Import {
        source: Source::parse(&body.source)?,
        token: body.token,
        options: PublishOptions {
            profile: body.profile.map(profile).transpose()?,
            ..options
        },
    })
}

async fn read_upload(app: &App, request: Request) -> Result<Upload, ApiError> {
    if content_length(request.headers()).is_some_and(|length| length as u64 > MAX_UPLOAD_BYTES) {
        return Err(too_large());
    }
    let mut body = Multipart::from_request(request, &()).await.map_err(|_| {
        ApiError::bad_request(
            "send the adapter as multipart/form-data, in parts named `file`, or send JSON that \
             names its `source`",
        )
    })?;

    let mut upload = Upload {
        file: app.publisher.staging()?,
        profile: None,
    };
    while let Some(part) = from_client(body.next_field()).await? {
        match part.name().unwrap_or_default() {
            "file" => upload.add_file(part).await?,
            "profile" => upload.add_profile(part).await?,
            other => {
                let other = Quoted(other);
                let message = format!("unknown part {other}, expected `file` or `profile`");
                return Err(ApiError::bad_request(message));
            }
        }
    }
    Ok(upload)
}

impl Upload {
    async fn add_profile(&mut self, mut part: Field<'_>) -> Result<(), ApiError> {
        if self.profile.is_some() {
            return Err(ApiError::bad_request("the upload has two `profile` parts"));
        }
        let mut json = Vec::new();
        while let Some(chunk) = from_client(part.chunk()).await? {
            json.extend_from_slice(&chunk);
            if json.len() > MAX_PROFILE_BYTES {
                return Err(profile_too_large());
            }
        }
        self.profile = Some(profile_fields("`profile`", &json)?);
        Ok(())
    }

    async fn add_file(&mut self, mut part: Field<'_>) -> Result<(), ApiError> {
        let path = part.file_name().unwrap_or_default().to_owned();
        // Clients that are handed bare bytes call them `file`, `upload` or `blob`.
        if has_archive_name(&path) || !path.contains(['.', '/', '\\']) {
            receive(part, &self.file.archive_slot(&path)?).await?;
        } else if let Some(slot) = self.file.slot(&path)? {
            receive(part, &slot).await?;
        } else {
            while from_client(part.chunk()).await?.is_some() {}
        }
        Ok(())
    }
}

async fn receive(mut part: Field<'_>, slot: &Slot) -> Result<(), ApiError> {
    let file = tokio::fs::File::create(&slot.path).await?;
    let (mut file, mut bytes) = (BufWriter::with_capacity(1 << 20, file), 0);
    while let Some(chunk) = from_client(part.chunk()).await? {
        bytes += chunk.len() as u64;
        slot.check_size(bytes)?;
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}

async fn from_client<T>(
    reading: impl Future<Output = Result<T, MultipartError>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(STALL_TIMEOUT, reading).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(cause)) if cause.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
        Ok(Err(cause)) => Err(ApiError::bad_request(format!(
            "the multipart body is cut off or malformed: {}",
            cause.body_text()
        ))),
        Err(_) => Err(ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the upload stalled for {} seconds", STALL_TIMEOUT.as_secs()),
        )),
    }
}

fn profile_too_large() -> ApiError {
    let limit = MAX_PROFILE_BYTES >> 20;
    ApiError::too_large(format!("`profile` may hold at most {limit} MiB"))
}

fn too_large() -> ApiError {
    let limit = MAX_UPLOAD_BYTES >> 30;
    ApiError::too_large(format!("an upload may hold at most {limit} GiB"))
}
