//! Equality, order, membership and identity.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use num_bigint::BigInt;
use num_traits::FromPrimitive;

use super::{Key, Object, SequenceKind, Value, ViewKind};
use crate::error::{Error, Result};
use crate::stack;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Comparison {
    pub(crate) fn holds(self, left: &Value, right: &Value) -> Result<bool> {
        let accepts = match self {
            Self::Equal => return left.equals(right),
            Self::NotEqual => return Ok(!left.equals(right)?),
            Self::In => return right.contains(left),
            Self::NotIn => return Ok(!right.contains(left)?),
            Self::Less => Ordering::is_lt,
            Self::LessOrEqual => Ordering::is_le,
            Self::Greater => Ordering::is_gt,
            Self::GreaterOrEqual => Ordering::is_ge,
        };
        Ok(left.order(right)?.is_some_and(accepts))
    }
}

impl Value {
    pub(crate) fn equals(&self, other: &Value) -> Result<bool> {
        Ok(match (self, other) {
            (Self::Str(a) | Self::Markup(a), Self::Str(b) | Self::Markup(b)) => a == b,
            (Self::Undefined(_), Self::Undefined(_)) | (Self::None, Self::None) => true,
            (Self::Sequence(kind, a), Self::Sequence(other_kind, b)) => {
                kind.plain() == other_kind.plain()
                    && a.len() == b.len()
                    && (a.is(b) || first_difference(a, b)?.is_none())
            }
            (Self::Dict(a), Self::Dict(b)) => {
                let items = |dict| Self::View(ViewKind::Items, Clone::clone(dict));
                a.is(b) || items(a).equals(&items(b))?
            }
            _ if self.is_set() && other.is_set() => {
                self.len()? == other.len()? && self.is_subset(other)?
            }
            (Self::View(ViewKind::Values, a), Self::View(ViewKind::Values, b)) => a.is(b),
            (Self::Range(a), Self::Range(b)) => {
                a.len() == b.len() && (0..a.len().min(2)).all(|index| a.at(index) == b.at(index))
            }
            (Self::Object(a), Self::Object(b)) => match (&**a, &**b) {
                (Object::Method(a, name), Object::Method(b, other_name)) => {
                    name == other_name && a.is_same(b)?
                }
                _ => a.is(b),
            },
            _ if self.is_number() && other.is_number() => {
                self.order(other)? == Some(Ordering::Equal)
            }
            _ => false,
        })
    }

    pub(crate) fn is_set(&self) -> bool {
        matches!(self, Self::View(ViewKind::Keys | ViewKind::Items, _))
    }

    fn is_subset(&self, other: &Value) -> Result<bool> {
        stack::check()?;
        Ok(!self.any(|item| Ok(!other.contains(item)?))?)
    }

    /// `None` where neither comes first, as with NaN.
    fn order(&self, other: &Value) -> Result<Option<Ordering>> {
        Ok(match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            (Self::Str(a) | Self::Markup(a), Self::Str(b) | Self::Markup(b)) => Some(a.cmp(b)),
            (Self::Sequence(kind, a), Self::Sequence(other_kind, b))
                if kind.plain() == other_kind.plain() =>
            {
                match first_difference(a, b)? {
                    Some((a, b)) => a.order(b)?,
                    None => Some(a.len().cmp(&b.len())),
                }
            }
            (_, Self::Float(b)) if self.is_integer() => order_exactly(&self.big_integer()?, *b),
            (Self::Float(a), _) if other.is_integer() => {
                order_exactly(&other.big_integer()?, *a).map(Ordering::reverse)
            }
            _ if self.is_integer() && other.is_integer() => {
                Some(self.big_integer()?.cmp(&other.big_integer()?))
            }
            _ if self.is_set() && other.is_set() => {
                let order = self.len()?.cmp(&other.len()?);
                let is_nested = match order.is_gt() {
                    true => other.is_subset(self)?,
                    false => self.is_subset(other)?,
                };
                is_nested.then_some(order)
            }
            (Self::Undefined(message), _) | (_, Self::Undefined(message)) => fail!("{message}"),
            _ => {
                let (left, right) = (self.type_name(), other.type_name());
                fail!("'{left}' and '{right}' have no order")
            }
        })
    }

    pub(crate) fn contains(&self, item: &Value) -> Result<bool> {
        match (self, item) {
            (Self::Str(text) | Self::Markup(text), _) => Ok(text.contains(item.text()?)),
            (Self::Dict(dict) | Self::View(ViewKind::Keys, dict), _) => {
                Ok(dict.contains_key(&Key::new(item.clone())?))
            }
            (Self::View(ViewKind::Items, dict), Self::Sequence(kind, pair))
                if *kind != SequenceKind::List && pair.len() == 2 =>
            {
                dict.get(&Key::new(pair[0].clone())?)
                    .map_or(Ok(false), |value| value.equals(&pair[1]))
            }
            _ => self.any(|other| other.equals(item)),
        }
    }

    /// Python's `is`.
    pub(crate) fn is_same(&self, other: &Value) -> Result<bool> {
        stack::check()?;
        Ok(match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a @ -5..=256), Self::Int(b)) => a == b,
            (Self::Undefined(a), Self::Undefined(b)) => Arc::ptr_eq(a, b),
            (Self::Sequence(SequenceKind::List, a), Self::Sequence(_, b)) => a.is(b),
            (Self::Dict(a), Self::Dict(b)) => a.is(b),
            (Self::Object(a), Self::Object(b)) => a.is(b),
            (Self::Range(a), Self::Range(b)) => Rc::ptr_eq(a, b),
            (Self::Str(a), Self::Str(b)) if Arc::ptr_eq(a, b) => true,
            (Self::Sequence(_, a), Self::Sequence(_, b)) if a.is(b) => true,
            // The answer depends on what the interpreter happens to share.
            _ if self.type_name() == other.type_name() && self.equals(other)? => {
                let what = format!("`sameas` on equal values of type '{}'", self.type_name());
                return Err(Error::unsupported(what));
            }
            _ => false,
        })
    }
}

fn first_difference<'a>(a: &'a [Value], b: &'a [Value]) -> Result<Option<(&'a Value, &'a Value)>> {
    stack::check()?;
    for (a, b) in a.iter().zip(b) {
        if !a.equals(b)? {
            return Ok(Some((a, b)));
        }
    }
    Ok(None)
}

/// Converting the integer to a float would round it.
fn order_exactly(integer: &BigInt, float: f64) -> Option<Ordering> {
    match BigInt::from_f64(float.trunc()) {
        Some(whole) => Some(integer.cmp(&whole).then(0.0.partial_cmp(&float.fract())?)),
        None => 0.0.partial_cmp(&float),
    }
}
