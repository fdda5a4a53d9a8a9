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

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use loraloom_chat::{ChatProcessor, Constraint};
use serde::Serialize;
use serde_json::Value;

pub(crate) use adapters::{AdapterOptions, AdapterSource, ModelRequest};
pub(crate) use body::{JsonObject, RequestBody, Validated, parse_value, unsupported};
pub(crate) use description::{describe_generation, schema_from_json};
pub(crate) use merges::MergeStrategy;

use crate::api::app::App;
use crate::api::error::{ApiError, invalid};
use crate::api::http::adapter_header;
use crate::services::context::RequestContext;
use crate::services::generation::{Generation, GenerationError, GenerationRequest};
use crate::services::models::{Catalog, ModelError, ServedModel};
use crate::services::quota::Work;

/// The extractor for a route that generates or tokenises.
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
        let reply = self.context.spawn_blocking(Work::Replies, write);
        Ok((headers, reply.await?).into_response())
    }

    /// For a route that only tokenises. Runs `reply`, and writes its JSON, on a blocking thread.
    pub(crate) async fn with_tokenizer<T: Serialize>(
        &self,
        model: Option<&str>,
        reply: impl FnOnce(&ServedModel) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let model = self.catalog.tokenizer(&self.context.record, model).await?;
        let respond = move || Ok((adapter_header(&model), Json(reply(&model)?)).into_response());
        self.context.spawn_blocking(Work::Prompts, respond).await?
    }
}

/// A dialect's request in the terms that all dialects share.
pub(crate) struct Translated<Reply> {
    pub model: ModelRequest,
    pub request: GenerationRequest,
    /// What the dialect itself needs in order to write its reply.
    pub reply: Reply,
}

/// Starts `request` on `model`. Each limit is checked before the work that it guards:
/// 1. The tenant's request limits and the engine's queue, before any import.
/// 2. In [`Generation::start`], after the template and the tokeniser, the limits on tokens and
///    memory. Only then are the weights loaded, and the grammar compiled.
///
/// `to_api_error` puts the generation service's refusals into the dialect's words.
pub(crate) async fn generate(
    requester: &Requester,
    mut model: ModelRequest,
    request: GenerationRequest,
    to_api_error: impl Fn(GenerationError) -> ApiError,
) -> Result<Generation, ApiError> {
    let (catalog, record) = (&requester.catalog, &requester.context.record);
    let refused = |error: ModelError| to_api_error(error.into());
    let choices = request.count_choices().map_err(&to_api_error)?;
    let missing = model.find_imports(requester).await?;
    let (model, admission) = if missing.is_empty() {
        let model = model.resolve(catalog).await?;
        let admission = catalog.admit(record, &model, choices).map_err(refused)?;
        (model, admission)
    } else {
        let admission = catalog.admit_import(record, choices).await;
        let admission = admission.map_err(refused)?;
        for adapter in missing {
            adapter.import(requester).await?;
        }
        (model.resolve(catalog).await?, admission)
    };
    let started = Generation::start(catalog, model, admission, request).await;
    started.map_err(to_api_error)
}

/// The constraint for the JSON schema in `field`, which comes as an object or as its text.
pub(crate) fn json_schema(field: &str, schema: Value) -> Result<Constraint, ApiError> {
    let Value::String(text) = schema else {
        return Ok(Constraint::JsonSchema(schema));
    };
    let refuse = |cause| format!("the schema in `{field}` is not JSON: {cause}");
    let schema = serde_json::from_str(&text).map_err(|cause| invalid(field, refuse(cause)))?;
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
