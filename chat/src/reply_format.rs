//! What a reply may hold besides content. The prompt decides it, and the reply's stops, grammar and
//! parser all follow it.

use std::sync::Arc;

use crate::reasoning::{ALL_TAGS, ReasoningBlock};
use crate::tool_calls::{CallableTools, ToolFormat};

/// The default is that of a raw prompt, whose reply is all content.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReplyFormat {
    /// The reply is a new turn of a conversation.
    pub starts_turn: bool,
    pub reasoning: Option<ReasoningBlock>,
    pub tools: Option<Arc<CallableTools>>,
}

impl ReplyFormat {
    /// What the parsers look for. Decoding must keep these even where they are special tokens.
    pub(crate) fn markers(&self) -> Vec<&'static str> {
        let reasoning = self.reasoning.iter().flat_map(|block| block.tags.markers);
        let calls = self.tools.iter().flat_map(|tools| tools.format.markers());
        reasoning.chain(calls).copied().collect()
    }
}

/// The markers of every reasoning format and every tool format.
pub(crate) fn all_markers() -> Vec<&'static str> {
    let reasoning = ALL_TAGS.iter().flat_map(|tags| tags.markers);
    let calls = ToolFormat::ALL.iter().flat_map(|format| format.markers());
    reasoning.chain(calls).copied().collect()
}
