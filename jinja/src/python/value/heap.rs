//! Reference counting that survives deep values and cycles.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};

const MAX_DROP_DEPTH: usize = 32;

thread_local! {
    static DROP_DEPTH: Cell<usize> = const { Cell::new(0) };
    static POSTPONED: RefCell<Vec<Rc<dyn Any>>> = const { RefCell::new(Vec::new()) };
    static MUTABLE: RefCell<Vec<Weak<dyn Mutable>>> = const { RefCell::new(Vec::new()) };
}

/// What changes after it is made, and so can come to hold itself.
pub(crate) trait Mutable {
    /// Lets go of every value that was added later.
    fn clear(&self);
}

/// Frees what the rendering on this thread left in cycles, such as a macro and its block.
pub(crate) fn break_cycles() {
    for holder in MUTABLE.take().iter().filter_map(Weak::upgrade) {
        holder.clear();
    }
}

/// An `Rc` whose drop does not recurse deeply: a loop can nest a million lists.
pub(crate) struct Shared<T: 'static>(Option<Rc<T>>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(Rc::new(value)))
    }

    pub(crate) fn mutable(value: T) -> Self
    where
        T: Mutable,
    {
        let value = Rc::new(value);
        MUTABLE.with_borrow_mut(|holders| {
            if holders.len() == holders.capacity() {
                holders.retain(|holder| holder.strong_count() > 0);
                holders.reserve(holders.len() + 16);
            }
            holders.push(Rc::<T>::downgrade(&value));
        });
        Self(Some(value))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` empties it")
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if let Some(last) = self.0.take().filter(|value| Rc::strong_count(value) == 1) {
            free(last);
        }
    }
}

fn free(value: Rc<dyn Any>) {
    let depth = DROP_DEPTH.get();
    if depth == MAX_DROP_DEPTH {
        return POSTPONED.with_borrow_mut(|postponed| postponed.push(value));
    }
    DROP_DEPTH.set(depth + 1);
    drop(value);
    while depth == 0
        && let Some(postponed) = POSTPONED.with_borrow_mut(Vec::pop)
    {
        drop(postponed);
    }
    DROP_DEPTH.set(depth);
}
