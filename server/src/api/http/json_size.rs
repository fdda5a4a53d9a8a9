//! Limits how many values a request's JSON holds.
//!
//! Parsed, `0,` takes 36 times its size, so a limit on bytes alone does not bound memory.

use super::ApiError;
use crate::services::metering::MAX_JSON_VALUES;

/// A list or an object also has an allocation of its own, with room for this many.
const CONTAINER_VALUES: usize = 4;

/// Values and keys, of which each takes about 100 bytes once parsed. It allocates nothing.
///
/// Punctuation inside strings counts too, since some strings are parsed in their turn, such as a
/// call's `arguments`. Each such mark is about a token, so no prompt that fits a context has too many.
pub(super) fn count_values(json: &[u8]) -> Result<usize, ApiError> {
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
        values @ ..=MAX_JSON_VALUES => Ok(values),
        values => Err(ApiError::too_large(format!(
            "a request may hold {MAX_JSON_VALUES} JSON values and keys, where a list or an object \
             counts as five, but this one holds {values}; send less"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_inside_a_string_counts_however_it_is_escaped() {
        let count = |json: &str| count_values(json.as_bytes()).unwrap();
        assert_eq!(count(r#"{"a": [1, 2]}"#), 12);
        assert_eq!(count(r#"{"a": "[1, 2]"}"#), 12);
        assert_eq!(count(r#"{"a": "\u005B1\u002c 2]\u00zz\"}"#), 12);
    }

    #[test]
    fn a_million_token_ids_pass_and_as_many_lists_do_not() {
        assert!(count_values("7,".repeat(1 << 20).as_bytes()).is_ok());
        let refusal = count_values("[],".repeat(1 << 20).as_bytes()).unwrap_err();
        assert_eq!(refusal.status(), 413);
    }
}
