//! A `tokenizer.json`, run through the stages of the `tokenizers` library.
//!
//! The stages are held apart, not as the library's own `Tokenizer`, so that special tokens in a
//! message can stay text and adapters can share one vocabulary. Truncation and padding are training
//! settings, and are never read.

mod compare;
mod decode;
mod disguise;
mod growth;
mod spans;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::Deserialize;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    AddedToken, AddedVocabulary, Encoding, Model, ModelWrapper, NormalizerWrapper,
    OffsetReferential, OffsetType, PostProcessor, PostProcessorWrapper, PreTokenizedString,
    PreTokenizer, PreTokenizerWrapper, Token,
};

pub(super) use decode::Detokenizer;
use decode::Spelling;
pub(super) use disguise::Disguise;
pub(super) use growth::MAX_GROWTH;
use growth::growth;

use super::TurnsError;
use super::folder::{ADDED_TOKENS, TOKENIZER, TOKENIZER_CONFIG};
use super::listed_tokens::ListedTokens;

#[derive(Clone)]
pub(super) struct Tokenizer {
    model: Arc<ModelWrapper>,
    added: AddedVocabulary,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    /// What the post-processor puts before and after a text: a BOS, usually, and nothing.
    frame: (Vec<u32>, Vec<u32>),
    spelling: Spelling,
    /// Sorted.
    special: Vec<String>,
    pub growth: usize,
    longest_token: usize,
    /// The largest of the model's own, without the added tokens.
    last_id: Option<u32>,
}

#[derive(Deserialize)]
struct File<M> {
    model: M,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    #[serde(default)]
    decoder: serde_json::Value,
}

impl Tokenizer {
    pub(super) fn parse(json: &str, max_growth: usize) -> Result<Self, TurnsError> {
        let parse = || match serde_json::from_str::<File<BPE>>(json) {
            // Naming the usual model parses it directly; the general one is buffered twice over.
            Ok(file) => Self::build(file, tidy, max_growth),
            Err(_) => Self::build(serde_json::from_str(json)?, |model| model, max_growth),
        };
        without_panic(parse).map_err(|cause| TurnsError::new(format!("{TOKENIZER}: {cause}")))
    }

    fn build<M>(
        file: File<M>,
        wrap: fn(M) -> ModelWrapper,
        max_growth: usize,
    ) -> tokenizers::Result<Self> {
        let growth = growth(&serde_json::to_value(&file.normalizer)?)
            .saturating_mul(growth(&serde_json::to_value(&file.pre_tokenizer)?));
        if growth > max_growth {
            return Err(format!(
                "its `normalizer` and `pre_tokenizer` could make a text {growth} times as long, \
                 and the limit is {max_growth}; keep those of the base model"
            )
            .into());
        }
        let model = wrap(file.model);
        let frame = match file.post_processor {
            Some(processor) => frame_of(&processor)?,
            None => Default::default(),
        };
        let vocabulary = model.get_vocab();
        let mut tokenizer = Self {
            longest_token: vocabulary.keys().map(String::len).max().unwrap_or(1),
            last_id: vocabulary.into_values().max(),
            model: Arc::new(model),
            added: AddedVocabulary::new(),
            normalizer: file.normalizer,
            pre_tokenizer: file.pre_tokenizer,
            frame,
            spelling: Spelling::of(&file.decoder)?,
            special: Vec::new(),
            growth,
        };
        tokenizer.add(file.added_tokens)?;
        Ok(tokenizer)
    }

    fn add(&mut self, tokens: Vec<AddedToken>) -> tokenizers::Result<()> {
        self.added
            .add_tokens(tokens, &*self.model, self.normalizer.as_ref())?;
        let tokens = self.added.get_added_tokens_decoder().values();
        let lengths = tokens.clone().map(|token| token.content.len());
        self.longest_token = lengths.fold(self.longest_token, usize::max);
        self.special = tokens
            .filter(|token| token.special)
            .map(|token| token.content.clone())
            .collect();
        self.special.sort();
        Ok(())
    }

    /// Adds those of `listed` that are not added tokens yet, as transformers does.
    pub(super) fn with_listed(mut self, listed: &ListedTokens) -> Result<Self, TurnsError> {
        let missing = listed
            .values()
            .filter(|token| !self.added.get_vocab().contains_key(&token.content));
        let missing: Vec<_> = missing.cloned().collect();
        if !missing.is_empty() {
            without_panic(|| self.add(missing)).map_err(|cause| {
                TurnsError::new(format!("cannot add the listed tokens: {cause}"))
            })?;
        }
        match listed
            .iter()
            .find(|&(&id, token)| self.id(&token.content) != Some(id))
        {
            Some((id, token)) => Err(TurnsError::new(format!(
                "{TOKENIZER_CONFIG} or {ADDED_TOKENS} gives {:?} the id {id}, which does not fit \
                 the tokeniser; add the {TOKENIZER} that training used",
                token.content
            ))),
            None => Ok(self),
        }
    }

    /// The library's ids for `text` with the disguise taken off, except that what was disguised is
    /// never a special token.
    pub(super) fn encode(&self, text: &str, disguise: &Disguise) -> Result<Vec<u32>, TurnsError> {
        self.tokenize(text, disguise, |pieces| {
            let pieces = pieces.get_splits(OffsetReferential::Normalized, OffsetType::None);
            let tokens = pieces
                .iter()
                .flat_map(|(_, _, tokens)| tokens.iter().flatten());
            Ok(tokens.map(|token| token.id).collect())
        })
    }

    /// Runs every stage on `text`, and then `read` on the pieces.
    fn tokenize<T>(
        &self,
        text: &str,
        disguise: &Disguise,
        read: impl FnOnce(PreTokenizedString) -> tokenizers::Result<T>,
    ) -> Result<T, TurnsError> {
        let stages = || {
            let mut pieces = self
                .added
                .extract_and_normalize(self.normalizer.as_ref(), text);
            if disguise.is_used() {
                pieces.normalize(|piece| {
                    piece.map(|letter| disguise.reveal(letter));
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = &self.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| self.model.tokenize(piece.get()))?;
            read(pieces)
        };
        without_panic(stages)
            .map_err(|cause| TurnsError::new(format!("the text cannot be tokenised: {cause}")))
    }

    /// Adds the tokens that this tokeniser puts around a text, but never a second BOS.
    pub(super) fn framed(&self, ids: &[u32]) -> Vec<u32> {
        let (before, after) = &self.frame;
        let before = if ids.starts_with(before) {
            &[]
        } else {
            &before[..]
        };
        [before, ids, after].concat()
    }

    pub(super) fn id(&self, token: &str) -> Option<u32> {
        self.added.token_to_id(token, &*self.model)
    }

    pub(super) fn name(&self, id: u32) -> Option<String> {
        self.added_text(id)
            .map(str::to_owned)
            .or_else(|| self.model.id_to_token(id))
    }

    fn added_token(&self, id: u32) -> Option<&AddedToken> {
        self.added.get_added_tokens_decoder().get(&id)
    }

    pub(super) fn added_text(&self, id: u32) -> Option<&str> {
        self.added_token(id).map(|token| token.content.as_str())
    }

    pub(super) fn special_text(&self, id: u32) -> Option<&str> {
        let token = self.added_token(id).filter(|token| token.special);
        token.map(|token| token.content.as_str())
    }

    /// Special and added tokens, other than those that are white space.
    pub(super) fn markers(&self) -> impl Iterator<Item = (&str, u32)> {
        let added = self.added.get_vocab().iter();
        added
            .map(|(text, &id)| (text.as_str(), id))
            .filter(|(text, _)| !text.trim().is_empty())
    }

    /// No token stands for more bytes of text than this.
    pub(super) fn longest_token(&self) -> usize {
        self.longest_token
    }

    /// Tokens with no row in an embedding matrix of `vocab_size`: each added one, and the model's last.
    pub(super) fn tokens_beyond(&self, vocab_size: usize) -> impl Iterator<Item = (u32, String)> {
        let last = self
            .last_id
            .and_then(|id| Some((id, self.model.id_to_token(id)?)));
        let added = self
            .added
            .get_vocab()
            .iter()
            .map(|(text, &id)| (id, text.clone()));
        added
            .chain(last)
            .filter(move |&(id, _)| id as usize >= vocab_size)
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Tokenizer");
        fields
            .field("last_id", &self.last_id)
            .finish_non_exhaustive()
    }
}

/// The library panics on some malformed files, as it reads them or as it first uses them.
fn without_panic<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("the tokeniser is malformed; save it again".into()))
}

/// Removes what only training uses, and what libraries write in two ways.
fn tidy(mut model: BPE) -> ModelWrapper {
    model.dropout = None;
    model
        .continuing_subword_prefix
        .take_if(|text| text.is_empty());
    model.end_of_word_suffix.take_if(|text| text.is_empty());
    model.into()
}

fn frame_of(processor: &PostProcessorWrapper) -> tokenizers::Result<(Vec<u32>, Vec<u32>)> {
    const TEXT: u32 = u32::MAX;
    let text = Encoding::from_tokens(vec![Token::new(TEXT, "a".into(), (0, 1))], 0);
    let framed = processor.process(text, None, true)?;
    match framed.get_ids().split(|&id| id == TEXT).collect::<Vec<_>>()[..] {
        [before, after] => Ok((before.to_vec(), after.to_vec())),
        _ => Err("its `post_processor` drops or repeats the text".into()),
    }
}
