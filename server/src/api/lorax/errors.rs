//! LoRAX's flat error body, whose `error_type` picks the exception in its client.

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, Request};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub(crate) struct LoraxError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// Picks the exception in LoRAX's client, as `validation` does.
    error_type: &'static str,
}

impl LoraxError {
    /// LoRAX's status for what the other routes give `status`.
    pub(crate) fn status_for(status: u16) -> u16 {
        match status {
            400 => 422,
            409 | 422 | 502 => 424,
            same => same,
        }
    }

    /// From OpenAI's error body.
    pub(super) fn of(body: &Value) -> Option<Self> {
        let error = &body["error"];
        let code = u16::try_from(error["code"].as_u64()?).ok()?;
        let code = Self::status_for(code);
        let error_type = match code {
            401 => "unauthorized",
            403 => "forbidden",
            // To LoRAX's client, a missing adapter is one that fails to load.
            404 if error["param"] == "model" => "generation",
            404 => "not_found",
            424 => "generation",
            429 => "overloaded",
            503 => "unavailable",
            500.. => "incomplete_generation",
            _ => "validation",
        };
        Some(Self {
            status: StatusCode::from_u16(code).ok()?,
            error: error["message"].as_str()?.into(),
            error_type,
        })
    }

    /// Whether LoRAX would report it in a stream's only event. The others come from what stands in
    /// front of LoRAX, and keep their status, which a client may retry on.
    pub(super) fn is_streamed(&self) -> bool {
        matches!(self.status.as_u16(), 422 | 424)
    }
}

/// A layer outside all that can refuse a request, authentication and limits included.
pub(crate) async fn error_bodies(request: Request, next: Next) -> Response {
    let pattern = request.extensions().get::<MatchedPath>();
    let pattern = pattern.filter(|pattern| super::owns(pattern.as_str()));
    let is_health = pattern.map(|pattern| {
        let path = pattern.as_str();
        path.ends_with("/health") || path.ends_with("/ping")
    });
    let response = next.run(request).await;
    match is_health {
        Some(is_health) if !response.status().is_success() => rewrite(response, is_health).await,
        _ => response,
    }
}

/// Keeps the headers, such as `Retry-After`.
pub(super) async fn rewrite(response: Response, is_health: bool) -> Response {
    let (mut parts, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    let Some(mut error) = LoraxError::of(&body) else {
        return Response::from_parts(parts, bytes.into());
    };
    if is_health && error.status == StatusCode::SERVICE_UNAVAILABLE {
        error.error_type = "healthcheck";
    }
    parts.status = error.status;
    parts.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(parts, Body::from(serde_json::json!(error).to_string()))
}
