//! A choice's output, token by token.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use loraloom_chat::{FinishReason, Prompt, ReplyEvent, ToolCallDelta};
use loraloom_engine::Logprobs;

use super::GenerationError;
use super::memory::MemoryTracker;
use crate::services::metering::MeteredReply;

pub(super) type DeltaStream = BoxStream<'static, Result<Delta, GenerationError>>;

/// One token of a choice or, from [`Generation::collect`](super::Generation::collect), all of them.
pub(crate) struct Delta {
    /// The choice's index: its prompt's position × `n`, plus its place among that prompt's choices.
    pub index: usize,
    /// On a choice's first delta.
    pub prefill: Option<Prefill>,
    /// The model wrote `reasoning`, `text` and `calls` in this order, except that the rest of an
    /// earlier call comes first.
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<ToolCallDelta>,
    /// How many of `tokens` are reasoning.
    pub reasoning_tokens: usize,
    pub tokens: Vec<u32>,
    /// One for each token, where they were asked for.
    pub logprobs: Vec<Logprobs>,
    /// On a choice's last delta.
    pub finish_reason: Option<FinishReason>,
}

/// A choice's prompt, once the engine has read it.
pub(crate) struct Prefill {
    pub prompt: Arc<Prompt>,
    /// How many of its tokens came from the prefix cache.
    pub cached_tokens: usize,
    /// One for each prompt token after the first, where they were asked for.
    pub logprobs: Vec<Logprobs>,
}

impl Prefill {
    /// Each prompt token with its log-probabilities. The first has none, as nothing precedes it.
    pub(crate) fn tokens(&self) -> impl Iterator<Item = (u32, Option<&Logprobs>)> {
        let logprobs = std::iter::once(None).chain(self.logprobs.iter().map(Some));
        self.prompt.ids.iter().copied().zip(logprobs)
    }
}

impl Delta {
    /// 0 on all but a choice's first delta.
    pub(crate) fn cached_tokens(&self) -> usize {
        (self.prefill.as_ref()).map_or(0, |prefill| prefill.cached_tokens)
    }

    pub(super) fn extend(&mut self, next: Self) {
        self.reasoning.push_str(&next.reasoning);
        self.text.push_str(&next.text);
        for part in next.calls {
            part.join_to(&mut self.calls);
        }
        self.reasoning_tokens += next.reasoning_tokens;
        self.tokens.extend(next.tokens);
        self.logprobs.extend(next.logprobs);
        self.finish_reason = next.finish_reason;
    }
}

pub(super) fn stream_deltas(
    index: usize,
    prompt: Arc<Prompt>,
    reply: MeteredReply,
    memory: MemoryTracker,
) -> DeltaStream {
    // Boxed, because the state moves in and out of a future for each token.
    let deltas = stream::unfold(
        (Box::new(reply), Some(prompt)),
        move |(mut reply, prompt)| async move {
            let (mut logprobs, mut cached_tokens) = (Vec::new(), 0);
            let delta = loop {
                match reply.next().await? {
                    ReplyEvent::Cached(tokens) => cached_tokens = tokens,
                    ReplyEvent::PromptLogprobs(of_prompt) => logprobs = of_prompt,
                    ReplyEvent::Unsampleable(cause) => {
                        break Err(GenerationError::Unsampleable(cause));
                    }
                    ReplyEvent::Failed(cause) => break Err(GenerationError::Failed(cause)),
                    ReplyEvent::Step(step) => {
                        break Ok(Delta {
                            index,
                            prefill: prompt.map(|prompt| Prefill {
                                prompt,
                                cached_tokens,
                                logprobs,
                            }),
                            reasoning: step.reasoning,
                            text: step.text,
                            calls: step.calls,
                            reasoning_tokens: step.is_reasoning.into(),
                            tokens: step.token.into_iter().collect(),
                            logprobs: step.logprobs.into_iter().collect(),
                            finish_reason: step.finish_reason,
                        });
                    }
                }
            };
            Some((delta, (reply, None)))
        },
    );
    let reserve = move |delta: Result<Delta, _>| {
        let delta = delta.map_err(|error| memory.root_cause(error))?;
        memory.reserve_for(&delta).map(|()| delta)
    };
    deltas.map(reserve).boxed()
}
