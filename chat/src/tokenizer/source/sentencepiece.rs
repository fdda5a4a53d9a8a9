//! Converts a SentencePiece `tokenizer.model` of the BPE kind.
//!
//! transformers has two ways. A class such as Llama's takes only the pieces, and builds its own
//! stages. With no such class, as for Mistral and Phi-3, the stages follow the file's settings.

use std::cmp::Reverse;
use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::protobuf::Message;
use super::{CONVERT, TokenizerSource, all_merges, bpe_model, set_default};
use crate::folder::{Folder, Object};
use crate::tokenizer::TokenizerClass;
use crate::tokenizer::added_tokens::ListedTokens;
use crate::tokenizer::class::{metaspace, pieces_decoder, sequence, words};

/// The fields' numbers in `sentencepiece_model.proto`.
mod field {
    pub(super) const PIECES: u64 = 1;
    pub(super) const TRAINER: u64 = 2;
    pub(super) const NORMALIZER: u64 = 3;
    // Of a piece.
    pub(super) const TEXT: u64 = 1;
    pub(super) const SCORE: u64 = 2;
    pub(super) const KIND: u64 = 3;
    // Of the trainer.
    pub(super) const MODEL_TYPE: u64 = 3;
    pub(super) const BYTE_FALLBACK: u64 = 35;
    /// Each token's id, and its text.
    pub(super) const UNK: [u64; 2] = [40, 45];
    pub(super) const BOS: [u64; 2] = [41, 46];
    pub(super) const EOS: [u64; 2] = [42, 47];
    // Of the normalizer.
    pub(super) const CHARSMAP: u64 = 2;
    pub(super) const ADD_DUMMY_PREFIX: u64 = 3;
    pub(super) const REMOVE_EXTRA_WHITESPACES: u64 = 4;
    pub(super) const ESCAPE_WHITESPACES: u64 = 5;
}

/// A model type.
const BPE: i64 = 2;
// The kinds of piece.
const NORMAL: i64 = 1;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

struct Piece {
    text: String,
    score: f32,
    kind: i64,
}

struct Model<'a> {
    pieces: Vec<Piece>,
    trainer: Message<'a>,
    normalizer: Message<'a>,
}

pub(super) fn convert(
    bytes: &[u8],
    folder: &mut Folder<'_>,
    source: &mut TokenizerSource,
) -> Result<Value, String> {
    let mut model = Model::parse(bytes)
        .ok_or("it is neither a SentencePiece nor a tiktoken file; copy or download it again")?;
    if model.trainer.integer(field::MODEL_TYPE) != Some(BPE) {
        return Err(format!(
            "of SentencePiece's models, only BPE is read; {CONVERT}"
        ));
    }
    let class = TokenizerClass::of(folder, "");
    let has_own_stages = class.is_some_and(|class| class != TokenizerClass::Generic);
    if !lists_extra_tokens(&folder.tokenizer_config) {
        let is_added = |piece: &&Piece| {
            piece.kind == CONTROL || (piece.kind == USER_DEFINED && has_own_stages)
        };
        let added = model.pieces.iter().filter(is_added);
        let added =
            added.map(|it| AddedToken::from(&it.text, it.kind == CONTROL).normalized(false));
        source.extra_tokens = Some(added.collect());
    }
    if has_own_stages {
        let merges = all_merges(model.texts().map(String::as_str).enumerate());
        return Ok(Value::from_iter([(
            "model",
            bpe_model(model.texts(), &merges),
        )]));
    }

    model.rename(&source.listed);
    if model.adds_prefix() {
        (source.listed.values_mut()).for_each(|token| token.normalized = false);
    }
    for (name, [id, text], usual) in [
        ("unk_token", field::UNK, "<unk>"),
        ("bos_token", field::BOS, "<s>"),
        ("eos_token", field::EOS, "</s>"),
    ] {
        if model.trainer.integer(id).is_none_or(|id| id >= 0) {
            set_default(folder, name, model.trainer.text(text).unwrap_or(usual));
        }
    }
    let is_legacy = (folder.tokenizer_config.get("legacy")).is_none_or(|flag| flag == true);
    Ok(Value::from_iter([
        ("model", model.bpe()),
        ("normalizer", model.normalizer(is_legacy)),
        ("pre_tokenizer", model.pre_tokenizer(is_legacy)),
        ("decoder", pieces_decoder(model.adds_prefix())),
    ]))
}

/// Whether the settings have a list of further special tokens, even an empty one.
fn lists_extra_tokens(settings: &Object) -> bool {
    match settings.get("extra_special_tokens") {
        Some(Value::Object(by_name)) if !by_name.is_empty() => false,
        Some(Value::Object(_)) | None => settings.contains_key("additional_special_tokens"),
        Some(_) => true,
    }
}

impl<'a> Model<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let model = Message::parse(bytes)?;
        let pieces = model.repeated(field::PIECES).map(|piece| {
            let piece = Message::parse(piece)?;
            Some(Piece {
                text: piece.text(field::TEXT)?.into(),
                score: piece.float(field::SCORE),
                kind: piece.integer(field::KIND).unwrap_or(NORMAL),
            })
        });
        // The settings follow the pieces, so a file that is cut off lacks them.
        let settings = |number| Message::parse(model.repeated(number).last()?);
        Some(Self {
            pieces: pieces.collect::<Option<_>>()?,
            trainer: settings(field::TRAINER)?,
            normalizer: settings(field::NORMALIZER)?,
        })
    }

    fn texts(&self) -> impl Iterator<Item = &String> + Clone {
        self.pieces.iter().map(|piece| &piece.text)
    }

    fn of_kind(&self, kind: i64) -> impl Iterator<Item = (usize, &str)> + Clone {
        let pieces = self.pieces.iter().enumerate();
        let pieces = pieces.filter(move |(_, piece)| piece.kind == kind);
        pieces.map(|(id, piece)| (id, piece.text.as_str()))
    }

    fn adds_prefix(&self) -> bool {
        self.normalizer.flag(field::ADD_DUMMY_PREFIX, true)
    }

    /// A fine-tune may have given a spare piece a new text, unless another piece keeps that text.
    fn rename(&mut self, listed: &ListedTokens) {
        let kept = (0..)
            .zip(self.texts())
            .filter(|(id, _)| !listed.contains_key(id));
        let kept: HashSet<_> = kept.map(|(_, text)| text.clone()).collect();
        for (id, piece) in (0..).zip(&mut self.pieces) {
            if let Some(token) = listed.get(&id).filter(|it| !kept.contains(&it.content)) {
                piece.text = token.content.clone();
            }
        }
    }

    fn bpe(&self) -> Value {
        let mut merges = all_merges(self.of_kind(NORMAL));
        // Adding zero makes one of the two zeros, which `total_cmp` tells apart.
        let score = |id: usize| self.pieces[id].score + 0.0;
        merges.sort_by(|a, b| score(b.id).total_cmp(&score(a.id)));
        let mut model = bpe_model(self.texts(), &merges);
        model["unk_token"] = self.trainer.text(field::UNK[1]).unwrap_or("<unk>").into();
        model["fuse_unk"] = true.into();
        model["byte_fallback"] = self.trainer.flag(field::BYTE_FALLBACK, false).into();
        model["ignore_merges"] = self.of_kind(USER_DEFINED).next().is_some().into();
        model
    }

    fn normalizer(&self, is_legacy: bool) -> Value {
        let replace = |regex, content| json!({"type": "Replace", "pattern": {"Regex": regex}, "content": content});
        let mut steps = Vec::new();
        if let charsmap @ [_, ..] = self.normalizer.bytes(field::CHARSMAP) {
            let charsmap = BASE64_STANDARD.encode(charsmap);
            steps.push(json!({"type": "Precompiled", "precompiled_charsmap": charsmap}));
        }
        if self.normalizer.flag(field::REMOVE_EXTRA_WHITESPACES, true) {
            steps.extend([replace(r"\A +| +\z", ""), replace(" {2,}", " ")]);
        }
        if self.normalizer.flag(field::ESCAPE_WHITESPACES, true) {
            steps.push(json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}));
        }
        // The pre-tokeniser adds no prefix to a text that begins with a space. SentencePiece does.
        if self.adds_prefix() && is_legacy {
            steps.push(replace(r"\A▁", "▁▁"));
        }
        json!({"type": "Sequence", "normalizers": steps})
    }

    fn pre_tokenizer(&self, is_legacy: bool) -> Value {
        let mut steps = Vec::new();
        if self.adds_prefix() {
            steps.push(metaspace(if is_legacy { "always" } else { "first" }));
        }
        let mut whole = Vec::from_iter(self.of_kind(USER_DEFINED).map(|(_, text)| text));
        whole.sort_by_key(|text| Reverse(text.len()));
        if !whole.is_empty() {
            let whole = Vec::from_iter(whole.into_iter().map(fancy_regex::escape));
            steps.push(words(&whole.join("|")));
        }
        sequence(&steps)
    }
}
