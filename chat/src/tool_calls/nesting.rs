//! Finds where a JSON object ends, in text that arrives in pieces. It checks nothing else.

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Nesting {
    /// The objects and lists that are open.
    pub depth: usize,
    pub in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Returns false where `ch` shows that the text is not JSON, so that a call which was left open
    /// does not swallow the next one.
    pub(super) fn push(&mut self, ch: char) -> bool {
        if self.in_string {
            self.in_string = self.is_escaped || ch != '"';
            self.is_escaped = !self.is_escaped && ch == '\\';
            return ch != '\n';
        }
        match ch {
            '"' => self.in_string = true,
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => return ch.is_ascii_alphanumeric() || " \t\r\n:,.+-".contains(ch),
        }
        true
    }
}
