//! Python's values, as far as a template can make them.

mod access;
mod args;
mod arithmetic;
mod compare;
mod heap;
mod iterate;
mod key;
mod object;
mod repr;
mod sort;

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use num_bigint::BigInt;
use num_traits::ToPrimitive;
use serde_json::Value as Json;

pub(crate) use args::{Args, given, is_set};
pub(crate) use arithmetic::{Operator, repeat};
pub(crate) use compare::Comparison;
pub(crate) use heap::{Mutable, Shared, break_cycles};
pub(crate) use iterate::{Generator, Items, Range};
pub(crate) use key::{Dict, Key};
pub(crate) use object::{Cycler, LoopContext, Macro, Namespace, Object};
pub(crate) use sort::sorted;

use crate::error::{Error, Result};
use crate::stack;

/// Jinja2's sandbox lets no template change a list or a dict, so they are shared freely.
#[derive(Clone)]
pub(crate) enum Value {
    /// With the message of the error that using it gives.
    Undefined(Arc<str>),
    None,
    Bool(bool),
    Int(i64),
    /// Never within the range of `Int`.
    BigInt(Rc<BigInt>),
    Float(f64),
    Str(Arc<str>),
    /// A string from `safe` or `escape`, which escapes what is added to it.
    Markup(Arc<str>),
    Sequence(SequenceKind, Shared<Vec<Value>>),
    Dict(Shared<Dict>),
    View(ViewKind, Shared<Dict>),
    Range(Rc<Range>),
    Object(Shared<Object>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SequenceKind {
    List,
    Tuple,
    /// A tuple from `groupby`, whose items have names.
    Group,
}

impl SequenceKind {
    pub(crate) fn brackets(self, length: usize) -> (&'static str, &'static str) {
        match (self, length) {
            (Self::List, _) => ("[", "]"),
            (_, 1) => ("(", ",)"),
            _ => ("(", ")"),
        }
    }

    /// What is made from a group is an ordinary tuple.
    pub(crate) fn plain(self) -> Self {
        match self {
            Self::Group => Self::Tuple,
            plain => plain,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ViewKind {
    Keys,
    Values,
    Items,
}

impl Value {
    pub(crate) fn undefined(message: impl Into<Arc<str>>) -> Self {
        Self::Undefined(message.into())
    }

    pub(crate) fn list(items: Vec<Self>) -> Self {
        Self::Sequence(SequenceKind::List, Shared::new(items))
    }

    pub(crate) fn tuple(items: Vec<Self>) -> Self {
        Self::Sequence(SequenceKind::Tuple, Shared::new(items))
    }

    pub(crate) fn from_json(json: &Json) -> Result<Self> {
        stack::check()?;
        Ok(match json {
            Json::Null => Self::None,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => match (number.as_i64(), number.as_i128()) {
                (Some(small), _) => Self::Int(small),
                (_, Some(large)) => BigInt::from(large).into(),
                _ => Self::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Self::from_json).collect::<Result<_>>()?,
            Json::Object(fields) => {
                let mut dict = Dict::with_capacity(fields.len());
                for (key, value) in fields {
                    let key = Arc::<str>::from(key.as_str());
                    dict.insert(key.into(), Self::from_json(value)?);
                }
                dict.into()
            }
        })
    }

    /// `text` as markup if this value is, and else as a plain string.
    pub(crate) fn with_text(&self, text: impl Into<Arc<str>>) -> Self {
        match self {
            Self::Markup(_) => Self::Markup(text.into()),
            _ => Self::Str(text.into()),
        }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Undefined(_) => "Undefined",
            Self::None => "NoneType",
            Self::Bool(_) => "bool",
            Self::Int(_) | Self::BigInt(_) => "int",
            Self::Float(_) => "float",
            Self::Str(_) => "str",
            Self::Markup(_) => "Markup",
            Self::Sequence(SequenceKind::List, _) => "list",
            Self::Sequence(..) => "tuple",
            Self::Dict(_) => "dict",
            Self::View(ViewKind::Keys, _) => "dict_keys",
            Self::View(ViewKind::Values, _) => "dict_values",
            Self::View(ViewKind::Items, _) => "dict_items",
            Self::Range(_) => "range",
            Self::Object(object) => object.type_name(),
        }
    }

    /// The error for finding this value in place of `what`.
    #[cold]
    pub(crate) fn expected(&self, what: &str) -> Error {
        match self {
            Self::Undefined(message) => failure!("{message}"),
            _ => failure!("expected {what}, found '{}'", self.type_name()),
        }
    }

    pub(crate) fn is_true(&self) -> bool {
        match self {
            Self::Undefined(_) | Self::None => false,
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::Str(text) | Self::Markup(text) => !text.is_empty(),
            Self::Sequence(_, items) => !items.is_empty(),
            Self::Dict(dict) | Self::View(_, dict) => !dict.is_empty(),
            Self::Range(range) => range.len() > 0,
            Self::BigInt(_) | Self::Object(_) => true,
        }
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(crate) fn is_undefined(&self) -> bool {
        matches!(self, Self::Undefined(_))
    }

    pub(crate) fn is_markup(&self) -> bool {
        matches!(self, Self::Markup(_))
    }

    /// As in Python, a bool is one.
    pub(crate) fn is_integer(&self) -> bool {
        matches!(self, Self::Bool(_) | Self::Int(_) | Self::BigInt(_))
    }

    pub(crate) fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Self::Float(_))
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) | Self::Markup(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn as_i64(&self) -> Option<i64> {
        match self {
            Self::Bool(value) => Some((*value).into()),
            Self::Int(value) => Some(*value),
            _ => None,
        }
    }

    pub(crate) fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Result<&str> {
        self.as_str().ok_or_else(|| self.expected("a string"))
    }

    pub(crate) fn dict(&self) -> Result<&Dict> {
        match self {
            Self::Dict(dict) => Ok(dict),
            _ => Err(self.expected("a mapping")),
        }
    }

    pub(crate) fn integer(&self) -> Result<i64> {
        self.as_i64()
            .ok_or_else(|| self.expected("an integer of at most 64 bits"))
    }

    /// A width or a number of repeats, where a negative one is as good as 0.
    pub(crate) fn count(&self) -> Result<usize> {
        Ok(usize::try_from(self.integer()?).unwrap_or(0))
    }

    pub(crate) fn big_integer(&self) -> Result<BigInt> {
        match (self, self.as_i64()) {
            (Self::BigInt(value), _) => Ok((**value).clone()),
            (_, Some(value)) => Ok(value.into()),
            _ => Err(self.expected("an integer")),
        }
    }

    pub(crate) fn float(&self) -> Result<f64> {
        match (self, self.as_i64()) {
            (Self::Float(value), _) => Ok(*value),
            (Self::BigInt(value), _) => match value.to_f64() {
                Some(value) if value.is_finite() => Ok(value),
                _ => fail!("an integer is too large for a float"),
            },
            (_, Some(value)) => Ok(value as f64),
            _ => Err(self.expected("a number")),
        }
    }
}

/// Collects a list.
impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Self::list(Vec::from_iter(items))
    }
}

macro_rules! value_from {
    ($($value:ident: $type:ty => $result:expr,)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $result
            }
        }
    )*};
}

value_from! {
    value: bool => Self::Bool(value),
    value: usize => i64::try_from(value).map_or_else(|_| BigInt::from(value).into(), Self::Int),
    value: BigInt => value.to_i64().map_or_else(|| Self::BigInt(Rc::new(value)), Self::Int),
    value: f64 => Self::Float(value),
    value: char => Self::from(&*value.encode_utf8(&mut [0; 4])),
    value: &str => Self::Str(value.into()),
    value: String => Self::Str(value.into()),
    value: Cow<'_, str> => Self::Str(value.into()),
    value: Arc<str> => Self::Str(value),
    value: Dict => Self::Dict(Shared::new(value)),
    value: Object => Self::Object(Shared::mutable(value)),
}
