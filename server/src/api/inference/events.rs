//! Sends a generation's reply: as server-sent events, or as one JSON body.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tracing::{Instrument, Span};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::schema_from_json;
use crate::api::error::ApiError;
use crate::services::generation::{Delta, Generation};
use crate::services::metering::Reservation;

/// Deltas that are ready together go out in one write.
const DELTAS_PER_WRITE: usize = 64;

/// Stands for `text/event-stream` in the API description.
pub(crate) struct ServerSentEvent;

impl ToSchema for ServerSentEvent {}

impl PartialSchema for ServerSentEvent {
    fn schema() -> RefOr<Schema> {
        schema_from_json(json!({
            "type": "object", "description": "One event of a stream.", "required": ["data"],
            "properties": {
                "event": {"type": ["string", "null"], "description": "Its kind, in the Responses API."},
                "data": {"type": "string", "description": "JSON text, or `[DONE]`."},
            },
        }))
    }
}

/// A dialect's form of a stream. Each method appends its events to `bytes`.
pub(crate) trait EventWriter: Send + 'static {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>);

    /// After the last delta, or after a failure.
    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>);
}

pub(crate) fn stream(writer: impl EventWriter, generation: Generation) -> Response {
    let batches = generation.deltas.ready_chunks(DELTAS_PER_WRITE);
    // The body is polled after the handler has returned, and so outside the request's span.
    let span = Span::current();
    // Boxed, because the state moves in and out of a future for each write.
    let state = Some(Box::new((writer, batches, generation.memory)));
    let writes = stream::unfold(state, move |state| {
        let write = async move {
            let mut state = state?;
            let (writer, batches, memory) = &mut *state;
            let mut bytes = Vec::with_capacity(512);
            let outcome = match batches.next().await {
                Some(batch) => {
                    let mut deltas = batch.into_iter();
                    match deltas.try_for_each(|it| it.map(|it| writer.delta(it, &mut bytes))) {
                        Ok(()) => return Some((Bytes::from(bytes), Some(state))),
                        Err(error) => Err(ApiError::from(error)),
                    }
                }
                None => Ok(()),
            };
            writer.end(outcome, &mut bytes);
            Some((Bytes::from_owner(memory.clone().until_sent(bytes)), None))
        };
        write.instrument(span.clone())
    });
    response(Body::from_stream(writes.map(Ok::<_, Infallible>)))
}

/// An unstreamed reply. Blocks, as log-probabilities can run to many megabytes.
pub(crate) fn whole(reply: &impl Serialize, memory: Arc<Reservation>) -> Response {
    let bytes = serde_json::to_vec(reply).expect("a reply's keys are strings and numbers");
    let content_type = [(header::CONTENT_TYPE, "application/json")];
    (content_type, Bytes::from_owner(memory.until_sent(bytes))).into_response()
}

/// `body` holds server-sent events.
pub(crate) fn response(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, body).into_response()
}

pub(crate) fn write_event(bytes: &mut Vec<u8>, data: &impl Serialize) {
    bytes.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *bytes, data)
        .expect("an event's keys are strings and numbers, and memory takes any write");
    bytes.extend_from_slice(b"\n\n");
}
