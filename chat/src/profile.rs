//! The chat settings that an operator or a tenant stores. Their JSON is a stored format.

use std::path::Path;

use loraloom_engine::read_json;
use serde::{Deserialize, Serialize};

use crate::chat_template::Template;
use crate::json_shapes::{OnlyObject, one_or_many, only_object};
use crate::stops::{MAX_STOPS, check_stop_strings};
use crate::{ChatError, ReasoningFormat, SamplingDefaults, ToolFormat};

/// How a model takes turns. What is left out comes from the layer below.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Jinja text, or the name of a built-in template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template: Option<String>,
    /// Text that ends a reply, and is left out of it.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "one_or_many"
    )]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<crate::Strings>))]
    pub stop: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_token_ids: Option<Vec<u32>>,
    /// Replaces the EOS tokens that this layer and those below it give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eos_token_ids: Option<Vec<u32>>,
    /// Whether the marker with which the template opens the next turn is a stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infer_stops: Option<bool>,
    /// Whether a special token's text in a message becomes that token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub special_tokens_in_content: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_format: Option<ToolFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_format: Option<ReasoningFormat>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "only_object"
    )]
    pub defaults: Option<SamplingDefaults>,
}

impl Profile {
    /// Reads a folder's `loraloom.json`.
    pub fn read(folder: &Path) -> Result<Option<Self>, ChatError> {
        let profile = read_json::<OnlyObject<Self>>(folder, "loraloom.json")?.map(|file| file.0);
        if let Some(Err(cause)) = profile.as_ref().map(Self::validate) {
            return Err(cause.within("loraloom.json"));
        }
        Ok(profile)
    }

    /// Checks all that can be checked without a model.
    pub fn validate(&self) -> Result<(), ChatError> {
        self.validate_values()?;
        match &self.chat_template {
            Some(text) => Template::from_profile(text).map(drop),
            None => Ok(()),
        }
    }

    /// As [`Self::validate`], without compiling the template.
    pub(crate) fn validate_values(&self) -> Result<(), ChatError> {
        for (field, ids) in [
            ("stop_token_ids", &self.stop_token_ids),
            ("eos_token_ids", &self.eos_token_ids),
        ] {
            let count = ids.as_ref().map_or(0, Vec::len);
            if count > MAX_STOPS {
                let message = format!("`{field}` has {count} ids, but the limit is {MAX_STOPS}");
                return Err(ChatError::invalid(field, message));
            }
        }
        check_stop_strings("stop", self.stop.as_deref().unwrap_or_default())?;
        self.defaults.as_ref().map_or(Ok(()), |defaults| {
            let in_defaults =
                |cause| ChatError::invalid("defaults", format!("`defaults`: {cause}"));
            defaults.validate().map_err(in_defaults)
        })
    }
}
