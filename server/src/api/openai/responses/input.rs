//! `instructions` and `input`, as chat's messages.

use serde_json::{Value, json};

use crate::api::http::{ApiError, Fields, invalid};

pub(super) fn read_messages(fields: &Fields) -> Result<Vec<Value>, ApiError> {
    let instructions = fields.get::<String>("instructions")?;
    let instructions = instructions.map(|text| json!({"role": "system", "content": text}));
    let mut messages = Vec::from_iter(instructions);
    if fields.raw("input").is_none() && !messages.is_empty() {
        return Ok(messages);
    }
    match fields.require("input")? {
        Value::String(text) => messages.push(json!({"role": "user", "content": text})),
        Value::Array(items) => {
            // Whether the last message is a turn of the assistant's that further items may join.
            let mut is_open = false;
            for (index, item) in items.iter().enumerate() {
                let fault = |rule| invalid("input", format!("`input[{index}]{rule}"));
                add_item(&mut messages, &mut is_open, item).map_err(fault)?;
            }
        }
        _ => {
            return Err(invalid(
                "input",
                "`input` must be a string or a list of items",
            ));
        }
    }
    Ok(messages)
}

/// One turn of the assistant's is several items here: its reasoning, its text and each call. An
/// error is the rest of a sentence that starts with the item's path.
fn add_item(messages: &mut Vec<Value>, is_open: &mut bool, item: &Value) -> Result<(), String> {
    let string = |name: &str| {
        let text = item[name].as_str();
        text.ok_or_else(|| format!(".{name}` must be a string"))
    };
    match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => {
            let text = texts(item, "content")?.concat();
            let turn = messages.last().filter(|_| *is_open);
            // Two plain messages are two turns.
            *is_open =
                turn.is_some_and(|turn| turn["content"] == "" || turn["tool_calls"].is_array());
            let turn = open_turn(messages, is_open);
            turn["content"] = format!("{}{text}", turn["content"].as_str().unwrap_or("")).into();
        }
        "message" => {
            let (role, content) = (string("role")?, texts(item, "content")?.join("\n"));
            messages.push(json!({"role": role, "content": content}));
            *is_open = false;
        }
        "reasoning" => {
            *is_open = false;
            let has = |name: &&str| !item[name].is_null() && item[name] != json!([]);
            let text = match ["content", "summary"].into_iter().find(has) {
                Some(name) => texts(item, name)?.concat(),
                None => String::new(),
            };
            if !text.is_empty() {
                open_turn(messages, is_open)["reasoning"] = text.into();
            }
        }
        "function_call" => {
            let arguments = string("arguments")?;
            if !item["namespace"].is_null() {
                return Err(".namespace` is not supported; leave it out".into());
            }
            let function = json!({"name": string("name")?, "arguments": arguments});
            let call = json!({"id": string("call_id")?, "type": "function", "function": function});
            match &mut open_turn(messages, is_open)["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                calls => *calls = json!([call]),
            }
        }
        "function_call_output" => {
            let (id, name) = (item["call_id"].as_str(), item["name"].as_str());
            let content = texts(item, "output")?.join("\n");
            let result =
                json!({"role": "tool", "tool_call_id": id, "name": name, "content": content});
            messages.push(result);
            *is_open = false;
        }
        _ => {
            let kinds = "message, reasoning, function_call or function_call_output";
            return Err(format!(".type` must be {kinds}"));
        }
    }
    Ok(())
}

fn open_turn<'a>(messages: &'a mut Vec<Value>, is_open: &mut bool) -> &'a mut Value {
    if !std::mem::replace(is_open, true) {
        messages.push(json!({"role": "assistant", "content": ""}));
    }
    messages.last_mut().expect("an open turn is a message")
}

/// A field that is a string or a list of text parts.
fn texts<'a>(item: &'a Value, name: &str) -> Result<Vec<&'a str>, String> {
    let read_part = |(position, part): (usize, &'a Value)| {
        let text = match part["type"].as_str() {
            Some("input_text" | "output_text" | "reasoning_text" | "summary_text" | "text") => {
                part["text"].as_str()
            }
            Some("refusal") => part["refusal"].as_str(),
            _ => None,
        };
        text.ok_or_else(|| {
            format!(".{name}[{position}]` must be a text part, as this server reads only text")
        })
    };
    match &item[name] {
        Value::String(text) => Ok(vec![text]),
        Value::Array(parts) => parts.iter().enumerate().map(read_part).collect(),
        _ => Err(format!(".{name}` must be a string or a list of text parts")),
    }
}
