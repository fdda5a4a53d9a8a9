//! Separates a chat reply's text into reasoning, content and tool calls.
//!
//! Both parsers take a character at a time, so the result cannot depend on where tokens split.

use super::trailing_calls::TrailingCalls;
use super::{FinishReason, Step};
use crate::reasoning::ReasoningParser;
use crate::reply_format::ReplyFormat;
use crate::tool_calls::ToolCallParser;

#[derive(Debug, Clone)]
pub(crate) struct ReplyParser {
    reasoning: Option<ReasoningParser>,
    calls: Option<ToolCallParser>,
    /// `None` once the reasoning has closed, and under a grammar, which makes the model close it.
    trailing_calls: Option<TrailingCalls>,
}

impl ReplyParser {
    /// `None` where all of a reply is content.
    pub(crate) fn new(format: &ReplyFormat, has_constraint: bool) -> Option<Self> {
        let parser = |tools| ToolCallParser::new(tools, has_constraint);
        let reasoning = format.reasoning.clone().map(ReasoningParser::new);
        let calls = format.tools.clone().map(parser);
        let free_tools = (format.tools.clone())
            .filter(|tools| !has_constraint && !tools.is_forced() && !tools.has_strict());
        (reasoning.is_some() || calls.is_some()).then_some(Self {
            reasoning,
            calls,
            trailing_calls: free_tools.map(TrailingCalls::new),
        })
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
            self.split_reasoning(ch, step, &mut answer);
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

    /// Gives `ch` to the step's reasoning or to `answer`. `None` ends the reply.
    fn split_reasoning(&mut self, ch: Option<char>, step: &mut Step, answer: &mut String) {
        let is_quoted = self.calls.as_ref().is_some_and(|it| it.is_in_string());
        let Some(parser) = self.reasoning.as_mut().filter(|_| !is_quoted) else {
            return answer.extend(ch);
        };
        let (was_inside, mut reasoning) = (parser.is_inside(), String::new());
        parser.push(ch, &mut reasoning, answer);
        step.is_reasoning |= parser.is_inside();
        for ch in reasoning.chars() {
            match &mut self.trailing_calls {
                Some(calls) => calls.push(ch, &mut step.reasoning),
                None => step.reasoning.push(ch),
            }
        }
        let has_closed = was_inside && !parser.is_inside();
        if let Some(calls) = self.trailing_calls.take_if(|_| has_closed || ch.is_none()) {
            let ends_turn = !has_closed && step.finish_reason != Some(FinishReason::Length);
            calls.end(ends_turn, &mut step.reasoning, answer);
        }
    }
}
