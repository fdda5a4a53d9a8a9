//! `POST /`, `/generate` and `/generate_stream`

use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Serialize;
use utoipa::ToSchema;

use super::errors::{LoraxError, to_api_error};
use super::reply::{GenerateReply, ReplyContents, ReplyWriter};
use super::request::GenerateRequest;
use crate::api::error::{ApiError, invalid};
use crate::api::http::{Json, adapter_header};
use crate::api::inference::events::{self, ServerSentEvent};
use crate::api::inference::{
    self, AdapterSource, JsonObject, RequestBody, Requester, Translated, Validated,
};
use crate::services::generation::Generation;

/// A bad field is still an error here, since a stream reports it as an event.
type Request = Result<Translated<ReplyContents>, ApiError>;

#[derive(ToSchema)]
#[schema(example = json!({"inputs": "Once upon a time", "parameters": {"max_new_tokens": 16}}))]
pub(super) struct GenerateEitherWayRequest {
    #[serde(flatten)]
    #[schema(value_type = GenerateRequest)]
    request: Result<GenerateRequest, ApiError>,
    stream: Option<bool>,
}

impl RequestBody for GenerateEitherWayRequest {
    type Valid = (bool, Request);

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        Ok(Self {
            stream: object.field("stream")?,
            request: GenerateRequest::parse(object),
        })
    }

    fn validate(self) -> Result<Self::Valid, ApiError> {
        let request = self.request.and_then(GenerateRequest::validate);
        Ok((self.stream == Some(true), request))
    }
}

/// Continue a raw prompt, streamed or not
#[utoipa::path(
    post, path = "/", tag = "LoRAX",
    request_body = GenerateEitherWayRequest,
    responses(
        (status = 200, description = "A list of one reply, or its events",
         content((Vec<GenerateReply> = "application/json"),
                 (ServerSentEvent = "text/event-stream"))),
    ),
)]
pub(super) async fn generate_either_way(
    requester: Requester,
    Json(Validated(request)): Json<Validated<GenerateEitherWayRequest>>,
) -> Result<Response, ApiError> {
    match request? {
        (true, request) => respond_with_stream(&requester, request).await,
        (false, request) => respond(&requester, request, |reply| [reply]).await,
    }
}

/// Continue a raw prompt
#[utoipa::path(
    post, path = "/generate", tag = "LoRAX",
    request_body = GenerateRequest,
    responses((status = 200, description = "The reply", body = GenerateReply)),
)]
pub(super) async fn generate(
    requester: Requester,
    Json(Validated(request)): Json<Validated<GenerateRequest>>,
) -> Result<Response, ApiError> {
    respond(&requester, request, |reply| reply).await
}

/// Continue a raw prompt, token by token
///
/// Each event has a `token`, and the last also `generated_text` and `details`. What would be a 422
/// or a 424 is the only event instead.
#[utoipa::path(
    post, path = "/generate_stream", tag = "LoRAX",
    request_body = GenerateRequest,
    responses(
        (status = 200, description = "The events", content((ServerSentEvent = "text/event-stream"))),
    ),
)]
pub(super) async fn generate_stream(
    requester: Requester,
    Json(Validated(request)): Json<Validated<GenerateRequest>>,
) -> Result<Response, ApiError> {
    respond_with_stream(&requester, request).await
}

/// `wrap` makes the body from the reply.
async fn respond<Body: Serialize + 'static>(
    requester: &Requester,
    request: Request,
    wrap: fn(GenerateReply) -> Body,
) -> Result<Response, ApiError> {
    let (mut generation, mut writer, mut headers) = start(requester, request?).await?;
    while let Some(delta) = generation.deltas.next().await.transpose()? {
        writer.add(delta);
    }
    let reply = writer.finish();
    let total_tokens = generation.prompt_lengths[0] + reply.generated_tokens;
    headers.insert("x-generated-tokens", reply.generated_tokens.into());
    headers.insert("x-total-tokens", total_tokens.into());
    let write = move || events::whole(&wrap(reply), generation.memory);
    requester.write_reply(headers, write).await
}

async fn respond_with_stream(
    requester: &Requester,
    request: Request,
) -> Result<Response, ApiError> {
    let started = async { start(requester, for_stream(request?)?).await };
    match started.await {
        Ok((generation, writer, headers)) => {
            Ok((headers, events::stream(writer, generation)).into_response())
        }
        Err(error) => {
            let event = Some(LoraxError::from(&error)).filter(LoraxError::is_streamed);
            let mut bytes = Vec::new();
            events::write_event(&mut bytes, &event.ok_or(error)?);
            Ok(events::response(bytes.into()))
        }
    }
}

fn for_stream(mut valid: Translated<ReplyContents>) -> Request {
    if valid.request.params.n > 1 {
        return Err(invalid("best_of", "a `best_of` above 1 cannot be streamed"));
    }
    if valid.reply.has_prefill {
        let message = "`decoder_input_details` cannot be streamed; leave it out";
        return Err(invalid("decoder_input_details", message));
    }
    // Every event has its token's log-probability.
    valid.request.params.logprobs = Some(valid.reply.alternatives.unwrap_or(0));
    Ok(valid)
}

/// Also gives the headers that are known before any token.
async fn start(
    requester: &Requester,
    valid: Translated<ReplyContents>,
) -> Result<(Generation, ReplyWriter, HeaderMap), ApiError> {
    let mut model = valid.model;
    // At a deployment's URL, Predibase's default source holds, which here is the registry.
    if !requester.catalog.is_deployment_url() {
        model.source.get_or_insert(AdapterSource::Hub);
    }
    let generation = inference::generate(requester, model, valid.request, to_api_error).await?;

    let model = &generation.model;
    let mut headers = adapter_header(model);
    let adapter_id = model.adapter_versions.first().map(|_| &model.name);
    for (name, id) in [
        ("x-model-id", Some(&model.base.name)),
        ("x-adapter-id", adapter_id),
    ] {
        if let Some(id) = id.and_then(|id| HeaderValue::from_str(id).ok()) {
            headers.insert(name, id);
        }
    }
    headers.insert("x-prompt-tokens", generation.prompt_lengths[0].into());
    let writer = ReplyWriter::new(valid.reply, &generation);
    Ok((generation, writer, headers))
}
