//! The tests that follow `is`.

use super::{Builtin, filter, text};
use crate::error::{Error, Result};
use crate::python::value::{Args, Comparison, Key, Object, Operator, Value};

/// A test without arguments.
macro_rules! plain {
    (|$value:ident| $holds:expr) => {
        |$value, args| {
            args.none()?;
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
        "odd" => plain!(|value| has_remainder(&value, &Value::Int(2), 1)?),
        "even" => plain!(|value| has_remainder(&value, &Value::Int(2), 0)?),
        "filter" => plain!(|value| is_builtin(value, filter)?),
        "test" => plain!(|value| is_builtin(value, test)?),
        "lower" => |value, args| text::method(value, "islower", args),
        "upper" => |value, args| text::method(value, "isupper", args),
        "divisibleby" => |value, args| {
            let ([divisor], []) = args.bind(["num"], [])?;
            has_remainder(&value, &divisor, 0).map(Value::Bool)
        },
        "sameas" => |value, args| {
            let ([other], []) = args.bind(["other"], [])?;
            value.is_same(&other).map(Value::Bool)
        },
        "in" => |value, args| {
            let ([items], []) = args.bind(["seq"], [])?;
            items.contains(&value).map(Value::Bool)
        },
        "==" | "eq" | "equalto" => |value, args| compare(Equal, &value, args),
        "!=" | "ne" => |value, args| compare(NotEqual, &value, args),
        "<" | "lt" | "lessthan" => |value, args| compare(Less, &value, args),
        "<=" | "le" => |value, args| compare(LessOrEqual, &value, args),
        ">" | "gt" | "greaterthan" => |value, args| compare(Greater, &value, args),
        ">=" | "ge" => |value, args| compare(GreaterOrEqual, &value, args),
        _ => return Err(Error::unknown_name("test", name)),
    })
}

fn has_remainder(value: &Value, divisor: &Value, wanted: i64) -> Result<bool> {
    let remainder = Operator::Remainder.apply(value, divisor)?;
    remainder.equals(&Value::Int(wanted))
}

/// Whether Jinja2 has a filter or test of this name.
fn is_builtin(name: Value, find: fn(&str) -> Result<Builtin>) -> Result<bool> {
    let exists = |name| find(name).err().is_none_or(|error| error.is_unsupported());
    Ok(Key::new(name)?.as_str().is_some_and(exists))
}

fn compare(comparison: Comparison, value: &Value, args: Args) -> Result<Value> {
    let ([other], []) = args.bind_in_order()?;
    comparison.holds(value, &other).map(Value::Bool)
}
