//! Log-probabilities in the forms of chat, of completions and of vLLM's `prompt_logprobs`.

use std::collections::BTreeMap;

use loraloom_chat::ChatProcessor;
use loraloom_engine::Logprobs;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::choice_options::OutputOptions;
use crate::api::inference::{finite_logprob, token_text};
use crate::services::generation::Delta;

/// The `count` likeliest tokens in order, each with its rank.
fn likeliest(logprobs: &Logprobs, count: usize) -> impl Iterator<Item = (u32, f32, usize)> {
    let top = logprobs.top.iter().take(count).zip(1..);
    top.map(|(&(id, logprob), rank)| (id, finite_logprob(logprob), rank))
}

/// The `count` likeliest tokens, and then the token `id` if it is not among them.
fn candidates(
    id: u32,
    logprobs: &Logprobs,
    count: usize,
) -> impl Iterator<Item = (u32, f32, usize)> {
    let is_missing = likeliest(logprobs, count).all(|(other, ..)| other != id);
    likeliest(logprobs, count)
        .chain(is_missing.then(|| (id, finite_logprob(logprobs.logprob), logprobs.rank)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct ChatLogprobs {
    pub content: Vec<ChatEntry>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ChatEntry {
    #[serde(flatten)]
    token: ChatToken,
    top_logprobs: Vec<ChatToken>,
}

#[derive(Serialize, ToSchema)]
struct ChatToken {
    token: String,
    logprob: f32,
    #[schema(value_type = Vec<u32>)]
    bytes: Vec<u8>,
}

/// An entry for each of `delta`'s tokens, with `count` alternatives.
pub(super) fn chat_entries(
    processor: &ChatProcessor,
    delta: &Delta,
    count: usize,
) -> Vec<ChatEntry> {
    let token = |id, logprob| {
        let bytes = processor.token_bytes(id);
        ChatToken {
            token: String::from_utf8_lossy(&bytes).into_owned(),
            logprob,
            bytes,
        }
    };
    let entry = |(&id, logprobs): (&u32, &Logprobs)| ChatEntry {
        token: token(id, finite_logprob(logprobs.logprob)),
        top_logprobs: likeliest(logprobs, count)
            .map(|(id, logprob, _)| token(id, logprob))
            .collect(),
    };
    let tokens = delta.tokens.iter().zip(&delta.logprobs);
    tokens.map(entry).collect()
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct CompletionLogprobs {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f32>>,
    #[schema(value_type = Vec<Option<BTreeMap<String, f32>>>)]
    top_logprobs: Vec<Option<Alternatives>>,
    text_offset: Vec<usize>,
}

/// A JSON object from a token's text to its log-probability, likeliest first.
struct Alternatives(Vec<(String, f32)>);

impl Serialize for Alternatives {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(text, logprob)| (text, logprob)))
    }
}

impl CompletionLogprobs {
    /// `offset` counts the characters of the choice's tokens so far.
    pub(super) fn push(
        &mut self,
        processor: &ChatProcessor,
        id: u32,
        logprobs: Option<&Logprobs>,
        count: usize,
        offset: &mut usize,
    ) {
        let bytes = processor.token_bytes(id);
        self.tokens
            .push(String::from_utf8_lossy(&bytes).into_owned());
        self.token_logprobs
            .push(logprobs.map(|logprobs| finite_logprob(logprobs.logprob)));
        self.top_logprobs.push(logprobs.map(|logprobs| {
            let mut alternatives: Vec<(String, f32)> = Vec::new();
            for (id, logprob, _) in candidates(id, logprobs, count) {
                let text = token_text(processor, id);
                // Tokens that are parts of characters share the key U+FFFD. The highest value
                // stays, since evaluation tools look for the maximum.
                match alternatives.iter_mut().find(|(other, _)| *other == text) {
                    Some((_, known)) => *known = known.max(logprob),
                    None => alternatives.push((text, logprob)),
                }
            }
            Alternatives(alternatives)
        }));
        self.text_offset.push(*offset);
        // A character that is split over tokens counts where it starts.
        *offset += bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
    }
}

/// vLLM's additions: at the top level of a chat reply, and in each choice of a completion.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct PromptDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    /// For each token after the first, its candidates by id.
    #[schema(value_type = Option<Vec<Option<BTreeMap<String, RankedToken>>>>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_logprobs: Option<Vec<Option<BTreeMap<u32, RankedToken>>>>,
}

#[derive(Serialize, ToSchema)]
struct RankedToken {
    logprob: f32,
    rank: usize,
    decoded_token: String,
}

impl PromptDetails {
    /// Empty for all but a choice's first delta.
    pub(super) fn new(processor: &ChatProcessor, delta: &Delta, output: OutputOptions) -> Self {
        let Some(prefill) = &delta.prefill else {
            return Self::default();
        };
        let ranked = |(id, logprob, rank)| {
            let token = RankedToken {
                logprob,
                rank,
                decoded_token: token_text(processor, id),
            };
            (id, token)
        };
        Self {
            prompt_token_ids: output.token_ids.then(|| prefill.prompt.ids.clone()),
            prompt_logprobs: output.prompt_logprobs.map(|count| {
                let entry = |(id, logprobs): (u32, Option<&Logprobs>)| {
                    Some(candidates(id, logprobs?, count).map(ranked).collect())
                };
                prefill.tokens().map(entry).collect()
            }),
        }
    }
}
