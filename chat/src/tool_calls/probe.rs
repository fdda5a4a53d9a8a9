//! Finds out what a template does with tools, by running it on a conversation that has some.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{CallableTools, Function, ToolCallParser, ToolChoice, ToolFormat};
use crate::chat_template::{Message, Template, Variables};

const NAME: &str = "zq_function";
const ID: &str = "Zq0call00";
const ARGUMENT: &str = "Zq0argument";
const RESULT: &str = "Zq0result";
const SYSTEM: &str = "Zq0system";

/// What a template does with tools.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ToolSupport {
    pub format: ToolFormat,
    /// It shows the model the `tools` variable.
    pub lists_tools: bool,
    /// It writes earlier calls and their results.
    pub writes_history: bool,
    /// It writes a system message. Only probed where `lists_tools` is false.
    pub writes_system: bool,
    /// No parser reads the calls that it writes, so it is treated as a template without tools.
    pub has_unknown_format: bool,
}

impl ToolSupport {
    /// `named` is the profile's `tool_format`.
    pub(crate) fn probe(
        template: &Template,
        variables: &Variables,
        named: Option<ToolFormat>,
    ) -> Self {
        let render = |messages: &[Message], variables: &Variables| {
            let text = template.probe(messages.to_vec(), true, variables);
            text.unwrap_or_default()
        };
        let mut support = Self {
            format: named.unwrap_or_default(),
            ..Self::default()
        };
        let conversation = conversation();
        if template.source().contains("tool") {
            let mut variables = variables.clone();
            variables.insert("tools".into(), probe_tools());
            let asked = render(&conversation[..1], &variables);
            let answered = render(&conversation, &variables);
            let (written, has_call) = (format_of(&asked, &answered), answered.contains(ARGUMENT));
            let mentioned = ToolFormat::ALL
                .into_iter()
                .find(|format| asked.contains(format.opener()));
            support.has_unknown_format = has_call && named.or(written).is_none();
            if !support.has_unknown_format {
                support.format = named.or(written).or(mentioned).unwrap_or_default();
                support.lists_tools = asked.contains(NAME);
                support.writes_history = has_call && answered.contains(RESULT);
            }
        }
        if !support.lists_tools {
            let messages = [Message::new("system", SYSTEM), conversation[0].clone()];
            support.writes_system = render(&messages, variables).contains(SYSTEM);
        }
        support
    }
}

pub(crate) fn probe_tools() -> Value {
    let properties = json!({"key": {"type": "string", "description": "A key."}});
    json!([{"type": "function", "function": {
        "name": NAME,
        "description": "Looks a key up.",
        "parameters": {"type": "object", "properties": properties, "required": ["key"]},
    }}])
}

pub(crate) fn probe_call(argument: &str) -> Value {
    let function = json!({"name": NAME, "arguments": {"key": argument}});
    json!({"id": ID, "type": "function", "function": function})
}

fn conversation() -> [Message; 3] {
    let (mut call, mut result) = (Message::new("assistant", ""), Message::new("tool", RESULT));
    let calls = json!([probe_call(ARGUMENT)]);
    call.fields.insert("tool_calls".into(), calls);
    result.fields.insert("tool_call_id".into(), ID.into());
    result.fields.insert("name".into(), NAME.into());
    [Message::new("user", "Look it up."), call, result]
}

/// The format whose parser reads the template's own call back.
fn format_of(asked: &str, answered: &str) -> Option<ToolFormat> {
    let before_argument = &answered[..answered.find(ARGUMENT)?];
    ToolFormat::ALL.into_iter().find(|&format| {
        let after_opener = before_argument.rfind(format.opener());
        // Llama 3's call needs no opener where it starts the turn.
        let replies = [
            after_opener.map(|at| &answered[at..]),
            answered.strip_prefix(asked),
        ];
        let mut replies = replies.into_iter().flatten();
        replies.any(|reply| holds_call(format, reply))
    })
}

fn holds_call(format: ToolFormat, reply: &str) -> bool {
    let function = Function {
        name: NAME.into(),
        parameters: None,
        strict: None,
    };
    let tools = CallableTools {
        format,
        functions: vec![function],
        choice: ToolChoice::Auto,
        is_narrowed: false,
        is_parallel: true,
    };
    let mut parser = ToolCallParser::new(Arc::new(tools), false);
    let (mut text, mut calls) = (String::new(), Vec::new());
    for ch in reply.chars().take(1024) {
        parser.push(ch, &mut text, &mut calls);
    }
    calls.iter().any(|call| call.arguments.contains(ARGUMENT))
}
