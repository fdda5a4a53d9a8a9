//! What the dialects share.
//!
//! A dialect is a folder beside this one, with three parts:
//! 1. A [`RequestBody`] for each route, which validates into a [`Translated`] request.
//! 2. A writer of its reply, from the deltas that [`generate`] gives. For a stream, that is an
//!    [`events::EventWriter`].
//! 3. Its error body, made from an [`ApiError`], unless it uses OpenAI's.
//!
//! `api::router` merges its routes. Keys, limits, usage, metrics and the description then apply.

mod adapters;
mod body;
mod description;
pub(crate) mod events;
mod merges;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use loraloom_chat::{ChatProcessor, Constraint};
use serde_json::Value;

pub(crate) use adapters::{AdapterOptions, AdapterSource, ModelRequest};
pub(crate) use body::{JsonObject, RequestBody, Validated, parse_value, unsupported};
pub(crate) use description::{describe_generation, schema_from_json};
pub(crate) use merges::MergeStrategy;

use crate::api::app::App;
use crate::api::error::{ApiError, invalid};
use crate::services::context::RequestContext;
use crate::services::generation::{Generation, GenerationError, GenerationRequest};
use crate::services::models::Catalog;
use crate::services::quota::Work;

/// The extractor for a route that generates.
pub(crate) struct Requester {
    app: App,
    pub catalog: Catalog,
    pub context: RequestContext,
}

impl FromRequestParts<App> for Requester {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        Ok(Self {
            app: app.clone(),
            catalog: Catalog::from_request_parts(parts, app).await?,
            context: RequestContext::from_request_parts(parts, app).await?,
        })
    }
}

impl Requester {
    /// Runs `write`, which makes an unstreamed reply, on a blocking thread.
    pub(crate) async fn write_reply(
        &self,
        headers: HeaderMap,
        write: impl FnOnce() -> Response + Send + 'static,
    ) -> Result<Response, ApiError> {
        let reply = self.context.quota.spawn_blocking(Work::Replies, write);
        Ok((headers, reply.await?).into_response())
    }
}

/// Puts the service's refusals into a dialect's words.
type WordError<'a> = &'a (dyn Fn(GenerationError) -> ApiError + Sync);

/// A dialect's request in the terms that all dialects share.
pub(crate) struct Translated<Reply> {
    pub model: ModelRequest,
    pub request: GenerationRequest,
    /// What the dialect itself needs in order to write its reply.
    pub reply: Reply,
}

/// Starts `request` on `model`, if the tenant's limits allow.
pub(crate) async fn generate(
    requester: &Requester,
    model: ModelRequest,
    request: GenerationRequest,
    word_error: WordError<'_>,
) -> Result<Generation, ApiError> {
    let choices = request.count_choices().map_err(word_error)?;
    let (model, admission) = model.admit(requester, choices, word_error).await?;
    let started = Generation::start(&requester.catalog, model, admission, request);
    started.await.map_err(word_error)
}

/// The constraint for the JSON schema in `field`, which comes as an object or as its text.
pub(crate) fn json_schema(field: &str, schema: Value) -> Result<Constraint, ApiError> {
    let Value::String(text) = schema else {
        return Ok(Constraint::JsonSchema(schema));
    };
    let schema = serde_json::from_str(&text).map_err(|cause| {
        invalid(
            field,
            format!("the schema in `{field}` is not JSON: {cause}"),
        )
    })?;
    Ok(Constraint::JsonSchema(schema))
}

/// JSON has no infinity, so a log-probability has vLLM's floor.
pub(crate) fn finite_logprob(logprob: f32) -> f32 {
    logprob.max(-9999.0)
}

/// A token that is only part of a character reads as U+FFFD.
pub(crate) fn token_text(processor: &ChatProcessor, id: u32) -> String {
    String::from_utf8_lossy(&processor.token_bytes(id)).into_owned()
}
