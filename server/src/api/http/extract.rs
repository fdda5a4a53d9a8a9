//! Extractors whose rejections are [`ApiError`]s.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;

use crate::api::error::ApiError;
use crate::services::context::RequestContext;
use crate::services::json::{CountedJson, JsonError};
use crate::services::quota::Work;

pub(crate) const MAX_JSON_BYTES: usize = 16 << 20;
/// A larger body is parsed on a blocking thread, or it would hold up the streams on its own thread.
const SMALL_BODY_BYTES: usize = 64 << 10;

impl<S: Send + Sync> FromRequestParts<S> for RequestContext {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let context = parts.extensions.get().cloned();
        context.ok_or_else(|| ApiError::internal("a route outside authentication needs a caller"))
    }
}

/// A request body that is a JSON object.
pub(crate) struct Json<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        if !is_json(&parts.headers) {
            return Err(ApiError::bad_request(
                "send the body as JSON, with the header `Content-Type: application/json`",
            ));
        }
        let context = RequestContext::from_request_parts(&mut parts, state).await?;
        let length = content_length(&parts.headers).unwrap_or(MAX_JSON_BYTES);
        if length > SMALL_BODY_BYTES {
            context.reserve_body(length.min(MAX_JSON_BYTES)).await;
        }
        let body = Bytes::from_request(Request::from_parts(parts, body), state).await;
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(format!(
                "a JSON body may hold at most {} MiB",
                MAX_JSON_BYTES >> 20
            )),
            _ => ApiError::bad_request(rejection.body_text()),
        })?;
        let length = body.len();
        let json = run_for_body(&context, length, || CountedJson::new(body)).await?;
        context.reserve_json_values(json.values).await;
        run_for_body(&context, length, move || {
            json.parse_object("the body").map(Self)
        })
        .await
    }
}

async fn run_for_body<T: Send + 'static>(
    context: &RequestContext,
    body_bytes: usize,
    work: impl FnOnce() -> Result<T, JsonError> + Send + 'static,
) -> Result<T, ApiError> {
    match body_bytes <= SMALL_BODY_BYTES {
        true => Ok(work()?),
        false => Ok(context.spawn_blocking(Work::Prompts, work).await??),
    }
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<usize> {
    let length = headers.get(header::CONTENT_LENGTH)?;
    length.to_str().ok()?.parse().ok()
}

fn is_json(headers: &HeaderMap) -> bool {
    let value = headers.get(header::CONTENT_TYPE);
    let value = value.and_then(|value| value.to_str().ok());
    let media_type = value.and_then(|value| value.split(';').next());
    media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"))
}

pub(crate) struct Path<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(path) => Ok(Self(path.0)),
            Err(rejection) => Err(ApiError::new(rejection.status(), rejection.body_text())),
        }
    }
}

pub(crate) struct Query<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(rejection) => Err(ApiError::bad_request(rejection.body_text())),
        }
    }
}
