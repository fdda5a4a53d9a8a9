//! Shares one tokeniser among the adapters that ship the same files, as most do. A `tokenizer.json`
//! is slow to parse and large in memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Tokenizer;
use super::added_tokens::ListedTokens;
use crate::ChatError;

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
