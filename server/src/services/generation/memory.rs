//! Estimates the memory that a request holds, which counts against its tenant. What is known at the
//! start is reserved then, and the rest as tokens arrive.

use std::sync::Arc;

use loraloom_chat::{ChatProcessor, Prompt, ReplyRules};
use loraloom_engine::{BACKLOG, GrammarMatcher, Logprobs, TokenEvent};

use super::request::TokenizedRequest;
use super::{Delta, GenerationError};
use crate::services::metering::Reservation;

/// Tokens and their alternatives, over all of a request's choices.
pub(super) const MAX_LOGPROBS_IN_REPLY: usize = 1_000_000;

/// A choice's state in the engine, its channel and its detokeniser.
const CHOICE_BYTES: usize = 4 << 10;
/// A choice's grammar matcher and its masks.
const GRAMMAR_BYTES: usize = 64 << 10;
/// The sampler's entry for a token that is penalised, biased or banned.
const LOGIT_ADJUSTMENT_BYTES: usize = 48;
/// One log-probability in a dialect's reply and in its JSON, not counting the token's text.
const LOGPROB_BYTES: usize = 160;

/// What a dialect keeps in memory until its reply has been sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Buffering {
    /// Copies of the output: none for a plain stream, and one for an unstreamed reply.
    pub output_copies: usize,
    /// Each choice repeats its prompt's text.
    pub echoes_prompt: bool,
    /// How many times each choice lists its prompt's log-probabilities.
    pub prompt_logprob_lists: usize,
    /// Other parts of the request that the reply repeats.
    pub other_bytes: usize,
}

impl TokenizedRequest {
    /// Output with no `max_tokens` is not counted, since it seldom fills the context. The
    /// [`MemoryTracker`] bounds it as it grows.
    pub(super) fn check_logprob_count(&self) -> Result<(), GenerationError> {
        let (params, buffering) = (&self.params, self.params.buffering);
        let per_token = |alternatives: Option<usize>| alternatives.map_or(0, |count| count + 1);
        let prompt_tokens: usize = self.prompt_lengths().iter().sum();
        let is_counted = buffering.output_copies > 0 && params.length.max_tokens.is_some();
        let output_tokens = self.prompts.len() * self.max_tokens * usize::from(is_counted);
        let of_prompts =
            prompt_tokens * per_token(params.prompt_logprobs) * buffering.prompt_logprob_lists;
        match params.n * (of_prompts + output_tokens * per_token(params.logprobs)) {
            ..=MAX_LOGPROBS_IN_REPLY => Ok(()),
            count => Err(GenerationError::TooManyLogprobs { count }),
        }
    }

    /// The most that it holds before the dialect has read any of its tokens.
    pub(super) fn initial_bytes(&self) -> usize {
        let (params, rules) = (&self.params, &self.rules);
        let bytes = self.prompts.iter().map(|prompt| {
            let choice = self.choice_bytes(prompt)
                + rules.reader_bytes()
                + GRAMMAR_BYTES * usize::from(rules.has_grammar(prompt));
            prompt.text.len() + size_of_val(&prompt.ids[..]) + params.n * choice
        });
        params.buffering.other_bytes + rules.bytes() + bytes.sum::<usize>()
    }

    fn choice_bytes(&self, prompt: &Prompt) -> usize {
        let (tokens, params, sampling) = (prompt.ids.len(), &self.params, &self.sampling);
        let alternatives = |count: usize| size_of::<Logprobs>() + count * size_of::<(u32, f32)>();
        let unread = self.max_tokens.min(BACKLOG)
            * (size_of::<TokenEvent>() + params.logprobs.map_or(0, alternatives));
        let penalised = tokens * usize::from(sampling.repetition_penalty != 1.0);
        let adjusted = penalised + sampling.logit_bias.len() + params.reply.stop_token_ids.len();
        CHOICE_BYTES
            + size_of_val(&prompt.ids[..])
            + unread
            + tokens * params.prompt_logprobs.map_or(0, alternatives)
            + adjusted * LOGIT_ADJUSTMENT_BYTES
            + 3 * prompt.text.len() * usize::from(params.buffering.echoes_prompt)
    }
}

/// Grows a request's reservation as its grammar matcher and its buffered reply grow.
#[derive(Clone)]
pub(super) struct MemoryTracker {
    pub reservation: Arc<Reservation>,
    pub processor: ChatProcessor,
    pub buffering: Buffering,
}

impl MemoryTracker {
    /// Blocks, to compile any grammar. The matcher reserves memory as it uses it.
    pub(super) fn grammar_matcher(
        &self,
        rules: &ReplyRules,
        prompt: &Prompt,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, GenerationError> {
        let reservation = self.reservation.clone();
        let reserve = move |bytes| reservation.grow(bytes).map_err(|error| error.to_string());
        let matcher = rules.grammar_matcher(prompt, Arc::new(reserve));
        matcher.map_err(|error| self.root_cause(error.into()))
    }

    /// A matcher that is refused memory reports only text, so this recovers the typed refusal.
    pub(super) fn root_cause(&self, error: GenerationError) -> GenerationError {
        self.reservation.refusal().map_or(error, Into::into)
    }

    /// Reserves what the dialect will keep of `delta`.
    pub(super) fn reserve_for(&self, delta: &Delta) -> Result<(), GenerationError> {
        let mut bytes = 0;
        if let Some(prefill) = &delta.prefill {
            let ids = prefill.prompt.ids.get(1..).unwrap_or_default();
            let list = self.logprob_bytes(ids, &prefill.logprobs);
            bytes += self.buffering.prompt_logprob_lists * list;
        }
        if self.buffering.output_copies > 0 {
            let calls = delta.calls.iter().map(|call| call.arguments.len());
            let text = delta.text.len() + delta.reasoning.len() + calls.sum::<usize>();
            let logprobs = self.logprob_bytes(&delta.tokens, &delta.logprobs);
            bytes += self.buffering.output_copies * (3 * text + size_of::<u64>() + logprobs);
        }
        if bytes > 0 {
            self.reservation.grow(bytes)?;
        }
        Ok(())
    }

    fn logprob_bytes(&self, ids: &[u32], logprobs: &[Logprobs]) -> usize {
        // Each byte of a token is held and written twice: as text, which may need an escape, and as
        // a number in `bytes`.
        let cost = |byte: u8| if byte.is_ascii_control() { 11 } else { 7 };
        let token = |id| self.processor.token_bytes(id).into_iter().map(cost);
        let alternatives = logprobs.iter().flat_map(|entry| &entry.top);
        let chosen = ids.iter().take(logprobs.len());
        let all = chosen.chain(alternatives.map(|(id, _)| id));
        all.map(|&id| LOGPROB_BYTES + token(id).sum::<usize>())
            .sum()
    }
}
