//! Makes other people's text safe to print, in the log or a terminal.

/// Escapes line breaks and all control characters.
pub(crate) fn one_line(text: &str) -> String {
    escape(text, |letter| {
        letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}')
    })
}

/// Escapes all control characters but newlines and tabs.
pub(crate) fn printable(text: &str) -> String {
    escape(text, |letter| {
        letter.is_control() && !matches!(letter, '\n' | '\t')
    })
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match is_unsafe(letter) {
            true => escaped.extend(letter.escape_default()),
            false => escaped.push(letter),
        }
    }
    escaped
}
