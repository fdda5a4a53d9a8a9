//! The fields of a Responses request, as those of a chat request.

use serde::Deserialize;
use serde_json::{Map, Number, Value, json};
use utoipa::ToSchema;

use super::input::read_messages;
use crate::api::http::{ApiError, Fields, invalid, refuse};
use crate::api::openai::settings::StreamOptions;
use crate::services::serving::Target;

/// Chat's name for each field that differs, and this route's.
const NAMES: [(&str, &str); 4] = [
    ("messages", "input"),
    ("max_completion_tokens", "max_output_tokens"),
    ("response_format", "text.format"),
    ("reasoning_effort", "reasoning.effort"),
];

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct Text {
    /// Its `type` is `text`, `json_object`, or `json_schema` with a `schema` beside it.
    #[schema(value_type = Option<Object>)]
    format: Option<Map<String, Value>>,
    #[schema(ignore)]
    verbosity: Option<String>,
}

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct Reasoning {
    /// As chat's `reasoning_effort`.
    effort: Option<String>,
    #[schema(ignore)]
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Reasoning {
    /// A thought is given whole, and the template decides which earlier ones the model sees.
    fn refuse_others(&self) -> Result<(), ApiError> {
        for (name, harmless) in [
            ("summary", json!("auto")),
            ("generate_summary", json!("auto")),
            ("context", json!("auto")),
            ("mode", json!("standard")),
            ("experimental", json!({})),
        ] {
            if (self.others.get(name)).is_some_and(|value| !value.is_null() && *value != harmless) {
                let message = format!(
                    "`reasoning.{name}` is not supported; leave it out, or set it to {harmless}"
                );
                return Err(invalid("reasoning", message));
            }
        }
        Ok(())
    }
}

/// What needs stored state, and chat's fields for which a response has no place.
pub(super) fn refuse_unserved(fields: &Fields) -> Result<(), ApiError> {
    for name in ["previous_response_id", "conversation", "prompt"] {
        if fields.raw(name).is_some() {
            let message = format!(
                "`{name}` is not supported, as this server stores nothing; send the whole \
                 conversation in `input`"
            );
            return Err(invalid(name, message));
        }
    }
    let others = [("verbosity", "text.verbosity"), ("logprobs", "include")];
    for (chat, own) in NAMES.into_iter().chain(others) {
        if fields.raw(chat).is_some() {
            let message = format!("`{chat}` is not supported on this route; use `{own}`");
            return Err(invalid(chat, message));
        }
    }
    StreamOptions::read(fields)?;
    refuse(fields, "background", &["false"])?;
    refuse(fields, "context_management", &["[]"])?;
    refuse(fields, "truncation", &[r#""disabled""#])?;
    refuse(fields, "include_reasoning", &["true"])?;
    refuse(fields, "return_token_ids", &["false"])?;
    refuse(fields, "prompt_logprobs", &[])?;
    refuse(fields, "n", &["1"])
}

/// Gives the request's settings, which a response repeats.
pub(super) fn rewrite_as_chat(fields: &mut Fields, target: &Target) -> Result<Value, ApiError> {
    let context = target.context();
    let max_tokens = fields.count("max_output_tokens", 1..=context)?;
    let tools: Vec<Map<String, Value>> = fields.get_or("tools", Vec::new())?;
    let tool_choice: Option<Value> = fields.get("tool_choice")?;
    let text: Text = fields.get("text")?.unwrap_or_default();
    let reasoning: Reasoning = fields.get("reasoning")?.unwrap_or_default();
    reasoning.refuse_others()?;
    let mut echo = json!({
        "instructions": fields.get::<String>("instructions")?,
        "max_output_tokens": max_tokens,
        "metadata": fields.get_or("metadata", Map::new())?,
        "parallel_tool_calls": fields.get_or("parallel_tool_calls", true)?,
        "previous_response_id": null,
        "reasoning": {"effort": reasoning.effort, "summary": null},
        "store": false,
        "text": {"format": text.format.clone().map_or(json!({"type": "text"}), Value::from)},
        "tool_choice": tool_choice.clone().unwrap_or("auto".into()),
        "tools": tools,
        "truncation": "disabled",
    });
    for name in ["temperature", "top_p", "top_logprobs"] {
        if let Some(number) = fields.get::<Number>(name)? {
            echo[name] = number.into();
        }
    }

    let tools = tools.into_iter().enumerate().map(chat_tool);
    let tools = tools.collect::<Result<Vec<_>, _>>()?;
    let included: Vec<String> = fields.get_or("include", Vec::new())?;
    let is_scored = included
        .iter()
        .any(|name| name == "message.output_text.logprobs")
        || fields.get::<u64>("top_logprobs")? > Some(0);
    let messages = read_messages(fields)?;
    for (name, value) in [
        ("messages", json!(messages)),
        ("max_completion_tokens", json!(max_tokens)),
        ("tools", tools.into()),
        (
            "tool_choice",
            json!(tool_choice.map(chat_tool_choice).transpose()?),
        ),
        ("response_format", json!(text.format.map(chat_format))),
        ("verbosity", json!(text.verbosity)),
        ("reasoning_effort", json!(reasoning.effort)),
        ("logprobs", json!(is_scored)),
        ("stream_options", Value::Null),
    ] {
        fields.set(name, &value);
    }
    Ok(echo)
}

fn chat_tool((index, mut tool): (usize, Map<String, Value>)) -> Result<Value, ApiError> {
    if tool
        .shift_remove("type")
        .is_none_or(|kind| kind != "function")
    {
        let message = format!("`tools[{index}].type` must be `function`, as no tool is built in");
        return Err(invalid("tools", message));
    }
    tool.retain(|_, value| !value.is_null());
    Ok(json!({"type": "function", "function": tool}))
}

fn chat_tool_choice(choice: Value) -> Result<Value, ApiError> {
    match choice["name"].as_str() {
        Some(name) if choice["type"] == "function" => {
            Ok(json!({"type": "function", "function": {"name": name}}))
        }
        _ if choice.is_string() => Ok(choice),
        _ if choice["type"] == "allowed_tools" => {
            let named = |tool: &Value| json!({"function": {"name": tool["name"]}});
            let tools = choice["tools"].as_array();
            let tools = tools.map(|tools| Vec::from_iter(tools.iter().map(named)));
            let allowed = json!({"mode": choice["mode"], "tools": tools});
            Ok(json!({"type": "allowed_tools", "allowed_tools": allowed}))
        }
        _ => Err(invalid(
            "tool_choice",
            r#"`tool_choice` must be "auto", "none", "required", {"type": "function", "name": "…"} or of the type "allowed_tools""#,
        )),
    }
}

fn chat_format(mut format: Map<String, Value>) -> Value {
    if format.get("type").is_none_or(|kind| kind != "json_schema") {
        return format.into();
    }
    format.shift_remove("type");
    json!({"type": "json_schema", "json_schema": format})
}

/// A refusal of the chat request, with the names that the client used.
pub(super) fn in_own_words(error: ApiError) -> ApiError {
    let body = error.body();
    let renamed = NAMES
        .iter()
        .find(|(chat, _)| body["error"]["param"] == *chat);
    let Some((chat, own)) = renamed else {
        return error;
    };
    let message = error.to_string();
    let message = message.replace(&format!("`{chat}`"), &format!("`{own}`"));
    ApiError::new(error.status(), message).param(*own)
}
