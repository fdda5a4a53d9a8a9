//! A new version's profile, from the previous version's and from the fields that are set anew.

use std::path::Path;

use loraloom_chat::{AdapterChatFiles, Profile};
use loraloom_engine::read_json;
use serde_json::{Map, Value};

use super::files::{PROFILE_FILE, TEMPLATE_FILES};
use crate::services::adapters::{AdapterLoader, LoadError};
use crate::services::bases::Base;
use crate::services::json::{self, JsonError};
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::registry::Version;

/// Some of a profile's fields. They are kept as JSON, to tell null, which clears one, from absent.
pub(super) type Fields = Map<String, Value>;

/// Parses the fields that a client sends. Errors call them `what`.
pub(crate) fn profile_fields(what: &str, json: &[u8]) -> Result<Fields, JsonError> {
    // As a profile first, since a JSON map would silently drop the first of two equal keys.
    json::parse_object::<Profile>(what, json)?;
    json::parse_object(what, json)
}

/// Blocks. The fields of the folder's loraloom.json, whose template is compiled in the sandbox.
pub(super) fn read_profile_file(folder: &Path) -> Result<Fields, LoadError> {
    let fields = Profile::read(folder).and_then(|_| Ok(read_json(folder, PROFILE_FILE)?));
    let fields = fields.map_err(|error| LoadError::of_chat(error, LoadError::ChatFiles))?;
    Ok(fields.unwrap_or_default())
}

/// `profile`, with each of `fields` replaced whole.
pub(super) fn patched(profile: &Profile, fields: &Fields) -> Result<Profile, JsonError> {
    let mut json = to_fields(profile)?;
    json.extend(fields.clone());
    json::from_value(json.into())
}

fn to_fields(profile: &Profile) -> Result<Fields, JsonError> {
    json::from_value(serde_json::json!(profile))
}

#[derive(Default)]
pub(super) struct NewProfile {
    pub(super) profile: Profile,
    /// The names of the old profile's fields that were kept because nothing was given for them.
    pub(super) inherited: Vec<String>,
    /// Those that were changed or dropped.
    pub(super) replaced: Vec<String>,
}

impl NewProfile {
    /// `given` wins, and the rest comes from `kept`, which is all or part of `old`. A field that is
    /// an object, such as `defaults`, is merged key by key.
    pub(super) fn new(old: &Profile, kept: &Profile, given: &Fields) -> Result<Self, JsonError> {
        let mut new = to_fields(kept)?;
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
pub(super) async fn inheritable(
    loader: &AdapterLoader,
    quota: &Quota,
    base: &Base,
    (old, old_files): (&Version, &Manifest),
    (chat_files, files): (&AdapterChatFiles, &Manifest),
) -> Result<Profile, LoadError> {
    let mut profile = old.profile.clone();
    if old.base_model != base.name {
        // These ids would stand for other tokens.
        (profile.stop_token_ids, profile.eos_token_ids) = (None, None);
    }
    let names = || TEMPLATE_FILES.into_iter().chain(["tokenizer_config.json"]);
    if profile.chat_template.is_none() || old_files.only(names()).0 == files.only(names()).0 {
        return Ok(profile);
    }
    let reading = loader.stored_chat_files(quota, base, (old, old_files));
    let old = match reading.await {
        Err(outage) if outage.is_unavailable() => return Err(outage),
        // Files that are lost, or that suit only another base model, must not bar an upload.
        read => read.ok(),
    };
    // The old profile's template would override the one that the new files bring.
    if base
        .chat_files
        .brings_new_template(chat_files, old.as_ref())
    {
        profile.chat_template = None;
    }
    Ok(profile)
}
