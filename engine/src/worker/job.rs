//! One request, from its arrival to its last token.

use loraloom_kernels::{Choice, SampleRow, Sampled};
use tokio::sync::mpsc;

use super::lookup::Lookup;
use super::sampler::Sampler;
use super::status::QueueSlot;
use crate::scheduler::{Chunk, Prefix};
use crate::{
    Adapter, Finish, GrammarMatcher, Logprobs, Request, Share, Token, TokenEvent, TokenStream,
};

/// Events that a reader may fall behind by before its request is paused.
pub const BACKLOG: usize = 512;
/// Beside its draft, one step sends at most the prompt's scores or its cached length, and a token or a failure.
const EVENTS_A_STEP: usize = 2;

const NOT_FINITE: &str = "no token can be sampled: the model's logits overflowed, or the request \
    bans every token; check the adapter's weights and scale, or lower `min_tokens`";

pub(crate) struct Job {
    pub(super) share: Share,
    pub(super) adapter: Option<Adapter>,
    /// The prompt, and then the output.
    pub(super) tokens: Vec<u32>,
    prompt_len: usize,
    pub(super) cache_scope: Prefix,
    pub(super) has_started: bool,
    max_tokens: usize,
    min_tokens: usize,
    /// Ascending, with no repeats.
    end_tokens: Vec<u32>,
    vocab_size: usize,
    sampler: Sampler,
    /// Set where the job gets drafts.
    lookup: Option<Lookup>,
    /// The guesses that follow `tokens` in the running step.
    draft: Vec<u32>,
    /// Away while it advances, and the job is held meanwhile.
    pub(super) grammar: Option<Box<dyn GrammarMatcher>>,
    logprobs: Option<usize>,
    pub(super) prompt_logprobs: Option<usize>,
    prompt_scores: Vec<Logprobs>,
    pub(super) events: mpsc::Sender<TokenEvent>,
    _place: QueueSlot,
}

/// Whether a job has more to generate.
#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    Unfinished,
    Finished,
    /// No token could be sampled.
    Stuck,
}

impl Job {
    /// `request` has been validated against `vocab_size` and `max_model_len`.
    pub(crate) fn new(
        mut request: Request,
        vocab_size: usize,
        max_model_len: usize,
        place: QueueSlot,
    ) -> (Self, TokenStream) {
        let (events, stream) = mpsc::channel(BACKLOG);
        request.end_tokens.sort_unstable();
        request.end_tokens.dedup();
        request
            .sampling
            .rules
            .take_if(|_| request.grammar.is_some());
        if let Some(rules) = &request.sampling.rules {
            request.min_tokens = request
                .min_tokens
                .max(rules.min_tokens(request.prompt.len()));
        }
        let cache_scope = Prefix::scope(&[
            &request.share.tenant.to_le_bytes(),
            request.adapter.as_ref().map_or(&[], Adapter::content),
            request.cache_salt.as_bytes(),
        ]);
        let job = Self {
            cache_scope,
            has_started: false,
            share: request.share,
            adapter: request.adapter,
            prompt_len: request.prompt.len(),
            max_tokens: request.max_tokens.min(max_model_len - request.prompt.len()),
            min_tokens: request.min_tokens,
            end_tokens: request.end_tokens,
            vocab_size,
            sampler: Sampler::new(request.sampling, &request.prompt),
            lookup: None,
            draft: Vec::new(),
            grammar: request.grammar,
            tokens: request.prompt,
            logprobs: request.logprobs,
            prompt_logprobs: request.prompt_logprobs,
            prompt_scores: Vec::new(),
            events,
            _place: place,
        };
        (job, TokenStream(stream))
    }

    pub(super) fn is_reader_behind(&self) -> bool {
        self.events.capacity() <= EVENTS_A_STEP
    }

    /// Resuming costs a prefill, so it waits until there is room for a good run of tokens.
    pub(super) fn has_reader_caught_up(&self) -> bool {
        self.events.capacity() >= BACKLOG / 2
    }

    fn generated(&self) -> usize {
        self.tokens.len() - self.prompt_len
    }

    /// Starts guessing ahead, unless each token has to be known before the next can be sampled.
    pub(super) fn speculate(&mut self) {
        self.lookup = (self.grammar.is_none() && !self.sampler.counts_output()).then(Lookup::new);
    }

    /// As [`Lookup::guess`], but none that the reply could not go on from, or that its reader has no
    /// room for.
    pub(super) fn guess(&self, index: usize) -> Option<(u32, f32)> {
        let guess = self.lookup.as_ref()?.guess(&self.tokens, index)?;
        let fits = self.generated() + index + 1 < self.max_tokens
            && EVENTS_A_STEP + index < self.events.capacity();
        (fits && !self.ends_at(guess.0)).then_some(guess)
    }

    fn ends_at(&self, token: u32) -> bool {
        self.end_tokens.binary_search(&token).is_ok()
    }

    /// The tokens at `chunk`'s positions.
    pub(super) fn inputs(&mut self, chunk: &Chunk) -> impl Iterator<Item = &u32> {
        let guesses = (0..chunk.drafted).map(|index| self.guess(index).expect("it was planned").0);
        self.draft = guesses.collect();
        let known = chunk.positions.start..chunk.positions.end - chunk.drafted;
        self.tokens[known].iter().chain(&self.draft)
    }

    /// What to do with the logits at `position`.
    pub(super) fn sample_row(&mut self, position: usize) -> SampleRow {
        let vocabulary = self.vocab_size;
        if let Some(&known) = self.tokens.get(position + 1) {
            return SampleRow {
                vocabulary,
                choice: Choice::Given(known),
                logprobs: self.prompt_logprobs,
                ..SampleRow::default()
            };
        }
        let ahead = position + 1 - self.tokens.len();
        let must_end = self
            .grammar
            .as_ref()
            .is_some_and(|grammar| grammar.must_end());
        let banned = if self.generated() + ahead < self.min_tokens && !must_end {
            &self.end_tokens[..]
        } else {
            &[]
        };
        SampleRow {
            vocabulary,
            adjustments: self
                .sampler
                .adjustments(banned, &self.tokens, self.generated() == 0),
            allowed: self.grammar.as_mut().map(|grammar| grammar.take_allowed()),
            choice: self.sampler.choice(ahead),
            logprobs: self.logprobs,
        }
    }

    /// Takes the results for `chunk`'s outputs, and hands `send` the events that they give rise to.
    ///
    /// A drafted row was sampled as any other is, and counts if every token before it was guessed
    /// right. So drafts change how many tokens a step gives, and never which.
    pub(super) fn record(
        &mut self,
        chunk: &Chunk,
        results: Vec<Sampled>,
        mut send: impl FnMut(TokenEvent),
    ) -> Progress {
        let mut draft = std::mem::take(&mut self.draft).into_iter();
        for (position, sampled) in chunk.outputs.clone().zip(results) {
            let Some(id) = sampled.token else {
                send(TokenEvent::Unsampleable(NOT_FINITE.into()));
                return Progress::Stuck;
            };
            let logprobs = Logprobs {
                logprob: sampled.logprob,
                rank: sampled.rank as usize,
                top: sampled.top,
            };
            if position + 1 < self.prompt_len {
                self.prompt_scores.push(logprobs);
                continue;
            }
            if self.generated() == 0 && self.prompt_logprobs.is_some() {
                send(TokenEvent::PromptLogprobs(std::mem::take(
                    &mut self.prompt_scores,
                )));
            }
            if self.max_tokens == 0 {
                return Progress::Finished;
            }
            self.sampler.record(id, &self.tokens[self.prompt_len..]);
            self.tokens.push(id);
            let finish = if self.ends_at(id) {
                Some(Finish::EndToken)
            } else {
                (self.generated() == self.max_tokens).then_some(Finish::Length)
            };
            send(TokenEvent::Token(Token {
                id,
                logprobs: self.logprobs.map(|_| logprobs),
                finish,
            }));
            if finish.is_some() {
                return Progress::Finished;
            }
            if let Some(lookup) = &mut self.lookup {
                lookup.follow(&self.tokens);
            }
            if draft.next() != Some(id) {
                break;
            }
        }
        Progress::Unfinished
    }
}
