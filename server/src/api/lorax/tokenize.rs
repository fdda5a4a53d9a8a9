//! `POST /tokenize`, where the body has `inputs`.

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::errors::rewrite;
use crate::api::http::{ApiError, Fields};
use crate::services::metering::off_thread;
use crate::services::serving::Endpoint;

/// A token, with its offsets in characters.
#[derive(Serialize, ToSchema)]
#[schema(as = LoraxPiece)]
pub(crate) struct Piece {
    id: u32,
    text: String,
    start: usize,
    stop: usize,
}

pub(crate) async fn tokenize(endpoint: Endpoint, body: Fields) -> Response {
    match pieces(endpoint, body).await {
        Ok(response) => response,
        Err(error) => rewrite(error.into_response(), false).await,
    }
}

async fn pieces(endpoint: Endpoint, body: Fields) -> Result<Response, ApiError> {
    let parameters: Fields = body.get("parameters")?.unwrap_or_default();
    let adapter = parameters.get::<String>("adapter_id")?;
    let target = endpoint.resolve(adapter.as_deref()).await?;
    let tokenize = move || {
        let (processor, context) = (&target.processor, target.context());
        let inputs: String = body.require("inputs")?;
        let spans =
            processor.token_spans(&inputs, body.get_or("add_special_tokens", true)?, context)?;
        let pieces = spans.into_iter().map(|(id, span)| Piece {
            id,
            text: processor.token_name(id).unwrap_or_default(),
            start: span.start,
            stop: span.end,
        });
        let pieces = axum::Json(pieces.collect::<Vec<_>>());
        Ok((target.headers, pieces).into_response())
    };
    off_thread(tokenize).await?
}
