//! The tests that follow `is`.

use super::{Builtin, filter, text};
use crate::error::{Error, Result};
use crate::python::value::{Args, Comparison, Key, Object, Operator, Value};

/// A test without arguments.
macro_rules! plain {
    (|$value:ident| $holds:expr) => {
        |$value, arguments| {
            arguments.none()?;
            Ok(Value::Bool($holds))
        }
    };
}

pub(crate) fn test(name: &str) -> Result<Builtin> {
    use Comparison::*;
    Ok(match name {
        "defined" => plain!(|value| !value.is_undefined()),
        "undefined" => plain!(|value| value.is_undefined()),
        "none" => plain!(|value| value.is_none()),
        "boolean" => plain!(|value| matches!(value, Value::Bool(_))),
        "false" => plain!(|value| matches!(value, Value::Bool(false))),
        "true" => plain!(|value| matches!(value, Value::Bool(true))),
        "integer" => plain!(|value| matches!(value, Value::Int(_) | Value::BigInt(_))),
        "float" => plain!(|value| matches!(value, Value::Float(_))),
        "number" => plain!(|value| value.is_number()),
        "string" => plain!(|value| value.as_str().is_some()),
        "escaped" => plain!(|value| value.is_markup()),
        "mapping" => plain!(|value| matches!(value, Value::Dict(_))),
        "sequence" => plain!(|value| value.can_be_indexed()),
        "iterable" => plain!(|value| value.is_iterable()),
        "callable" => plain!(
            |value| value.is_undefined() || value.as_object().is_some_and(Object::is_callable)
        ),
        "odd" => plain!(|value| leaves(&value, &Value::Int(2), 1)?),
        "even" => plain!(|value| leaves(&value, &Value::Int(2), 0)?),
        "filter" => plain!(|value| names(value, filter)?),
        "test" => plain!(|value| names(value, test)?),
        "lower" => |value, arguments| text::method(value, "islower", arguments),
        "upper" => |value, arguments| text::method(value, "isupper", arguments),
        "divisibleby" => |value, arguments| {
            let ([divisor], []) = arguments.bind(["num"], [])?;
            leaves(&value, &divisor, 0).map(Value::Bool)
        },
        "sameas" => |value, arguments| {
            let ([other], []) = arguments.bind(["other"], [])?;
            value.is_same(&other).map(Value::Bool)
        },
        "in" => |value, arguments| {
            let ([items], []) = arguments.bind(["seq"], [])?;
            items.contains(&value).map(Value::Bool)
        },
        "==" | "eq" | "equalto" => |value, arguments| compare(Equal, &value, arguments),
        "!=" | "ne" => |value, arguments| compare(NotEqual, &value, arguments),
        "<" | "lt" | "lessthan" => |value, arguments| compare(Less, &value, arguments),
        "<=" | "le" => |value, arguments| compare(LessOrEqual, &value, arguments),
        ">" | "gt" | "greaterthan" => |value, arguments| compare(Greater, &value, arguments),
        ">=" | "ge" => |value, arguments| compare(GreaterOrEqual, &value, arguments),
        _ => return Err(Error::unknown_name("test", name)),
    })
}

fn leaves(value: &Value, divisor: &Value, remainder: i64) -> Result<bool> {
    Operator::Remainder
        .apply(value, divisor)?
        .equals(&Value::Int(remainder))
}

/// Whether Jinja2 has a filter or test of this name.
fn names(name: Value, find: fn(&str) -> Result<Builtin>) -> Result<bool> {
    let exists = |name| find(name).err().is_none_or(|error| error.is_unsupported());
    Ok(Key::new(name)?.as_str().is_some_and(exists))
}

fn compare(comparison: Comparison, value: &Value, arguments: Args) -> Result<Value> {
    let ([other], []) = arguments.bind_in_order()?;
    comparison.holds(value, &other).map(Value::Bool)
}
