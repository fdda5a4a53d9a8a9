//! Fits a JSON schema to llguidance, which does not bound its white space, and lacks some keywords.
//! The result may allow fewer values than the schema does, and never more.

mod conjunction;
mod rewrite;
mod strings;
mod unions;

use serde_json::{Value, json};

/// Between two of JSON's tokens: a space, or a new line and its indent. Left unbounded, a model
/// that would rather say something else writes white space until its tokens run out.
const WHITE_SPACE: &str = r"[ \t]|\n[ \t]{0,32}";

/// The most properties in one object. The work for each token grows with the square of the optional
/// ones.
const MAX_PROPERTIES: usize = 2000;

pub(super) fn prepare(schema: &Value) -> Result<Value, String> {
    let schema = match schema {
        Value::Object(_) => schema,
        Value::Bool(true) => &json!({}),
        _ => return Err("it must be a JSON object".into()),
    };
    let mut schema = rewrite::rewrite(schema)?;
    schema["x-guidance"] = json!({"whitespace_pattern": WHITE_SPACE});
    Ok(schema)
}

fn follow<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?);
    root.pointer(&pointer.decode_utf8_lossy())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
