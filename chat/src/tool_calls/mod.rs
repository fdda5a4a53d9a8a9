//! Tool calls: how a template shows them to a model, and how they are read from its replies.

mod arguments;
mod describe;
mod format;
mod history;
mod lead;
mod notation;
mod object;
mod parser;
mod probe;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use arguments::{ParameterTypes, Types};
pub(crate) use describe::fit_to_template;
pub use format::ToolFormat;
pub(crate) use notation::{Notation, ObjectKeys, Padding, ParameterTags, Quotes, is_in_word};
pub(crate) use parser::ToolCallParser;
pub(crate) use probe::{ToolSupport, probe_call, probe_tools};
pub(crate) use syntax::{CallForm, CallSyntax};

use crate::ChatError;

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 128;

/// Whether a reply may or must call a tool, and which.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
    /// As `Auto` or `Required`, among these functions alone. The prompt still lists all of them.
    Allowed {
        names: Vec<String>,
        is_required: bool,
    },
}

/// A whole call, or a piece of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolCallDelta {
    /// The call's position in its reply.
    pub index: usize,
    /// Only the first delta of a call has it.
    pub header: Option<ToolCallHeader>,
    /// Those of all a call's deltas join into a JSON object.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolCallHeader {
    pub id: String,
    pub name: String,
}

impl ToolCallDelta {
    /// Appends this to `deltas`, or to the last of them if that is of the same call.
    pub fn join_to(self, deltas: &mut Vec<Self>) {
        match deltas.last_mut() {
            Some(last) if last.index == self.index => last.arguments.push_str(&self.arguments),
            _ => deltas.push(self),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a function with a `name`")]
pub(crate) struct Function {
    pub name: String,
    pub parameters: Option<Map<String, Value>>,
    pub strict: Option<bool>,
    /// Empty unless the notation needs them.
    #[serde(skip)]
    types: ParameterTypes,
}

/// The functions that one reply may call.
#[derive(Debug)]
pub(crate) struct CallableTools {
    pub syntax: Arc<CallSyntax>,
    pub functions: Vec<Function>,
    /// Never `None` or `Allowed`.
    pub choice: ToolChoice,
    /// The model has been shown functions that it may not call.
    pub is_narrowed: bool,
    pub is_parallel: bool,
    /// How many calls the conversation has already.
    earlier_calls: usize,
}

impl CallableTools {
    /// Checks a request's tools. `None` where the reply may call none.
    pub(crate) fn new(
        tools: Option<&[Value]>,
        tool_choice: &ToolChoice,
        parallel_tool_calls: bool,
        syntax: Arc<CallSyntax>,
        earlier_calls: usize,
    ) -> Result<Option<Self>, ChatError> {
        let mut functions = tools.map_or(Ok(Vec::new()), |it| read_functions(it, &syntax))?;
        let refuse = |message: String| Err(ChatError::invalid("tool_choice", message));
        let (choice, names) = match tool_choice {
            ToolChoice::None => return Ok(None),
            ToolChoice::Named(name) => (tool_choice.clone(), Some(std::slice::from_ref(name))),
            ToolChoice::Allowed { names, is_required } => match is_required {
                true => (ToolChoice::Required, Some(&names[..])),
                false => (ToolChoice::Auto, Some(&names[..])),
            },
            choice => (choice.clone(), None),
        };
        let listed = functions.len();
        if let Some(names) = names {
            let known: HashSet<_> = functions.iter().map(|function| &function.name).collect();
            if let Some(name) = names.iter().find(|name| !known.contains(name)) {
                let name: String = name.chars().take(MAX_NAME_BYTES).collect();
                let message = format!("`tool_choice` names {name:?}, which is not in `tools`");
                return refuse(message);
            }
            let names: HashSet<_> = names.iter().collect();
            functions.retain(|function| names.contains(&function.name));
        }
        match (functions.is_empty(), &choice) {
            (true, ToolChoice::Auto) => Ok(None),
            (true, _) => refuse("`tool_choice` asks for a call, so it needs `tools`".into()),
            (false, _) => Ok(Some(Self {
                is_narrowed: functions.len() < listed,
                functions,
                // A call ends Harmony's reply.
                is_parallel: parallel_tool_calls
                    && syntax.format != Some(ToolFormat::Harmony)
                    && !matches!(choice, ToolChoice::Named(_)),
                choice,
                syntax,
                earlier_calls,
            })),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.functions.iter().position(|it| it.name == name)
    }

    /// Whether the reply must be calls and nothing else.
    pub(crate) fn is_forced(&self) -> bool {
        self.choice != ToolChoice::Auto
    }

    /// Whether a grammar must constrain the calls even if the model is free not to make any.
    pub(crate) fn has_strict(&self) -> bool {
        let mut functions = self.functions.iter();
        self.is_narrowed || functions.any(|function| function.strict == Some(true))
    }
}

fn read_functions(tools: &[Value], syntax: &CallSyntax) -> Result<Vec<Function>, ChatError> {
    if !(1..=MAX_TOOLS).contains(&tools.len()) {
        let count = tools.len();
        let message =
            format!("`tools` has {count} entries; send 1 to {MAX_TOOLS}, or leave it out");
        return Err(ChatError::invalid("tools", message));
    }
    let mut functions: Vec<Function> = Vec::new();
    for (index, tool) in tools.iter().enumerate() {
        let fault = |rule: &str| ChatError::invalid("tools", format!("`tools[{index}]{rule}"));
        if !tool["function"].is_object() || tool.get("type").is_some_and(|kind| kind != "function")
        {
            return Err(fault(
                r#"` must be {"type": "function", "function": {"name": …}}"#,
            ));
        }
        let mut function = Function::deserialize(&tool["function"]).map_err(|cause| {
            let cause: String = cause.to_string().chars().take(300).collect();
            fault(&format!(".function`: {cause}"))
        })?;
        let name = &function.name;
        // Most formats give the name bare, between markers.
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || name.starts_with(char::is_whitespace)
            || name.contains(|ch: char| ch.is_control() || "[]{}".contains(ch))
        {
            return Err(fault(&format!(
                ".function.name` must be 1 to {MAX_NAME_BYTES} bytes on one line, with no \
                 brackets, braces or leading space"
            )));
        }
        if functions.iter().any(|other| other.name == *name) {
            return Err(fault(&format!("` repeats the name {name:?}; rename it")));
        }
        let kind = function.parameters.as_ref().and_then(|map| map.get("type"));
        if kind.is_some_and(|kind| kind != "object") {
            return Err(fault(r#".function.parameters.type` must be "object""#));
        }
        if let Notation::Tagged(tags) = &syntax.forms[0].notation {
            function.types =
                ParameterTypes::of(&tool["function"]["parameters"], tags.guesses_types);
        }
        functions.push(function);
    }
    Ok(functions)
}
