//! A tokeniser's tokens, indexed for grammars.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use llguidance::ParserFactory;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use loraloom_sandbox::Lru;

use super::matcher::describe_error;
use crate::tokenizer::Tokenizer;

/// The index cannot hold a longer token, so no grammar allows one.
const MAX_TOKEN_BYTES: usize = 1024;

type Built = Result<Arc<ParserFactory>, String>;
/// The weak reference keeps the tokeniser's address from being used again.
type Entry = (Weak<Tokenizer>, Arc<OnceLock<Built>>);

/// The tokeniser's address, the vocabulary's size and the markers.
type Key = (usize, usize, Arc<[u32]>);

/// An index takes tens of megabytes, and each adapter may add tokens of its own.
static CACHE: Mutex<Lru<Key, Entry>> = Mutex::new(Lru::new(16));

#[derive(Clone, Copy)]
pub(crate) struct Vocabulary<'a> {
    pub tokenizer: &'a Arc<Tokenizer>,
    pub size: usize,
    /// The special tokens that the model's calls and reasoning are written with, sorted.
    pub markers: &'a Arc<[u32]>,
}

impl Vocabulary<'_> {
    /// Blocks on a vocabulary's first use.
    pub(super) fn factory(self) -> Built {
        let key = (
            Arc::as_ptr(self.tokenizer).addr(),
            self.size,
            self.markers.clone(),
        );
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        cache.retain(|(tokenizer, _)| tokenizer.strong_count() > 0);
        let new = |_: &_| Ok::<Entry, String>((Arc::downgrade(self.tokenizer), Arc::default()));
        let (_, built) = cache.get_or_try_insert(key, new)?;
        drop(cache);
        built.get_or_init(|| build(self)).clone()
    }
}

/// To a grammar, the markers of tool calls and reasoning are text even where they are special
/// tokens. So it sees the same bytes as the parsers do, however the model spells them.
fn build(vocabulary: Vocabulary<'_>) -> Built {
    let (tokenizer, end) = (vocabulary.tokenizer, vocabulary.size as u32);
    let special = |text: &str| [&[TokTrie::SPECIAL_TOKEN_MARKER], text.as_bytes()].concat();
    let token = |id| {
        let mut bytes = Vec::new();
        match tokenizer.special_text(id) {
            Some(text) if vocabulary.markers.binary_search(&id).is_err() => bytes = special(text),
            _ => tokenizer.append_bytes(id, &mut bytes),
        }
        if bytes.len() > MAX_TOKEN_BYTES {
            bytes.clear();
        }
        bytes
    };
    // One further token stands for the end, so that adapters with different EOS sets share this.
    let tokens: Vec<_> = (0..end).map(token).chain([special("<the end>")]).collect();
    let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &tokens);
    // With a tokeniser that it could call, llguidance would look ahead through all the text that a
    // grammar forces, and that has no bound.
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new_simple(&tokens).map_err(describe_error)?;
    let limits = factory.quiet().limits_mut();
    limits.verbose_errors = false;
    // Each state takes a kilobyte or two.
    limits.max_lexer_states = 50_000;
    Ok(Arc::new(factory))
}
