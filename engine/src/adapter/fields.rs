//! Takes a config's fields one by one, so that any that is left over can be refused.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::config::CONFIG_FILE;
use super::{AdapterError, Result};
use crate::files::{excerpt, type_fault};

/// peft's options that are not served.
const VARIANTS: [&str; 9] = [
    "alora_invocation_tokens",
    "arrow_config",
    "enable_lora",
    "kasa_config",
    "layer_replication",
    "monteclora_config",
    "use_bdlora",
    "use_qalora",
    "velora_config",
];

/// The fields that nothing has read yet.
pub(super) struct Fields(pub(super) Map<String, Value>);

impl Fields {
    /// `None` for a field that is absent or null.
    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.take_or(name, None)
    }

    pub(super) fn take_or<T: DeserializeOwned>(&mut self, name: &str, absent: T) -> Result<T> {
        self.0
            .shift_remove(name)
            .map_or(Ok(absent), |value| convert(name, value))
    }

    pub(super) fn take_flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// An object's entries, in the file's order.
    pub(super) fn take_entries<T: DeserializeOwned>(
        &mut self,
        name: &str,
    ) -> Result<Vec<(String, T)>> {
        let entries: Map<_, _> = self.take(name)?.unwrap_or_default();
        let entries = entries.into_iter();
        entries
            .map(|(key, value)| Ok((key, convert(name, value)?)))
            .collect()
    }

    /// A value outside `served` is refused as `error`, with the advice `fix`.
    pub(super) fn take_choice(
        &mut self,
        name: &str,
        served: &[&str],
        fix: &str,
        error: fn(String) -> AdapterError,
    ) -> Result<Option<String>> {
        match self.take::<String>(name)? {
            Some(value) if !served.contains(&value.as_str()) => Err(error(format!(
                "{CONFIG_FILE}: `{name}` is \"{}\", not one of {served:?}; {fix}",
                excerpt(value)
            ))),
            value => Ok(value),
        }
    }

    /// Refuses any field that is still here, unless it is turned off or in `ignored`.
    pub(super) fn refuse_the_rest(self, ignored: &[&str]) -> Result<()> {
        for (name, value) in self.0 {
            let is_off = match &value {
                Value::Null | Value::Bool(false) => true,
                Value::String(text) => text.is_empty(),
                Value::Array(items) => items.is_empty(),
                // An empty object turns a variant on, with its default settings.
                Value::Object(fields) => fields.is_empty() && !VARIANTS.contains(&name.as_str()),
                _ => false,
            };
            let is_ignored = ignored.contains(&name.as_str())
                || name.starts_with(['_', '$'])
                || name.starts_with("unsloth_")
                || name.ends_with("_version");
            if is_off || is_ignored {
                continue;
            }
            let why = if VARIANTS.contains(&name.as_str()) {
                "but that variant of LoRA is not served; train the adapter without it"
            } else {
                "but that field is not known here; if it does not change what the adapter computes, remove it"
            };
            return Err(AdapterError::Unsupported(format!(
                "{CONFIG_FILE}: `{}` is {}, {why}",
                excerpt(name),
                excerpt(value)
            )));
        }
        Ok(())
    }
}

fn convert<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| {
        AdapterError::Config(format!("{CONFIG_FILE}: `{name}`: {}", type_fault(cause)))
    })
}
