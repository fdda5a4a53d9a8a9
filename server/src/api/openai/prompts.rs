//! The four forms of a completion's `prompt`.

use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::api::error::{ApiError, invalid};
use crate::api::inference::parse_value;
use crate::services::generation::RawPrompt;

#[derive(ToSchema)]
#[serde(untagged)]
pub(super) enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    ListsOfIds(Vec<Vec<u32>>),
}

impl Prompts {
    /// The first characters decide the form. serde's own `untagged` would buffer every id, and its
    /// error would not name the item at fault.
    pub(super) fn parse(json: &RawValue) -> Result<Self, ApiError> {
        let items = json.get().strip_prefix('[');
        match items.and_then(|items| items.trim_start().chars().next()) {
            None => parse_value("prompt", json).map(Self::Text),
            Some('"') => parse_value("prompt", json).map(Self::Texts),
            Some('[') => parse_value("prompt", json).map(Self::ListsOfIds),
            Some(_) => parse_value("prompt", json).map(Self::Ids),
        }
    }

    pub(super) fn validate(self) -> Result<Vec<RawPrompt>, ApiError> {
        let prompts = match self {
            Self::Text(text) => vec![RawPrompt::Text(text)],
            Self::Texts(texts) => texts.into_iter().map(RawPrompt::Text).collect(),
            Self::Ids(ids) => vec![RawPrompt::Ids(ids)],
            Self::ListsOfIds(lists) => lists.into_iter().map(RawPrompt::Ids).collect(),
        };
        if prompts.iter().any(RawPrompt::is_empty) {
            let message = "`prompt` is empty; send some text or token ids";
            return Err(invalid("prompt", message));
        }
        Ok(prompts)
    }
}
