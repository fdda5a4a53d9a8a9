//! Numbers and strings in a template's source. Each reader also returns the length that it read.

use std::str::Chars;

use super::ast::Literal;
use crate::error::{Error, Result};
use crate::python::numbers::{parse_float, parse_int};
use crate::python::unicode::escape;

/// After a dot a number is an index: `a.0.1` holds no float.
pub(super) fn number(text: &str, follows_dot: bool) -> Result<(Literal, usize)> {
    let bytes = text.as_bytes();
    let is_digit = |at: usize, radix| {
        let digit = bytes
            .get(at)
            .and_then(|byte| char::from(*byte).to_digit(36));
        digit.is_some_and(|digit| digit < radix)
    };
    // Where a run of digits ends. An underscore may come before each.
    let run = |mut at: usize, radix: u32| loop {
        let next = at + usize::from(bytes.get(at) == Some(&b'_'));
        match is_digit(next, radix) {
            true => at = next + 1,
            false => break at,
        }
    };
    let digits = |at: usize| is_digit(at, 10).then(|| run(at, 10));

    let whole = run(0, 10);
    let mut end = whole;
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1).unwrap_or(end);
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let sign = usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        end = digits(end + 1 + sign).unwrap_or(end);
    }
    if end > whole
        && !follows_dot
        && let Some(number) = parse_float(&text[..end])
    {
        return Ok((Literal::Float(number), end));
    }
    let end = match bytes {
        [b'0', b'b' | b'B', ..] if run(2, 2) > 2 => run(2, 2),
        [b'0', b'o' | b'O', ..] if run(2, 8) > 2 => run(2, 8),
        [b'0', b'x' | b'X', ..] if run(2, 16) > 2 => run(2, 16),
        [b'0', ..] => run(0, 1),
        _ => whole,
    };
    match parse_int(&text[..end], 0) {
        Some(number) => Ok((Literal::Int(number), end)),
        None => fail!("an integer has too many digits"),
    }
}

pub(super) fn string(text: &str) -> Result<(Literal, usize)> {
    let mut chars = text.chars();
    let quote = chars.next();
    let (mut value, mut unsupported) = (String::new(), None);
    loop {
        match chars.next() {
            None => fail!("a string has no closing quote"),
            ch if ch == quote => break,
            Some('\\') => match unescape(&mut chars, &mut value) {
                Err(error) if error.is_unsupported() => unsupported = Some(error),
                result => result?,
            },
            Some(ch) => value.push(ch),
        }
    }
    let literal = unsupported.map_or_else(|| Literal::Str(value.into()), Literal::Unsupported);
    Ok((literal, text.len() - chars.as_str().len()))
}

/// Reads what follows a backslash.
fn unescape(chars: &mut Chars<'_>, value: &mut String) -> Result<()> {
    let code = match chars.next() {
        None | Some('\n') => return Ok(()),
        Some(ch @ ('\\' | '\'' | '"')) => ch.into(),
        Some('a') => 7,
        Some('b') => 8,
        Some('t') => 9,
        Some('n') => 10,
        Some('v') => 11,
        Some('f') => 12,
        Some('r') => 13,
        Some(first @ '0'..='7') => {
            let is_octal = |digit: &char| digit.is_digit(8);
            let more = chars.clone().take(2).take_while(is_octal).count();
            let digits = std::iter::once(first).chain(chars.take(more));
            digits.fold(0, |code, digit| code * 8 + (digit as u32 - '0' as u32))
        }
        Some('x') => hexadecimal(chars, 2)?,
        Some('u') => hexadecimal(chars, 4)?,
        Some('U') => hexadecimal(chars, 8)?,
        Some('N') => return Err(Error::unsupported("the escape `\\N{...}`")),
        Some(ch) if ch.is_ascii() => {
            value.push('\\');
            ch.into()
        }
        // Jinja2 first writes the letter as an escape, whose backslash this one then takes.
        Some(ch) => {
            value.push_str(&escape(ch));
            return Ok(());
        }
    };
    match char::from_u32(code) {
        Some(ch) => value.push(ch),
        None if code <= 0xffff => return Err(Error::unsupported("a surrogate in a string")),
        None => fail!("a string holds an illegal Unicode character"),
    }
    Ok(())
}

fn hexadecimal(chars: &mut Chars<'_>, count: usize) -> Result<u32> {
    (0..count)
        .try_fold(0, |code, _| Some(code * 16 + chars.next()?.to_digit(16)?))
        .ok_or_else(|| failure!("a string holds a truncated escape"))
}
