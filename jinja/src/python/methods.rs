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
    let names: &[&str] = match value {
        Value::Markup(_) if matches!(name, "escape" | "striptags" | "unescape") => return true,
        Value::Str(_) | Value::Markup(_) => &strings::METHODS,
        Value::Dict(_) => &["copy", "fromkeys", "get", "items", "keys", "values"],
        Value::Sequence(SequenceKind::List, _) => &["copy", "count", "index"],
        Value::Sequence(..) | Value::Range(_) => &["count", "index"],
        Value::View(ViewKind::Keys | ViewKind::Items, _) => &["isdisjoint"],
        Value::Bool(_) | Value::Int(_) | Value::BigInt(_) => &[
            "as_integer_ratio",
            "bit_count",
            "bit_length",
            "conjugate",
            "from_bytes",
            "to_bytes",
        ],
        Value::Float(_) => &[
            "as_integer_ratio",
            "conjugate",
            "fromhex",
            "hex",
            "is_integer",
        ],
        Value::Object(object) => match **object {
            Object::Loop(_) => &["changed", "cycle"],
            Object::Cycler(_) => &["next", "reset"],
            Object::Generator(_) => &["close", "send", "throw"],
            Object::Function("dict", _) => &["fromkeys"],
            _ => &[],
        },
        Value::Undefined(_) | Value::None | Value::View(ViewKind::Values, _) => &[],
    };
    names.contains(&name)
}

/// Jinja2's sandbox hides these.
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
pub(crate) fn call(receiver: &Value, name: &str, args: Args) -> Result<Value> {
    match (receiver, receiver.as_object(), name) {
        (Value::Str(_) | Value::Markup(_), ..) => strings::call(receiver, name, args),
        (Value::Dict(dict), _, "get") => {
            let ([key], [default]) = args.bind_in_order()?;
            let found = dict.get(&Key::new(key)?).cloned();
            Ok(found.or(default).unwrap_or(Value::None))
        }
        (_, Some(Object::Loop(state)), "changed") => state.changed(args),
        (_, Some(Object::Loop(state)), "cycle") => state.cycle(args),
        (.., "fromkeys") => {
            let ([keys], [value]) = args.bind_in_order()?;
            let value = value.unwrap_or(Value::None);
            let pair = |key: Result<Value>| Ok((Key::new(key?)?, value.clone()));
            Ok(keys.iterate()?.map(pair).collect::<Result<Dict>>()?.into())
        }
        (.., "count") => {
            let ([wanted], []) = args.bind_in_order()?;
            let count = |item: Result<Value>| item?.equals(&wanted).map(usize::from);
            Ok(receiver
                .iterate()?
                .map(count)
                .sum::<Result<usize>>()?
                .into())
        }
        (.., "index") => index(receiver, args),
        (.., "isdisjoint") => {
            let ([other], []) = args.bind_in_order()?;
            Ok((!other.any(|item| receiver.contains(item))?).into())
        }
        _ if UNSUPPORTED.contains(&name) => Err(unsupported(name)),
        _ => args.none().and_then(|()| call_bare(receiver, name)),
    }
}

/// The methods that take no arguments.
fn call_bare(receiver: &Value, name: &str) -> Result<Value> {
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

fn index(sequence: &Value, args: Args) -> Result<Value> {
    let ([wanted], [start, stop]) = args.bind_in_order()?;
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
