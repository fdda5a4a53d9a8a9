//! `If-Match` and `If-None-Match`, which a change checks while it holds its tenant's lock.

use std::fmt::Display;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use utoipa::IntoParams;

use crate::api::http::ApiError;

/// The default always holds.
#[derive(Default, IntoParams)]
#[into_params(parameter_in = Header)]
pub(crate) struct Precondition {
    /// Makes the change only if this is still the `ETag`.
    #[param(rename = "If-Match", value_type = String, required = false)]
    if_match: Option<Vec<String>>,
    /// `*` creates, and never replaces.
    #[param(rename = "If-None-Match", value_type = String, required = false)]
    if_none_match: Option<Vec<String>>,
}

impl Precondition {
    /// As `If-None-Match: *`.
    pub(crate) fn absent() -> Self {
        Self {
            if_match: None,
            if_none_match: Some(vec!["*".into()]),
        }
    }

    /// `current` is the tag of `what`, or `None` if there is no such thing yet.
    pub(crate) fn check(&self, what: &str, current: Option<impl Display>) -> Result<(), ApiError> {
        let current = current.map(|tag| tag.to_string());
        let matches = |tags: &Vec<String>| {
            let mut tags = tags.iter();
            (current.as_ref()).is_some_and(|now| tags.any(|tag| tag == "*" || tag == now))
        };
        let header = if !self.if_match.as_ref().is_none_or(matches) {
            "If-Match"
        } else if self.if_none_match.as_ref().is_some_and(matches) {
            "If-None-Match"
        } else {
            return Ok(());
        };
        let state = match current {
            Some(tag) => format!("has the ETag \"{tag}\""),
            None => "does not exist".into(),
        };
        Err(ApiError::new(
            StatusCode::PRECONDITION_FAILED,
            format!("{header} does not hold, since {what} {state}; read it again, and then retry"),
        ))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self {
            if_match: tags(&parts.headers, header::IF_MATCH),
            if_none_match: tags(&parts.headers, header::IF_NONE_MATCH),
        })
    }
}

/// A proxy that compresses replies marks their tags as weak, and a shell strips their quotes.
fn tags(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    let mut tags = Vec::new();
    for value in headers.get_all(name) {
        for tag in String::from_utf8_lossy(value.as_bytes()).split(',') {
            tags.push(tag.trim().trim_start_matches("W/").trim_matches('"').into());
        }
    }
    (!tags.is_empty()).then_some(tags)
}
