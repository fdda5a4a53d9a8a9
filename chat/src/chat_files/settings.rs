//! What a folder's small files say: the template, the special tokens, the stops and the sampling.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::chat_template::TemplateFile;
use crate::folder::{
    CONFIG, Folder, GENERATION_CONFIG, Object, SPECIAL_TOKENS_MAP, TOKENIZER_CONFIG, read_object,
    token_text,
};
use crate::response_template::ResponseTemplate;
use crate::sampling::FileSampling;
use crate::stops::{MAX_STOPS, check_stop_strings};
use crate::tokenizer::{TOKEN_NAMES, Tokenizer, TokenizerClass};
use crate::{ChatError, one_or_many};

#[derive(Debug, Default)]
pub(crate) struct FileSettings {
    pub template: Option<TemplateFile>,
    pub response_template: Option<ResponseTemplate>,
    /// `bos_token` and the like. `None` where a file sets the name to null.
    pub named_tokens: BTreeMap<String, Option<String>>,
    /// Each with the file that lists it.
    pub eos_ids: Vec<(i64, &'static str)>,
    /// The tokeniser's `eos_token`, and the file that names it.
    pub eos_token: Option<(String, &'static str)>,
    pub stop_strings: Vec<String>,
    pub sampling: FileSampling,
    pub warnings: Vec<String>,
}

/// A wrapper's `text_config`, which describes its language model, and then `config` itself.
pub(super) fn model_configs(config: &Object) -> impl Iterator<Item = &Object> {
    let text_config = config.get("text_config").and_then(Value::as_object);
    text_config.into_iter().chain([config])
}

impl FileSettings {
    /// `tokenizer` is the one that applies to this folder. `class` supplies the special tokens that
    /// no file names.
    pub(super) fn read(
        folder: &Folder<'_>,
        tokenizer: &Tokenizer,
        class: Option<TokenizerClass>,
    ) -> Result<Self, ChatError> {
        let generation = read_object(folder.path, GENERATION_CONFIG)?;
        let mut settings = Self::default();
        settings.template = TemplateFile::read(folder, &mut settings.warnings)?;
        let description = folder.tokenizer_config.get("response_template");
        settings.response_template = (description.filter(|json| !json.is_null()))
            .map(|json| ResponseTemplate::read(json, tokenizer, &mut settings.warnings));
        settings.read_eos_ids(&generation, GENERATION_CONFIG)?;
        for config in model_configs(&folder.config) {
            settings.read_eos_ids(config, CONFIG)?;
        }
        settings.read_stop_strings(&generation)?;
        settings.sampling = FileSampling::read(&generation, &mut settings.warnings);

        // The later one wins. transformers prefers the older file only in folders of the older
        // kind.
        let mut sources = [
            (&folder.special_tokens_map, SPECIAL_TOKENS_MAP),
            (&folder.tokenizer_config, TOKENIZER_CONFIG),
        ];
        if !folder.has_added_tokens_decoder() {
            sources.reverse();
        }
        for (object, file) in sources {
            settings.read_named_tokens(object, file);
        }
        settings.add_default_tokens(&folder.config, class, tokenizer);
        Ok(settings)
    }

    fn read_eos_ids(&mut self, object: &Object, file: &'static str) -> Result<(), ChatError> {
        let refuse = |fault| ChatError::invalid_file(format!("{file}: `eos_token_id` {fault}"));
        let ids = match object.get("eos_token_id") {
            None | Some(Value::Null) => return Ok(()),
            Some(Value::Array(ids)) => ids.as_slice(),
            Some(id) => std::slice::from_ref(id),
        };
        if ids.len() > MAX_STOPS {
            let fault = format!("has {} ids, but the limit is {MAX_STOPS}", ids.len());
            return Err(refuse(fault));
        }
        for id in ids {
            let fault = || format!("must be a token id or a list of them, but holds {id}");
            let id = id.as_i64().ok_or_else(|| refuse(fault()))?;
            self.eos_ids.push((id, file));
        }
        Ok(())
    }

    fn read_stop_strings(&mut self, generation: &Object) -> Result<(), ChatError> {
        let refuse = |cause| ChatError::invalid_file(format!("{GENERATION_CONFIG}: {cause}"));
        let strings = one_or_many(generation.get("stop_strings").unwrap_or(&Value::Null));
        let strings = strings.map_err(|cause| refuse(format!("`stop_strings`: {cause}")))?;
        self.stop_strings = strings.unwrap_or_default();
        check_stop_strings("stop_strings", &self.stop_strings)
            .map_err(|cause| refuse(cause.to_string()))
    }

    fn read_named_tokens(&mut self, object: &Object, file: &'static str) {
        let extra = (object.get("extra_special_tokens")).and_then(Value::as_object);
        let named = object.iter().filter(|(name, _)| name.ends_with("_token"));
        for (name, value) in named.chain(extra.into_iter().flatten()) {
            let text = token_text(value).map(str::to_owned);
            // Switches such as `add_bos_token` have the same ending.
            if text.is_none() && !value.is_null() {
                continue;
            }
            if name == "eos_token" {
                self.eos_token = text.clone().map(|text| (text, file));
            }
            self.named_tokens.insert(name.clone(), text);
        }
    }

    /// Takes the tokens that no file names from the class or, with no class, from `config.json`.
    fn add_default_tokens(
        &mut self,
        config: &Object,
        class: Option<TokenizerClass>,
        tokenizer: &Tokenizer,
    ) {
        let from_config = |name| {
            let mut ids = model_configs(config).filter_map(|it| it.get(&format!("{name}_id")));
            tokenizer.added_text(ids.find_map(|id| u32::deserialize(id).ok())?)
        };
        for name in TOKEN_NAMES {
            let text = match class {
                Some(class) => class.default_token(name),
                None if matches!(name, "bos_token" | "eos_token") => from_config(name),
                None => None,
            };
            if let Some(text) = text {
                let named = self.named_tokens.entry(name.into());
                named.or_insert_with(|| Some(text.into()));
            }
        }
    }

    pub(super) fn named_token(&self, name: &str) -> Option<&str> {
        self.named_tokens.get(name)?.as_deref()
    }

    /// Roughly the memory that these take, once they are part of a processor.
    pub(super) fn bytes(&self) -> usize {
        let named = (self.named_tokens.iter())
            .map(|(name, text)| 200 + name.len() + text.as_ref().map_or(0, String::len));
        let texts = self.stop_strings.iter().chain(&self.warnings);
        let texts = texts.chain(self.eos_token.iter().map(|(text, _)| text));
        // Matching a stop string takes a table with a `usize` for each of its bytes.
        let texts: usize = texts.map(|text| 16 * text.len()).chain(named).sum();
        let description = self.response_template.as_ref().map_or(0, |_| 16 << 10);
        texts + description + self.template.as_ref().map_or(0, TemplateFile::bytes)
    }
}
