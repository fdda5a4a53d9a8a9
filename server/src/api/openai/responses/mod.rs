//! `POST /v1/responses`, which stores nothing.

mod events;
mod input;
mod reply;
mod request;
mod writer;

use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::options::to_api_error;
use crate::api::error::ApiError;
use crate::api::http::{Json, adapter_header};
use crate::api::inference::events::{ServerSentEvent, stream};
use crate::api::inference::{self, Requester, Validated};
use reply::ResponseObject;
use request::ResponseRequest;
use writer::Writer;

/// The generation service's name for each field that differs, and this route's.
const FIELD_NAMES: &[(&str, &str)] = &[
    ("messages", "input"),
    ("response_format", "text.format"),
    ("reasoning_effort", "reasoning.effort"),
];

/// Answer a conversation, in the Responses API
///
/// Nothing is stored. In a stream each event has an `event:` line, and there is no `[DONE]`.
#[utoipa::path(
    post, path = "/v1/responses", tag = "OpenAI",
    request_body = ResponseRequest,
    responses(
        (status = 200, description = "The reply, or its events",
         content((ResponseObject = "application/json"), (ServerSentEvent = "text/event-stream"))),
    ),
)]
pub(super) async fn create_response(
    requester: Requester,
    Json(Validated(request)): Json<Validated<ResponseRequest>>,
) -> Result<Response, ApiError> {
    let valid = request?;
    let settings = valid.reply;
    let to_api_error = |error| {
        let error = match settings.echo.max_output_tokens {
            Some(_) => ApiError::from(error).rename_fields(&[("max_tokens", "max_output_tokens")]),
            None => to_api_error(error),
        };
        error.rename_fields(FIELD_NAMES)
    };
    let mut generation =
        inference::generate(&requester, valid.model, valid.request, to_api_error).await?;

    let (headers, is_streamed) = (adapter_header(&generation.model), settings.is_streamed);
    let mut writer = Writer::new(settings, &generation);
    if is_streamed {
        return Ok((headers, stream(writer, generation)).into_response());
    }
    // `Generation::collect` would lose the order of text and calls, which a stream shows.
    while let Some(delta) = generation.deltas.next().await.transpose()? {
        writer.add(delta);
    }
    let write = move || writer.whole(generation.memory);
    requester.write_reply(headers, write).await
}
