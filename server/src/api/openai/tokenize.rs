//! vLLM's form of `POST /tokenize`, which takes chat's fields.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conversation::ConversationOptions;
use super::messages::ChatMessage;
use crate::api::error::{ApiError, invalid};
use crate::api::inference::JsonObject;
use crate::services::models::ServedModel;

#[derive(ToSchema)]
pub(crate) struct TokenizeRequest {
    #[serde(flatten)]
    conversation: ConversationOptions,
    #[serde(flatten)]
    #[schema(inline)]
    options: TokenizeOptions,
}

#[derive(Deserialize, ToSchema)]
struct TokenizeOptions {
    model: Option<String>,
    prompt: Option<String>,
    messages: Option<Vec<ChatMessage>>,
    return_token_strs: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Tokenized {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    /// Null unless `return_token_strs` is true.
    token_strs: Option<Vec<Option<String>>>,
}

impl TokenizeRequest {
    pub(crate) fn parse(object: &mut JsonObject) -> Result<Self, ApiError> {
        object.refuse("chat_template", &[])?;
        object.refuse("documents", &["[]"])?;
        let options: TokenizeOptions = object.parse()?;
        if options.prompt.is_some() {
            // A raw prompt goes through no template.
            object.retain(|name| name == "add_special_tokens");
        }
        Ok(Self {
            options,
            conversation: ConversationOptions::parse(object)?,
        })
    }

    pub(crate) fn model(&self) -> Option<String> {
        self.options.model.clone()
    }

    /// Blocks, to run the template and the tokeniser.
    pub(crate) fn tokenize(self, model: &ServedModel) -> Result<Tokenized, ApiError> {
        let (processor, context) = (&model.processor, model.max_model_len());
        let prompt = match (self.options.prompt, self.options.messages) {
            (Some(text), None) => {
                let add_special_tokens = self.conversation.template.add_special_tokens;
                processor.text_prompt(text, add_special_tokens.unwrap_or(true), context)?
            }
            (None, Some(messages)) => {
                let conversation = self.conversation.validate(messages)?;
                conversation.tokenize(processor, context)?
            }
            _ => return Err(invalid("prompt", "send either `prompt` or `messages`")),
        };
        let tokens = prompt.ids;
        let names = || tokens.iter().map(|&id| processor.token_name(id)).collect();
        Ok(Tokenized {
            count: tokens.len(),
            max_model_len: context,
            token_strs: (self.options.return_token_strs == Some(true)).then(names),
            tokens,
        })
    }
}
