//! Attributes, items and slices, as Jinja2's sandbox gives them.

use std::rc::Rc;
use std::sync::Arc;

use num_traits::Signed;

use super::{Key, Object, Range, SequenceKind, Shared, Value};
use crate::error::{Error, Result};
use crate::python::methods;

impl Value {
    /// `value.name`: an attribute, or else an item. So `d.items` is the method, whatever `d` holds.
    pub(crate) fn get_attribute(&self, name: &Arc<str>) -> Result<Value> {
        let item = || match self {
            Self::Dict(dict) => dict.get(&**name).cloned(),
            _ => None,
        };
        let found = self.attribute(name)?.or_else(item);
        Ok(found.unwrap_or_else(|| self.lacks(name)))
    }

    /// `value[key]`: an item, or else an attribute.
    pub(crate) fn get_item(&self, key: &Value) -> Result<Value> {
        let missing = |what| Self::undefined(format!("{} object has no {what}", self.type_name()));
        match (self.item(key)?, key) {
            (Some(item), _) => Ok(item),
            (None, Self::Str(name) | Self::Markup(name)) => self.attribute_or_undefined(name),
            (None, Self::Int(index)) => Ok(missing(format!("element {index}"))),
            (None, _) => Ok(missing("such element".into())),
        }
    }

    pub(crate) fn attribute_or_undefined(&self, name: &Arc<str>) -> Result<Value> {
        Ok(self.attribute(name)?.unwrap_or_else(|| self.lacks(name)))
    }

    fn lacks(&self, name: &str) -> Value {
        let kind = self.type_name();
        Self::undefined(["'", kind, " object' has no attribute '", name, "'"].concat())
    }

    /// Python's `getattr`.
    fn attribute(&self, name: &Arc<str>) -> Result<Option<Value>> {
        // Which of these are attributes, and so hidden, depends on Python's version.
        let is_special = name.starts_with("__") && name.ends_with("__");
        if is_special
            && (self.is_undefined() || self.dict().is_ok_and(|dict| dict.contains_key(&**name)))
        {
            return Err(Error::unsupported(format_args!("the attribute `{name}`")));
        }
        if methods::exists(self, name) {
            return Ok(Some(Object::Method(self.clone(), name.clone()).into()));
        }
        if methods::mutates(self, name) {
            let kind = self.type_name();
            let message = format!("access to attribute '{name}' of '{kind}' object is unsafe");
            return Ok(Some(Self::undefined(message)));
        }
        Ok(match (self, &**name) {
            (Self::Undefined(message), _) => fail!("{message}"),
            (Self::Object(object), _) => object.attribute(name)?,
            (Self::Sequence(SequenceKind::Group, items), "grouper") => items.first().cloned(),
            (Self::Sequence(SequenceKind::Group, items), "list") => items.last().cloned(),
            (Self::Range(range), "start") => Some(Self::Int(range.start)),
            (Self::Range(range), "stop") => Some(Self::Int(range.stop)),
            (Self::Range(range), "step") => Some(Self::Int(range.step)),
            (Self::View(..), "mapping") => return Err(Error::unsupported("a view's `mapping`")),
            (Self::Float(_), "real") => Some(self.clone()),
            (Self::Float(_), "imag") => Some(Self::Float(0.0)),
            (_, "real" | "numerator") if self.is_integer() => Some(self.positive()?),
            (_, "imag") if self.is_integer() => Some(Self::Int(0)),
            (_, "denominator") if self.is_integer() => Some(Self::Int(1)),
            _ => None,
        })
    }

    pub(crate) fn can_be_indexed(&self) -> bool {
        use Value::*;
        matches!(
            self,
            Undefined(_) | Str(_) | Markup(_) | Sequence(..) | Dict(_) | Range(_)
        )
    }

    /// Python's `value[key]`.
    pub(crate) fn item(&self, key: &Value) -> Result<Option<Value>> {
        let index = |length: usize| {
            let index = key.as_i64()?;
            let from_start = index + if index < 0 { length as i64 } else { 0 };
            usize::try_from(from_start).ok().filter(|at| *at < length)
        };
        Ok(match self {
            Self::Undefined(message) => fail!("{message}"),
            Self::Dict(dict) => Key::new(key.clone())
                .ok()
                .and_then(|key| dict.get(&key).cloned()),
            Self::Sequence(_, items) => index(items.len()).map(|index| items[index].clone()),
            Self::Range(range) => index(range.len()).map(|index| Self::Int(range.at(index))),
            Self::Str(text) | Self::Markup(text) => key
                .as_i64()
                .and_then(|index| match usize::try_from(index) {
                    Ok(index) => text.chars().nth(index),
                    Err(_) => text.chars().nth_back(usize::try_from(!index).ok()?),
                })
                .map(|ch| self.with_text(&*ch.encode_utf8(&mut [0; 4]))),
            _ => None,
        })
    }

    /// A bound of a slice, where an integer of any size will do.
    pub(crate) fn bound(&self) -> Result<Option<i64>> {
        match self {
            Self::None => Ok(None),
            Self::BigInt(value) if value.is_negative() => Ok(Some(-i64::MAX)),
            Self::BigInt(_) => Ok(Some(i64::MAX)),
            _ => self.integer().map(Some),
        }
    }

    pub(crate) fn slice(&self, start: &Value, stop: &Value, step: &Value) -> Result<Value> {
        if !matches!(
            self,
            Self::Str(_) | Self::Markup(_) | Self::Sequence(..) | Self::Range(_)
        ) {
            return Err(self.expected("something to slice"));
        }
        let length = self.len()? as i64;
        let indices = indices(length, start.bound()?, stop.bound()?, step.bound()?)?;
        let chosen = (0..indices.len()).map(|index| indices.at(index) as usize);
        Ok(match self {
            Self::Sequence(kind, items) => Self::Sequence(
                kind.plain(),
                Shared::new(chosen.map(|index| items[index].clone()).collect()),
            ),
            Self::Range(range) => {
                let at = |index: i64| range.step.checked_mul(index)?.checked_add(range.start);
                let step = range.step.checked_mul(indices.step);
                let step = step.filter(|step| step.unsigned_abs() < i64::MAX as u64);
                match (at(indices.start), at(indices.stop), step) {
                    (Some(start), Some(stop), Some(step)) => {
                        Self::Range(Rc::new(Range { start, stop, step }))
                    }
                    _ => return Err(Error::unsupported("a range past 64 bits")),
                }
            }
            _ if indices.step == 1 => {
                let chars = self.text()?.chars().skip(indices.start as usize);
                self.with_text(chars.take(indices.len()).collect::<String>())
            }
            _ => {
                let chars: Vec<char> = self.text()?.chars().collect();
                self.with_text(chosen.map(|index| chars[index]).collect::<String>())
            }
        })
    }
}

fn indices(length: i64, start: Option<i64>, stop: Option<i64>, step: Option<i64>) -> Result<Range> {
    let step = step.unwrap_or(1);
    let (first, end) = match step {
        0 => fail!("a slice's step cannot be zero"),
        1.. => (0, length),
        _ => (length - 1, -1),
    };
    let clamped = |bound: i64| {
        (if bound < 0 { bound + length } else { bound }).clamp(first.min(end), first.max(end))
    };
    Ok(Range {
        start: start.map_or(first, clamped),
        stop: stop.map_or(end, clamped),
        step,
    })
}
