//! The keys of dicts, which hash and compare as Python's do: `1`, `1.0` and `true` are one key.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use indexmap::{Equivalent, IndexMap};

use super::{SequenceKind, Value, ViewKind};
use crate::error::Result;

/// Comparing keys cannot fail, so it cannot check the stack.
const MAX_DEPTH: usize = 64;

pub(crate) type Dict = IndexMap<Key, Value>;

/// A hashable value.
#[derive(Clone)]
pub(crate) struct Key(Value);

impl Key {
    pub(crate) fn new(value: Value) -> Result<Self> {
        check_hashable(&value, 0)?;
        Ok(Self(value))
    }

    pub(crate) fn value(&self) -> Value {
        self.0.clone()
    }
}

fn check_hashable(value: &Value, depth: usize) -> Result<()> {
    match value {
        _ if depth > MAX_DEPTH => fail!("a key is nested more than {MAX_DEPTH} deep"),
        Value::Sequence(SequenceKind::List, _)
        | Value::Dict(_)
        | Value::View(ViewKind::Keys | ViewKind::Items, _) => {
            fail!("unhashable type: '{}'", value.type_name())
        }
        Value::Sequence(_, items) => items
            .iter()
            .try_for_each(|item| check_hashable(item, depth + 1)),
        _ => Ok(()),
    }
}

impl From<Arc<str>> for Key {
    fn from(text: Arc<str>) -> Self {
        Self(text.into())
    }
}

impl Deref for Key {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        are_equal(self, other)
    }
}

fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Sequence(_, a), Value::Sequence(_, b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| are_equal(a, b))
        }
        _ => a.equals(b).unwrap_or(false),
    }
}

impl Eq for Key {}

impl Equivalent<Key> for str {
    fn equivalent(&self, key: &Key) -> bool {
        key.as_str() == Some(self)
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Value::Sequence(_, items) => items.iter().for_each(|item| hash_shallowly(item, state)),
            value => hash_shallowly(value, state),
        }
    }
}

fn hash_shallowly(value: &Value, state: &mut impl Hasher) {
    if let Some(text) = value.as_str() {
        text.hash(state);
    } else if value.is_number() {
        // Adding zero turns -0.0 into 0.0.
        let number = value.float().unwrap_or(f64::INFINITY) + 0.0;
        number.to_bits().hash(state);
    }
}
