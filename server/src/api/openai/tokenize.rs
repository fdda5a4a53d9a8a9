//! vLLM's form of `POST /tokenize`, which takes chat's fields.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conversation::ConversationOptions;
use super::messages::ChatMessage;
use crate::api::error::{ApiError, invalid};
use crate::api::inference::{JsonObject, RequestBody};
use crate::services::generation::Conversation;
use crate::services::models::ServedModel;

#[derive(ToSchema)]
#[schema(as = VllmTokenizeRequest)]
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

/// A valid [`TokenizeRequest`].
pub(crate) struct TokenizeInput {
    pub model: Option<String>,
    source: Source,
    return_token_strs: bool,
}

enum Source {
    Text {
        text: String,
        add_special_tokens: bool,
    },
    Conversation(Conversation),
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Tokenized {
    count: usize,
    max_model_len: usize,
    tokens: Vec<u32>,
    /// Null unless `return_token_strs` is true.
    token_strs: Option<Vec<Option<String>>>,
}

impl RequestBody for TokenizeRequest {
    type Valid = TokenizeInput;

    fn parse(object: &JsonObject) -> Result<Self, ApiError> {
        object.refuse("chat_template", &[])?;
        object.refuse("documents", &["[]"])?;
        Ok(Self {
            options: object.parse()?,
            conversation: ConversationOptions::parse(object)?,
        })
    }

    fn validate(self) -> Result<TokenizeInput, ApiError> {
        let source = match (self.options.prompt, self.options.messages) {
            (Some(text), None) => Source::Text {
                text,
                add_special_tokens: self
                    .conversation
                    .template
                    .add_special_tokens
                    .unwrap_or(true),
            },
            (None, Some(messages)) => Source::Conversation(self.conversation.validate(messages)?),
            _ => return Err(invalid("prompt", "send either `prompt` or `messages`")),
        };
        Ok(TokenizeInput {
            model: self.options.model,
            source,
            return_token_strs: self.options.return_token_strs == Some(true),
        })
    }
}

impl TokenizeInput {
    /// Blocks, to run the template and the tokeniser.
    pub(crate) fn tokenize(self, model: &ServedModel) -> Result<Tokenized, ApiError> {
        let (processor, context) = (&model.processor, model.max_model_len());
        let prompt = match self.source {
            Source::Text {
                text,
                add_special_tokens,
            } => processor.text_prompt(text, add_special_tokens, context)?,
            Source::Conversation(conversation) => conversation.tokenize(processor, context)?,
        };
        let tokens = prompt.ids;
        let names = || tokens.iter().map(|&id| processor.token_name(id)).collect();
        Ok(Tokenized {
            count: tokens.len(),
            max_model_len: context,
            token_strs: self.return_token_strs.then(names),
            tokens,
        })
    }
}
