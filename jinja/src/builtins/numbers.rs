//! Filters for numbers.

use num_bigint::BigInt;
use num_traits::Signed;

use crate::error::Result;
use crate::python::numbers::{self, parse_float, parse_int, to_float, truncate};
use crate::python::value::{Args, Comparison, Operator, Value, is_set};

pub(super) fn abs(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    match value.positive()? {
        Value::Float(number) => Ok(number.abs().into()),
        integer => Ok(integer.big_integer()?.abs().into()),
    }
}

pub(super) fn int(value: Value, args: Args) -> Result<Value> {
    let ([], [default, base]) = args.bind([], ["default", "base"])?;
    let number = match &value {
        Value::Str(text) | Value::Markup(text) => {
            let base = base.map_or(Some(10), |base| base.as_i64());
            let exact = base.and_then(|base| parse_int(text, base));
            exact.or_else(|| truncate(&parse_float(text)?.into()).ok())
        }
        Value::Float(number) if number.is_nan() => None,
        _ if value.is_number() || value.is_undefined() => Some(truncate(&value)?),
        _ => None,
    };
    Ok(number.map(Value::from).or(default).unwrap_or(Value::Int(0)))
}

pub(super) fn float(value: Value, args: Args) -> Result<Value> {
    let ([], [default]) = args.bind([], ["default"])?;
    match to_float(&value) {
        Err(_) if !value.is_number() && !value.is_undefined() => {
            Ok(default.unwrap_or(Value::Float(0.0)))
        }
        number => number.map(Value::Float),
    }
}

pub(super) fn round(value: Value, args: Args) -> Result<Value> {
    let ([], [precision, method]) = args.bind([], ["precision", "method"])?;
    let precision = precision.unwrap_or(Value::Int(0));
    let to_whole = match method.as_ref().map(Value::as_str) {
        None | Some(Some("common")) => return numbers::round(&value, &precision),
        Some(Some("ceil")) => f64::ceil,
        Some(Some("floor")) => f64::floor,
        _ => fail!("the method must be 'common', 'ceil' or 'floor'"),
    };
    let scale = Operator::Power.apply(&Value::Int(10), &precision)?;
    let whole = match Operator::Multiply.apply(&value.positive()?, &scale)? {
        Value::Float(scaled) => truncate(&to_whole(scaled).into())?.into(),
        integer => integer,
    };
    Operator::Divide.apply(&whole, &scale)
}

pub(super) fn filesizeformat(value: Value, args: Args) -> Result<Value> {
    let ([], [binary]) = args.bind([], ["binary"])?;
    let bytes = to_float(&value)?;
    let (base, prefixes, unit) = match is_set(binary) {
        true => (1024u16, "KMGTPEZY", "iB"),
        false => (1000, "kMGTPEZY", "B"),
    };
    if bytes == 1.0 {
        return Ok("1 Byte".into());
    }
    if bytes < f64::from(base) {
        return Ok(format!("{} Bytes", truncate(&bytes.into())?).into());
    }
    let mut text = String::new();
    for (power, prefix) in (2..).zip(prefixes.chars()) {
        let limit = Value::from(BigInt::from(base).pow(power));
        let size = format!("{:.1}", f64::from(base) * bytes / limit.float()?).to_lowercase();
        text = format!("{size} {prefix}{unit}");
        if Comparison::Less.holds(&bytes.into(), &limit)? {
            break;
        }
    }
    Ok(text.into())
}
