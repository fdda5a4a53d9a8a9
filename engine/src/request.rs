//! What the engine is asked, in token ids.

use crate::validation::{InvalidValue, check_ids, require};
use crate::{Adapter, GrammarMatcher, Sampling};

/// The most alternatives that one token's log-probabilities may list.
pub const MAX_LOGPROBS: usize = 20;

/// A prompt, and how to continue it.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub share: Share,
    /// `None` runs the base model. The request keeps these weights alive until it ends.
    pub adapter: Option<Adapter>,
    pub prompt: Vec<u32>,
    /// Only requests with the same tenant, weights and salt share cached prefixes.
    pub cache_salt: String,
    /// Cut to what the context still holds. 0 only scores the prompt.
    pub max_tokens: usize,
    /// `end_tokens` cannot be sampled until this many tokens exist.
    pub min_tokens: usize,
    /// Sampling any of these ends the sequence.
    pub end_tokens: Vec<u32>,
    pub sampling: Sampling,
    /// Allows only what continues its grammar. Made for the same `end_tokens`.
    pub grammar: Option<Box<dyn GrammarMatcher>>,
    /// Reports each generated token's log-probability, with this many alternatives.
    pub logprobs: Option<usize>,
    /// The same for each prompt token after the first.
    pub prompt_logprobs: Option<usize>,
}

/// Whose request it is. Tenants that are all busy get tokens in proportion to their weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    /// Any number that is the same for all of one tenant's requests.
    pub tenant: u64,
    pub weight: u32,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            tenant: 0,
            weight: 1,
        }
    }
}

impl Request {
    pub(crate) fn validate(
        &self,
        vocab_size: usize,
        max_model_len: usize,
    ) -> Result<(), SubmitError> {
        self.sampling.validate()?;
        let prompt = self.prompt.len();
        require(prompt > 0, "prompt", "at least one token", "empty")?;
        // Scoring alone may fill the context; generating needs room for one token.
        if prompt + self.max_tokens.min(1) > max_model_len {
            let limit = max_model_len;
            return Err(SubmitError::PromptTooLong { prompt, limit });
        }
        let (min, max) = (self.min_tokens, self.max_tokens);
        let range = format!("at most max_tokens ({max})");
        require(min <= max, "min_tokens", &range, min)?;
        for (field, count) in [
            ("logprobs", self.logprobs),
            ("prompt_logprobs", self.prompt_logprobs),
        ] {
            let (count, range) = (count.unwrap_or(0), format!("at most {MAX_LOGPROBS}"));
            require(count <= MAX_LOGPROBS, field, &range, count)?;
        }
        check_ids("prompt", &self.prompt, vocab_size)?;
        check_ids("stop_token_ids", &self.end_tokens, vocab_size)?;
        let biased = self.sampling.logit_bias.iter().map(|(id, _)| id);
        Ok(check_ids("logit_bias", biased, vocab_size)?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error(
        "this model's maximum context length is {limit} tokens, but the prompt has {prompt}, \
         which leaves no room for a reply; shorten the prompt"
    )]
    PromptTooLong { prompt: usize, limit: usize },
    #[error("the queue is full ({limit} requests); try again shortly")]
    QueueFull { limit: usize },
    #[error(
        "the engine has stopped after a failure, and the server is exiting; try again once it has restarted"
    )]
    Stopped,
}
