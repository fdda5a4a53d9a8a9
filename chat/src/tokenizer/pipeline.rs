//! Text into ids, through the stages of the `tokenizers` library.
//!
//! The stages are held apart, not as the library's own `Tokenizer`, so that special tokens in a
//! message can stay text and adapters can share one model. Truncation and padding are training
//! settings, and are never applied.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenizers::models::bpe::BPE;
use tokenizers::{
    AddedToken, AddedVocabulary, Model, ModelWrapper, NormalizerWrapper, OffsetReferential,
    OffsetType, PreTokenizer, PreTokenizerWrapper,
};

use super::Escapes;
use super::vocabulary::Vocabulary;

/// All that decides a text's ids, apart from the model's vocabulary and merges.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stages {
    /// This and the next are kept as JSON text, since parsing compiles a tenant's regexes.
    pub normalizer: String,
    pub pre_tokenizer: String,
    pub bpe: BpeOptions,
    /// By id.
    pub added: BTreeMap<u32, AddedToken>,
    pub split_special_tokens: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BpeOptions {
    pub unk_token: Option<String>,
    pub fuse_unk: bool,
    pub byte_fallback: bool,
    pub ignore_merges: bool,
}

impl Stages {
    /// Numbers tokens as the library does. One that is added again keeps its id and takes the new
    /// flags.
    pub(super) fn add(&mut self, tokens: impl IntoIterator<Item = AddedToken>, own: &Vocabulary) {
        let ids = self.added.iter();
        let ids = ids.map(|(&id, token)| (token.content.clone(), id));
        let mut ids: BTreeMap<_, _> = ids.collect();
        let beyond = ids.keys().filter(|text| own.id(text).is_none());
        let mut next_id = (own.tokens().len() + beyond.count()) as u32;
        for token in tokens.into_iter().filter(|token| !token.content.is_empty()) {
            let id = ids.entry(token.content.clone()).or_insert_with(|| {
                own.id(&token.content).unwrap_or_else(|| {
                    next_id += 1;
                    next_id - 1
                })
            });
            self.added.insert(*id, token);
        }
    }
}

impl BpeOptions {
    /// Gives `model` these options, and returns those that it had. Other kinds of model have none.
    pub(super) fn swap_into(mut self, model: &mut ModelWrapper) -> Self {
        if let ModelWrapper::BPE(model) = model {
            std::mem::swap(&mut self.unk_token, &mut model.unk_token);
            std::mem::swap(&mut self.fuse_unk, &mut model.fuse_unk);
            std::mem::swap(&mut self.byte_fallback, &mut model.byte_fallback);
            std::mem::swap(&mut self.ignore_merges, &mut model.ignore_merges);
        }
        self
    }
}

/// Parses the `model` of a `tokenizer.json`.
pub(super) fn parse_model(json: &str) -> tokenizers::Result<ModelWrapper> {
    // `BPE` is the usual model, and parses directly. `ModelWrapper` buffers the JSON twice.
    let Ok(mut model) = serde_json::from_str::<BPE>(json) else {
        return Ok(serde_json::from_str(json)?);
    };
    // Dropout is for training alone. An empty affix is saved either as null or as "".
    model.dropout = None;
    (model.continuing_subword_prefix).take_if(|text| text.is_empty());
    model.end_of_word_suffix.take_if(|text| text.is_empty());
    Ok(model.into())
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub ids: Vec<u32>,
    /// Each token's characters, where they were asked for.
    pub spans: Vec<Range<usize>>,
}

pub(super) struct Pipeline {
    model: Arc<ModelWrapper>,
    added: AddedVocabulary,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl Pipeline {
    /// `model` already has the stages' BPE options.
    pub(super) fn new(model: Arc<ModelWrapper>, stages: &Stages) -> Result<Self, String> {
        without_panic(|| {
            let normalizer: Option<NormalizerWrapper> = serde_json::from_str(&stages.normalizer)?;
            let mut added = AddedVocabulary::new();
            added.add_tokens(stages.added.values().cloned(), &*model, normalizer.as_ref())?;
            added.set_encode_special_tokens(stages.split_special_tokens);
            Ok(Self {
                model,
                added,
                normalizer,
                pre_tokenizer: serde_json::from_str(&stages.pre_tokenizer)?,
            })
        })
    }

    /// The library's ids for `text` with its escapes undone, except that what was escaped never
    /// becomes a special token.
    pub(super) fn tokenize(
        &self,
        text: &str,
        escapes: &Escapes,
        with_spans: bool,
    ) -> Result<Tokens, String> {
        without_panic(|| {
            let mut pieces = (self.added).extract_and_normalize(self.normalizer.as_ref(), text);
            if !escapes.is_empty() {
                pieces.normalize(|piece| {
                    piece.map(|ch| escapes.unescape(ch));
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = &self.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut pieces)?;
            }
            let mut found = Tokens::default();
            if with_spans {
                pieces.tokenize(|piece| self.model.tokenize(piece.get()))?;
                let encoding = pieces.into_encoding(None, 0, OffsetType::Char)?;
                found.ids = encoding.get_ids().to_vec();
                let offsets = encoding.get_offsets().iter();
                found.spans = offsets.map(|&(from, to)| from..to).collect();
                return Ok(found);
            }
            for (piece, _, added) in
                pieces.get_splits(OffsetReferential::Normalized, OffsetType::None)
            {
                let tokens = match added {
                    Some(tokens) => tokens,
                    None => &self.model.tokenize(piece)?,
                };
                found.ids.extend(tokens.iter().map(|token| token.id));
            }
            Ok(found)
        })
    }
}

/// The library panics on some malformed files, as it reads them or as it first uses them.
pub(super) fn without_panic<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(loraloom_engine::excerpt),
        Err(_) => Err("the tokeniser is malformed; save it again".into()),
    }
}
