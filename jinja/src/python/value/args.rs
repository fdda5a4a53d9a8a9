//! The arguments of a call.

use std::sync::Arc;

use super::{Dict, Value};
use crate::error::Result;

#[derive(Clone, Default)]
pub(crate) struct Args {
    pub positional: Vec<Value>,
    pub named: Vec<(Arc<str>, Value)>,
}

impl From<Vec<Value>> for Args {
    fn from(positional: Vec<Value>) -> Self {
        let named = Vec::new();
        Self { positional, named }
    }
}

impl Args {
    /// Matches them to a Python signature with these required and optional parameters.
    pub(crate) fn bind<const R: usize, const O: usize>(
        mut self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Result<([Value; R], [Option<Value>; O])> {
        let mut positional = std::mem::take(&mut self.positional).into_iter();
        if positional.len() > R + O {
            let (most, count) = (R + O, positional.len());
            fail!("takes at most {most} arguments, but got {count}");
        }
        let mut take = |name: &str| positional.next().or_else(|| self.remove(name));
        let (values, optional) = (required.map(&mut take), optional.map(&mut take));
        self.only_positional()?;
        if let Some(missing) = values.iter().position(Option::is_none) {
            fail!("the argument `{}` is missing", required[missing]);
        }
        Ok((values.map(|value| value.unwrap_or(Value::None)), optional))
    }

    /// The same for a function that takes no names, as most of Python's own.
    pub(crate) fn bind_in_order<const R: usize, const O: usize>(
        self,
    ) -> Result<([Value; R], [Option<Value>; O])> {
        let positional = self.only_positional()?;
        if positional.len() < R {
            fail!("takes at least {R} arguments, but got {}", positional.len());
        }
        Self::from(positional).bind([""; R], [""; O])
    }

    pub(crate) fn none(self) -> Result<()> {
        self.bind([], []).map(drop)
    }

    pub(crate) fn only_positional(self) -> Result<Vec<Value>> {
        match self.named.first() {
            Some((name, _)) => fail!("unexpected argument `{name}`"),
            None => Ok(self.positional),
        }
    }

    pub(crate) fn insert(&mut self, name: Arc<str>, value: Value) -> Result<()> {
        if self.named.iter().any(|(other, _)| *other == name) {
            fail!("the argument `{name}` is repeated");
        }
        self.named.push((name, value));
        Ok(())
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Value> {
        let index = self.named.iter().position(|(other, _)| &**other == name)?;
        Some(self.named.remove(index).1)
    }

    pub(crate) fn named_dict(&self) -> Dict {
        let named = self.named.iter().cloned();
        named.map(|(name, value)| (name.into(), value)).collect()
    }
}

/// For an optional argument that is off by default.
pub(crate) fn is_set(flag: Option<Value>) -> bool {
    flag.is_some_and(|flag| flag.is_true())
}

/// For an optional argument whose default is Python's `None`.
pub(crate) fn given(argument: Option<Value>) -> Option<Value> {
    argument.filter(|argument| !argument.is_none())
}
