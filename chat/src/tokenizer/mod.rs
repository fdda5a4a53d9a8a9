//! Text into token ids, and back.
//!
//! This process holds each tokeniser's vocabulary, which is all that decoding needs. Encoding runs
//! the tokeniser's own regular expressions, so it is done in the sandbox. The exception is a short
//! text with the base model's tokeniser, which the operator chose.

mod adapter;
mod added_tokens;
mod base;
mod class;
mod decode;
mod escape;
mod file;
mod jobs;
mod pipeline;
mod source;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use loraloom_sandbox::Limits;

use crate::error::{ChatError, ErrorKind};
pub(crate) use added_tokens::TOKEN_NAMES;
pub(crate) use base::BaseTokenizer;
pub(crate) use class::TokenizerClass;
use decode::Decoder;
pub(crate) use decode::Detokenizer;
pub(crate) use escape::Escapes;
use file::{Digest, digest};
use pipeline::{Pipeline, Stages, Tokens};
pub use source::TOKENIZER_FILES;
pub(crate) use source::TokenizerSource;
use vocabulary::{TokenIndex, Vocabulary};

/// A longer text is always tokenised in the sandbox, since that takes up to 300 times its size.
const SHORT_TEXT_BYTES: usize = 128 << 10;

pub(crate) struct Tokenizer {
    model: Arc<Model>,
    stages: Stages,
    /// The hash of `model` and `stages`, under which a sandbox process caches their pipeline.
    digest: Digest,
    /// Encodes short texts without the sandbox. Only for the base model's `model` and `stages`.
    in_process: Option<Arc<Pipeline>>,
    /// It has encoded a sample, and has not exceeded the sandbox's caps on a short text since.
    is_proven: AtomicBool,
    added: TokenIndex,
    /// The added tokens that are special.
    special: TokenIndex,
    /// What the post-processor puts before a text.
    bos: Vec<u32>,
    decoder: Decoder,
    /// In bytes.
    longest_token: usize,
    /// The size of the base model's vocabulary, which the sandbox's limits grow with.
    base_tokens: usize,
}

/// A vocabulary and its merges. Adapters that only add tokens share the base model's.
struct Model {
    digest: Digest,
    /// The `model` of its `tokenizer.json`, for a sandbox process that has not parsed it yet.
    json: String,
    vocabulary: Vocabulary,
}

impl Tokenizer {
    fn new(
        model: Arc<Model>,
        stages: Stages,
        bos: Vec<u32>,
        decoder: Decoder,
        base_tokens: usize,
    ) -> Self {
        let special = stages.added.iter().filter(|(_, token)| token.special);
        let texts = model.vocabulary.tokens().iter().map(|(_, text)| text);
        let texts = texts.chain(stages.added.values().map(|token| &token.content));
        Self {
            longest_token: texts.map(String::len).max().unwrap_or(1),
            digest: digest(&(model.digest, &stages)),
            added: TokenIndex::new(stages.added.iter()),
            special: TokenIndex::new(special),
            model,
            stages,
            in_process: None,
            is_proven: false.into(),
            bos,
            decoder,
            base_tokens,
        }
    }

    /// The sandbox's caps for all the texts of one request, to a model with this context length:
    /// enough to load a tokeniser as large as the base model's, and to fill the context with it.
    pub(crate) fn limits(&self, context: usize) -> Limits {
        // Unoptimised, the library is about this much slower.
        let slowness = if cfg!(debug_assertions) { 10 } else { 1 };
        let tokens = self.base_tokens;
        Limits {
            time: Duration::from_micros(1_500_000 + 8 * (tokens + context) as u64) * slowness,
            memory: (128 << 20) + 1536 * tokens + 1024 * context,
            kept_memory: (32 << 20) + 1024 * tokens,
        }
    }

    /// What was escaped never becomes a special token.
    pub(crate) fn encode(
        &self,
        text: &str,
        escapes: &Escapes,
        limits: &mut Limits,
    ) -> Result<Vec<u32>, ChatError> {
        Ok(self.tokenize(text, escapes, false, limits)?.ids)
    }

    /// Each token's id, and its range of characters. An added BOS has an empty range.
    pub(crate) fn spans(
        &self,
        text: &str,
        with_bos: bool,
        limits: &mut Limits,
    ) -> Result<Vec<(u32, Range<usize>)>, ChatError> {
        let Tokens { ids, spans } = self.tokenize(text, &Escapes::default(), true, limits)?;
        let bos = self.missing_bos(&ids).iter().filter(|_| with_bos);
        let bos = bos.map(|&id| (id, 0..0));
        Ok(bos.chain(ids.into_iter().zip(spans)).collect())
    }

    fn tokenize(
        &self,
        text: &str,
        escapes: &Escapes,
        with_spans: bool,
        limits: &mut Limits,
    ) -> Result<Tokens, ChatError> {
        let tokens = match &self.in_process {
            Some(pipeline) if text.len() <= SHORT_TEXT_BYTES => {
                pipeline.tokenize(text, escapes, with_spans)
            }
            _ => self.tokenize_in_sandbox(text, escapes, with_spans, limits)?,
        };
        tokens.map_err(|cause| ErrorKind::Tokenize(cause).into())
    }

    /// Adds what this tokeniser puts before a text, but never a second BOS.
    pub(crate) fn with_bos(&self, ids: &[u32]) -> Vec<u32> {
        [self.missing_bos(ids), ids].concat()
    }

    fn missing_bos(&self, ids: &[u32]) -> &[u32] {
        match ids.starts_with(&self.bos) {
            true => &[],
            false => &self.bos,
        }
    }

    pub(crate) fn id(&self, token: &str) -> Option<u32> {
        (self.added.id(token)).or_else(|| self.model.vocabulary.id(token))
    }

    pub(crate) fn name(&self, id: u32) -> Option<&str> {
        self.added_text(id).or(self.model.vocabulary.text(id))
    }

    pub(crate) fn added_text(&self, id: u32) -> Option<&str> {
        Some(&self.stages.added.get(&id)?.content)
    }

    pub(crate) fn special_text(&self, id: u32) -> Option<&str> {
        let token = self.stages.added.get(&id).filter(|token| token.special);
        token.map(|token| token.content.as_str())
    }

    /// The added tokens that `text` starts with, shortest first, except those that are white space.
    pub(crate) fn added_tokens_at(&self, text: &str) -> impl Iterator<Item = (&str, u32)> {
        let prefixes = self.added.prefixes(text);
        prefixes
            .filter(|(length, (token, _))| token.len() == *length && !token.trim().is_empty())
            .map(|(_, (token, id))| (token.as_str(), *id))
    }

    /// A lower bound on the tokens in `text`, found without tokenising it.
    pub(crate) fn fewest_tokens(&self, text: &str) -> usize {
        text.len() / self.longest_token.max(1)
    }

    /// Tokens with no row in an embedding matrix of `vocab_size`. Of the model's own, only the last
    /// counts.
    pub(crate) fn tokens_beyond(&self, vocab_size: usize) -> impl Iterator<Item = (u32, &str)> {
        let added = (self.stages.added.iter()).map(|(&id, token)| (id, token.content.as_str()));
        let last = self.model.vocabulary.tokens().last();
        let tokens = added.chain(last.map(|(id, text)| (*id, text.as_str())));
        tokens.filter(move |&(id, _)| id as usize >= vocab_size)
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}
