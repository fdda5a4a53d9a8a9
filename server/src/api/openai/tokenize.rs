//! `POST /tokenize`: the prompt that a model would be given.

use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::bodies::{TokenizeReply, TokenizeRequest};
use super::messages::read_chat;
use crate::api::http::{ApiError, Fields, Json, invalid, refuse};
use crate::api::lorax;
use crate::services::metering::off_thread;
use crate::services::serving::{Endpoint, Target};

#[derive(Serialize, ToSchema)]
pub(super) struct Tokenized {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    /// Null unless `return_token_strs` is true.
    token_strs: Option<Vec<Option<String>>>,
}

/// Show the tokens that a model would be given
///
/// A body with `inputs` is LoRAX's request, and gets its reply and its errors.
#[utoipa::path(
    post, path = "/tokenize", operation_id = "tokenize", tag = "vLLM",
    request_body = TokenizeRequest,
    responses(
        (status = 200, description = "The tokens", body = TokenizeReply),
        (status = 422, description = "A bad value in LoRAX's request"),
    ),
)]
pub(super) async fn serve(
    endpoint: Endpoint,
    Json(fields): Json<Fields>,
) -> Result<Response, ApiError> {
    if fields.raw("inputs").is_some() {
        return Ok(lorax::tokenize(endpoint, fields).await);
    }
    refuse(&fields, "chat_template", &[])?;
    refuse(&fields, "documents", &["[]"])?;
    let target = endpoint
        .resolve(fields.get::<String>("model")?.as_deref())
        .await?;
    let headers = target.headers.clone();
    let tokenized = off_thread(move || tokenize(&fields, &target)).await??;
    Ok((headers, axum::Json(tokenized)).into_response())
}

fn tokenize(fields: &Fields, target: &Target) -> Result<Tokenized, ApiError> {
    let (processor, context) = (&target.processor, target.context());
    let prompt = match (fields.get("prompt")?, fields.raw("messages")) {
        (Some(text), None) => {
            processor.text_prompt(text, fields.get_or("add_special_tokens", true)?, context)
        }
        (None, Some(_)) => processor.chat_prompt(read_chat(fields, processor)?, context),
        _ => return Err(invalid("prompt", "send either `prompt` or `messages`")),
    };
    let tokens = prompt?.ids;
    let names = || tokens.iter().map(|&id| processor.token_name(id)).collect();
    Ok(Tokenized {
        count: tokens.len(),
        max_model_len: context,
        token_strs: fields.get_or("return_token_strs", false)?.then(names),
        tokens,
    })
}
