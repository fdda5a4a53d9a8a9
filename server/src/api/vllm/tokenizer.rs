//! `POST /detokenize` and `GET /tokenizer_info`

use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::api::error::ApiError;
use crate::api::http::{Json, Query, adapter_header};
use crate::api::inference::Requester;
use crate::services::context::RequestContext;
use crate::services::models::{Catalog, ServedModel};

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"tokens": [5, 6, 7]}))]
pub(super) struct DetokenizeRequest {
    model: Option<String>,
    tokens: Vec<u32>,
}

#[derive(Serialize, ToSchema)]
struct Detokenized {
    /// With its special tokens.
    prompt: String,
}

/// Turn token ids into text
#[utoipa::path(
    post, path = "/detokenize", operation_id = "detokenize", tag = "vLLM",
    responses((status = 200, description = "The text", body = Detokenized)),
)]
pub(super) async fn detokenize(
    requester: Requester,
    Json(DetokenizeRequest { model, tokens }): Json<DetokenizeRequest>,
) -> Result<Response, ApiError> {
    let decode = |model: &ServedModel| {
        let decoded = model.processor.token_prompt(tokens, model.max_model_len());
        let rename = |cause| ApiError::from(cause).rename_fields(&[("prompt", "tokens")]);
        let prompt = decoded.map_err(rename)?.text;
        Ok(Detokenized { prompt })
    };
    requester.with_tokenizer(model.as_deref(), decode).await
}

#[derive(Deserialize, IntoParams)]
pub(super) struct ModelQuery {
    /// As in a chat request.
    #[param(nullable = false)]
    model: Option<String>,
}

/// It also holds the named tokens, such as `eos_token`.
#[derive(Serialize, ToSchema)]
struct TokenizerInfo<'a> {
    #[serde(flatten)]
    #[schema(ignore)]
    named_tokens: &'a Map<String, Value>,
    /// The class of transformers that runs a tokenizer.json as it is.
    tokenizer_class: &'static str,
    model_max_length: usize,
    chat_template: Option<&'a str>,
}

/// Describe a model's tokeniser
#[utoipa::path(
    get, path = "/tokenizer_info", operation_id = "get_tokenizer_info", tag = "vLLM",
    params(ModelQuery),
    responses((status = 200, description = "The tokeniser", body = TokenizerInfo)),
)]
pub(super) async fn info(
    catalog: Catalog,
    context: RequestContext,
    Query(ModelQuery { model }): Query<ModelQuery>,
) -> Result<Response, ApiError> {
    let model = catalog.tokenizer(&context.record, model.as_deref()).await?;
    let info = TokenizerInfo {
        named_tokens: model.processor.named_tokens(),
        tokenizer_class: "PreTrainedTokenizerFast",
        model_max_length: model.max_model_len(),
        chat_template: model.processor.template_source(),
    };
    Ok((adapter_header(&model), axum::Json(info)).into_response())
}
