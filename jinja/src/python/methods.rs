//! Which methods each value has, and those of every type but `str`.

use num_bigint::BigInt;

use super::strings;
use crate::error::{Error, Result};
use crate::python::value::{Args, Dict, Key, Object, SequenceKind, Shared, Value, ViewKind};

/// Python has these, for values that no template needs: bytes, HTML entities, coroutines.
pub(crate) const UNSUPPORTED: [&str; 11] = [
    "encode",
    "striptags",
    "unescape",
    "as_integer_ratio",
    "from_bytes",
    "to_bytes",
    "fromhex",
    "hex",
    "close",
    "send",
    "throw",
];

pub(crate) fn unsupported(name: &str) -> Error {
    Error::unsupported(format_args!("the method `{name}`"))
}

pub(crate) fn exists(value: &Value, name: &str) -> bool {
    match value {
        Value::Dict(_) => matches!(
            name,
            "copy" | "fromkeys" | "get" | "items" | "keys" | "values"
        ),
        Value::Str(_) => strings::METHODS.contains(&name),
        Value::Markup(_) => {
            strings::METHODS.contains(&name) || matches!(name, "escape" | "striptags" | "unescape")
        }
        Value::Sequence(SequenceKind::List, _) => matches!(name, "copy" | "count" | "index"),
        Value::Sequence(..) | Value::Range(_) => matches!(name, "count" | "index"),
        Value::View(..) => value.is_set() && name == "isdisjoint",
        Value::Bool(_) | Value::Int(_) | Value::BigInt(_) => {
            matches!(
                name,
                "as_integer_ratio"
                    | "bit_count"
                    | "bit_length"
                    | "conjugate"
                    | "from_bytes"
                    | "to_bytes"
            )
        }
        Value::Float(_) => matches!(
            name,
            "as_integer_ratio" | "conjugate" | "fromhex" | "hex" | "is_integer"
        ),
        Value::Object(object) => matches!(
            (&**object, name),
            (Object::Loop(_), "changed" | "cycle")
                | (Object::Cycler(_), "next" | "reset")
                | (Object::Generator(_), "close" | "send" | "throw")
                | (Object::Function("dict", _), "fromkeys")
        ),
        Value::Undefined(_) | Value::None => false,
    }
}

/// The sandbox hides these.
pub(crate) fn mutates(value: &Value, name: &str) -> bool {
    match value {
        Value::Dict(_) => matches!(name, "clear" | "pop" | "popitem" | "setdefault" | "update"),
        Value::Sequence(SequenceKind::List, _) => {
            matches!(
                name,
                "append" | "clear" | "extend" | "insert" | "pop" | "remove" | "reverse" | "sort"
            )
        }
        _ => false,
    }
}

/// Calls a method that [`exists`].
pub(crate) fn call(receiver: &Value, name: &str, arguments: Args) -> Result<Value> {
    match (receiver, receiver.as_object(), name) {
        (Value::Str(_) | Value::Markup(_), ..) => strings::call(receiver, name, arguments),
        (Value::Dict(dict), _, "get") => {
            let ([key], [default]) = arguments.bind_in_order()?;
            Ok(dict
                .get(&Key::new(key)?)
                .cloned()
                .or(default)
                .unwrap_or(Value::None))
        }
        (_, Some(Object::Loop(state)), "changed") => state.changed(arguments),
        (_, Some(Object::Loop(state)), "cycle") => state.cycle(arguments),
        (.., "fromkeys") => {
            let ([keys], [value]) = arguments.bind_in_order()?;
            let value = value.unwrap_or(Value::None);
            let pairs = keys
                .iterate()?
                .map(|key| Ok((Key::new(key?)?, value.clone())));
            pairs.collect::<Result<Dict>>().map(Value::from)
        }
        (.., "count") => {
            let ([wanted], []) = arguments.bind_in_order()?;
            let matches = receiver
                .iterate()?
                .map(|item| item?.equals(&wanted).map(usize::from));
            matches.sum::<Result<usize>>().map(Value::from)
        }
        (.., "index") => index(receiver, arguments),
        (.., "isdisjoint") => {
            let ([other], []) = arguments.bind_in_order()?;
            for item in other.iterate()? {
                if receiver.contains(&item?)? {
                    return Ok(false.into());
                }
            }
            Ok(true.into())
        }
        _ if UNSUPPORTED.contains(&name) => Err(unsupported(name)),
        _ => arguments
            .none()
            .and_then(|()| call_without_arguments(receiver, name)),
    }
}

fn call_without_arguments(receiver: &Value, name: &str) -> Result<Value> {
    Ok(match (receiver, receiver.as_object(), name) {
        (Value::Dict(dict), _, "items") => Value::View(ViewKind::Items, dict.clone()),
        (Value::Dict(dict), _, "keys") => Value::View(ViewKind::Keys, dict.clone()),
        // A copy, because such a view equals only itself.
        (Value::Dict(dict), _, "values") => {
            Value::View(ViewKind::Values, Shared::new(Dict::clone(dict)))
        }
        (Value::Dict(dict), _, "copy") => Dict::clone(dict).into(),
        (Value::Sequence(_, items), _, "copy") => Value::list(items.to_vec()),
        (Value::Float(number), _, "is_integer") => (number.fract() == 0.0).into(),
        (_, Some(Object::Cycler(cycler)), "next") => cycler.next(),
        (_, Some(Object::Cycler(cycler)), "reset") => {
            cycler.reset();
            Value::None
        }
        (.., "conjugate") => receiver.positive()?,
        (.., "bit_length") => BigInt::from(receiver.big_integer()?.bits()).into(),
        (.., "bit_count") => BigInt::from(receiver.big_integer()?.magnitude().count_ones()).into(),
        _ => return Err(unsupported(name)),
    })
}

fn index(sequence: &Value, arguments: Args) -> Result<Value> {
    let ([wanted], [start, stop]) = arguments.bind_in_order()?;
    if matches!(sequence, Value::Range(_)) && start.is_some() {
        fail!("takes one argument");
    }
    let length = sequence.len()?;
    let bound =
        |bound: Option<Value>, default| match bound.map(|bound| bound.bound()).transpose()? {
            None => Ok(default),
            Some(None) => fail!("a bound cannot be None"),
            Some(Some(bound)) => Ok(strings::from_start(bound, length)),
        };
    let (start, stop) = (bound(start, 0)?, bound(stop, length)?);
    for (index, item) in sequence.iterate()?.enumerate().take(stop).skip(start) {
        if item?.equals(&wanted)? {
            return Ok(index.into());
        }
    }
    fail!("the value is not in the {}", sequence.type_name())
}
