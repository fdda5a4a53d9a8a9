//! Deltas as LoRAX's tokens, details and events.

use loraloom_chat::{ChatProcessor, FinishReason, StopReason};
use serde::Serialize;
use utoipa::ToSchema;

use super::errors::LoraxError;
use crate::api::error::ApiError;
use crate::api::inference::events::{EventWriter, write_event};
use crate::api::inference::{finite_logprob, token_text};
use crate::services::generation::{Delta, Generation};

/// What the request asks its reply to hold.
pub(super) struct ReplyContents {
    /// What `generated_text` starts with: the prompt, under `return_full_text`.
    pub prefix: String,
    pub has_details: bool,
    pub has_prefill: bool,
    /// How many alternatives each token lists.
    pub alternatives: Option<usize>,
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
struct Sequence {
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
pub(super) struct GenerateReply {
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

pub(super) struct ReplyWriter {
    contents: ReplyContents,
    processor: ChatProcessor,
    prompt_tokens: usize,
    max_tokens: usize,
    /// `best_of` of them, and so one in a stream.
    sequences: Vec<Sequence>,
}

impl ReplyWriter {
    pub(super) fn new(contents: ReplyContents, generation: &Generation) -> Self {
        let sequence = |index| Sequence {
            generated_text: contents.prefix.clone(),
            seed: (generation.sampling.seed).map(|seed| seed.wrapping_add(index)),
            ..Sequence::default()
        };
        Self {
            sequences: (0..generation.n as u64).map(sequence).collect(),
            contents,
            processor: generation.model.processor.clone(),
            prompt_tokens: generation.prompt_lengths[0],
            max_tokens: generation.max_tokens,
        }
    }

    /// For an unstreamed reply.
    pub(super) fn add(&mut self, mut delta: Delta) {
        let index = delta.index;
        if let Some(prefill) = delta.prefill.take().filter(|_| self.contents.has_prefill) {
            let tokens = prefill.tokens();
            let tokens =
                tokens.map(|(id, entry)| self.scored(id, entry.map(|entry| entry.logprob)));
            self.sequences[index].prefill = tokens.collect();
        }
        let token = self.advance(delta).filter(|_| self.contents.has_details);
        self.sequences[index].tokens.extend(token);
    }

    /// The sequence with the highest mean log-probability is the reply.
    pub(super) fn finish(mut self) -> GenerateReply {
        let mean = |index: usize| {
            let sequence = &self.sequences[index];
            sequence.total_logprob / sequence.generated_tokens as f64
        };
        let best = (0..self.sequences.len()).min_by(|&a, &b| mean(b).total_cmp(&mean(a)));
        let best = self.sequences.remove(best.unwrap_or(0));
        let summary = self.summary(&best);
        GenerateReply {
            generated_text: best.generated_text,
            generated_tokens: best.generated_tokens,
            details: self.contents.has_details.then(|| Details {
                summary,
                skipped_tokens: 0,
                prefill: best.prefill,
                tokens: best.tokens,
                best_of_sequences: Some(self.sequences).filter(|others| !others.is_empty()),
            }),
        }
    }

    /// Adds `delta` to its sequence. Gives its token, if log-probabilities were asked for.
    fn advance(&mut self, delta: Delta) -> Option<Token> {
        let sequence = &mut self.sequences[delta.index];
        sequence.generated_text.push_str(&delta.text);
        sequence.generated_tokens += delta.tokens.len();
        sequence.finish_reason = delta.finish_reason.map(|reason| match reason {
            _ if sequence.generated_tokens == self.max_tokens => "length",
            FinishReason::Length => "length",
            FinishReason::Stop(StopReason::Text(_)) => "stop_sequence",
            _ => "eos_token",
        });
        let (&id, logprobs) = delta.tokens.first().zip(delta.logprobs.first())?;
        let logprob = finite_logprob(logprobs.logprob);
        sequence.total_logprob += f64::from(logprob);
        let alternative = |&(id, logprob): &(u32, f32)| self.scored(id, Some(logprob));
        Some(Token {
            id,
            // Clients drop a special token's text. So one that carries text, which was held back
            // as a possible stop, is not marked special.
            special: delta.text.is_empty() && self.processor.is_special_token(id),
            text: delta.text,
            logprob,
            skipped: false,
            alternative_tokens: (self.contents.alternatives)
                .map(|_| logprobs.top.iter().map(alternative).collect()),
        })
    }

    fn scored(&self, id: u32, logprob: Option<f32>) -> ScoredToken {
        ScoredToken {
            id,
            text: token_text(&self.processor, id),
            logprob: logprob.map(finite_logprob),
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

impl EventWriter for ReplyWriter {
    fn delta(&mut self, delta: Delta, bytes: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Event<'a> {
            token: Token,
            generated_text: Option<&'a str>,
            details: Option<Summary>,
        }

        let Some(token) = self.advance(delta) else {
            return;
        };
        let sequence = &self.sequences[0];
        let is_last = sequence.finish_reason.is_some();
        let event = Event {
            token,
            generated_text: is_last.then_some(&sequence.generated_text),
            details: (is_last && self.contents.has_details).then(|| self.summary(sequence)),
        };
        write_event(bytes, &event);
    }

    /// There is no `[DONE]`, which LoRAX's client would try to parse.
    fn end(&mut self, outcome: Result<(), ApiError>, bytes: &mut Vec<u8>) {
        if let Err(error) = outcome {
            write_event(bytes, &LoraxError::from(&error));
        }
    }
}
