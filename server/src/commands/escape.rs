//! Makes other people's text safe to print, in the log or a terminal.

/// Leaves nothing that could start a line, or steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    escape(text, |letter| {
        letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}')
    })
}

/// Keeps lines and tabs, and nothing else that a terminal obeys.
pub(crate) fn inert(text: &str) -> String {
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
