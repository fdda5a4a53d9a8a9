//! Separates a chat reply's text into reasoning, content and tool calls.
//!
//! Both parsers take a character at a time, so the result cannot depend on where tokens split.

use super::{FinishReason, Step};
use crate::reasoning::ReasoningParser;
use crate::reply_format::ReplyFormat;
use crate::tool_calls::ToolCallParser;

#[derive(Debug, Clone)]
pub(crate) struct ReplyParser {
    reasoning: Option<ReasoningParser>,
    calls: Option<ToolCallParser>,
}

impl ReplyParser {
    /// `None` where all of a reply is content.
    pub(crate) fn new(format: &ReplyFormat, has_constraint: bool) -> Option<Self> {
        let parser = |tools| ToolCallParser::new(tools, has_constraint);
        let reasoning = format.reasoning.clone().map(ReasoningParser::new);
        let calls = format.tools.clone().map(parser);
        (reasoning.is_some() || calls.is_some()).then_some(Self { reasoning, calls })
    }

    /// Whether `texts`, if they came next, would end inside a string of a call.
    pub(super) fn is_quoted(&self, texts: [&str; 2]) -> bool {
        if self.calls.is_none() {
            return false;
        }
        let mut ahead = self.clone();
        ahead.split(&mut Step {
            text: texts.concat(),
            ..Step::default()
        });
        ahead.calls.is_some_and(|parser| parser.is_in_string())
    }

    /// Moves out of `step.text` what is not content, or not yet known to be.
    pub(crate) fn split(&mut self, step: &mut Step) {
        step.is_reasoning = self.reasoning.as_ref().is_some_and(|it| it.is_inside());
        let (text, mut answer) = (std::mem::take(&mut step.text), String::new());
        let end = step.finish_reason.is_some().then_some(None);
        for ch in text.chars().map(Some).chain(end) {
            let is_quoted = self.calls.as_ref().is_some_and(|it| it.is_in_string());
            match &mut self.reasoning {
                Some(parser) if !is_quoted => {
                    parser.push(ch, &mut step.reasoning, &mut answer);
                    step.is_reasoning |= parser.is_inside();
                }
                _ => answer.extend(ch),
            }
            let Some(parser) = &mut self.calls else {
                step.text.extend(answer.drain(..));
                continue;
            };
            for ch in answer.drain(..) {
                parser.push(ch, &mut step.text, &mut step.calls);
                if parser.is_full() {
                    step.finish_reason = Some(FinishReason::ToolCalls);
                    return;
                }
            }
        }
        if let (Some(parser), Some(reason)) = (&mut self.calls, &mut step.finish_reason) {
            let is_cut = *reason == FinishReason::Length;
            parser.flush(is_cut, &mut step.text, &mut step.calls);
            if parser.awaits_results() && !is_cut {
                *reason = FinishReason::ToolCalls;
            }
        }
    }
}
