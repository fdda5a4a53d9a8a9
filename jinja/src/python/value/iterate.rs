//! Lengths and iteration.

use std::cell::RefCell;
use std::iter;

use super::{Dict, Mutable, Object, Shared, Value, ViewKind};
use crate::error::{Error, Result};
use crate::stack;

pub(crate) type Items = Box<dyn Iterator<Item = Result<Value>>>;

/// What `map`, `select` and their kin return: lazy, always true, without a length, and used up by
/// one pass.
pub(crate) struct Generator(RefCell<Items>);

impl Generator {
    pub(crate) fn new(items: Items) -> Self {
        Self(RefCell::new(items))
    }

    /// `start` runs when the first item is asked for, so its errors wait until then too.
    pub(crate) fn lazy(start: impl FnOnce() -> Result<Items> + 'static) -> Value {
        let items = iter::once_with(start)
            .flat_map(|items| items.unwrap_or_else(|error| Box::new(iter::once(Err(error)))));
        Object::Generator(Self::new(Box::new(items))).into()
    }

    pub(crate) fn next(&self) -> Result<Option<Value>> {
        stack::check()?;
        match self.0.try_borrow_mut() {
            Ok(mut items) => items.next().transpose(),
            Err(_) => fail!("a generator reads itself"),
        }
    }

    /// Computes the items that are left, and returns their number.
    pub(crate) fn buffer_rest(&self) -> Result<usize> {
        let rest = iter::from_fn(|| self.next().transpose()).collect::<Result<Vec<_>>>()?;
        let count = rest.len();
        drop(self.0.replace(Box::new(rest.into_iter().map(Ok))));
        Ok(count)
    }
}

impl Mutable for Generator {
    fn clear(&self) {
        drop(self.0.replace(Box::new(iter::empty())));
    }
}

/// The step is never 0.
pub(crate) struct Range {
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

impl Range {
    pub(crate) fn len(&self) -> usize {
        let distance =
            (i128::from(self.stop) - i128::from(self.start)) * i128::from(self.step.signum());
        let count = (distance.max(0) as u128).div_ceil(self.step.unsigned_abs().into());
        usize::try_from(count).unwrap_or(usize::MAX)
    }

    /// `index` is below the length, so the true result fits.
    pub(crate) fn at(&self, index: usize) -> i64 {
        self.start
            .wrapping_add(self.step.wrapping_mul(index as i64))
    }
}

impl Value {
    pub(crate) fn len(&self) -> Result<usize> {
        Ok(match (self, self.as_object()) {
            (Self::Undefined(_), _) => 0,
            (Self::Str(text) | Self::Markup(text), _) => text.chars().count(),
            (Self::Sequence(_, items), _) => items.len(),
            (Self::Dict(dict) | Self::View(_, dict), _) => dict.len(),
            (Self::Range(range), _) => range.len(),
            (_, Some(Object::Loop(state))) => state.length()?,
            _ => fail!("a value of type '{}' has no length", self.type_name()),
        })
    }

    pub(crate) fn is_iterable(&self) -> bool {
        match self.as_object() {
            Some(object) => matches!(object, Object::Generator(_) | Object::Loop(_)),
            None => !self.is_none() && !self.is_number(),
        }
    }

    pub(crate) fn iterate(&self) -> Result<Items> {
        Ok(match self.clone() {
            Self::Undefined(_) => Box::new(iter::empty()),
            Self::Str(text) | Self::Markup(text) => {
                let mut offset = 0;
                Box::new(iter::from_fn(move || {
                    let ch = text[offset..].chars().next()?;
                    offset += ch.len_utf8();
                    Some(Ok(ch.into()))
                }))
            }
            Self::Sequence(_, items) => {
                Box::new((0..items.len()).map(move |index| Ok(items[index].clone())))
            }
            Self::Dict(dict) => view(ViewKind::Keys, dict),
            Self::View(kind, dict) => view(kind, dict),
            Self::Range(range) => {
                Box::new((0..range.len()).map(move |index| Ok(Self::Int(range.at(index)))))
            }
            Self::Object(object) if matches!(*object, Object::Loop(_)) => {
                return Err(Error::unsupported("iterating over `loop`"));
            }
            Self::Object(object) if self.is_iterable() => {
                Box::new(iter::from_fn(move || match &*object {
                    Object::Generator(generator) => generator.next().transpose(),
                    _ => None,
                }))
            }
            _ => return Err(self.expected("something to iterate over")),
        })
    }

    pub(crate) fn to_vec(&self) -> Result<Vec<Value>> {
        self.iterate()?.collect()
    }

    /// Reads no further than the first item that passes `test`.
    pub(crate) fn any(&self, test: impl Fn(&Value) -> Result<bool>) -> Result<bool> {
        for item in self.iterate()? {
            if test(&item?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Exactly `count` items.
    pub(crate) fn unpack(&self, count: usize) -> Result<Vec<Value>> {
        let items: Vec<_> = self.iterate()?.take(count + 1).collect::<Result<_>>()?;
        if items.len() != count {
            let amount = if items.len() < count { "few" } else { "many" };
            fail!("too {amount} values to unpack into {count}");
        }
        Ok(items)
    }

    pub(crate) fn pair(&self) -> Result<(Value, Value)> {
        let items = self.unpack(2)?;
        Ok((items[0].clone(), items[1].clone()))
    }
}

fn view(kind: ViewKind, dict: Shared<Dict>) -> Items {
    Box::new((0..).map_while(move |index| {
        let (key, value) = dict.get_index(index)?;
        Some(Ok(match kind {
            ViewKind::Keys => key.value(),
            ViewKind::Values => value.clone(),
            ViewKind::Items => Value::tuple(vec![key.value(), value.clone()]),
        }))
    }))
}
