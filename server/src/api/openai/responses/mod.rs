//! `POST /v1/responses`, which stores nothing.
//!
//! The body is rewritten into a chat request, so the two routes cannot differ in what they generate.

mod bodies;
mod input;
mod item;
mod output;
mod request;
mod sink;

use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::chat::ChatCompletions;
use super::respond::Route;
use super::settings::Output;
use super::unsupported::refuse_unsupported;
use crate::api::events::{self, ServerSentEvent};
use crate::api::http::{ApiError, Fields, Json};
use crate::api::lorax::resolve_model;
use crate::services::auth::Caller;
use crate::services::generation::Generation;
use crate::services::metering::{Lane, off_thread};
use crate::services::serving::Endpoint;
use bodies::{ResponseBody, ResponseRequest};
use output::Writer;

/// Answer a conversation, in the Responses API
///
/// Nothing is stored. In a stream each event has an `event:` line, and there is no `[DONE]`.
#[utoipa::path(
    post, path = "/v1/responses", operation_id = "create_response", tag = "OpenAI",
    request_body = ResponseRequest,
    responses(
        (status = 200, description = "The reply, or its events",
         content((ResponseBody = "application/json"),
                 (ServerSentEvent = "text/event-stream")),
         headers(("X-Loraloom-Adapter" = String, description = "The version that served it"))),
        (status = 422, description = "An adapter cannot be imported or merged"),
        (status = 429, description = "One of the tenant's limits"),
        (status = 502, description = "An import's source failed"),
    ),
)]
pub(super) async fn serve(
    endpoint: Endpoint,
    caller: Caller,
    Json(mut fields): Json<Fields>,
) -> Result<Response, ApiError> {
    request::refuse_unserved(&fields)?;
    let is_streamed = fields.get_or("stream", false)?;
    let target = resolve_model(&endpoint, &caller, &fields).await?;
    let (mut writer, mut generation, headers) = off_thread(move || {
        let echo = request::rewrite_as_chat(&mut fields, &target)?;
        let start = || {
            refuse_unsupported(&fields)?;
            let (_, mut plan) = ChatCompletions::plan(&fields, &target, Output::read(&fields)?)?;
            let writer = Writer::new(echo, &target, &plan, is_streamed);
            writer.describe_retention(&mut plan.settings.retention);
            Ok((writer, Generation::start(&target, plan)?))
        };
        let (writer, generation) = start().map_err(request::in_own_words)?;
        Ok::<_, ApiError>((writer, generation, target.headers))
    })
    .await??;
    if is_streamed {
        return Ok((headers, events::stream(writer, generation)).into_response());
    }
    // Not folded, which would lose the order of text and calls that a stream shows.
    while let Some(delta) = generation.deltas.next().await.transpose()? {
        writer.add(delta);
    }
    let write = move || writer.whole(generation.memory);
    Ok((headers, Lane::Replies.run(write).await?).into_response())
}
