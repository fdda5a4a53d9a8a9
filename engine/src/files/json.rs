//! Reads JSON files within limits on what they may allocate.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::{FileError, excerpt, read_text};

/// The largest file. Once parsed, a value takes up to 40 times the bytes of its text, so their
/// number has a limit too.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) mib: u64,
    values: usize,
}

/// Gemma 3's tokenizer_config.json, the largest in common use, has 1.2 MB.
const SETTINGS: Limits = Limits {
    mib: 4,
    values: 500_000,
};
/// For an index of shards or a safetensors header. With tensors for each expert, Kimi K2 and its
/// adapters have 140,000, and a header takes about 170 bytes and 8 values for each.
pub(super) const TENSOR_LIST: Limits = Limits {
    mib: 32,
    values: 2_000_000,
};
const MAX_NESTING: usize = 64;

/// Parses `folder/file`, or gives `None` where there is no such file.
pub fn read_json<T: DeserializeOwned>(folder: &Path, file: &str) -> Result<Option<T>, FileError> {
    read(folder, file, SETTINGS)
}

/// As [`read_json`], for a file that lists tensors.
pub(crate) fn read_tensor_list<T: DeserializeOwned>(
    folder: &Path,
    file: &str,
) -> Result<Option<T>, FileError> {
    read(folder, file, TENSOR_LIST)
}

fn read<T: DeserializeOwned>(
    folder: &Path,
    file: &str,
    limits: Limits,
) -> Result<Option<T>, FileError> {
    let text = read_text(folder, file, limits.mib)?;
    let parsed = text.map(|text| parse(&text, limits)).transpose();
    parsed.map_err(|cause| FileError::new(file, cause))
}

fn parse<T: DeserializeOwned>(text: &str, limits: Limits) -> Result<T, String> {
    if text.trim().is_empty() {
        return Err("it is empty; copy or save it again".into());
    }
    let text = with_quoted_floats(text, limits)?;
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|cause| {
        if cause.inner().is_data() {
            type_fault(&cause)
        } else {
            not_json(cause.inner())
        }
    })?;
    parser.end().map_err(|cause| not_json(&cause))?;
    Ok(value)
}

/// Describes a syntax error in a JSON file.
pub fn not_json(cause: &serde_json::Error) -> String {
    match cause.is_eof() {
        true => format!(
            "it is not valid JSON: it ends too soon, at line {}, as a file that was cut off \
             does; copy or save it again",
            cause.line()
        ),
        false => format!("it is not valid JSON: {cause}"),
    }
}

/// serde's error about a value, with plain words in place of Rust's types.
pub fn type_fault(cause: impl ToString) -> String {
    excerpt(cause)
        .replace("expected usize", "expected a whole number")
        .replace("expected u32", "expected a whole number")
        .replace("expected u64", "expected a whole number")
        .replace("expected f32", "expected a number")
        .replace("expected i64", "expected a whole number")
        .replace("expected f64", "expected a number")
}

/// Checks the limits, and puts quotes around the three floats that Python writes and JSON lacks. As
/// strings they pass in a field that is not read, such as `model_max_length`, and are refused by
/// name in one that must be a number.
fn with_quoted_floats(text: &str, limits: Limits) -> Result<Cow<'_, str>, String> {
    let (mut quoted, mut copied) = (String::new(), 0);
    check_limits(text.as_bytes(), limits, |float| {
        quoted.extend([&text[copied..float.start], "\"", &text[float.clone()], "\""]);
        copied = float.end;
    })?;
    Ok(match copied {
        0 => text.into(),
        _ => (quoted + &text[copied..]).into(),
    })
}

/// Bounds what parsing `json` will allocate, without allocating. `on_python_float` is told where
/// each `NaN`, `Infinity` and `-Infinity` is.
pub(super) fn check_limits(
    json: &[u8],
    limits: Limits,
    mut on_python_float: impl FnMut(Range<usize>),
) -> Result<(), String> {
    let (mut depth, mut values, mut in_string, mut at) = (0usize, 0, false, 0);
    while at < json.len() {
        match json[at] {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            _ if in_string => {}
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            b'-' | b'I' | b'N' => {
                let mut floats = ["-Infinity", "Infinity", "NaN"].into_iter();
                if let Some(float) = floats.find(|it| json[at..].starts_with(it.as_bytes())) {
                    on_python_float(at..at + float.len());
                    at += float.len() - 1;
                }
            }
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(format!(
                "it nests deeper than the limit of {MAX_NESTING} levels"
            ));
        }
        at += 1;
    }
    if values > limits.values {
        return Err(format!(
            "it holds more than the limit of {} values",
            limits.values
        ));
    }
    Ok(())
}
