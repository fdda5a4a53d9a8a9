//! `POST /tokenize`, which vLLM and LoRAX both have, each with its own request and reply.

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::api::http::Json;
use crate::api::inference::{JsonObject, RequestBody, Requester, Validated};
use crate::api::{lorax, openai};
use crate::services::models::ServedModel;

/// One of `prompt`, `messages` and `inputs`.
#[derive(ToSchema)]
#[schema(example = json!({"model": "support", "messages": [{"role": "user", "content": "Hello"}]}))]
pub(super) struct TokenizeRequest {
    // Each form keeps its own error, as LoRAX's has another body.
    #[serde(flatten)]
    #[schema(value_type = openai::TokenizeRequest, inline)]
    vllm: Result<openai::TokenizeRequest, ApiError>,
    #[serde(flatten)]
    #[schema(value_type = lorax::TokenizeRequest)]
    lorax: Option<Result<lorax::TokenizeRequest, ApiError>>,
}

impl RequestBody for TokenizeRequest {
    type Valid = Self;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        let lorax = (object.has("inputs")).then(|| lorax::TokenizeRequest::parse(object));
        let vllm = openai::TokenizeRequest::parse(object);
        Ok(Self { vllm, lorax })
    }

    fn validate(self) -> Result<Self, ApiError> {
        Ok(self)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum TokenizeReply {
    Vllm(openai::Tokenized),
    Lorax(Vec<lorax::TokenSpan>),
}

/// Show the tokens that a model would be given
///
/// A body with `inputs` is LoRAX's request, and gets its reply and its errors.
#[utoipa::path(
    post, path = "/tokenize", tag = "vLLM",
    request_body = TokenizeRequest,
    responses(
        (status = 200, description = "The tokens", body = TokenizeReply),
        (status = 422, description = "A bad value in LoRAX's request"),
    ),
)]
pub(super) async fn tokenize(
    requester: Requester,
    Json(Validated(request)): Json<Validated<TokenizeRequest>>,
) -> Result<Response, ApiError> {
    let TokenizeRequest { vllm, lorax } = request?;
    let Some(request) = lorax else {
        let request = vllm?;
        let model = request.model();
        let reply = |model: &ServedModel| request.tokenize(model).map(TokenizeReply::Vllm);
        return requester.with_tokenizer(model.as_deref(), reply).await;
    };
    let response = async {
        let request = request?;
        let model = request.model();
        let reply = |model: &ServedModel| request.tokenize(model).map(TokenizeReply::Lorax);
        requester.with_tokenizer(model.as_deref(), reply).await
    };
    Ok(lorax::with_error_body(response.await.into_response()))
}
