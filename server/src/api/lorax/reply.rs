//! Deltas as LoRAX's tokens, details and events.

use loraloom_chat::{ChatProcessor, Ending, StopReason};
use serde::Serialize;
use utoipa::ToSchema;

use super::errors::LoraxError;
use crate::api::events::{EventWriter, write_event};
use crate::api::http::ApiError;
use crate::api::openai::{floored, token_text};
use crate::services::generation::{Delta, Opening};

/// What a reply is to hold.
pub(super) struct Shape {
    pub processor: ChatProcessor,
    /// What `generated_text` starts with.
    pub echoed: String,
    pub has_details: bool,
    pub has_prefill: bool,
    pub has_alternatives: bool,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    /// The first sequence's. `None` is greedy.
    pub seed: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = LoraxToken)]
struct Token {
    id: u32,
    text: String,
    logprob: f32,
    special: bool,
    skipped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    alternative_tokens: Option<Vec<ScoredToken>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = LoraxScoredToken)]
struct ScoredToken {
    id: u32,
    text: String,
    logprob: Option<f32>,
}

/// One of a request's `best_of` replies.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = LoraxSequence)]
pub(super) struct Sequence {
    generated_text: String,
    finish_reason: Option<&'static str>,
    generated_tokens: usize,
    #[schema(format = "uint64")]
    seed: Option<u64>,
    prefill: Vec<ScoredToken>,
    tokens: Vec<Token>,
    #[serde(skip)]
    total_logprob: f64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = GenerateReply)]
pub(super) struct Generated {
    generated_text: String,
    // LiteLLM fails on a null here.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details>,
    #[serde(skip)]
    pub generated_tokens: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = LoraxSummary)]
struct Summary {
    /// `length`, `eos_token` or `stop_sequence`.
    finish_reason: Option<&'static str>,
    prompt_tokens: usize,
    generated_tokens: usize,
    #[schema(format = "uint64")]
    seed: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = LoraxDetails)]
struct Details {
    #[serde(flatten)]
    summary: Summary,
    skipped_tokens: usize,
    prefill: Vec<ScoredToken>,
    tokens: Vec<Token>,
    #[serde(skip_serializing_if = "Option::is_none")]
    best_of_sequences: Option<Vec<Sequence>>,
}

impl Shape {
    pub(super) fn sequence(&self, index: usize) -> Sequence {
        Sequence {
            generated_text: self.echoed.clone(),
            seed: self.seed.map(|seed| seed.wrapping_add(index as u64)),
            ..Sequence::default()
        }
    }

    pub(super) fn extend(&self, sequence: &mut Sequence, mut delta: Delta) {
        if let Some(opening) = delta.opening.take().filter(|_| self.has_prefill) {
            sequence.prefill = self.prefill(&opening);
        }
        let token = self.advance(sequence, delta);
        sequence.tokens.extend(token.filter(|_| self.has_details));
    }

    /// The sequence with the highest mean log-probability wins.
    pub(super) fn finish(&self, mut sequences: Vec<Sequence>) -> Generated {
        let mean = |sequence: &Sequence| sequence.total_logprob / sequence.generated_tokens as f64;
        let best = (0..sequences.len())
            .min_by(|&a, &b| mean(&sequences[b]).total_cmp(&mean(&sequences[a])));
        let best = sequences.remove(best.unwrap_or(0));
        let summary = self.summary(&best);
        Generated {
            generated_text: best.generated_text,
            generated_tokens: best.generated_tokens,
            details: self.has_details.then(|| Details {
                summary,
                skipped_tokens: 0,
                prefill: best.prefill,
                tokens: best.tokens,
                best_of_sequences: (!sequences.is_empty()).then_some(sequences),
            }),
        }
    }

    /// Gives the delta's token, if it was scored.
    fn advance(&self, sequence: &mut Sequence, delta: Delta) -> Option<Token> {
        sequence.generated_text.push_str(&delta.text);
        sequence.generated_tokens += delta.tokens.len();
        sequence.finish_reason = delta.ending.map(|ending| match ending {
            _ if sequence.generated_tokens == self.max_tokens => "length",
            Ending::Length => "length",
            Ending::Stop(StopReason::Text(_)) => "stop_sequence",
            _ => "eos_token",
        });
        let (&id, scores) = delta.tokens.first().zip(delta.logprobs.first())?;
        let logprob = floored(scores.logprob);
        sequence.total_logprob += f64::from(logprob);
        let alternative = |&(id, logprob): &(u32, f32)| self.scored(id, Some(logprob));
        Some(Token {
            id,
            // Clients drop a special token's text, which here may be what it released.
            special: delta.text.is_empty() && self.processor.is_special_token(id),
            text: delta.text,
            logprob,
            skipped: false,
            alternative_tokens: self
                .has_alternatives
                .then(|| scores.top.iter().map(alternative).collect()),
        })
    }

    fn prefill(
        &self,
        Opening {
            prompt, logprobs, ..
        }: &Opening,
    ) -> Vec<ScoredToken> {
        // Nothing comes before the first token, so it has no score.
        let scores = logprobs.iter().map(|scores| Some(scores.logprob));
        let scored = prompt.ids.iter().zip([None].into_iter().chain(scores));
        scored.map(|(&id, score)| self.scored(id, score)).collect()
    }

    fn scored(&self, id: u32, logprob: Option<f32>) -> ScoredToken {
        ScoredToken {
            id,
            text: token_text(&self.processor, id),
            logprob: logprob.map(floored),
        }
    }

    fn summary(&self, sequence: &Sequence) -> Summary {
        Summary {
            finish_reason: sequence.finish_reason,
            prompt_tokens: self.prompt_tokens,
            generated_tokens: sequence.generated_tokens,
            seed: sequence.seed,
        }
    }
}

pub(super) struct Stream {
    shape: Shape,
    sequence: Sequence,
}

impl Stream {
    pub(super) fn new(shape: Shape) -> Self {
        let sequence = shape.sequence(0);
        Self { shape, sequence }
    }
}

impl EventWriter for Stream {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Event<'a> {
            token: Token,
            generated_text: Option<&'a str>,
            details: Option<Summary>,
        }

        let Self { shape, sequence } = self;
        let Some(token) = shape.advance(sequence, delta) else {
            return;
        };
        let is_last = sequence.finish_reason.is_some();
        let event = Event {
            token,
            generated_text: is_last.then_some(&sequence.generated_text),
            details: (is_last && shape.has_details).then(|| shape.summary(sequence)),
        };
        write_event(bytes, &event);
    }

    /// There is no `[DONE]`, which LoRAX's client would try to parse.
    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        if let Err(error) = outcome {
            write_event(bytes, &LoraxError::of(&error.body()));
        }
    }
}
