//! How each family of models writes its calls.

use rand::RngExt;
use rand::distr::Alphanumeric;
use serde::{Deserialize, Serialize};

use crate::reasoning::harmony::{MESSAGE, RECIPIENT};

pub(super) const HERMES_OPEN: &str = "<tool_call>";
pub(crate) const HERMES_CLOSE: &str = "</tool_call>";
pub(super) const PYTHON_TAG: &str = "<|python_tag|>";
pub(super) const TOOL_CALLS: &str = "[TOOL_CALLS]";
pub(super) const CALL_ID: &str = "[CALL_ID]";
pub(super) const ARGS: &str = "[ARGS]";

/// Between a function's name and its arguments: as Harmony's template has it, and as its models do.
const HARMONY_HEADERS: [&str; 3] = [
    "<|channel|>commentary json<|message|>",
    "<|channel|>commentary <|constrain|>json<|message|>",
    " <|constrain|>json<|message|>",
];

/// Mistral's templates refuse a call's id of any other length.
pub(super) const MISTRAL_ID_LENGTH: usize = 9;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ToolFormat {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`, for each call.
    #[default]
    Hermes,
    /// `{"name": …, "parameters": …}`, first in the reply or after `<|python_tag|>`, parted by `;`.
    Llama3,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}, …]`, or `[TOOL_CALLS]name[ARGS]…` for each call.
    Mistral,
    /// A message whose header has `to=functions.name`, and whose text is the arguments.
    Harmony,
}

impl ToolFormat {
    pub(crate) const ALL: [Self; 4] = [Self::Hermes, Self::Llama3, Self::Mistral, Self::Harmony];

    /// The first is the one that opens a call.
    pub(crate) fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes => &[HERMES_OPEN, HERMES_CLOSE],
            Self::Llama3 => &[PYTHON_TAG],
            Self::Mistral => &[TOOL_CALLS, CALL_ID, ARGS],
            Self::Harmony => &[RECIPIENT],
        }
    }

    pub(crate) fn opener(self) -> &'static str {
        self.markers()[0]
    }

    /// The text of a call's JSON object, up to where its arguments begin.
    pub(crate) fn head(self, name: &str) -> String {
        let key = match self {
            Self::Llama3 => "parameters",
            _ => "arguments",
        };
        format!(r#"{{"name": {}, "{key}": "#, serde_json::Value::from(name))
    }

    /// The ways to write a call up to its arguments, without an object around them.
    pub(crate) fn bare_heads(self, name: &str) -> Vec<String> {
        let ends: &[&str] = match self {
            Self::Hermes | Self::Llama3 => &[],
            Self::Mistral => &[ARGS],
            Self::Harmony => &HARMONY_HEADERS,
        };
        ends.iter().map(|end| [name, end].concat()).collect()
    }

    /// Writes calls as a model would. Each is a name, and its arguments as JSON.
    pub(super) fn write(self, calls: &[(&str, String)]) -> String {
        let write = |(name, arguments): &(&str, String)| {
            let object = format!("{}{arguments}}}", self.head(name));
            match self {
                Self::Hermes => format!("{HERMES_OPEN}\n{object}\n{HERMES_CLOSE}"),
                Self::Llama3 | Self::Mistral => object,
                Self::Harmony => [RECIPIENT, name, MESSAGE, arguments].concat(),
            }
        };
        let calls = Vec::from_iter(calls.iter().map(write));
        match self {
            Self::Hermes => calls.join("\n"),
            Self::Llama3 => calls.join("; "),
            Self::Mistral => format!("{TOOL_CALLS}[{}]", calls.join(", ")),
            Self::Harmony => calls.concat(),
        }
    }

    pub(super) fn new_id(self) -> String {
        match self {
            Self::Mistral => {
                let chars = rand::rng().sample_iter(Alphanumeric);
                chars.take(MISTRAL_ID_LENGTH).map(char::from).collect()
            }
            _ => format!("chatcmpl-tool-{:016x}", rand::random::<u64>()),
        }
    }
}
