//! Converts tiktoken's files and Mistral's `tekken.json`. Both rank sequences of bytes, and the
//! lowest rank merges first.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use loraloom_engine::{not_json, type_fault};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{all_merges, bpe_model, set_default};
use crate::folder::Folder;
use crate::tokenizer::TokenizerClass;
use crate::tokenizer::added_tokens::{ListedTokens, NamedTokens};
use crate::tokenizer::class::{byte_level, remote_code, sequence, words};
use crate::tokenizer::decode::byte_level_characters;

/// A tiktoken file does not say how text is split into words. transformers takes Llama 3's way.
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// That of Kimi's own tokeniser class.
const KIMI_WORDS: &str = r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const UNKNOWN_WORDS: &str = "only the model's own Python code knows how to split text for it; if \
    you trust that code, make a tokenizer.json by running this in the model's folder: python -c \
    \"import tiktoken, transformers; from transformers.convert_slow_tokenizer import \
    TikTokenConverter as C; t = transformers.AutoTokenizer.from_pretrained('.', \
    trust_remote_code=True); e = next(v for v in vars(t).values() if isinstance(v, \
    tiktoken.Encoding)); C(t.vocab_file, e._pat_str, \
    extra_special_tokens=sorted(e._special_tokens, \
    key=e._special_tokens.get)).converted().save('tokenizer.json')\"";

/// Those of a `tekken.json` from before such files listed them.
const FIRST_TEKKEN_SPECIALS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] \
    [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] \
    [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]";

/// Ids that no file names get a placeholder each, so a number in a file must not ask for too many.
const MAX_SPECIAL_TOKENS: usize = 1 << 16;

#[derive(Deserialize)]
struct Tekken {
    config: TekkenConfig,
    vocab: Vec<TekkenToken>,
    special_tokens: Option<Vec<TekkenSpecial>>,
}

#[derive(Deserialize)]
struct TekkenConfig {
    pattern: String,
    /// With the special tokens. The file may have more tokens than the model uses.
    default_vocab_size: Option<usize>,
    default_num_special_tokens: Option<usize>,
}

#[derive(Deserialize)]
struct TekkenToken {
    token_bytes: String,
}

#[derive(Deserialize)]
struct TekkenSpecial {
    rank: usize,
    token_str: String,
}

pub(super) fn from_tekken(bytes: &[u8], folder: &mut Folder<'_>) -> Result<Value, String> {
    let file: Tekken = serde_json::from_slice(bytes).map_err(|cause| match cause.is_data() {
        true => type_fault(cause),
        false => not_json(&cause),
    })?;
    let mut specials: Vec<String> = match file.special_tokens {
        Some(mut listed) => {
            listed.sort_by_key(|token| token.rank);
            if listed
                .iter()
                .enumerate()
                .any(|(id, token)| token.rank != id)
            {
                return Err("the ranks of `special_tokens` must count up from 0".into());
            }
            listed.into_iter().map(|token| token.token_str).collect()
        }
        None => FIRST_TEKKEN_SPECIALS.split(' ').map(String::from).collect(),
    };
    let count = (file.config.default_num_special_tokens).unwrap_or(specials.len());
    check_special_count(count)?;
    specials.extend((specials.len()..count).map(|id| format!("<SPECIAL_{id}>")));
    let size = file.config.default_vocab_size.unwrap_or(usize::MAX);
    let used = file.vocab.iter().take(size.saturating_sub(count));
    let tokens = spell(used.map(|token| token.token_bytes.as_str()))?;

    // Mistral's own library knows these, so a folder often has no file that names them.
    for (name, text) in [("bos_token", "<s>"), ("eos_token", "</s>")] {
        set_default(folder, name, text);
    }
    set_default(folder, "add_bos_token", true);
    Ok(tokenizer(
        &specials,
        &tokens,
        &specials,
        &file.config.pattern,
    ))
}

/// Each of its lines begins with base64. A SentencePiece file begins with the byte of a line break.
pub(super) fn is_tiktoken(bytes: &[u8]) -> bool {
    let mut words = bytes.split(|&byte| byte == b' ');
    words
        .next()
        .is_some_and(|first| !first.is_empty() && BASE64_STANDARD.decode(first).is_ok())
}

pub(super) fn from_tiktoken(
    bytes: &[u8],
    folder: &Folder<'_>,
    listed: &ListedTokens,
) -> Result<Value, String> {
    let pattern = match remote_code(folder) {
        None => LLAMA3_WORDS,
        Some(class) if class.to_string().contains("tokenization_kimi.") => KIMI_WORDS,
        Some(_) => return Err(UNKNOWN_WORDS.into()),
    };
    let (text, mut encoded) = (String::from_utf8_lossy(bytes), Vec::new());
    for line in text.lines().filter(|line| !line.is_empty()) {
        let rank = encoded.len();
        let token = line.strip_suffix(&format!(" {rank}")).ok_or_else(|| {
            format!("it has no token of rank {rank} in its place; copy or download it again")
        })?;
        encoded.push(token);
    }
    let tokens = spell(encoded.into_iter())?;

    let end = listed.keys().last().map_or(0, |&id| id as usize + 1);
    let ids = tokens.len()..end;
    check_special_count(ids.len())?;
    let mut specials = Vec::from_iter(ids.map(|id| match listed.get(&(id as u32)) {
        Some(token) => token.content.clone(),
        None => format!("<|reserved_token_{id}|>"),
    }));
    let extra = NamedTokens::read(folder, TokenizerClass::Generic).extra;
    specials.extend(extra.into_iter().map(|token| token.content));
    Ok(tokenizer(&[], &tokens, &specials, pattern))
}

fn check_special_count(count: usize) -> Result<(), String> {
    match count <= MAX_SPECIAL_TOKENS {
        true => Ok(()),
        false => Err(format!(
            "it would have {count} special tokens, but the limit is {MAX_SPECIAL_TOKENS}"
        )),
    }
}

/// Tokens in base64, spelled with one printable character for each byte.
fn spell<'a>(tokens: impl Iterator<Item = &'a str>) -> Result<Vec<String>, String> {
    let characters = byte_level_characters();
    let spelled = tokens.enumerate().map(|(rank, token)| {
        let bytes = BASE64_STANDARD.decode(token);
        let bytes = bytes.map_err(|_| format!("its token of rank {rank} is not base64"))?;
        Ok(bytes
            .iter()
            .map(|&byte| characters[usize::from(byte)])
            .collect())
    });
    spelled.collect()
}

/// `reserved` take the first ids, and never merge.
fn tokenizer(reserved: &[String], ranked: &[String], specials: &[String], pattern: &str) -> Value {
    let mut merges = all_merges(ranked.iter().map(String::as_str).enumerate());
    merges.sort_by_key(|merge| (merge.id, merge.part_ids));
    let added = specials
        .iter()
        .map(|text| tokenizers::AddedToken::from(text, true));
    let mut file = json!({
        "added_tokens": Vec::from_iter(added),
        "pre_tokenizer": sequence(&[words(pattern), byte_level(false, false)]),
        "decoder": {"type": "ByteLevel"},
    });
    file["model"] = bpe_model(reserved.iter().chain(ranked), &merges);
    file["model"]["ignore_merges"] = true.into();
    file
}
