//! What the engine answers, in token ids.

use loraloom_kernels::KernelError;
use tokio::sync::mpsc;

#[derive(Debug, Clone, PartialEq)]
pub enum TokenEvent {
    /// How many of the prompt's tokens came from the prefix cache. Sent first, unless it is 0 or
    /// the prompt is scored.
    Cached(usize),
    /// One entry for each prompt token after the first. Sent first, and only on request.
    PromptLogprobs(Vec<Logprobs>),
    Token(Token),
    /// The request or its adapter left no token to sample, so trying again will not help. Nothing
    /// follows.
    Unsampleable(SampleError),
    /// The engine's own fault. Nothing follows.
    Failed(EngineFailure),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SampleError {
    #[error(
        "no token can be sampled: the model's logits overflowed, or the request bans every token; \
         check the adapter's weights and scale, or lower `min_tokens`"
    )]
    NoToken,
    /// With the [matcher](crate::GrammarMatcher)'s reason.
    #[error("the grammar cannot be followed further: {0}")]
    Grammar(String),
    #[error("the grammar cannot be followed further: one token takes it too long; simplify it")]
    GrammarTooSlow,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EngineFailure {
    #[error(transparent)]
    Device(KernelError),
    #[error("an internal error, which the log has in full")]
    Panic,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Token {
    pub id: u32,
    pub logprobs: Option<Logprobs>,
    /// Set on the last token.
    pub finish: Option<Finish>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// The token is one of [`Request::end_tokens`](crate::Request::end_tokens). This wins over `Length`.
    EndToken,
    Length,
}

/// From the raw logits, before any bias, penalty or temperature.
#[derive(Debug, Clone, PartialEq)]
pub struct Logprobs {
    pub logprob: f32,
    /// 1 for the likeliest token.
    pub rank: usize,
    /// The likeliest tokens first. It need not hold the token itself.
    pub top: Vec<(u32, f32)>,
}

/// The events of one choice of a request. Dropping it cancels that choice and frees its work.
///
/// It ends after a token with `finish` set or after a failure; with `max_tokens: 0`, it ends once
/// the prompt has been read. A reader that falls far behind is paused, and never slows another.
#[derive(Debug)]
pub struct TokenStream(pub(crate) mpsc::Receiver<TokenEvent>);

impl From<mpsc::Receiver<TokenEvent>> for TokenStream {
    fn from(events: mpsc::Receiver<TokenEvent>) -> Self {
        Self(events)
    }
}

impl TokenStream {
    pub async fn next(&mut self) -> Option<TokenEvent> {
        self.0.recv().await
    }

    /// For callers outside an async runtime.
    pub fn blocking_next(&mut self) -> Option<TokenEvent> {
        self.0.blocking_recv()
    }
}
