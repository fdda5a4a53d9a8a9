//! `ETag` on a reply, and `If-Match` and `If-None-Match` on a later change.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::stores::registry::Precondition;

/// An `ETag`, and the JSON body that it is sent with.
pub(super) struct Tagged<T>(pub(super) String, pub(super) T);

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let tag = [(header::ETAG, format!("\"{}\"", self.0))];
        (tag, axum::Json(self.1)).into_response()
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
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
