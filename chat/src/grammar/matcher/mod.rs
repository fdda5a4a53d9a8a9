//! Follows a compiled grammar through one reply, and gives the tokens that may come next.

mod scanner;
mod unique_items;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::earley::{Parser, ParserStats};
use llguidance::{Matcher, TokenParser};
use loraloom_engine::GrammarMatcher;

pub(super) use scanner::{UNIQUE, is_same_json};
pub(super) use unique_items::{UniqueItems, UniqueSchema};

pub(super) const OVERLAP: &str = "the branches of a `oneOf` may overlap; write `anyOf`";

#[derive(Clone)]
pub(super) struct LlguidanceMatcher {
    matcher: Matcher,
    unique_items: Option<UniqueItems>,
    memory: Arc<MemoryAccount>,
    /// The model's. The grammar's vocabulary has one more token, which stands for all of `ends`.
    vocab_size: usize,
    ends: Arc<EndTokens>,
    allowed: Vec<u32>,
    must_end: bool,
}

/// The tokens that end a reply. None is allowed until the text is complete.
pub(crate) struct EndTokens {
    /// Those that are allowed where the text is complete, but could also go on.
    pub early: Vec<u32>,
    pub all: Vec<u32>,
}

impl LlguidanceMatcher {
    /// Blocks, to compute the first mask.
    pub(super) fn new(
        parser: TokenParser,
        unique_items: Option<UniqueItems>,
        vocab_size: usize,
        ends: EndTokens,
        reserve: Reserve,
    ) -> Result<Self, String> {
        let lexer = Mutex::new((parser.parser.clone(), 0));
        let mut matcher = Self {
            memory: Arc::new(MemoryAccount { reserve, lexer }),
            matcher: Matcher::new(Ok(parser)),
            unique_items,
            vocab_size,
            ends: Arc::new(ends),
            allowed: Vec::new(),
            must_end: false,
        };
        matcher.find_allowed()?;
        Ok(matcher)
    }

    fn find_allowed(&mut self) -> Result<(), String> {
        let mut mask = self.matcher.compute_mask_or_eos().map_err(describe_error)?;
        let work = self.matcher.last_step_stats().map_err(describe_error)?;
        self.memory.update(work)?;
        let end = self.vocab_size as u32;
        let is_complete = mask.is_allowed(end);
        for &id in self.ends.all.iter().chain([&end]) {
            mask.disallow_token(id);
        }
        if let Some(unique_items) = &mut self.unique_items {
            let tokens = self.matcher.tok_env().map_err(describe_error)?;
            unique_items.restrict(&mut mask, tokens.tok_trie())?;
        }
        self.must_end = mask.is_zero();
        let ends = match (is_complete, self.must_end) {
            (true, true) => &self.ends.all[..],
            (true, false) => &self.ends.early,
            (false, false) => &[],
            (false, true) => return Err("only a stop token could continue the text".into()),
        };
        ends.iter().for_each(|&id| mask.allow_token(id));
        self.allowed = mask.as_slice()[..self.vocab_size.div_ceil(32)].to_vec();
        Ok(())
    }
}

impl GrammarMatcher for LlguidanceMatcher {
    fn advance(&mut self, token: u32) -> Result<(), String> {
        self.matcher.consume_token(token).map_err(describe_error)?;
        if let Some(unique_items) = &mut self.unique_items {
            let tokens = self.matcher.tok_env().map_err(describe_error)?;
            unique_items.advance(tokens.tok_trie().token(token))?;
        }
        self.find_allowed()
    }

    fn take_allowed(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.allowed)
    }

    fn must_end(&self) -> bool {
        self.must_end
    }

    fn boxed_clone(&self) -> Box<dyn GrammarMatcher> {
        Box::new(self.clone())
    }
}

impl std::fmt::Debug for LlguidanceMatcher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("LlguidanceMatcher")
    }
}

/// Words an error of llguidance's for users. Its errors are only text, followed by a dump of its
/// state.
pub(super) fn describe_error(error: impl std::fmt::Display) -> String {
    let text = error.to_string();
    let cause = text.split("\n<").next().unwrap_or_default().trim();
    let has = |words: &[&str]| words.iter().any(|words| cause.contains(words));
    if has(&["coerce_one_of"]) {
        OVERLAP.into()
    } else if has(&["Current row has", "Too many items", "max items exceeded"]) {
        "it leaves too many ways to go on at once; simplify it".into()
    } else if has(&["symbols.len()", "fuel", "too many states"]) {
        "it is too large or too intricate to follow; simplify it".into()
    } else if cause == "NoExtensionBias" {
        "no token of this model can continue the text".into()
    } else {
        cause.chars().take(600).collect()
    }
}

/// An Earley item is 8 bytes, in a list that grows by doubling.
const ITEM_BYTES: usize = 16;

/// Called with each further number of bytes that a grammar takes. An error ends the reply.
pub type Reserve = Arc<dyn Fn(usize) -> Result<(), String> + Send + Sync>;

/// The memory that a grammar takes as it runs. Its lexer builds states as masks need them, and its
/// parser keeps a row for each lexeme. All the replies to one request share this, and the lexer.
struct MemoryAccount {
    reserve: Reserve,
    /// A parser that shares the lexer, and how many of the lexer's bytes have been reserved.
    lexer: Mutex<(Parser, usize)>,
}

impl MemoryAccount {
    /// Reserves the lexer's growth, and one parser row of the mean width that `mask` saw.
    fn update(&self, mask: &ParserStats) -> Result<(), String> {
        let (parser, reserved) = &mut *self.lexer.lock().unwrap_or_else(PoisonError::into_inner);
        // Another reply's failure may have poisoned the lexer's lock.
        let stats = catch_unwind(AssertUnwindSafe(|| parser.lexer_stats()));
        let growth = stats.map_or(0, |stats| stats.num_bytes.saturating_sub(*reserved));
        *reserved += growth;
        (self.reserve)(growth + ITEM_BYTES * mask.all_items / mask.rows.max(1))
    }
}
