//! Reads a base model's tokeniser from whichever file holds it. Any other than `tokenizer.json` is
//! converted into one, as transformers converts it.

mod protobuf;
mod ranks;
mod sentencepiece;

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::added_tokens::{ListedTokens, read_listed_tokens};
use crate::ChatError;
use crate::folder::{Folder, TOKENIZER, read_bytes, read_text};

const TEKKEN: &str = "tekken.json";

/// The first of these that a base model has is the one used.
pub const TOKENIZER_FILES: [&str; 4] = [TOKENIZER, TEKKEN, "tokenizer.model", "tiktoken.model"];

const CONVERT: &str = "make a tokenizer.json by running this in the model's folder: python -c \
    \"from transformers import AutoTokenizer as T; T.from_pretrained('.').save_pretrained('.')\"";

pub(crate) struct TokenizerSource {
    pub(super) file: &'static str,
    /// In the form of a `tokenizer.json`.
    pub(super) json: String,
    pub(super) listed: ListedTokens,
    /// Where set, these take the place of the settings' `extra_special_tokens`.
    pub(super) extra_tokens: Option<Vec<AddedToken>>,
}

impl TokenizerSource {
    /// Adds to the folder's `tokenizer_config` the defaults that the file implies.
    pub(crate) fn read(folder: &mut Folder<'_>) -> Result<Self, ChatError> {
        let mut files = TOKENIZER_FILES.into_iter();
        let file = files.find(|file| folder.path.join(file).exists());
        let file = file.ok_or_else(|| {
            let files = TOKENIZER_FILES.join(", ");
            ChatError::invalid_file(format!("the model has none of {files}; {CONVERT}"))
        })?;
        let mut source = Self {
            file,
            json: String::new(),
            listed: read_listed_tokens(folder)?,
            extra_tokens: None,
        };
        if file == TOKENIZER {
            source.json = read_text(folder.path, file)?.unwrap_or_default();
            return Ok(source);
        }
        let bytes = read_bytes(folder.path, file)?.unwrap_or_default();
        // Llama 3 has a tiktoken file under SentencePiece's name.
        let converted = match file {
            TEKKEN => ranks::from_tekken(&bytes, folder),
            _ if ranks::is_tiktoken(&bytes) => ranks::from_tiktoken(&bytes, folder, &source.listed),
            _ => sentencepiece::convert(&bytes, folder, &mut source),
        };
        let in_file = |cause| ChatError::invalid_file(format!("{file}: {cause}"));
        source.json = converted.map_err(in_file)?.to_string();
        Ok(source)
    }

    pub(super) fn is_converted(&self) -> bool {
        self.file != TOKENIZER
    }
}

/// One way to make the token `id` of two others.
struct Merge<'a> {
    id: usize,
    parts: [&'a str; 2],
    part_ids: [usize; 2],
}

/// These files list no merges: any two tokens merge that make up a third. The result is in the order
/// of `tokens`, and for each the shortest left part comes first.
fn all_merges<'a>(tokens: impl Iterator<Item = (usize, &'a str)> + Clone) -> Vec<Merge<'a>> {
    let ids: HashMap<_, _> = tokens.clone().map(|(id, text)| (text, id)).collect();
    let mut merges = Vec::new();
    for (id, text) in tokens {
        merges.extend(text.char_indices().skip(1).filter_map(|(at, _)| {
            let parts = [&text[..at], &text[at..]];
            let part_ids = [*ids.get(parts[0])?, *ids.get(parts[1])?];
            Some(Merge {
                id,
                parts,
                part_ids,
            })
        }));
    }
    merges
}

/// The `model` of a `tokenizer.json`. A token's id is its place in `tokens`.
fn bpe_model<'a>(tokens: impl Iterator<Item = &'a String>, merges: &[Merge<'_>]) -> Value {
    let vocabulary = Value::from_iter(tokens.zip(0u32..));
    let merges = Value::from_iter(merges.iter().map(|merge| &merge.parts[..]));
    let mut model = json!({"type": "BPE"});
    (model["vocab"], model["merges"]) = (vocabulary, merges);
    model
}

fn set_default(folder: &mut Folder<'_>, setting: &str, value: impl Into<Value>) {
    let entry = folder.tokenizer_config.entry(setting);
    entry.or_insert(value.into());
}
