//! The files that this crate reads from a model's or an adapter's folder.

use std::path::Path;

use loraloom_engine::{FileError, read_json};
use serde_json::{Map, Value};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";
pub(crate) const TEMPLATE_JINJA: &str = "chat_template.jinja";
pub(crate) const TEMPLATE_JSON: &str = "chat_template.json";
pub(crate) const PROCESSOR_CONFIG: &str = "processor_config.json";
pub(crate) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// The files that make up a chat processor, as paths from their folder. Only the base model's
/// `config.json` must exist, and its `tokenizer.json` unless another file holds its tokeniser.
pub const CHAT_FILES: [&str; 9] = [
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS_MAP,
    ADDED_TOKENS,
    TEMPLATE_JINJA,
    TEMPLATE_JSON,
    TOOL_TEMPLATE,
];

/// [`CHAT_FILES`] for the base model whose `config.json` is in `folder`. A wrapper may keep its
/// template with the settings of its image processor.
pub fn base_chat_files(folder: &Path) -> Vec<&'static str> {
    let is_wrapper = read_object(folder, CONFIG).is_ok_and(|config| is_wrapper(&config));
    let processor = is_wrapper.then_some(PROCESSOR_CONFIG);
    CHAT_FILES.into_iter().chain(processor).collect()
}

fn is_wrapper(config: &Object) -> bool {
    config.contains_key("vision_config") || config.contains_key("text_config")
}

/// The largest tokeniser or template.
const MAX_MIB: u64 = 64;

pub(crate) type Object = Map<String, Value>;

/// A folder, with the JSON files that have several readers already parsed. A missing one is empty.
pub(crate) struct Folder<'a> {
    pub path: &'a Path,
    pub tokenizer_config: Object,
    pub special_tokens_map: Object,
    pub config: Object,
}

impl<'a> Folder<'a> {
    pub(crate) fn open(path: &'a Path) -> Result<Self, FileError> {
        Ok(Self {
            path,
            tokenizer_config: read_object(path, TOKENIZER_CONFIG)?,
            special_tokens_map: read_object(path, SPECIAL_TOKENS_MAP)?,
            config: read_object(path, CONFIG)?,
        })
    }

    /// Empty unless the model is a wrapper.
    pub(crate) fn processor_config(&self) -> Result<Object, FileError> {
        match is_wrapper(&self.config) {
            true => read_object(self.path, PROCESSOR_CONFIG),
            false => Ok(Object::new()),
        }
    }

    /// Whether `tokenizer_config.json` lists the added tokens. Older releases of transformers saved
    /// them in `added_tokens.json` and `special_tokens_map.json`.
    pub(crate) fn has_added_tokens_decoder(&self) -> bool {
        self.tokenizer_config.contains_key("added_tokens_decoder")
    }
}

pub(crate) fn read_object(folder: &Path, file: &str) -> Result<Object, FileError> {
    read_json(folder, file).map(Option::unwrap_or_default)
}

pub(crate) fn read_text(folder: &Path, file: &str) -> Result<Option<String>, FileError> {
    loraloom_engine::read_text(folder, file, MAX_MIB)
}

pub(crate) fn read_bytes(folder: &Path, file: &str) -> Result<Option<Vec<u8>>, FileError> {
    loraloom_engine::read_bytes(folder, file, MAX_MIB)
}

/// These files give a token as its text, or as an object with a `content`.
pub(crate) fn token_text(token: &Value) -> Option<&str> {
    let text = token.get("content").unwrap_or(token).as_str();
    text.filter(|text| !text.is_empty())
}
