//! Finds the calls with which a reply ends while its reasoning is still open. Qwen3.5 and Kimi K2
//! sometimes leave out the closing tag, and their turn would have neither an answer nor a call.

use std::sync::Arc;

use crate::tool_calls::{CallableTools, ToolCallParser};

#[derive(Debug, Clone)]
pub(super) struct TrailingCalls {
    /// It shows only where calls begin and end. What it makes of them is not used.
    parser: ToolCallParser,
    /// The end of the reasoning, for as long as that may be nothing but calls.
    held: String,
}

impl TrailingCalls {
    pub(super) fn new(tools: Arc<CallableTools>) -> Self {
        Self {
            parser: ToolCallParser::of_all_calls(tools),
            held: String::new(),
        }
    }

    /// Appends to `reasoning` what is known not to be among the last calls.
    pub(super) fn push(&mut self, ch: char, reasoning: &mut String) {
        let mut text = String::new();
        self.held.push(ch);
        self.parser.push(ch, &mut text, &mut Vec::new());
        if !text.is_empty() {
            let end = self.held.len().saturating_sub(self.parser.held().len());
            reasoning.extend(self.held.drain(..end));
            self.parser.forget_calls();
        }
    }

    /// Gives what is held to `answer` if it is whole calls that end the turn, or else to
    /// `reasoning`.
    pub(super) fn end(mut self, ends_turn: bool, reasoning: &mut String, answer: &mut String) {
        let mut text = String::new();
        self.parser.flush(false, &mut text, &mut Vec::new());
        match ends_turn && text.is_empty() && self.parser.awaits_results() {
            true => answer.push_str(&self.held),
            false => reasoning.push_str(&self.held),
        }
    }
}
