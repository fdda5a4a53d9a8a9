//! The markers of Harmony, the chat format of gpt-oss. A reply in it is several messages. Each has
//! a header that names its channel and, for a tool call, the function.

pub(crate) const START: &str = "<|start|>";
pub(crate) const CHANNEL: &str = "<|channel|>";
pub(crate) const CONSTRAIN: &str = "<|constrain|>";
pub(crate) const MESSAGE: &str = "<|message|>";
pub(crate) const END: &str = "<|end|>";
/// The function's name follows it.
pub(crate) const RECIPIENT: &str = "to=functions.";
