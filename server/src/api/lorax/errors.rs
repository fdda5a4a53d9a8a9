//! LoRAX's statuses, and its flat error body, whose `error_type` picks the exception in its client.

use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use loraloom_engine::SubmitError;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::services::generation::GenerationError;

/// The generation service's name for each field that differs, and LoRAX's.
const FIELD_NAMES: &[(&str, &str)] = &[
    ("prompt", "inputs"),
    ("max_tokens", "max_new_tokens"),
    ("truncate_prompt_tokens", "truncate"),
];

#[derive(Serialize, ToSchema)]
pub(crate) struct LoraxError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// Picks the exception in LoRAX's client, as `validation` does.
    error_type: &'static str,
}

impl LoraxError {
    /// LoRAX's status for an error to which the other routes give `status`.
    pub(crate) fn status_for(status: u16) -> u16 {
        match status {
            400 => 422,
            409 | 422 | 502 => 424,
            same => same,
        }
    }

    /// Whether a stream reports it as its only event, as LoRAX does with its own errors. The others,
    /// such as 401 and 429, keep their status, which a client may retry on.
    pub(super) fn is_streamed(&self) -> bool {
        matches!(self.status.as_u16(), 422 | 424)
    }

    /// Takes the place of `response`'s status and body. Headers such as `Retry-After` stay.
    fn replace(self, mut response: Response) -> Response {
        *response.status_mut() = self.status;
        response.headers_mut().remove(header::CONTENT_LENGTH);
        response.map(|_| json!(self).to_string().into())
    }
}

impl From<&ApiError> for LoraxError {
    fn from(error: &ApiError) -> Self {
        let status = Self::status_for(error.status().as_u16());
        let error_type = match status {
            401 => "unauthorized",
            403 => "forbidden",
            // To LoRAX's client, a missing adapter is one that fails to load.
            404 if error.field() == Some("model") => "generation",
            404 => "not_found",
            424 => "generation",
            429 => "overloaded",
            503 => "unavailable",
            500.. => "incomplete_generation",
            _ => "validation",
        };
        Self {
            status: StatusCode::from_u16(status).unwrap_or(error.status()),
            error: error.to_string(),
            error_type,
        }
    }
}

/// A refusal from the generation service, in LoRAX's terms.
pub(super) fn to_api_error(error: GenerationError) -> ApiError {
    match error {
        GenerationError::Submit(SubmitError::QueueFull { .. }) => {
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, error).retry_after(Duration::from_secs(1))
        }
        _ => ApiError::from(error).rename_fields(FIELD_NAMES),
    }
}

/// Gives LoRAX's body to the errors of its routes. This layer is outside authentication and limits,
/// so their refusals get it too.
pub(crate) async fn error_bodies(request: Request, next: Next) -> Response {
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let pattern = pattern.as_ref().map(MatchedPath::as_str);
    let Some(pattern) = pattern.filter(|pattern| super::is_own_route(pattern)) else {
        return response;
    };
    let Some(mut error) = error_in(&response) else {
        return response;
    };
    let is_health_check = pattern.ends_with("/health") || pattern.ends_with("/ping");
    if is_health_check && error.status == StatusCode::SERVICE_UNAVAILABLE {
        error.error_type = "healthcheck";
    }
    error.replace(response)
}

/// What [`error_bodies`] does, for one response of a route that LoRAX shares with another dialect.
pub(crate) fn with_error_body(response: Response) -> Response {
    match error_in(&response) {
        Some(error) => error.replace(response),
        None => response,
    }
}

fn error_in(response: &Response) -> Option<LoraxError> {
    let error = response.extensions().get::<ApiError>();
    error.map(LoraxError::from)
}
