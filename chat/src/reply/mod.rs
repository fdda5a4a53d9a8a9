//! The engine's tokens as a reply: its text, reasoning and tool calls, and why it ended.

mod parser;
mod reader;
mod rules;
#[cfg(test)]
mod tests;
mod trailing_calls;

use loraloom_engine::{Logprobs, TokenEvent, TokenStream};
use serde::Serialize;

use crate::ToolCallDelta;
#[cfg(test)]
pub(crate) use parser::ReplyParser;
pub use reader::ReplyReader;
pub use rules::{ReplyOptions, ReplyRules};

#[derive(Debug, Clone, PartialEq)]
pub enum ReplyEvent {
    /// As [`TokenEvent::Cached`].
    Cached(usize),
    /// As [`TokenEvent::PromptLogprobs`].
    PromptLogprobs(Vec<Logprobs>),
    Step(Step),
    /// As [`TokenEvent::Unsampleable`].
    Unsampleable(String),
    /// Nothing follows.
    Failed(String),
}

/// One generated token, and the text that it releases.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Step {
    /// `None` only where `max_tokens` is 0, and this is the reply's one step.
    pub token: Option<u32>,
    pub logprobs: Option<Logprobs>,
    /// Often not this token's own text, and empty while a stop or a call may be under way.
    pub text: String,
    /// It comes before `text`, and new `calls` after.
    pub reasoning: String,
    pub calls: Vec<ToolCallDelta>,
    /// The token is part of the reasoning, or of its tags.
    pub is_reasoning: bool,
    /// Set on the last step.
    pub finish_reason: Option<FinishReason>,
}

/// Why a reply ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FinishReason {
    /// The tokeniser's own EOS token.
    Eos,
    Stop(StopReason),
    Length,
    /// The model waits for the results of calls that it chose.
    ToolCalls,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum StopReason {
    Text(String),
    Token(u32),
}

/// One reply's events. It ends after a step with a `finish_reason`, or after a failure. Dropping it cancels
/// the request.
#[derive(Debug)]
pub struct Reply {
    reader: ReplyReader,
    tokens: Option<TokenStream>,
    expects_tokens: bool,
}

impl Reply {
    pub async fn next(&mut self) -> Option<ReplyEvent> {
        let event = self.tokens.as_mut()?.next().await;
        Some(self.translate(event))
    }

    /// For callers outside an async runtime.
    pub fn blocking_next(&mut self) -> Option<ReplyEvent> {
        let event = self.tokens.as_mut()?.blocking_next();
        Some(self.translate(event))
    }

    fn translate(&mut self, event: Option<TokenEvent>) -> ReplyEvent {
        let event = match event {
            Some(TokenEvent::Cached(tokens)) => return ReplyEvent::Cached(tokens),
            Some(TokenEvent::PromptLogprobs(logprobs)) => {
                return ReplyEvent::PromptLogprobs(logprobs);
            }
            Some(TokenEvent::Token(token)) => ReplyEvent::Step(self.reader.step(token)),
            Some(TokenEvent::Unsampleable(cause)) => ReplyEvent::Unsampleable(cause.to_string()),
            Some(TokenEvent::Failed(cause)) => ReplyEvent::Failed(cause.to_string()),
            None if self.expects_tokens => {
                ReplyEvent::Failed("the engine stopped in mid-reply".into())
            }
            None => ReplyEvent::Step(Step {
                finish_reason: Some(FinishReason::Length),
                ..Step::default()
            }),
        };
        if !matches!(
            event,
            ReplyEvent::Step(Step {
                finish_reason: None,
                ..
            })
        ) {
            // The engine knows nothing of stop strings: this is what frees the request's work.
            self.tokens = None;
        }
        event
    }
}
