//! The methods of `str` that change or test case, beyond `lower` and `upper`.

use icu_properties::CodePointSetData;
use icu_properties::props::CaseIgnorable;

use super::unicode::is_title;

fn is_cased(ch: char) -> bool {
    ch.is_lowercase() || ch.is_uppercase() || is_title(ch)
}

/// Lowers the letter at `offset`. A sigma that ends a word has a form of its own.
fn push_lower(text: &str, offset: usize, ch: char, result: &mut String) {
    let counts = |ch: &char| !CodePointSetData::new::<CaseIgnorable>().contains(*ch);
    let mut after = text[offset..].chars().skip(1);
    let is_final_sigma = ch == 'Σ'
        && text[..offset].chars().rfind(counts).is_some_and(is_cased)
        && !after.find(counts).is_some_and(is_cased);
    match is_final_sigma {
        true => result.push('ς'),
        false => result.extend(ch.to_lowercase()),
    }
}

/// Rust has no title case. It is the upper case, but for these letters and for ligatures.
fn push_title(ch: char, result: &mut String) {
    let mut upper = ch.to_uppercase();
    match ch {
        'Ǆ'..='ǆ' => result.push('ǅ'),
        'Ǉ'..='ǉ' => result.push('ǈ'),
        'Ǌ'..='ǌ' => result.push('ǋ'),
        'Ǳ'..='ǳ' => result.push('ǲ'),
        'ŉ' => result.extend(upper),
        // Georgian.
        '\u{10d0}'..='\u{10ff}' => result.push(ch),
        // Greek with an iota below, which stays below.
        '\u{1f80}'..='\u{1faf}' => result.extend(char::from_u32(u32::from(ch) | 8)),
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => result.extend(char::from_u32(u32::from(ch) + 9)),
        _ if is_title(ch) => result.push(ch),
        _ => {
            result.extend(upper.next());
            let rest = upper.map(|rest| if rest == 'Ι' { '\u{345}' } else { rest });
            result.extend(rest.flat_map(char::to_lowercase));
        }
    }
}

pub(super) fn capitalize(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for (offset, ch) in text.char_indices() {
        match offset {
            0 => push_title(ch, &mut result),
            _ => push_lower(text, offset, ch, &mut result),
        }
    }
    result
}

pub(super) fn title(text: &str) -> String {
    let (mut result, mut in_word) = (String::with_capacity(text.len()), false);
    for (offset, ch) in text.char_indices() {
        match in_word {
            true => push_lower(text, offset, ch, &mut result),
            false => push_title(ch, &mut result),
        }
        in_word = is_cased(ch);
    }
    result
}

pub(super) fn swapcase(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for (offset, ch) in text.char_indices() {
        match ch {
            _ if ch.is_uppercase() => push_lower(text, offset, ch, &mut result),
            _ if ch.is_lowercase() => result.extend(ch.to_uppercase()),
            _ => result.push(ch),
        }
    }
    result
}

/// Whether there are cased letters, and all pass `test`.
pub(super) fn is_all(text: &str, test: fn(char) -> bool) -> bool {
    text.chars().any(is_cased) && text.chars().filter(|ch| is_cased(*ch)).all(test)
}

pub(super) fn is_titled(text: &str) -> bool {
    let follows_cased = std::iter::once(false).chain(text.chars().map(is_cased));
    let mut chars = text.chars().zip(follows_cased);
    text.chars().any(is_cased)
        && chars.all(|(ch, in_word)| !is_cased(ch) || ch.is_lowercase() == in_word)
}
