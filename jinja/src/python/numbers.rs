//! Numbers to and from text, `int`, `float` and `round`.

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{FromPrimitive, Zero};

use super::unicode::to_ascii_digit;
use crate::error::Result;
use crate::python::value::Value;

/// Python converts no longer integer to or from decimal.
const MAX_DIGITS: usize = 4300;

pub(crate) fn integer_repr(number: &BigInt) -> Result<String> {
    let text = (number.bits() <= 4 * MAX_DIGITS as u64).then(|| number.to_string());
    text.filter(|text| text.trim_start_matches('-').len() <= MAX_DIGITS)
        .ok_or_else(|| failure!("an integer has more than {MAX_DIGITS} digits"))
}

/// Splits Rust's `1.5e3` into its digits and its exponent.
pub(super) fn digits_and_exponent(scientific: &str) -> (String, i32) {
    let (digits, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    (digits.replace('.', ""), exponent.parse().unwrap_or(0))
}

/// The digits with a point after the first, and an exponent.
pub(super) fn scientific(digits: &str, exponent: i32, keeps_point: bool) -> String {
    let has_point = keeps_point || digits.len() > 1;
    let point = if has_point { "." } else { "" };
    format!("{}{point}{}e{exponent:+03}", &digits[..1], &digits[1..])
}

/// The same number without an exponent. It always has a point, which may come last.
pub(super) fn positional(digits: &str, exponent: i32) -> String {
    match usize::try_from(exponent) {
        Ok(exponent) if exponent < digits.len() => {
            format!("{}.{}", &digits[..=exponent], &digits[exponent + 1..])
        }
        Ok(exponent) => format!("{digits}{}.", "0".repeat(exponent + 1 - digits.len())),
        Err(_) => format!("0.{}{digits}", "0".repeat(!exponent as usize)),
    }
}

pub(crate) fn float_repr(number: f64) -> String {
    if !number.is_finite() {
        return number.to_string().to_lowercase();
    }
    let sign = if number.is_sign_negative() { "-" } else { "" };
    let size = number.abs();
    let shortest = digits_and_exponent(&format!("{size:e}"));
    // Of two shortest forms that are equally near, Rust takes the larger and Python the even one.
    let nearest = format!("{size:.*e}", shortest.0.len() - 1);
    let (digits, exponent) = match nearest.parse() == Ok(size) {
        true => digits_and_exponent(&nearest),
        false => shortest,
    };
    if !(-4..16).contains(&exponent) {
        return format!("{sign}{}", scientific(&digits, exponent, false));
    }
    let text = positional(&digits, exponent);
    format!("{sign}{text}{}", if text.ends_with('.') { "0" } else { "" })
}

fn normalized(text: &str) -> String {
    String::from_iter(text.trim().chars().map(to_ascii_digit)).to_ascii_lowercase()
}

/// Each underscore must lie between two digits.
fn without_underscores(text: &str, radix: u32) -> Option<String> {
    let is_digit = |ch: char| ch.is_digit(radix);
    let mut underscores = text.match_indices('_');
    underscores
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
        .then(|| text.replace('_', ""))
}

/// Python's `float(text)`.
pub(crate) fn parse_float(text: &str) -> Option<f64> {
    without_underscores(&normalized(text), 10)?.parse().ok()
}

/// Python's `int(text, base)`.
pub(crate) fn parse_int(text: &str, base: i64) -> Option<BigInt> {
    let text = normalized(text);
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let after_prefix = || unsigned[2..].strip_prefix('_').unwrap_or(&unsigned[2..]);
    let (radix, digits) = match (unsigned.as_bytes(), base) {
        ([b'0', b'b', ..], 0 | 2) => (2, after_prefix()),
        ([b'0', b'o', ..], 0 | 8) => (8, after_prefix()),
        ([b'0', b'x', ..], 0 | 16) => (16, after_prefix()),
        ([b'0', ..], 0) if unsigned.contains(|digit| !matches!(digit, '0' | '_')) => return None,
        (_, 0) => (10, unsigned),
        (_, 2..=36) => (base as u32, unsigned),
        _ => return None,
    };
    let digits = without_underscores(digits, radix)?;
    if !digits.chars().all(|digit| digit.is_digit(radix))
        || (digits.len() > MAX_DIGITS && !radix.is_power_of_two())
    {
        return None;
    }
    let number = BigInt::parse_bytes(digits.as_bytes(), radix)?;
    let is_negative = text.starts_with('-');
    Some(if is_negative { -number } else { number })
}

/// Python's `int(number)`.
pub(crate) fn truncate(number: &Value) -> Result<BigInt> {
    match number {
        Value::Float(value) => BigInt::from_f64(value.trunc())
            .ok_or_else(|| failure!("cannot convert {} to an integer", float_repr(*value))),
        _ => number.big_integer(),
    }
}

/// Python's `float(value)`, which reads strings too.
pub(crate) fn to_float(value: &Value) -> Result<f64> {
    let parsed = value.as_str().and_then(parse_float);
    parsed.map_or_else(|| value.float(), Ok)
}

/// Python's `round(number, places)`: exact, with ties to even.
pub(crate) fn round(number: &Value, places: &Value) -> Result<Value> {
    match (number, places.bound()?) {
        (Value::Float(value), None) => truncate(&value.round_ties_even().into()).map(Value::from),
        (Value::Float(value), Some(places)) if !value.is_finite() || places > 400 => {
            Ok(number.clone())
        }
        (Value::Float(value), Some(places @ 0..)) => {
            let rounded = format!("{value:.*}", places as usize);
            Ok(rounded.parse().unwrap_or(*value).into())
        }
        (Value::Float(value), Some(places)) => {
            // Twice the size, plus one for any fraction, lies on the same side of every tie.
            let doubled = truncate(&value.abs().into())? * 2 + u8::from(value.fract() != 0.0);
            let rounded: BigInt = round_to_tens(&doubled, places, 2) / 2;
            Ok(Value::from(rounded).float()?.copysign(*value).into())
        }
        (_, None | Some(0..)) => number.positive(),
        (_, Some(places)) => Ok(round_to_tens(&number.big_integer()?, places, 1).into()),
    }
}

/// The nearest multiple of `factor * 10 ** -places`.
fn round_to_tens(number: &BigInt, places: i64, factor: u8) -> BigInt {
    let zeros = match u32::try_from(places.unsigned_abs()) {
        Ok(zeros) if u64::from(zeros) <= number.bits() => zeros,
        _ => return BigInt::zero(),
    };
    let unit: BigInt = BigInt::from(10).pow(zeros) * factor;
    let (quotient, remainder) = number.div_mod_floor(&unit);
    let doubled: BigInt = remainder * 2;
    let goes_up = doubled > unit || (doubled == unit && quotient.is_odd());
    (quotient + u8::from(goes_up)) * unit
}
