//! A new version's profile, from the previous version's and from what the caller sets.

use std::path::Path;

use loraloom_chat::{AdapterChatFiles, Profile};
use loraloom_engine::read_json;
use serde_json::{Map, Value};

use super::{AdapterLoader, PROFILE_FILE, TEMPLATE_FILES};
use crate::api::error::ApiError;
use crate::services::bases::Base;
use crate::services::json;
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::registry::Version;

/// Some of a profile's fields. They are kept as JSON, to tell null, which clears one, from absent.
pub(super) type Fields = Map<String, Value>;

/// They are first parsed as a profile, since JSON alone would drop the first of two equal keys.
pub(crate) fn profile_fields(what: &str, json: &[u8]) -> Result<Fields, ApiError> {
    json::parse_object::<Profile>(what, json)?;
    Ok(json::parse_object(what, json)?)
}

/// Blocks.
pub(super) fn fields_in(folder: &Path) -> Result<Fields, ApiError> {
    Profile::read(folder).map_err(ApiError::unprocessable)?;
    let fields = read_json(folder, PROFILE_FILE).map_err(ApiError::unprocessable)?;
    Ok(fields.unwrap_or_default())
}

pub(super) fn overlay(profile: &Profile, fields: &Fields) -> Result<Profile, ApiError> {
    let mut json = to_fields(profile)?;
    json.extend(fields.clone());
    Ok(json::from_value(json.into())?)
}

fn to_fields(profile: &Profile) -> Result<Fields, ApiError> {
    let fields = serde_json::to_value(profile).and_then(serde_json::from_value);
    fields.map_err(ApiError::internal)
}

#[derive(Default)]
pub(super) struct Inheritance {
    pub(super) profile: Profile,
    /// The names of the old profile's fields that were kept because nothing was given for them.
    pub(super) inherited: Vec<String>,
    /// Those that were changed or dropped.
    pub(super) replaced: Vec<String>,
}

impl Inheritance {
    /// What is `given` wins, and the rest comes from `heritage`, which is all or part of `old`.
    pub(super) fn new(old: &Profile, heritage: &Profile, given: &Fields) -> Result<Self, ApiError> {
        let heritage = to_fields(heritage)?;
        let mut new = heritage.clone();
        for (field, value) in given {
            match (new.get_mut(field), value) {
                (Some(Value::Object(keys)), Value::Object(given)) => keys.extend(given.clone()),
                _ => _ = new.insert(field.clone(), value.clone()),
            }
        }
        let mut result = Self {
            profile: json::from_value(new.into())?,
            ..Self::default()
        };
        let new = to_fields(&result.profile)?;
        for (field, old) in to_fields(old)? {
            let (given, new) = (given.get(&field), new.get(&field));
            match (&old, given, new) {
                (Value::Object(keys), Some(given @ Value::Object(_)), Some(new)) => {
                    for (key, old) in keys {
                        result.note(format!("{field}.{key}"), old, given.get(key), new.get(key));
                    }
                }
                _ => result.note(field, &old, given, new),
            }
        }
        Ok(result)
    }

    fn note(&mut self, field: String, old: &Value, given: Option<&Value>, new: Option<&Value>) {
        if new != Some(old) {
            self.replaced.push(field);
        } else if given.is_none() {
            self.inherited.push(field);
        }
    }
}

/// The fields of `old`'s profile that still make sense for new `files` on `base`.
pub(super) async fn heritage(
    loader: &AdapterLoader,
    quota: &Quota,
    base: &Base,
    (old, old_files): (&Version, &Manifest),
    (chat_files, files): (&AdapterChatFiles, &Manifest),
) -> Result<Profile, ApiError> {
    let mut profile = old.profile.clone();
    if old.base_model != base.name {
        // They would stand for other tokens.
        (profile.stop_token_ids, profile.eos_token_ids) = (None, None);
    }
    let names = || TEMPLATE_FILES.into_iter().chain(["tokenizer_config.json"]);
    if profile.chat_template.is_none() || old_files.only(names()).0 == files.only(names()).0 {
        return Ok(profile);
    }
    let old_chat_files = match loader
        .stored_chat_files(quota, base, (old, old_files))
        .await
    {
        Err(outage) if outage.is_unavailable() => {
            return Err(outage.into());
        }
        // Files that are lost, or that suit only another base model, must not bar an upload.
        read => read.ok(),
    };
    if base
        .chat_files
        .brings_new_template(chat_files, old_chat_files.as_ref())
    {
        profile.chat_template = None;
    }
    Ok(profile)
}
