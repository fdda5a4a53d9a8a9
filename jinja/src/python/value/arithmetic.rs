//! Python's operators.

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive, Zero};

use super::{Shared, Value};
use crate::error::{Error, Result};
use crate::python::percent;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

use Operator::*;

impl Operator {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => "/",
            FloorDivide => "//",
            Remainder => "%",
            Power => "**",
        }
    }

    pub(crate) fn apply(self, left: &Value, right: &Value) -> Result<Value> {
        use Value::{Markup, Sequence, Str, Undefined};
        Ok(match (self, left, right) {
            (Add, Str(a), Str(b)) => [&**a, b].concat().into(),
            (Add, Str(_) | Markup(_), Str(_) | Markup(_)) => {
                Markup([left.escaped()?, right.escaped()?].concat().into())
            }
            (Add, Sequence(kind, a), Sequence(other_kind, b))
                if kind.plain() == other_kind.plain() =>
            {
                Sequence(kind.plain(), Shared::new([&a[..], b].concat()))
            }
            (Remainder, Str(_) | Markup(_), _) => percent::format(left, right)?,
            _ if left.is_number() && right.is_number() => self.on_numbers(left, right)?,
            (_, Undefined(message), _) => fail!("{message}"),
            (Subtract, ..) if left.is_set() || right.is_set() => {
                return Err(Error::unsupported("making a set"));
            }
            (_, _, Undefined(message)) => fail!("{message}"),
            (Multiply, text @ (Str(_) | Markup(_)), count)
            | (Multiply, count, text @ (Str(_) | Markup(_))) => {
                text.with_text(repeat(text.text()?, count.count()?)?)
            }
            (Multiply, Sequence(kind, items), count) | (Multiply, count, Sequence(kind, items)) => {
                let (length, mut repeated) =
                    (items.len().saturating_mul(count.count()?), Vec::new());
                repeated.try_reserve_exact(length)?;
                repeated.extend(items.iter().cycle().take(length).cloned());
                Sequence(kind.plain(), Shared::new(repeated))
            }
            _ => {
                let (left, right) = (left.type_name(), right.type_name());
                fail!("cannot compute '{left}' {} '{right}'", self.symbol())
            }
        })
    }

    fn on_numbers(self, left: &Value, right: &Value) -> Result<Value> {
        if matches!(self, Divide | FloorDivide | Remainder) && !right.is_true() {
            fail!("division by zero");
        }
        if let (Some(a), Some(b)) = (left.as_i64(), right.as_i64())
            && let Some(result) = self.on_small_integers(a, b)
        {
            return Ok(Value::Int(result));
        }
        if !left.is_integer() || !right.is_integer() {
            return Ok(self.on_floats(left.float()?, right.float()?)?.into());
        }
        let (a, b) = (left.big_integer()?, right.big_integer()?);
        Ok(match self {
            Add => (a + b).into(),
            Subtract => (a - b).into(),
            Multiply => (a * b).into(),
            Divide => divide(&a, &b)?.into(),
            FloorDivide => a.div_floor(&b).into(),
            Remainder => a.mod_floor(&b).into(),
            Power if b.is_negative() => self.on_floats(left.float()?, right.float()?)?.into(),
            Power => match b.to_u32() {
                Some(exponent) => a.pow(exponent).into(),
                None if a.bits() <= 1 => a.pow(2 + u32::from(b.is_odd())).into(),
                None => fail!("a power is too large for memory"),
            },
        })
    }

    fn on_small_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            FloorDivide if b > 0 => Some(a.div_euclid(b)),
            Remainder if b > 0 => Some(a.rem_euclid(b)),
            _ => None,
        }
    }

    fn on_floats(self, a: f64, b: f64) -> Result<f64> {
        Ok(match self {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            FloorDivide => floor_divide(a, b).0,
            Remainder => floor_divide(a, b).1,
            Power => match a.powf(b) {
                power if power.is_finite() || !a.is_finite() || !b.is_finite() => power,
                power if power.is_nan() => return Err(Error::unsupported("a complex number")),
                _ => fail!("a power is out of range"),
            },
        })
    }
}

impl Value {
    pub(crate) fn negative(&self) -> Result<Value> {
        match self {
            Self::Float(value) => Ok(Self::Float(-value)),
            _ => Subtract.apply(&Self::Int(0), &self.positive()?),
        }
    }

    pub(crate) fn positive(&self) -> Result<Value> {
        match self {
            Self::Bool(value) => Ok(Self::Int((*value).into())),
            _ if self.is_number() => Ok(self.clone()),
            _ => Err(self.expected("a number")),
        }
    }
}

/// Unlike `str::repeat`, fails without a panic.
pub(crate) fn repeat(text: &str, count: usize) -> Result<String> {
    let (length, mut repeated) = (text.len().saturating_mul(count), String::new());
    repeated.try_reserve_exact(length)?;
    if length > 0 {
        repeated.push_str(text);
    }
    while repeated.len() < length {
        repeated.extend_from_within(..repeated.len().min(length - repeated.len()));
    }
    Ok(repeated)
}

/// The quotient, and a remainder with the sign of `b`.
fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    let quotient = (a - remainder) / b;
    let (quotient, remainder) = match remainder {
        0.0 => (quotient, 0f64.copysign(b)),
        _ if (remainder < 0.0) != (b < 0.0) => (quotient - 1.0, remainder + b),
        _ => (quotient, remainder),
    };
    // The division is inexact, so the quotient is only near a whole number.
    let whole = match quotient {
        0.0 => 0f64.copysign(a / b),
        _ if quotient - quotient.floor() > 0.5 => quotient.floor() + 1.0,
        _ => quotient.floor(),
    };
    (whole, remainder)
}

/// Rounds once, where converting both to floats first would round three times.
fn divide(a: &BigInt, b: &BigInt) -> Result<f64> {
    // Scale for a quotient of some 64 bits, the last of which says whether more follow.
    let shift = 64 + b.bits() as i64 - a.bits() as i64;
    let (mut quotient, remainder) =
        (a.magnitude() << shift.max(0)).div_rem(&(b.magnitude() << (-shift).max(0)));
    if !remainder.is_zero() {
        quotient.set_bit(0, true);
    }
    let exponent = -shift.clamp(-2000, 2000) as i32;
    let scaled = quotient.to_f64().unwrap_or(f64::INFINITY)
        * 2f64.powi(exponent / 2)
        * 2f64.powi(exponent - exponent / 2);
    if scaled.is_infinite() {
        fail!("a quotient is too large for a float");
    }
    let is_negative = a.is_negative() != b.is_negative();
    Ok(if is_negative { -scaled } else { scaled })
}
