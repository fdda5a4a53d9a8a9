//! The added tokens that a folder lists or names outside `tokenizer.json`.

use std::collections::{BTreeMap, HashSet};

use loraloom_engine::read_json;
use serde_json::Value;
use tokenizers::AddedToken;

use super::TokenizerClass;
use crate::ChatError;
use crate::folder::{ADDED_TOKENS, Folder, Object, TOKENIZER_CONFIG, token_text};

/// The tokens that a folder lists with their ids.
pub(super) type ListedTokens = BTreeMap<u32, AddedToken>;

pub(super) fn read_listed_tokens(folder: &Folder<'_>) -> Result<ListedTokens, ChatError> {
    let config = &folder.tokenizer_config;
    if let Some(Value::Object(table)) = config.get("added_tokens_decoder") {
        return (table.iter().map(|(id, token)| from_table(id, token))).collect();
    }
    // Before that table existed, one file gave the ids and others said which tokens were special.
    let ids: BTreeMap<String, u32> = read_json(folder.path, ADDED_TOKENS)?.unwrap_or_default();
    let named = (folder.special_tokens_map.iter().chain(config))
        .filter(|(name, _)| name.ends_with("_token") || name.ends_with("special_tokens"));
    let tokens = named.flat_map(|(_, value)| match value {
        Value::Array(tokens) => tokens.as_slice(),
        token => std::slice::from_ref(token),
    });
    let special: HashSet<_> = tokens.filter_map(token_text).collect();
    let token = |text: &String| AddedToken::from(text, special.contains(text.as_str()));
    Ok(ids.iter().map(|(text, &id)| (id, token(text))).collect())
}

fn from_table(id: &str, token: &Value) -> Result<(u32, AddedToken), ChatError> {
    match (id.parse(), added_token(token, token["special"] == true)) {
        (Ok(id), Some(token)) => Ok((id, token)),
        _ => Err(ChatError::invalid_file(format!(
            "{TOKENIZER_CONFIG}: `added_tokens_decoder` must map each id to a token with a `content`"
        ))),
    }
}

/// `token` is its text, or an object with its text and flags.
fn added_token(token: &Value, special: bool) -> Option<AddedToken> {
    let flag = |name| token[name] == true;
    let plain = AddedToken::from(token_text(token)?, special);
    let normalized = token["normalized"].as_bool().unwrap_or(plain.normalized);
    let token = plain
        .lstrip(flag("lstrip"))
        .rstrip(flag("rstrip"))
        .single_word(flag("single_word"));
    Some(token.normalized(normalized))
}

/// The special tokens that transformers adds to a tokeniser that lacks them, in its order.
pub(super) struct NamedTokens {
    /// `bos_token` and the like.
    pub by_name: Vec<(String, AddedToken)>,
    pub extra: Vec<AddedToken>,
}

/// The names under which a class may have a default token. The last five are Code Llama's.
pub(crate) const TOKEN_NAMES: [&str; 12] = [
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
    "prefix_token",
    "middle_token",
    "suffix_token",
    "eot_token",
    "fill_token",
];

impl NamedTokens {
    pub(super) fn read(folder: &Folder<'_>, class: TokenizerClass) -> Self {
        let defaults = TOKEN_NAMES.map(|name| (name.into(), class.default_token(name).into()));
        let mut settings = Object::from_iter(defaults);
        settings.extend(folder.tokenizer_config.clone());
        if !folder.has_added_tokens_decoder() {
            settings.extend(folder.special_tokens_map.clone());
        }
        let lists = ["extra_special_tokens", "additional_special_tokens"];
        let [extra, additional] = lists.map(|name| settings.get(name).unwrap_or(&Value::Null));
        let by_name = settings.iter().filter(|(name, _)| name.ends_with("_token"));
        let by_name = by_name.chain(extra.as_object().into_iter().flatten());
        let is_unset = |value: &Value| value.as_array().is_none_or(Vec::is_empty);
        let list = if is_unset(extra) { additional } else { extra };
        Self {
            by_name: by_name
                .filter_map(|(name, token)| Some((name.clone(), added_token(token, true)?)))
                .collect(),
            extra: (list.as_array().into_iter().flatten())
                .filter_map(|token| added_token(token, true))
                .collect(),
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let found = self.by_name.iter().find(|(known, _)| known == name);
        found.map(|(_, token)| token.content.as_str())
    }
}
