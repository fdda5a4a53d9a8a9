//! Fields of config.json that change what transformers computes for any family, and that the
//! engine does not implement.

use serde_json::Value;

use super::fields::{Fields, Result};
use super::weight_files::{INDEX, SINGLE};
use super::{Architecture, ConfigError};

const ENCODER: &str = "that is an encoder; serve a causal language model";
const DO_WITHOUT: &str = "use a model without it";

/// Each field, and the advice that its refusal gives.
const FIELDS: [(&str, &str); 6] = [
    ("use_bidirectional_attention", ENCODER),
    ("qk_layernorm", DO_WITHOUT),
    ("per_layer_config", DO_WITHOUT),
    ("attention_chunk_size", DO_WITHOUT),
    ("kv_sharing_modes", DO_WITHOUT),
    (
        "configuration_files",
        "put the newest of the files that it lists in the place of config.json",
    ),
];

pub(super) fn refuse_unsupported(config: &Fields, architecture: &Architecture) -> Result<()> {
    let is_set = |field: &str| match config.0.get(field) {
        _ if field == "per_layer_config" && architecture.reads_per_layer_config => false,
        // Then only an image's tokens see ahead.
        Some(value) if field == "use_bidirectional_attention" && value == "vision" => false,
        value => value.is_some_and(is_on),
    };
    let refuse = |field: &str, fix: &str| {
        let message = format!("`{field}` is not supported; {fix}");
        Err(ConfigError::Unsupported(message))
    };
    if let Some((field, fix)) = FIELDS.into_iter().find(|(field, _)| is_set(field)) {
        return refuse(field, fix);
    }
    if config.get("is_causal")? == Some(false) {
        return refuse("is_causal: false", ENCODER);
    }
    let weights: Option<String> = config.get("transformers_weights")?;
    if weights.is_some_and(|name| name != SINGLE && name != INDEX) {
        let fix = format!("rename the file that it names to {SINGLE} or {INDEX}");
        return refuse("transformers_weights", &fix);
    }
    Ok(())
}

/// Whether a field's value is anything but null, false or empty.
pub(super) fn is_on(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}
