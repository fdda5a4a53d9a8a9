//! What a reply may hold besides content. The prompt decides it, and the reply's stops, grammar and
//! parser all follow it.

use std::sync::Arc;

use crate::reasoning::ReasoningBlock;
use crate::tokenizer::Tokenizer;
use crate::tool_calls::CallableTools;

/// The default is that of a raw prompt, whose reply is all content.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReplyFormat {
    /// The reply is a new turn of a conversation.
    pub starts_turn: bool,
    pub reasoning: Option<ReasoningBlock>,
    pub tools: Option<Arc<CallableTools>>,
}

impl ReplyFormat {
    /// What the parsers look for.
    pub(crate) fn markers(&self) -> impl Iterator<Item = &str> {
        let reasoning = self.reasoning.iter().flat_map(|block| block.tags.markers());
        reasoning.chain(self.tools.iter().flat_map(|tools| tools.syntax.markers()))
    }
}

/// The special tokens in `markers`, sorted. Decoding must keep them, or no parser would see them.
pub(crate) fn marker_tokens<'a>(
    tokenizer: &Tokenizer,
    markers: impl Iterator<Item = &'a str>,
) -> Arc<[u32]> {
    let rests = markers.flat_map(|text| text.char_indices().map(|(at, _)| &text[at..]));
    let ids = rests.flat_map(|rest| tokenizer.added_tokens_at(rest).map(|(_, id)| id));
    let mut ids = Vec::from_iter(ids.filter(|&id| tokenizer.special_text(id).is_some()));
    ids.sort_unstable();
    ids.dedup();
    ids.into()
}
