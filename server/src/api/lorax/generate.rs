//! `POST /`, `/generate` and `/generate_stream`

use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::adapters::resolve_parameters;
use super::bodies::{GenerateRequest, RootRequest};
use super::errors::LoraxError;
use super::parameters::plan;
use super::reply::{Generated, Stream};
use crate::api::events::{self, ServerSentEvent};
use crate::api::http::{ApiError, Fields, Json};
use crate::services::auth::Caller;
use crate::services::generation::Generation;
use crate::services::metering::{Lane, off_thread};
use crate::services::serving::Endpoint;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Object,
    /// Of one object.
    List,
    Events,
}

type Outcome = Result<Response, ApiError>;

/// Continue a raw prompt, streamed or not
#[utoipa::path(
    post, path = "/", operation_id = "generate_either_way", tag = "LoRAX",
    request_body = RootRequest,
    responses(
        (status = 200, description = "A list of one reply, or its events",
         content((Vec<Generated> = "application/json"),
                 (ServerSentEvent = "text/event-stream")),
         headers(("X-Loraloom-Adapter" = String, description = "The version that served it"))),
        (status = 424, description = "An adapter cannot be imported or merged"),
        (status = 429, description = "One of the tenant's limits, or a full queue"),
    ),
)]
pub(super) async fn either(
    endpoint: Endpoint,
    caller: Caller,
    Json(body): Json<Fields>,
) -> Outcome {
    match body.get_or("stream", false)? {
        true => streamed(endpoint, caller, Json(body)).await,
        false => generate(endpoint, caller, body, Form::List).await,
    }
}

/// Continue a raw prompt
#[utoipa::path(
    post, path = "/generate", operation_id = "generate", tag = "LoRAX",
    request_body = GenerateRequest,
    responses(
        (status = 200, description = "The reply", body = Generated,
         headers(("X-Loraloom-Adapter" = String, description = "The version that served it"))),
        (status = 424, description = "An adapter cannot be imported or merged"),
        (status = 429, description = "One of the tenant's limits, or a full queue"),
    ),
)]
pub(super) async fn whole(endpoint: Endpoint, caller: Caller, Json(body): Json<Fields>) -> Outcome {
    generate(endpoint, caller, body, Form::Object).await
}

/// Continue a raw prompt, token by token
///
/// Each event has a `token`, and the last also `generated_text` and `details`. What would be a 422
/// or a 424 is the only event instead.
#[utoipa::path(
    post, path = "/generate_stream", operation_id = "generate_stream", tag = "LoRAX",
    request_body = GenerateRequest,
    responses(
        (status = 200, description = "The events",
         content((ServerSentEvent = "text/event-stream")),
         headers(("X-Loraloom-Adapter" = String, description = "The version that served it"))),
        (status = 429, description = "One of the tenant's limits, or a full queue"),
    ),
)]
pub(super) async fn streamed(
    endpoint: Endpoint,
    caller: Caller,
    Json(body): Json<Fields>,
) -> Outcome {
    let outcome = generate(endpoint, caller, body, Form::Events).await;
    outcome.or_else(|error| {
        let event = LoraxError::of(&error.body()).filter(LoraxError::is_streamed);
        let mut bytes = Vec::new();
        events::write_event(&mut bytes, &event.ok_or(error)?);
        Ok(events::response(bytes.into()))
    })
}

async fn generate(endpoint: Endpoint, caller: Caller, body: Fields, form: Form) -> Outcome {
    let parameters: Fields = body.get("parameters")?.unwrap_or_default();
    let target = resolve_parameters(&endpoint, &caller, &parameters).await?;
    let (shape, mut generation, target) = off_thread(move || {
        let (shape, plan) = plan(&body, &parameters, &target, form == Form::Events)?;
        let generation = Generation::start(&target, plan).map_err(|error| {
            // LoRAX's status for a full queue.
            match error.status() == StatusCode::SERVICE_UNAVAILABLE
                && target.base.engine.is_healthy()
            {
                true => ApiError::new(StatusCode::TOO_MANY_REQUESTS, error),
                false => error,
            }
        })?;
        Ok::<_, ApiError>((shape, generation, target))
    })
    .await??;

    let mut headers = target.headers;
    let adapter = target.adapter.map(|_| target.model.as_str());
    for (name, id) in [
        ("x-model-id", Some(&*target.base.name)),
        ("x-adapter-id", adapter),
    ] {
        if let Some(id) = id.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert(name, id);
        }
    }
    let prompt_tokens = shape.prompt_tokens;
    headers.insert("x-prompt-tokens", prompt_tokens.into());
    if form == Form::Events {
        return Ok((headers, events::stream(Stream::new(shape), generation)).into_response());
    }

    let mut sequences: Vec<_> = (0..generation.samples).map(|i| shape.sequence(i)).collect();
    while let Some(delta) = generation.deltas.next().await.transpose()? {
        shape.extend(&mut sequences[delta.index], delta);
    }
    let generated = shape.finish(sequences);
    let count = generated.generated_tokens;
    headers.insert("x-generated-tokens", count.into());
    headers.insert("x-total-tokens", (prompt_tokens + count).into());
    let memory = generation.memory;
    let write = move || match form {
        Form::List => (headers, events::whole(&[generated], memory)).into_response(),
        _ => (headers, events::whole(&generated, memory)).into_response(),
    };
    Ok(Lane::Replies.run(write).await?)
}
