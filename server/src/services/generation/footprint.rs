//! The memory that a request holds. What is known at its start is reserved then, and the rest as
//! its tokens come.

use std::sync::Arc;

use loraloom_chat::{ChatProcessor, Prompt, ReplyRules};
use loraloom_engine::{GrammarMatcher, Logprobs};

use super::{Delta, Plan, Settings};
use crate::api::http::{ApiError, invalid};
use crate::services::metering::Reservation;

/// Scored tokens and their alternatives, over all of a request's choices.
const MAX_SCORES: usize = 1_000_000;

/// A choice's job, channel and reader.
const CHOICE_BYTES: usize = 4 << 10;
/// A choice's own parser and masks.
const GRAMMAR_BYTES: usize = 64 << 10;
/// One token's entry in a sampler's table.
const ADJUSTMENT_BYTES: usize = 48;
/// A score as a dialect holds it and writes it, but for its token's text.
const SCORE_BYTES: usize = 160;

/// What a dialect does with a request's deltas.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    /// How often each token is held until the end: never in a plain stream, and once in a whole reply.
    pub reply_copies: usize,
    /// Each choice repeats its prompt's text.
    pub echoes: bool,
    /// In how many forms each choice lists its prompt's scores.
    pub prompt_score_lists: usize,
    /// What else it keeps of the request.
    pub bytes: usize,
}

impl Plan {
    /// A reply that may run to the end of the context seldom does, so it is bounded as it grows.
    pub(super) fn check_scores(&self) -> Result<(), ApiError> {
        let (settings, retention) = (&self.settings, self.settings.retention);
        let each = |alternatives: Option<usize>| alternatives.map_or(0, |count| count + 1);
        let prompt_tokens: usize = self.prompts.iter().map(|prompt| prompt.ids.len()).sum();
        let reply_tokens = match retention.reply_copies > 0 && !settings.is_open_ended {
            true => self.prompts.len() * settings.max_tokens,
            false => 0,
        };
        let prompt_scores =
            prompt_tokens * each(settings.prompt_logprobs) * retention.prompt_score_lists;
        let count = settings.samples * (prompt_scores + reply_tokens * each(settings.logprobs));
        if count <= MAX_SCORES {
            return Ok(());
        }
        let message = format!(
            "the reply could list {count} log-probabilities, but the limit is {MAX_SCORES}; ask \
             for fewer choices, tokens or alternatives at a time"
        );
        Err(invalid("logprobs", message))
    }

    /// All that it holds while none of its tokens has been read.
    pub(super) fn starting_bytes(&self, rules: &ReplyRules) -> usize {
        let prompts = self.prompts.iter();
        let bytes = prompts.map(|prompt| {
            let choice = self.settings.choice_bytes(prompt)
                + rules.reader_bytes()
                + GRAMMAR_BYTES * usize::from(rules.has_grammar(prompt));
            prompt.text.len() + size_of_val(&prompt.ids[..]) + self.settings.samples * choice
        });
        self.settings.retention.bytes + rules.bytes() + bytes.sum::<usize>()
    }
}

impl Settings {
    fn choice_bytes(&self, prompt: &Prompt) -> usize {
        let (tokens, sampling) = (prompt.ids.len(), &self.sampling);
        let alternatives = |count: usize| size_of::<Logprobs>() + count * size_of::<(u32, f32)>();
        let unread = self.max_tokens.min(loraloom_engine::BACKLOG)
            * (size_of::<loraloom_engine::TokenEvent>() + self.logprobs.map_or(0, alternatives));
        let penalised = tokens * usize::from(sampling.repetition_penalty != 1.0);
        let adjusted = penalised + sampling.logit_bias.len() + self.reply.stop_token_ids.len();
        CHOICE_BYTES
            + size_of_val(&prompt.ids[..])
            + unread
            + tokens * self.prompt_logprobs.map_or(0, alternatives)
            + adjusted * ADJUSTMENT_BYTES
            + 3 * prompt.text.len() * usize::from(self.retention.echoes)
    }
}

/// Reserves for each delta what its dialect will make of it.
#[derive(Clone)]
pub(super) struct Tally {
    pub memory: Arc<Reservation>,
    pub processor: ChatProcessor,
    pub retention: Retention,
}

impl Tally {
    /// Blocks, to compile any grammar, which then reserves its own memory.
    pub(super) fn grammar_matcher(
        &self,
        rules: &ReplyRules,
        prompt: &Prompt,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, ApiError> {
        let memory = self.memory.clone();
        let reserve = move |bytes| memory.grow(bytes).map_err(|error| error.to_string());
        let grammar = rules.grammar_matcher(prompt, Arc::new(reserve));
        grammar.map_err(|error| self.memory.refusal().unwrap_or_else(|| error.into()))
    }

    pub(super) fn add(&self, delta: &Delta) -> Result<(), ApiError> {
        let mut bytes = 0;
        if let Some(opening) = &delta.opening {
            let ids = opening.prompt.ids.get(1..).unwrap_or_default();
            bytes += self.retention.prompt_score_lists * self.scores(ids, &opening.logprobs);
        }
        if self.retention.reply_copies > 0 {
            let calls = delta.calls.iter().map(|call| call.arguments.len());
            let text = delta.text.len() + delta.reasoning.len() + calls.sum::<usize>();
            let scores = self.scores(&delta.tokens, &delta.logprobs);
            bytes += self.retention.reply_copies * (3 * text + size_of::<u64>() + scores);
        }
        match bytes {
            0 => Ok(()),
            _ => self.memory.grow(bytes),
        }
    }

    /// A token is held and written both as text and as a list of numbers, and may need escapes.
    fn scores(&self, ids: &[u32], scores: &[Logprobs]) -> usize {
        let weight = |byte: u8| if byte.is_ascii_control() { 11 } else { 7 };
        let token = |id| self.processor.token_bytes(id).into_iter().map(weight);
        let alternatives = scores.iter().flat_map(|score| &score.top);
        let chosen = ids.iter().take(scores.len());
        let all = chosen.chain(alternatives.map(|(id, _)| id));
        all.map(|&id| SCORE_BYTES + token(id).sum::<usize>()).sum()
    }
}
