//! Builds an adapter's tokeniser from its files, sharing what it can with the base model's.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokenizers::AddedToken;

use super::added_tokens::{ListedTokens, read_listed_tokens};
use super::vocabulary::Vocabulary;
use super::{BaseTokenizer, Escapes, Model, Tokenizer};
use crate::ChatError;
use crate::folder::{ADDED_TOKENS, Folder, TOKENIZER, TOKENIZER_CONFIG};

/// A tokeniser that fails on this is refused at once, not request by request.
const SAMPLE: &str =
    "Hello, World!  It's A1b2024.\n\n\tfn x() -> [u8]; CAFÉ e\u{301} \u{fb01} 你好 🙂 ";

/// Without this, a limit on a reply's tokens would not bound its size.
const MAX_TOKEN_BYTES: usize = 256;

impl BaseTokenizer {
    /// `json` is the adapter's `tokenizer.json`, which is used exactly unless it is a copy of the
    /// base model's. `vocab_size` is the base model's.
    pub(crate) fn for_adapter(
        &self,
        folder: &Folder<'_>,
        json: Option<&str>,
        vocab_size: usize,
    ) -> Result<Arc<Tokenizer>, ChatError> {
        let listed = read_listed_tokens(folder)?;
        (self.cache).get_or_parse(json, &listed, || self.build(json, &listed, vocab_size))
    }

    fn build(
        &self,
        json: Option<&str>,
        listed: &ListedTokens,
        vocab_size: usize,
    ) -> Result<Arc<Tokenizer>, ChatError> {
        let base = &self.tokenizer;
        let mut limits = base.limits(0);
        let (mut model, mut stages) = (base.model.clone(), base.stages.clone());
        let (mut bos, mut decoder) = (base.bos.clone(), base.decoder.clone());
        // The base model's class may have added a token beyond the embeddings. The adapter may give
        // that id to a token of its own.
        stages.added.retain(|id, token| {
            let is_same = |own: &AddedToken| own.content == token.content;
            (*id as usize) < vocab_size || listed.get(id).is_none_or(is_same)
        });
        if let Some(json) = json {
            let file = base.read_in_sandbox(json, &mut limits)?;
            if file.digest != self.file_digest {
                if file.model_digest != model.digest {
                    model = Arc::new(Model {
                        digest: file.model_digest,
                        json: json[file.model_text].into(),
                        vocabulary: Vocabulary::new(file.vocabulary),
                    });
                }
                (stages, bos, decoder) = (file.stages, file.bos, file.decoder);
                stages.add(file.added_tokens, &model.vocabulary);
            }
        }
        let known: HashSet<_> = stages.added.values().map(|token| &token.content).collect();
        let is_missing = |token: &&AddedToken| !known.contains(&token.content);
        let missing = Vec::from_iter(listed.values().filter(is_missing).cloned());
        stages.add(missing, &model.vocabulary);

        let mut tokenizer = Tokenizer::new(model, stages, bos, decoder, base.base_tokens);
        tokenizer.check_listed(listed)?;
        if tokenizer.digest == base.digest {
            if (&tokenizer.bos, &tokenizer.decoder) == (&base.bos, &base.decoder) {
                return Ok(base.clone());
            }
            tokenizer.in_process = base.in_process.clone();
        }
        let limit = base.longest_token.max(MAX_TOKEN_BYTES);
        if tokenizer.longest_token > limit {
            return Err(ChatError::invalid_file(format!(
                "the tokeniser has a token of {} bytes, but the limit is {limit}; shorten it",
                tokenizer.longest_token
            )));
        }
        let sample = tokenizer.encode(SAMPLE, &Escapes::default(), &mut limits);
        sample.map_err(|cause| cause.within(&format!("{TOKENIZER} fails on a sample")))?;
        tokenizer.is_proven = true.into();
        Ok(Arc::new(tokenizer))
    }
}

impl Tokenizer {
    fn check_listed(&self, listed: &ListedTokens) -> Result<(), ChatError> {
        let mut listed = listed.iter();
        match listed.find(|&(&id, token)| self.id(&token.content) != Some(id)) {
            Some((id, token)) => Err(ChatError::invalid_file(format!(
                "{TOKENIZER_CONFIG} or {ADDED_TOKENS} gives {:?} the id {id}, which does not fit \
                 the tokeniser; add the {TOKENIZER} that training used",
                loraloom_engine::excerpt(&token.content)
            ))),
            None => Ok(()),
        }
    }

    /// Roughly the memory that it does not share with `base`.
    pub(crate) fn bytes_beyond(&self, base: &Self) -> usize {
        let mut bytes = 0;
        if !std::ptr::eq(self, base) {
            let (stages, unk) = (&self.stages, self.stages.bpe.unk_token.as_ref());
            let sizes = stages.added.values().map(|it| 200 + 3 * it.content.len());
            bytes += sizes.sum::<usize>() + stages.normalizer.len() + stages.pre_tokenizer.len();
            bytes += self.decoder.bytes() + unk.map_or(0, String::len);
        }
        if !Arc::ptr_eq(&self.model, &base.model) {
            bytes += 2 * self.model.json.len() + 64 * self.model.vocabulary.tokens().len();
        }
        bytes
    }
}

/// Shares one tokeniser among the adapters that ship the same files, as most do. A `tokenizer.json`
/// is slow to parse and large in memory.
#[derive(Debug, Default)]
pub(super) struct TokenizerCache {
    /// Secretly keyed, so that no tenant can make a file collide with another's.
    hasher: RandomState,
    by_content: Mutex<HashMap<u64, Weak<Tokenizer>>>,
}

impl TokenizerCache {
    pub(super) fn get_or_parse(
        &self,
        json: Option<&str>,
        listed: &ListedTokens,
        parse: impl FnOnce() -> Result<Arc<Tokenizer>, ChatError>,
    ) -> Result<Arc<Tokenizer>, ChatError> {
        let lock = || (self.by_content.lock()).unwrap_or_else(PoisonError::into_inner);
        // `AddedToken`'s `Hash` leaves out its flags, and its `Debug` does not.
        let key = self.hasher.hash_one((json, format!("{listed:?}")));
        if let Some(tokenizer) = lock().get(&key).and_then(Weak::upgrade) {
            return Ok(tokenizer);
        }
        let tokenizer = parse()?;
        let mut by_content = lock();
        by_content.retain(|_, tokenizer| tokenizer.strong_count() > 0);
        by_content.insert(key, Arc::downgrade(&tokenizer));
        Ok(tokenizer)
    }
}
