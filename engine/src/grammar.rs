//! What the engine needs of a grammar: which tokens may come next.

use std::fmt::Debug;

/// A compiled grammar, and how far one sequence has come in it.
pub trait GrammarMatcher: Debug + Send + Sync {
    /// Moves past `token`, which was allowed and is not an end token, and computes the next mask.
    /// This can be slow, so it is never called on the engine thread.
    fn advance(&mut self, token: u32) -> Result<(), String>;

    /// The mask for the next token, as [`SampleRow::allowed`](loraloom_kernels::SampleRow::allowed).
    /// Each mask can be taken once.
    fn take_allowed(&mut self) -> Vec<u32>;

    /// Whether only an end token can follow.
    fn must_end(&self) -> bool;

    /// A copy at the same position, for another sequence.
    fn boxed_clone(&self) -> Box<dyn GrammarMatcher>;
}

impl Clone for Box<dyn GrammarMatcher> {
    fn clone(&self) -> Self {
        self.boxed_clone()
    }
}
