//! `tools` and `tool_choice`, in chat's form and in that of Responses, which has no `function`
//! object.

use loraloom_chat::ToolChoice;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::api::error::{ApiError, invalid};
use crate::api::inference::schema_from_json;

/// It stays JSON, because templates print it with all of its keys in the order they were sent.
#[derive(Deserialize)]
pub(super) struct Tool(Value);

impl PartialSchema for Tool {
    fn schema() -> RefOr<Schema> {
        schema_from_json(json!({
            "type": "object", "required": ["type", "function"],
            "properties": {
                "type": {"type": "string", "example": "function"},
                "function": {"$ref": "#/components/schemas/ToolFunction"},
            },
        }))
    }
}

impl ToSchema for Tool {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        let function = json!({
            "type": "object", "required": ["name"],
            "properties": {
                "name": {"type": "string"},
                "description": {"type": ["string", "null"]},
                "parameters": {"type": ["object", "null"], "description": "A JSON schema."},
                "strict": {
                    "type": ["boolean", "null"],
                    "description": "Enforces the schema under `auto` too.",
                },
            },
        });
        schemas.push(("ToolFunction".into(), schema_from_json(function)));
    }
}

/// An empty list gives `None`, so that the template does not announce tools.
pub(super) fn read_tools(tools: Vec<Tool>) -> Result<Option<Vec<Value>>, ApiError> {
    for (index, Tool(tool)) in tools.iter().enumerate() {
        let callers = tool["function"]["allowed_callers"].as_array();
        let name = if tool["defer_loading"] == true || tool["function"]["defer_loading"] == true {
            "defer_loading"
        } else if callers.is_some_and(|callers| callers.iter().all(|caller| caller != "direct")) {
            "allowed_callers"
        } else {
            continue;
        };
        let message = format!(
            "`{name}` in `tools[{index}]` is not supported, as the model sees and may call every \
             tool; leave it out"
        );
        return Err(invalid("tools", message));
    }
    Ok((!tools.is_empty()).then(|| tools.into_iter().map(|tool| tool.0).collect()))
}

pub(super) fn read_tool_choice(choice: &Value) -> Result<ToolChoice, ApiError> {
    if choice["type"] == "allowed_tools" {
        return read_allowed_tools(&choice["allowed_tools"], |tool| &tool["function"]["name"]);
    }
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.into())),
        _ => Err(invalid(
            "tool_choice",
            r#"`tool_choice` must be "auto", "none", "required", {"type": "function", "function": {"name": …}} or of the type "allowed_tools""#,
        )),
    }
}

/// `allowed` has `mode` and `tools`. `name_of` finds a tool's name, which Responses does not nest.
fn read_allowed_tools(
    allowed: &Value,
    name_of: fn(&Value) -> &Value,
) -> Result<ToolChoice, ApiError> {
    let name = |tool| name_of(tool).as_str().map(str::to_owned);
    let tools = allowed["tools"].as_array();
    let names = tools.and_then(|tools| tools.iter().map(name).collect());
    match (allowed["mode"].as_str(), names) {
        (Some(mode @ ("auto" | "required")), Some(names)) => Ok(ToolChoice::Allowed {
            names,
            is_required: mode == "required",
        }),
        _ => Err(invalid(
            "tool_choice",
            "`allowed_tools` needs a `mode` of `auto` or `required`, and `tools` that each name a \
             function",
        )),
    }
}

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
