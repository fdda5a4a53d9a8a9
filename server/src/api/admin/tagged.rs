//! A JSON reply with an `ETag`, which a later change can name in `If-Match`.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub(super) struct Tagged<T>(pub(super) String, pub(super) T);

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let tag = [(header::ETAG, format!("\"{}\"", self.0))];
        (tag, axum::Json(self.1)).into_response()
    }
}
