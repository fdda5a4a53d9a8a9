//! Compiles each program once in a process, however many cards load it at the same time.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use super::compile::Program;
use crate::error::Result;

type Slot = Arc<OnceLock<Result<Arc<[u8]>>>>;

pub(super) fn cubin_of(program: &Program) -> Result<Arc<[u8]>> {
    static SLOTS: LazyLock<Mutex<HashMap<Program, Slot>>> = LazyLock::new(Mutex::default);
    let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
    let slot = Arc::clone(slots.entry(program.clone()).or_default());
    // Other programs may be compiled meanwhile.
    drop(slots);
    slot.get_or_init(|| program.cubin().map(Arc::from)).clone()
}
