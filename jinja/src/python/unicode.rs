//! Python's classes of characters.

use icu_properties::props::{
    GeneralCategory, GeneralCategoryGroup, NumericType, XidContinue, XidStart,
};
use icu_properties::{CodePointMapData, CodePointSetData};

fn category(ch: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(ch)
}

fn numeric_type(ch: char) -> NumericType {
    CodePointMapData::<NumericType>::new().get(ch)
}

pub(crate) fn is_space(ch: char) -> bool {
    ch.is_whitespace() || ('\x1c'..='\x1f').contains(&ch)
}

pub(crate) fn is_line_break(ch: char) -> bool {
    matches!(ch, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub(crate) fn is_alpha(ch: char) -> bool {
    GeneralCategoryGroup::Letter.contains(category(ch))
}

pub(crate) fn is_title(ch: char) -> bool {
    category(ch) == GeneralCategory::TitlecaseLetter
}

pub(crate) fn is_decimal(ch: char) -> bool {
    numeric_type(ch) == NumericType::Decimal
}

pub(crate) fn is_digit(ch: char) -> bool {
    is_decimal(ch) || numeric_type(ch) == NumericType::Digit
}

pub(crate) fn is_numeric(ch: char) -> bool {
    numeric_type(ch) != NumericType::None
}

pub(crate) fn is_alphanumeric(ch: char) -> bool {
    is_alpha(ch) || is_numeric(ch)
}

/// `\w` in a regular expression.
pub(crate) fn is_word(ch: char) -> bool {
    ch == '_' || is_alphanumeric(ch)
}

pub(crate) fn is_printable(ch: char) -> bool {
    let hidden = GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator);
    (' '..='~').contains(&ch) || !hidden.contains(category(ch))
}

pub(crate) fn is_identifier_start(ch: char) -> bool {
    match ch.is_ascii() {
        true => ch == '_' || ch.is_ascii_alphabetic(),
        false => CodePointSetData::new::<XidStart>().contains(ch),
    }
}

pub(crate) fn is_identifier_part(ch: char) -> bool {
    match ch.is_ascii() {
        true => ch == '_' || ch.is_ascii_alphanumeric(),
        false => CodePointSetData::new::<XidContinue>().contains(ch),
    }
}

/// Any script's decimal digit as the ASCII one. Unicode keeps each set together, from 0 to 9.
pub(crate) fn to_ascii_digit(ch: char) -> char {
    let downwards = ('\0'..=ch).rev();
    match downwards.take_while(|other| is_decimal(*other)).count() {
        0 => ch,
        count => char::from(b'0' + ((count - 1) % 10) as u8),
    }
}

pub(crate) fn escape(ch: char) -> String {
    match u32::from(ch) {
        code @ ..=0xff => format!("\\x{code:02x}"),
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}
