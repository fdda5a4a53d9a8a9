//! Python's format specifications, such as `>8.2f`, which `%` and `str.format` share.

use std::iter::Peekable;
use std::str::Chars;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};

use super::numbers::{digits_and_exponent, float_repr, integer_repr, positional, scientific};
use crate::error::{Error, Result};
use crate::python::value::{Value, repeat};

/// Every digit of a float past this many is 0, and Rust's formatter panics on a huge precision.
const MAX_EXACT_DIGITS: usize = 1100;

#[derive(Default)]
pub(super) struct Spec {
    pub fill: Option<char>,
    pub align: Option<char>,
    pub sign: Option<char>,
    /// `z`: a number that rounds to zero has no minus.
    pub drops_negative_zero: bool,
    pub alternate: bool,
    pub zero_padded: bool,
    pub width: usize,
    pub grouping: Option<char>,
    pub precision: Option<usize>,
    pub kind: Option<char>,
}

/// A run of digits, if one comes next.
pub(super) fn read_count(chars: &mut Peekable<Chars<'_>>) -> Option<usize> {
    let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
    let append = |count: usize, digit| count.saturating_mul(10).saturating_add(digit);
    digits.map(|digit| digit as usize).reduce(append)
}

/// Python's `format(value, spec)`.
pub(super) fn format(value: &Value, text: &str) -> Result<String> {
    if text.is_empty() {
        return Ok(value.to_str()?.into());
    }
    let invalid = || {
        failure!(
            "the format '{text}' does not suit a '{}'",
            value.type_name()
        )
    };
    let spec = Spec::parse(text).ok_or_else(invalid)?;
    let is_plain = spec.sign.is_none() && !spec.alternate && spec.grouping.is_none();
    let can_be_integer =
        value.is_integer() && spec.precision.is_none() && !spec.drops_negative_zero;
    match (value, spec.kind, spec.grouping) {
        (Value::Str(text) | Value::Markup(text), None | Some('s'), _)
            if is_plain && !spec.drops_negative_zero && spec.align != Some('=') =>
        {
            spec.string(text)
        }
        (_, Some('n'), Some(_)) | (_, Some('b' | 'o' | 'x' | 'X'), Some(',')) => Err(invalid()),
        (_, Some('c'), _) if can_be_integer && is_plain => {
            spec.pad("", &character(value)?.to_string(), '>')
        }
        (_, None | Some('b' | 'd' | 'n' | 'o' | 'x' | 'X'), _) if can_be_integer => {
            spec.integer(&value.big_integer()?)
        }
        (Value::Float(number), None | Some('n'), _) => spec.float(*number),
        (_, Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%'), _) if value.is_number() => {
            spec.float(value.float()?)
        }
        _ => Err(invalid()),
    }
}

/// Python's `chr`.
pub(super) fn character(code: &Value) -> Result<char> {
    match code.big_integer()?.to_u32() {
        Some(code @ ..0x11_0000) => {
            char::from_u32(code).ok_or_else(|| Error::unsupported("a surrogate in a string"))
        }
        _ => fail!("no character has this code"),
    }
}

impl Spec {
    fn parse(text: &str) -> Option<Self> {
        let mut chars = text.chars().peekable();
        let has_fill = matches!(text.chars().nth(1), Some('<' | '>' | '^' | '='));
        let fill = chars.next_if(|_| has_fill);
        let mut one_of = |set: &str| chars.next_if(|ch| set.contains(*ch));
        let mut spec = Self {
            fill,
            align: one_of("<>^="),
            sign: one_of("+- "),
            drops_negative_zero: one_of("z").is_some(),
            alternate: one_of("#").is_some(),
            zero_padded: !has_fill && one_of("0").is_some(),
            width: read_count(&mut chars).unwrap_or(0),
            grouping: chars.next_if(|ch| matches!(ch, ',' | '_')),
            ..Self::default()
        };
        if chars.next_if_eq(&'.').is_some() {
            spec.precision = Some(read_count(&mut chars)?);
        }
        spec.kind = chars.next();
        chars.next().is_none().then_some(spec)
    }

    fn fill(&self) -> char {
        self.fill
            .unwrap_or(if self.zero_padded { '0' } else { ' ' })
    }

    fn align(&self, default: char) -> char {
        let pads_number = self.zero_padded && default == '>';
        self.align
            .unwrap_or(if pads_number { '=' } else { default })
    }

    fn pad(&self, prefix: &str, body: &str, default_align: char) -> Result<String> {
        let length = prefix.len() + body.chars().count();
        let room = self.width.saturating_sub(length);
        let fill = |count| repeat(self.fill().encode_utf8(&mut [0; 4]), count);
        let before = match self.align(default_align) {
            '=' => return Ok([prefix, &fill(room)?, body].concat()),
            '<' => 0,
            '^' => room / 2,
            _ => room,
        };
        Ok([&fill(before)?, prefix, body, &fill(room - before)?].concat())
    }

    pub(super) fn string(&self, text: &str) -> Result<String> {
        let end = text
            .char_indices()
            .nth(self.precision.unwrap_or(usize::MAX));
        self.pad("", &text[..end.map_or(text.len(), |(end, _)| end)], '<')
    }

    /// Here a precision is the least number of digits, which only `%` allows.
    pub(super) fn integer(&self, number: &BigInt) -> Result<String> {
        let (prefix, digits, group) = match self.kind {
            Some('b') => ("0b", number.magnitude().to_str_radix(2), 4),
            Some('o') => ("0o", number.magnitude().to_str_radix(8), 4),
            Some('x' | 'X') => ("0x", number.magnitude().to_str_radix(16), 4),
            _ => ("", integer_repr(&number.abs())?, 3),
        };
        let digits = zero_filled(&digits, self.precision.unwrap_or(0))?;
        let prefix = if self.alternate { prefix } else { "" };
        self.number(number.is_negative(), prefix, &digits, "", group)
    }

    pub(super) fn float(&self, number: f64) -> Result<String> {
        let is_percentage = self.kind == Some('%');
        let size = number.abs() * if is_percentage { 100.0 } else { 1.0 };
        let mut text = match size.is_finite() {
            true => self.float_digits(size)?,
            false => float_repr(size),
        };
        let is_zero = text.parse() == Ok(0.0);
        let is_negative =
            number.is_sign_negative() && !number.is_nan() && !(is_zero && self.drops_negative_zero);
        text.extend(is_percentage.then_some('%'));
        let (whole, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        self.number(is_negative, "", whole, rest, 3)
    }

    fn float_digits(&self, size: f64) -> Result<String> {
        let precision = self.precision.unwrap_or(6);
        let zeros = |places: usize| repeat("0", places.saturating_sub(MAX_EXACT_DIGITS));
        let significant = |places: usize| -> Result<(String, i32)> {
            let (digits, exponent) =
                digits_and_exponent(&format!("{size:.*e}", places.min(MAX_EXACT_DIGITS)));
            Ok((digits + &zeros(places)?, exponent))
        };
        Ok(match (self.kind, self.precision) {
            (Some('f' | 'F' | '%'), _) => {
                let mut text = format!("{size:.*}", precision.min(MAX_EXACT_DIGITS));
                text.extend((self.alternate && precision == 0).then_some('.'));
                text + &zeros(precision)?
            }
            (Some('e' | 'E'), _) => {
                let (digits, exponent) = significant(precision)?;
                scientific(&digits, exponent, self.alternate)
            }
            (None, None) => match float_repr(size) {
                text if self.alternate && !text.contains('.') => text.replace('e', ".e"),
                text => text,
            },
            (kind, _) => {
                let (mut digits, exponent) = significant(precision.max(1) - 1)?;
                // With no kind, a whole number ends in `.0`, which takes one of the digits.
                let limit = digits.len() as i64 - i64::from(kind.is_none());
                if !self.alternate {
                    digits.truncate(digits.trim_end_matches('0').len().max(1));
                }
                if !(-4..limit).contains(&exponent.into()) {
                    return Ok(scientific(&digits, exponent, self.alternate));
                }
                match positional(&digits, exponent) {
                    text if kind.is_none() && text.ends_with('.') => text + "0",
                    text if self.alternate => text,
                    text => text.trim_end_matches('.').into(),
                }
            }
        })
    }

    fn number(
        &self,
        is_negative: bool,
        base: &str,
        whole: &str,
        rest: &str,
        group: usize,
    ) -> Result<String> {
        let sign = match is_negative {
            true => Some('-'),
            false => self.sign.filter(|sign| *sign != '-'),
        };
        let mut prefix: String = sign.into_iter().chain(base.chars()).collect();
        let mut body = match self.grouping {
            Some(separator) if !whole.is_empty() => {
                // Zeros that pad the number are grouped with it.
                let is_padded = self.fill() == '0' && self.align('>') == '=';
                let width = if is_padded { self.width } else { 0 };
                let room = width.saturating_sub(prefix.len() + rest.len());
                let count = room - room.saturating_sub(1) / (group + 1);
                grouped(&zero_filled(whole, count)?, separator, group) + rest
            }
            _ => [whole, rest].concat(),
        };
        if self.kind.is_some_and(|kind| kind.is_ascii_uppercase()) {
            prefix.make_ascii_uppercase();
            body.make_ascii_uppercase();
        }
        self.pad(&prefix, &body, '>')
    }
}

fn zero_filled(digits: &str, width: usize) -> Result<String> {
    Ok(repeat("0", width.saturating_sub(digits.len()))? + digits)
}

fn grouped(digits: &str, separator: char, group: usize) -> String {
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(group) {
            text.push(separator);
        }
        text.push(digit);
    }
    text
}
