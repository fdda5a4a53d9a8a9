//! `tools` and `tool_choice`, which have no `function` object here.

use loraloom_chat::ToolChoice;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::api::error::{ApiError, invalid};
use crate::api::inference::schema_from_json;
use crate::api::openai::tools::{Tool, read_allowed_tools, read_tool_choice};

/// It stays JSON, as a [`Tool`] does.
#[derive(Deserialize)]
pub(super) struct ResponseTool(pub Map<String, Value>);

impl ToSchema for ResponseTool {}

impl PartialSchema for ResponseTool {
    fn schema() -> RefOr<Schema> {
        schema_from_json(json!({"allOf": [
            {"$ref": "#/components/schemas/ToolFunction"},
            {
                "type": "object", "required": ["type"],
                "properties": {"type": {"type": "string", "example": "function"}},
            },
        ]}))
    }
}

/// The tool in the form that chat templates read.
pub(super) fn nest_tool((index, tool): (usize, &ResponseTool)) -> Result<Tool, ApiError> {
    let mut function = tool.0.clone();
    if (function.shift_remove("type")).is_none_or(|kind| kind != "function") {
        let message = format!("`tools[{index}].type` must be `function`, as no tool is built in");
        return Err(invalid("tools", message));
    }
    function.retain(|_, value| !value.is_null());
    let mut tool = json!({"type": "function"});
    tool["function"] = function.into();
    Ok(Tool(tool))
}

pub(super) fn read_flat_tool_choice(choice: &Value) -> Result<ToolChoice, ApiError> {
    match (choice["type"].as_str(), choice["name"].as_str()) {
        (Some("function"), Some(name)) => Ok(ToolChoice::Named(name.into())),
        (Some("allowed_tools"), _) => read_allowed_tools(choice, |tool| &tool["name"]),
        _ if choice.is_string() => read_tool_choice(choice),
        _ => Err(invalid(
            "tool_choice",
            r#"`tool_choice` must be "auto", "none", "required", {"type": "function", "name": "…"} or of the type "allowed_tools""#,
        )),
    }
}
