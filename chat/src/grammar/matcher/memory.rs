//! Accounts for the memory that a grammar takes as it runs. Its lexer builds states as masks need
//! them, and its parser keeps a row for each lexeme of the reply.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::earley::{Parser, ParserStats};

/// An Earley item is 8 bytes, in a list that grows by doubling.
const ITEM_BYTES: usize = 16;

/// Called with each further number of bytes that a grammar takes. An error ends the reply.
pub type Reserve = Arc<dyn Fn(usize) -> Result<(), String> + Send + Sync>;

/// Shared by all the replies to one request, as their lexer is.
pub(super) struct MemoryAccount {
    reserve: Reserve,
    /// A parser that shares the lexer, and how many of the lexer's bytes have been reserved.
    lexer: Mutex<(Parser, usize)>,
}

impl MemoryAccount {
    pub(super) fn new(parser: Parser, reserve: Reserve) -> Self {
        let lexer = Mutex::new((parser, 0));
        Self { reserve, lexer }
    }

    /// Reserves the lexer's growth, and one parser row of the mean width that `mask` saw.
    pub(super) fn update(&self, mask: &ParserStats) -> Result<(), String> {
        let (parser, reserved) = &mut *self.lexer.lock().unwrap_or_else(PoisonError::into_inner);
        // Another reply's failure may have poisoned the lexer's lock.
        let stats = catch_unwind(AssertUnwindSafe(|| parser.lexer_stats()));
        let growth = stats.map_or(0, |stats| stats.num_bytes.saturating_sub(*reserved));
        *reserved += growth;
        (self.reserve)(growth + ITEM_BYTES * mask.all_items / mask.rows.max(1))
    }
}
