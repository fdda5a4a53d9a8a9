//! `tools` and `tool_choice`, in chat's form.

use loraloom_chat::ToolChoice;
use serde_json::Value;

use crate::api::http::{ApiError, Fields, invalid};

/// An empty list is none, so that the template does not announce tools.
pub(super) fn read_tools(fields: &Fields) -> Result<Option<Vec<Value>>, ApiError> {
    let tools: Vec<Value> = fields.get_or("tools", Vec::new())?;
    for (index, tool) in tools.iter().enumerate() {
        let callers = tool["function"]["allowed_callers"].as_array();
        let name = if [tool, &tool["function"]]
            .iter()
            .any(|it| it["defer_loading"] == true)
        {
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
    Ok(Some(tools).filter(|tools| !tools.is_empty()))
}

pub(super) fn read_tool_choice(fields: &Fields) -> Result<ToolChoice, ApiError> {
    let choice: Value = fields.get_or("tool_choice", "auto".into())?;
    if choice["type"] == "allowed_tools" {
        return read_allowed(&choice["allowed_tools"]);
    }
    match (choice.as_str(), function_name(&choice)) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name)),
        _ => Err(invalid(
            "tool_choice",
            r#"`tool_choice` must be "auto", "none", "required", {"type": "function", "function": {"name": …}} or of the type "allowed_tools""#,
        )),
    }
}

fn read_allowed(allowed: &Value) -> Result<ToolChoice, ApiError> {
    let tools = allowed["tools"].as_array();
    let names = tools.and_then(|tools| tools.iter().map(function_name).collect());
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

fn function_name(tool: &Value) -> Option<String> {
    tool["function"]["name"].as_str().map(str::to_owned)
}
