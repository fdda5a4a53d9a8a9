//! What an operator or a tenant stores about turns. Its JSON is a stored format.

use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::template::Template;
use super::{ReasoningFormat, ToolFormat, TurnsError};
use crate::{Sampling, read_json};

/// In one list of stops.
pub const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// How a model takes turns. What is left out comes from the layer below.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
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
    #[schema(value_type = Option<Strings>)]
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
    pub fn read(folder: &Path) -> Result<Option<Self>, TurnsError> {
        let profile = read_json::<OnlyObject<Self>>(folder, "loraloom.json")?.map(|file| file.0);
        if let Some(Err(cause)) = profile.as_ref().map(Self::validate) {
            return Err(TurnsError::new(format!("loraloom.json: {cause}")));
        }
        Ok(profile)
    }

    /// Checks all that can be checked without a model.
    pub fn validate(&self) -> Result<(), TurnsError> {
        self.validate_values()?;
        match &self.chat_template {
            Some(text) => Template::named_or_written(text).map(drop),
            None => Ok(()),
        }
    }

    pub(super) fn validate_values(&self) -> Result<(), TurnsError> {
        for (field, ids) in [
            ("stop_token_ids", &self.stop_token_ids),
            ("eos_token_ids", &self.eos_token_ids),
        ] {
            let count = ids.as_ref().map_or(0, Vec::len);
            if count > MAX_STOPS {
                let message = format!("`{field}` has {count} ids, but the limit is {MAX_STOPS}");
                return Err(TurnsError::of(field, message));
            }
        }
        check_stop_strings("stop", self.stop.as_deref().unwrap_or_default())?;
        self.defaults.as_ref().map_or(Ok(()), |defaults| {
            let in_defaults = |cause| TurnsError::of("defaults", format!("`defaults`: {cause}"));
            defaults.validate().map_err(in_defaults)
        })
    }
}

/// Sampling settings that may be left to a lower layer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SamplingDefaults {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// 0 and -1 are off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_penalty: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
}

impl SamplingDefaults {
    /// Takes from `lower` each field that is not set here.
    pub fn or(self, lower: Self) -> Self {
        Self {
            temperature: self.temperature.or(lower.temperature),
            top_p: self.top_p.or(lower.top_p),
            top_k: self.top_k.or(lower.top_k),
            min_p: self.min_p.or(lower.min_p),
            repetition_penalty: self.repetition_penalty.or(lower.repetition_penalty),
            presence_penalty: self.presence_penalty.or(lower.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(lower.frequency_penalty),
            max_tokens: self.max_tokens.or(lower.max_tokens),
        }
    }

    /// The checked settings, with neutral values where none is set.
    pub fn sampling(&self) -> Result<Sampling, TurnsError> {
        let neutral = Sampling::default();
        let or = |value: Option<f64>, neutral| value.map_or(neutral, |value| value as f32);
        let top_k = match self.top_k.unwrap_or(0) {
            -1 => 0,
            count => usize::try_from(count).map_err(|_| {
                let message = format!("`top_k` must be -1, 0 or more, but is {count}");
                TurnsError::of("top_k", message)
            })?,
        };
        let sampling = Sampling {
            temperature: or(self.temperature, neutral.temperature),
            top_p: or(self.top_p, neutral.top_p),
            top_k,
            min_p: or(self.min_p, neutral.min_p),
            repetition_penalty: or(self.repetition_penalty, neutral.repetition_penalty),
            presence_penalty: or(self.presence_penalty, neutral.presence_penalty),
            frequency_penalty: or(self.frequency_penalty, neutral.frequency_penalty),
            ..neutral
        };
        match sampling.validate() {
            Ok(()) => Ok(sampling),
            Err(invalid) => Err(TurnsError::of(invalid.field, invalid.to_string())),
        }
    }

    pub(super) fn validate(&self) -> Result<(), TurnsError> {
        if self.max_tokens == Some(0) {
            let message = "`max_tokens` must be at least 1, but is 0";
            return Err(TurnsError::of("max_tokens", message));
        }
        self.sampling().map(drop)
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Strings {
    One(String),
    Many(Vec<String>),
}

/// Reads null, a string or a list of strings.
pub fn one_or_many<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Option::deserialize(input)?.map(|strings| match strings {
        Strings::One(string) => vec![string],
        Strings::Many(strings) => strings,
    }))
}

/// Reads null or an object. Left alone, serde would also fill a struct from a list, by position.
pub fn only_object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<OnlyObject<T>>::deserialize(input)?.map(|object| object.0))
}

struct OnlyObject<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OnlyObject<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(fields))
            }
        }

        input.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

pub(super) fn check_stop_strings(field: &'static str, stops: &[String]) -> Result<(), TurnsError> {
    let longest = stops.iter().map(String::len).max().unwrap_or(0);
    let fault = if stops.len() > MAX_STOPS {
        format!("has {} strings, but the limit is {MAX_STOPS}", stops.len())
    } else if longest > MAX_STOP_BYTES {
        format!("has a string of {longest} bytes, but the limit is {MAX_STOP_BYTES}")
    } else if stops.iter().any(String::is_empty) {
        "has an empty string, which would end every reply at once; remove it".into()
    } else {
        return Ok(());
    };
    Err(TurnsError::of(field, format!("`{field}` {fault}")))
}

pub(super) fn check_ids(
    field: &'static str,
    ids: &[u32],
    vocab_size: usize,
) -> Result<(), TurnsError> {
    let fault = match ids.iter().find(|&&id| id as usize >= vocab_size) {
        Some(id) => format!(
            "holds token id {id}, but this model's ids end at {}",
            vocab_size - 1
        ),
        None => return Ok(()),
    };
    Err(TurnsError::of(field, format!("`{field}` {fault}")))
}
