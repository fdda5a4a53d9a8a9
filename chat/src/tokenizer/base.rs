//! The base model's tokeniser, as `AutoTokenizer` loads it from the model's folder.

use std::collections::HashSet;
use std::sync::Arc;

use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::adapter::TokenizerCache;
use super::added_tokens::NamedTokens;
use super::class::{TokenizerClass, fix_mistral_regex};
use super::decode::Decoder;
use super::file::{Digest, TokenizerFile};
use super::pipeline::{Pipeline, Stages, without_panic};
use super::vocabulary::Vocabulary;
use super::{Model, Tokenizer, TokenizerSource};
use crate::ChatError;
use crate::folder::Folder;

#[derive(Debug)]
pub(crate) struct BaseTokenizer {
    pub tokenizer: Arc<Tokenizer>,
    pub class: Option<TokenizerClass>,
    /// Recognises an adapter's `tokenizer.json` that is a copy of the base model's.
    pub(super) file_digest: Digest,
    pub(super) cache: TokenizerCache,
}

impl BaseTokenizer {
    pub(crate) fn load(folder: &Folder<'_>, source: TokenizerSource) -> Result<Self, ChatError> {
        let (json, listed, is_converted) = (&source.json, &source.listed, source.is_converted());
        let settings = &folder.tokenizer_config;
        let in_file = |cause| ChatError::invalid_file(format!("{}: {cause}", source.file));
        let (file, mut parsed) = TokenizerFile::parse(json).map_err(in_file)?;
        let class = match parsed {
            ModelWrapper::BPE(_) => TokenizerClass::of(folder, json),
            _ => None,
        };
        let chosen = class.unwrap_or(TokenizerClass::Generic);
        let mut named = NamedTokens::read(folder, chosen);
        named.extra = source.extra_tokens.unwrap_or(named.extra);
        let model = Model {
            digest: file.model_digest,
            json: json[file.model_text].into(),
            vocabulary: Vocabulary::new(file.vocabulary),
        };

        let (mut stages, mut decoder, mut bos) = (file.stages, file.decoder, file.bos);
        stages.split_special_tokens =
            (settings.get("split_special_tokens")).is_some_and(|flag| flag == true);
        let has_table = folder.has_added_tokens_decoder();
        if chosen == TokenizerClass::Generic || !has_table {
            stages.add(file.added_tokens, &model.vocabulary);
        }
        let known = contents(&stages);
        let new = (listed.values()).filter(|token| has_table || !known.contains(&token.content));
        stages.add(new.cloned(), &model.vocabulary);
        add_named(&mut stages, &named, chosen, &model.vocabulary);
        let adds_bos = match (chosen, settings.get("add_bos_token")) {
            // Beside a `tokenizer.json`, transformers ignores this setting.
            (_, Some(flag)) if is_converted => Some(flag == true),
            // These two build their own post-processor.
            (TokenizerClass::CodeLlama, _) => Some(true),
            (TokenizerClass::GptNeoX, _) => Some(false),
            _ => None,
        };
        if let Some(adds_bos) = adds_bos {
            let text = named.text("bos_token").filter(|_| adds_bos);
            let tokens = stages.added.iter();
            let tokens = tokens.filter(|(_, token)| text == Some(&token.content));
            bos = tokens.map(|(&id, _)| id).collect();
        }

        let rebuild = || {
            let mut pre_tokenizer = serde_json::from_str(&stages.pre_tokenizer)?;
            if let Some(rebuilt) = chosen.stages(settings, named.text("unk_token")) {
                stages.normalizer = as_written::<NormalizerWrapper>(&rebuilt.normalizer)?;
                stages.bpe = rebuilt.bpe;
                decoder = Decoder::of(&rebuilt.decoder)?;
                pre_tokenizer = rebuilt.pre_tokenizer;
            }
            let tokens = model.vocabulary.tokens().len();
            fix_mistral_regex(folder, tokens, &mut pre_tokenizer);
            stages.pre_tokenizer = as_written::<PreTokenizerWrapper>(&pre_tokenizer)?;
            Ok(())
        };
        without_panic(rebuild).map_err(in_file)?;
        stages.bpe.clone().swap_into(&mut parsed);
        let pipeline = Pipeline::new(Arc::new(parsed), &stages).map_err(in_file)?;
        let base_tokens = model.vocabulary.tokens().len();
        let mut tokenizer = Tokenizer::new(Arc::new(model), stages, bos, decoder, base_tokens);
        tokenizer.in_process = Some(Arc::new(pipeline));
        let cache = TokenizerCache::default();
        Ok(Self {
            tokenizer: cache.get_or_parse(Some(json), listed, || Ok(Arc::new(tokenizer)))?,
            class,
            file_digest: file.digest,
            cache,
        })
    }
}

fn contents(stages: &Stages) -> HashSet<String> {
    let tokens = stages.added.values();
    tokens.map(|token| token.content.clone()).collect()
}

fn add_named(
    stages: &mut Stages,
    named: &NamedTokens,
    class: TokenizerClass,
    vocabulary: &Vocabulary,
) {
    let known = contents(stages);
    let by_name = named.by_name.iter().map(|(_, token)| token);
    let all = by_name.chain(&named.extra);
    let missing = all.clone().filter(|token| !known.contains(&token.content));
    stages.add(missing.cloned(), vocabulary);
    if class == TokenizerClass::Qwen2 {
        let plain = all.map(|token| AddedToken::from(token.content.clone(), true));
        stages.add(plain, vocabulary);
    }
    for token in stages.added.values_mut() {
        token.special |= (named.by_name.iter()).any(|(_, named)| named.content == token.content);
    }
}

/// A stage as the library writes it, so that it compares equal to a saved copy.
fn as_written<T>(stage: &serde_json::Value) -> serde_json::Result<String>
where
    T: serde::Serialize + serde::de::DeserializeOwned,
{
    serde_json::to_string(&serde_json::from_str::<Option<T>>(&stage.to_string())?)
}
