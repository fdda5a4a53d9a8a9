//! Parses the JSON that clients send: with a bound on its memory, and errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::quota::MAX_JSON_VALUES;

/// A list or an object also has an allocation of its own, with space for this many values.
const CONTAINER_VALUES: usize = 4;

/// `what` is the caller's name for the text, such as "the body".
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum JsonError {
    #[error(
        "a request may hold {MAX_JSON_VALUES} JSON values and keys, where a list or an object \
         counts as five, but this one holds {0}; send less"
    )]
    TooManyValues(usize),
    #[error("{what} must be a JSON object")]
    NotAnObject { what: String },
    #[error("{what} is not valid JSON: {cause}")]
    Malformed { what: String, cause: String },
    #[error("`{field}` is required")]
    Missing { field: String },
    #[error("`{field}`: {cause}")]
    BadField { field: String, cause: String },
    /// The fault is in no one field.
    #[error("{0}")]
    BadObject(String),
}

impl From<serde_path_to_error::Error<serde_json::Error>> for JsonError {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let mut cause = error.inner().to_string();
        // serde's other messages list the fields or values to choose from, and are kept whole.
        if cause.starts_with("invalid") {
            cause = loraloom_engine::type_fault(cause);
        }
        if error.path().iter().next().is_some() {
            let field = error.path().to_string();
            return Self::BadField { field, cause };
        }
        // A missing field has no path; serde names it in the message alone.
        let missing = cause.strip_prefix("missing field `");
        match missing.and_then(|rest| rest.split('`').next()) {
            Some(field) => Self::Missing {
                field: field.into(),
            },
            None => Self::BadObject(cause),
        }
    }
}

/// JSON text whose values have been counted and are within the limit. Parsed, `0,` takes 36 times
/// its size, so a limit on bytes alone does not bound memory.
pub(crate) struct CountedJson<Bytes> {
    bytes: Bytes,
    /// Keys count too. Each takes about 100 bytes once parsed.
    pub(crate) values: usize,
}

impl<Bytes: AsRef<[u8]>> CountedJson<Bytes> {
    /// Punctuation inside strings counts too, since some strings are parsed later, such as a tool
    /// call's `arguments`. Each mark is about a token, so no prompt that fits a context has too many.
    pub(crate) fn new(bytes: Bytes) -> Result<Self, JsonError> {
        let json = bytes.as_ref();
        let weight = |(at, &byte): (usize, &u8)| {
            let letter = match (byte, json.get(at..at + 6)) {
                (b'\\', Some([_, b'u', b'0', b'0', digits @ ..])) => {
                    let mut letter = [0];
                    hex::decode_to_slice(digits, &mut letter).map_or(0, |()| letter[0])
                }
                _ => byte,
            };
            match letter {
                b'[' | b'{' => 1 + CONTAINER_VALUES,
                b',' | b':' => 1,
                _ => 0,
            }
        };
        match json.iter().enumerate().map(weight).sum() {
            values @ ..=MAX_JSON_VALUES => Ok(Self { bytes, values }),
            values => Err(JsonError::TooManyValues(values)),
        }
    }

    pub(crate) fn parse_object<T: DeserializeOwned>(&self, what: &str) -> Result<T, JsonError> {
        let malformed = |cause: &dyn std::fmt::Display| JsonError::Malformed {
            what: what.into(),
            cause: cause.to_string(),
        };
        let (text, is_damaged) = encoding_rs::UTF_8.decode_with_bom_removal(self.bytes.as_ref());
        // serde would fill a struct from a list, by position.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(JsonError::NotAnObject { what: what.into() });
        }
        if is_damaged {
            return Err(malformed(&"it is not UTF-8"));
        }
        let mut parser = serde_json::Deserializer::from_str(&text);
        let value = match serde_path_to_error::deserialize(&mut parser) {
            Ok(value) => value,
            Err(error) if error.inner().is_data() => return Err(error.into()),
            Err(error) => return Err(malformed(&error)),
        };
        parser.end().map_err(|cause| malformed(&cause))?;
        Ok(value)
    }
}

pub(crate) fn parse_object<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, JsonError> {
    CountedJson::new(bytes)?.parse_object(what)
}

pub(crate) fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, JsonError> {
    Ok(serde_path_to_error::deserialize(value)?)
}

#[cfg(test)]
mod tests {
    use loraloom_chat::Profile;
    use proptest::prelude::*;

    use super::*;
    use crate::api::error::ApiError;

    const PIECES: &str = r#"\{?(\{|\}|\[|\]|,|:| |null|1e999|-1|"é"|"\\ud800"|"stop":|"defaults":\{"top_p":){0,8}\}?"#;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_body_means_what_serde_says_or_is_a_400(text in PIECES, marked: bool) {
            let expected = serde_json::from_str::<Profile>(&text).ok();
            let expected = expected.filter(|_| text.trim_start().starts_with('{'));
            let mark = if marked { "\u{feff}" } else { "" };
            let parsed = parse_object::<Profile>("the body", format!("{mark}{text}").as_bytes());
            if let Err(error) = &parsed {
                prop_assert_eq!(ApiError::from(error.clone()).status(), 400);
            }
            prop_assert_eq!(parsed.ok(), expected);
        }
    }

    fn error_of<T: DeserializeOwned>(body: &[u8]) -> String {
        let parsed = parse_object::<T>("the body", body);
        parsed.map(drop).unwrap_err().to_string()
    }

    #[test]
    fn a_wrong_type_is_put_into_words() {
        let error = error_of::<Profile>(br#"{"defaults": {"max_tokens": 1.5}}"#);
        assert!(error.contains("expected a whole number"), "{error}");
    }

    #[test]
    fn deep_nesting_is_refused() {
        let error = error_of::<Value>(format!(r#"{{"a": {}"#, "[".repeat(100_000)).as_bytes());
        assert!(error.contains("recursion limit"), "{error}");
    }

    #[test]
    fn bytes_that_are_not_utf8_are_refused_and_not_replaced() {
        let error = error_of::<Value>(b"{\"a\": \"\xff\"}");
        assert!(error.contains("not UTF-8"), "{error}");
    }

    #[test]
    fn json_inside_a_string_counts_however_it_is_escaped() {
        let count = |json: &str| CountedJson::new(json).unwrap().values;
        assert_eq!(count(r#"{"a": [1, 2]}"#), 12);
        assert_eq!(count(r#"{"a": "[1, 2]"}"#), 12);
        assert_eq!(count(r#"{"a": "\u005B1\u002c 2]\u00zz\"}"#), 12);
    }

    #[test]
    fn a_million_token_ids_pass_and_as_many_lists_do_not() {
        assert!(CountedJson::new("7,".repeat(1 << 20)).is_ok());
        let error = CountedJson::new("[],".repeat(1 << 20)).err().unwrap();
        assert_eq!(ApiError::from(error).status(), 413);
    }
}
