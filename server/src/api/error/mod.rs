//! A refusal or failure, in OpenAI's error body.

mod generation;
mod publishing;
mod services;
mod stores;

use std::fmt::Display;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use loraloom_chat::ChatError;
use loraloom_engine::{InvalidValue, SubmitError};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

/// nginx's status for a client that left before the reply began.
pub(super) const CLIENT_LEFT: u16 = 499;
/// In seconds, for clients that retry a 429 whatever they are told.
const HOPELESS_RETRY_AFTER: u64 = 60;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    /// For a 429. `None` if waiting cannot help.
    retry_after: Option<Duration>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct ErrorBody<'a> {
    #[schema(inline)]
    error: ErrorDetails<'a>,
}

#[derive(Serialize, ToSchema)]
struct ErrorDetails<'a> {
    /// Names the cause, and the fix.
    message: &'a str,
    /// The name of OpenAI's exception, such as `BadRequestError`.
    r#type: &'static str,
    /// The request's field that is at fault.
    param: Option<&'a str>,
    /// The status.
    code: u16,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
            param: None,
            retry_after: None,
        }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub(crate) fn unprocessable(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The cause goes to the log alone, since it may hold paths and addresses.
    pub(crate) fn internal(cause: impl Display) -> Self {
        tracing::error!("{cause}");
        let message = "the server failed; its log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Names the request field that is at fault.
    pub(crate) fn param(mut self, field: impl Into<String>) -> Self {
        self.param = Some(field.into());
        self
    }

    pub(crate) fn field(&self) -> Option<&str> {
        self.param.as_deref()
    }

    /// For a route that has other names for some fields. Each pair is the usual name and the route's.
    /// An error whose `param` is none of them stays as it is.
    pub(crate) fn rename_fields(mut self, names: &[(&str, &str)]) -> Self {
        let Some((_, own)) = names.iter().find(|(usual, _)| self.field() == Some(usual)) else {
            return self;
        };
        for (usual, own) in names {
            self.message = (self.message).replace(&format!("`{usual}`"), &format!("`{own}`"));
        }
        self.param(*own)
    }

    pub(crate) fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        match (self.status, self.retry_after) {
            (StatusCode::UNAUTHORIZED, _) => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            (StatusCode::TOO_MANY_REQUESTS, Some(wait)) => {
                let seconds = wait.as_secs_f64().ceil() as u64;
                headers.insert(header::RETRY_AFTER, seconds.into());
            }
            (StatusCode::TOO_MANY_REQUESTS, None) => {
                headers.insert(header::RETRY_AFTER, HOPELESS_RETRY_AFTER.into());
                // OpenAI's clients obey this.
                headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
            _ => {}
        }
        headers
    }

    pub(crate) fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "AuthenticationError",
            StatusCode::FORBIDDEN => "PermissionDeniedError",
            StatusCode::NOT_FOUND => "NotFoundError",
            StatusCode::CONFLICT => "ConflictError",
            StatusCode::UNPROCESSABLE_ENTITY => "UnprocessableEntityError",
            StatusCode::TOO_MANY_REQUESTS => "RateLimitError",
            StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailableError",
            status if status.is_client_error() => "BadRequestError",
            _ => "InternalServerError",
        };
        let error = ErrorDetails {
            message: &self.message,
            r#type: kind,
            param: self.param.as_deref(),
            code: self.status.as_u16(),
        };
        json!(ErrorBody { error })
    }
}

/// A 400 that names the request's field that is at fault.
pub(crate) fn invalid(field: &str, message: impl Display) -> ApiError {
    ApiError::bad_request(message).param(field)
}

impl IntoResponse for ApiError {
    /// The error goes along in the extensions, for a dialect that has an error body of its own.
    fn into_response(self) -> Response {
        let (headers, body) = (self.headers(), axum::Json(self.body()));
        (self.status, headers, axum::Extension(self), body).into_response()
    }
}

impl From<InvalidValue> for ApiError {
    fn from(error: InvalidValue) -> Self {
        Self::bad_request(&error).param(error.field)
    }
}

impl From<ChatError> for ApiError {
    fn from(error: ChatError) -> Self {
        if error.is_servers_fault() {
            tracing::error!("{error}");
            return Self::unavailable(error);
        }
        let refusal = Self::bad_request(&error);
        match error.field() {
            Some(field) => refusal.param(field),
            None => refusal,
        }
    }
}

impl From<SubmitError> for ApiError {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Invalid(invalid) => invalid.into(),
            SubmitError::PromptTooLong { .. } => Self::bad_request(error),
            SubmitError::QueueFull { .. } | SubmitError::Stopped => Self::unavailable(error),
        }
    }
}

impl From<tokio::task::JoinError> for ApiError {
    /// The panic has logged itself, without its message, which this error would quote.
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(match error.is_panic() {
            true => "a task panicked",
            false => "a task was cancelled",
        })
    }
}
