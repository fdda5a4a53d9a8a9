//! Turns conversations into token ids for the engine, and the engine's token ids into replies.
//!
//! 1. [`BaseChatFiles`] and [`AdapterChatFiles`] hold a folder's tokeniser, chat template and
//!    `generation_config.json`. A [`Profile`] overrides what the files say.
//! 2. They resolve into a [`ChatProcessor`], which all requests to one adapter version share.
//! 3. For each request, the processor makes a [`Prompt`] and the [`ReplyRules`]: the stops, and
//!    perhaps a grammar.
//! 4. A [`ReplyReader`] decodes the generated tokens, ends at a stop, and separates reasoning,
//!    content and tool calls.
//!
//! Invariants:
//! - This crate knows nothing of HTTP, SQL, keys or tensors.
//! - Templates, adapters' tokenisers and the first compilation of a grammar run in the sandbox.
//! - Loading, resolving, making prompts and compiling grammars block. Reading a reply does not.

mod chat_files;
mod chat_template;
mod check;
mod error;
mod folder;
mod grammar;
mod json_shapes;
mod pattern;
mod processor;
mod profile;
mod prompt;
mod reasoning;
mod reply;
mod reply_format;
mod response_template;
mod sampling;
mod stops;
#[cfg(test)]
mod testing;
mod tokenizer;
mod tool_calls;

pub use chat_files::{AdapterChatFiles, BaseChatFiles};
pub use chat_template::{Content, Message};
pub use check::{CheckError, CheckReport, check_adapter};
pub use error::ChatError;
pub use folder::{CHAT_FILES, base_chat_files};
pub use grammar::{Constraint, Reserve};
pub use json_shapes::{Strings, one_or_many, only_object};
pub use processor::ChatProcessor;
pub use profile::Profile;
pub use prompt::{Chat, Prompt};
pub use reasoning::ReasoningFormat;
pub use reply::{
    FinishReason, Reply, ReplyEvent, ReplyOptions, ReplyReader, ReplyRules, Step, StopReason,
};
pub use sampling::{GenerationConfig, SamplingDefaults};
pub use stops::{MAX_STOPS, Stop, StopTarget};
pub use tokenizer::TOKENIZER_FILES;
pub use tool_calls::{ToolCallDelta, ToolCallHeader, ToolChoice, ToolFormat};
