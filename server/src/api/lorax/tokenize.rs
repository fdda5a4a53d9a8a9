//! LoRAX's form of `POST /tokenize`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::api::inference::JsonObject;
use crate::services::models::ServedModel;

#[derive(ToSchema)]
#[schema(as = TokenizeInputs)]
pub(crate) struct TokenizeRequest {
    /// A raw prompt, in LoRAX's request.
    #[schema(value_type = Option<String>)]
    inputs: String,
    add_special_tokens: Option<bool>,
    #[schema(inline, value_type = Option<Parameters>)]
    parameters: Parameters,
}

#[derive(Deserialize, ToSchema)]
struct Parameters {
    adapter_id: Option<String>,
}

/// A token, with its offsets in characters.
#[derive(Serialize, ToSchema)]
#[schema(as = LoraxPiece)]
pub(crate) struct TokenSpan {
    id: u32,
    text: String,
    start: usize,
    stop: usize,
}

impl TokenizeRequest {
    /// `object` has `inputs`.
    pub(crate) fn parse(object: &JsonObject) -> Result<Self, ApiError> {
        let parameters: JsonObject = object.field("parameters")?.unwrap_or_default();
        Ok(Self {
            parameters: parameters.parse()?,
            inputs: object.field("inputs")?.unwrap_or_default(),
            add_special_tokens: object.field("add_special_tokens")?,
        })
    }

    pub(crate) fn model(&self) -> Option<String> {
        self.parameters.adapter_id.clone()
    }

    /// Blocks, to run the tokeniser.
    pub(crate) fn tokenize(self, model: &ServedModel) -> Result<Vec<TokenSpan>, ApiError> {
        let (processor, context) = (&model.processor, model.max_model_len());
        let add_special_tokens = self.add_special_tokens.unwrap_or(true);
        let spans = processor.token_spans(&self.inputs, add_special_tokens, context)?;
        let spans = spans.into_iter().map(|(id, span)| TokenSpan {
            id,
            text: processor.token_name(id).unwrap_or_default(),
            start: span.start,
            stop: span.end,
        });
        Ok(spans.collect())
    }
}
