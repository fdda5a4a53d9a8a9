//! Parses an inference route's body into its request type.
//!
//! Routes share groups of fields, and serde's `flatten` would buffer the whole body and lose the
//! path of a wrong value. So a request type is a struct of groups. Each group derives `Deserialize`
//! and `ToSchema`, and is parsed from the same [`JsonObject`]. The description joins the groups
//! with `allOf`.

use std::collections::HashMap;

use serde::de::value::MapDeserializer;
use serde::de::{Error as _, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::Value;
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use crate::api::error::{ApiError, invalid};

/// A route's request type. Both steps run in the `Json` extractor, and so leave the runtime's thread
/// if the body is large.
pub(crate) trait RequestBody: Sized {
    /// What the handler gets.
    type Valid;

    fn parse(object: &mut JsonObject) -> Result<Self, ApiError>;

    /// Checks all that does not depend on the model.
    fn validate(self) -> Result<Self::Valid, ApiError>;
}

/// Extracted as `Json<Validated<T>>`. Malformed JSON is the extractor's rejection, but a bad field
/// is left to the handler, since a route may report it in a stream.
pub(crate) struct Validated<T: RequestBody>(pub Result<T::Valid, ApiError>);

impl<'de, T: RequestBody> Deserialize<'de> for Validated<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut object = JsonObject::deserialize(input)?;
        Ok(Self(T::parse(&mut object).and_then(T::validate)))
    }
}

/// An object whose values are still the body's text, so that unknown fields are never parsed. Null
/// counts as absent, and a repeated key has its last value.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct JsonObject<'a>(#[serde(borrow)] HashMap<String, &'a RawValue>);

impl<'a> JsonObject<'a> {
    /// Parses the fields that the struct `T` has, and ignores the others.
    pub(crate) fn parse<T: Deserialize<'a>>(&self) -> Result<T, ApiError> {
        serde_path_to_error::deserialize(self).map_err(|error| {
            let mut path = error.path().iter();
            if let Some(field) = path.next() {
                return wrong_value(&field.to_string(), path, error.inner());
            }
            // Only a missing field has no path. serde names it in the message alone.
            let cause = error.inner().to_string();
            let field = cause.split('`').nth(1).unwrap_or_default();
            invalid(field, format!("`{field}` is required"))
        })
    }

    /// Parses one field, if it is present.
    pub(crate) fn field<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let value = self.get(name).map(|json| parse_value(name, json));
        value.transpose()
    }

    /// Drops the other fields. A field that has no effect is not refused for its type.
    pub(crate) fn retain(&mut self, is_read: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_read(name));
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Refuses a field that this server does not honour, unless it is absent or one of the JSON
    /// values in `harmless`.
    pub(crate) fn refuse(&self, name: &str, harmless: &[&str]) -> Result<(), ApiError> {
        let Some(json) = self.get(name).map(RawValue::get) else {
            return Ok(());
        };
        // A long value is none of the harmless ones, and is not worth parsing.
        if json.len() < 1000 && harmless.iter().any(|other| same_json(json, other)) {
            return Ok(());
        }
        Err(unsupported(name, harmless.first().copied()))
    }

    fn get(&self, name: &str) -> Option<&'a RawValue> {
        let json = *self.0.get(name).filter(|json| json.get() != "null")?;
        // Python writes a count that was computed as a float as `16.0`, and vLLM accepts it.
        match json.get().strip_suffix(".0") {
            Some(whole_number) => serde_json::from_str(whole_number).ok(),
            None => Some(json),
        }
    }
}

impl<'de> Deserializer<'de> for &JsonObject<'de> {
    type Error = serde_json::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        let present = names
            .iter()
            .filter_map(|&name| Some((name, self.get(name)?)));
        visitor.visit_map(MapDeserializer::new(present))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Self::Error::custom(
            "a group of fields must be a struct with no `flatten`",
        ))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Parses the value of `field`. An error gives the path within it.
pub(crate) fn parse_value<'de, T: Deserialize<'de>>(
    field: &str,
    value: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| wrong_value(field, error.path().iter(), error.inner()))
}

/// The refusal of a field that this server does not honour, other than with the value `harmless`.
pub(crate) fn unsupported(field: &str, harmless: Option<&str>) -> ApiError {
    let or_set = harmless.map_or(String::new(), |value| format!(", or set it to {value}"));
    let message = format!("`{field}` is not supported; leave it out{or_set}");
    invalid(field, message)
}

fn wrong_value<'a>(
    field: &str,
    path: impl Iterator<Item = &'a Segment>,
    cause: &serde_json::Error,
) -> ApiError {
    let step = |segment: &Segment| match segment {
        Segment::Seq { .. } => segment.to_string(),
        _ => format!(".{segment}"),
    };
    let path: String = path.map(step).collect();
    // The line and column count from the field's start, so they would mislead.
    let cause = cause.to_string();
    let cause = cause
        .rsplit_once(" at line ")
        .map_or(&*cause, |(cause, _)| cause);
    let cause = loraloom_engine::type_fault(cause);
    invalid(field, format!("`{field}{path}`: {cause}"))
}

fn same_json(a: &str, b: &str) -> bool {
    let parse = |json| serde_json::from_str::<Value>(json).ok();
    match (parse(a), parse(b)) {
        (Some(Value::Number(a)), Some(Value::Number(b))) => a.as_f64() == b.as_f64(),
        (a, b) => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Group {
        count: u32,
        lists: Option<Vec<HashMap<String, u32>>>,
    }

    fn parse(json: &str) -> Result<Group, ApiError> {
        serde_json::from_str::<JsonObject>(json).unwrap().parse()
    }

    #[test]
    fn nulls_whole_floats_repeated_keys_and_unknown_fields_are_accepted() {
        let json = r#"{"count": "first", "count": 16.0, "lists": null, "unknown": 1e999}"#;
        let (count, lists) = (16, None);
        assert_eq!(parse(json).unwrap(), Group { count, lists });
    }

    #[test]
    fn an_error_names_the_field_and_the_path_within_it() {
        for (json, field, message) in [
            (r#"{"count": null}"#, "count", "`count` is required"),
            (
                r#"{"count": 1, "lists": [{}, {"a": true}]}"#,
                "lists",
                "`lists[1].a`: invalid type: boolean `true`, expected a whole number",
            ),
        ] {
            let error = parse(json).unwrap_err();
            assert_eq!((error.field(), &*error.to_string()), (Some(field), message));
        }
    }
}
