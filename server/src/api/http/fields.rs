//! A request body, read one field at a time.
//!
//! The routes share most of their fields, and serde's `flatten` would lose the name of the one that
//! is wrong. Values stay unparsed until they are asked for, so unknown fields cost nothing.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::ApiError;

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fields(HashMap<String, Box<RawValue>>);

impl Fields {
    /// The field's JSON text. Null counts as absent.
    pub(crate) fn raw(&self, name: &str) -> Option<&str> {
        #[cfg(test)]
        crate::api::apidoc::tests::note_read(name);
        self.0
            .get(name)
            .map(|value| value.get())
            .filter(|json| *json != "null")
    }

    pub(crate) fn set(&mut self, name: &str, value: &Value) {
        let json = serde_json::value::to_raw_value(value).expect("a value's keys are strings");
        self.0.insert(name.into(), json);
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let Some(json) = self.raw(name) else {
            return Ok(None);
        };
        // Python writes a count that was computed as a float like this, and vLLM takes it.
        let json = json.strip_suffix(".0").unwrap_or(json);
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
            |error| {
                let path = match error.path().to_string() {
                    path if path == "." => String::new(),
                    path if path.starts_with('[') => path,
                    path => format!(".{path}"),
                };
                // The position is one within the field, which would mislead.
                let cause = error.inner().to_string();
                let cause = cause
                    .rsplit_once(" at line ")
                    .map_or(&*cause, |(cause, _)| cause);
                let cause = loraloom_engine::type_fault(cause);
                invalid(name, format!("`{name}{path}`: {cause}"))
            },
        )
    }

    pub(crate) fn get_or<T: DeserializeOwned>(
        &self,
        name: &str,
        default: T,
    ) -> Result<T, ApiError> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub(crate) fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T, ApiError> {
        self.get(name)?
            .ok_or_else(|| invalid(name, format!("`{name}` is required")))
    }

    /// A whole number in `range`, whose error gives the range.
    pub(crate) fn count(
        &self,
        name: &str,
        range: std::ops::RangeInclusive<usize>,
    ) -> Result<Option<usize>, ApiError> {
        let Some(value) = self.get::<i64>(name)? else {
            return Ok(None);
        };
        match usize::try_from(value) {
            Ok(count) if range.contains(&count) => Ok(Some(count)),
            _ => {
                let (low, high) = range.into_inner();
                Err(invalid(
                    name,
                    format!("`{name}` must be from {low} to {high}, but is {value}"),
                ))
            }
        }
    }
}

pub(crate) fn invalid(field: &str, message: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request(message).param(field)
}

/// Refuses the field unless it is absent, or one of the JSON values in `harmless`.
pub(crate) fn refuse(fields: &Fields, name: &str, harmless: &[&str]) -> Result<(), ApiError> {
    let Some(json) = fields.raw(name) else {
        return Ok(());
    };
    // A long value is none of the harmless ones, and is not worth parsing.
    if json.len() < 1000 && harmless.iter().any(|other| same_json(json, other)) {
        return Ok(());
    }
    let or_set = harmless
        .first()
        .map(|value| format!(", or set it to {value}"));
    let message = format!(
        "`{name}` is not supported; leave it out{}",
        or_set.unwrap_or_default()
    );
    Err(invalid(name, message))
}

fn same_json(a: &str, b: &str) -> bool {
    let parse = |json| serde_json::from_str::<Value>(json).ok();
    match (parse(a), parse(b)) {
        (Some(Value::Number(a)), Some(Value::Number(b))) => a.as_f64() == b.as_f64(),
        (a, b) => a == b,
    }
}
