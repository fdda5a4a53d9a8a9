//! A tokeniser's own tokens, by id and by text.

#[derive(Debug)]
pub(super) struct Vocabulary {
    /// Sorted by id.
    tokens: Vec<(u32, String)>,
    /// Positions in `tokens`, sorted by text.
    by_text: Vec<u32>,
}

impl Vocabulary {
    pub(super) fn new(mut tokens: Vec<(u32, String)>) -> Self {
        tokens.sort_unstable();
        let mut by_text: Vec<_> = (0..tokens.len() as u32).collect();
        by_text.sort_unstable_by_key(|&at| &tokens[at as usize].1);
        Self { tokens, by_text }
    }

    pub(super) fn tokens(&self) -> &[(u32, String)] {
        &self.tokens
    }

    pub(super) fn id(&self, text: &str) -> Option<u32> {
        let token = |at: u32| &self.tokens[at as usize];
        let found = (self.by_text).binary_search_by_key(&text, |&at| &token(at).1);
        Some(token(self.by_text[found.ok()?]).0)
    }

    pub(super) fn text(&self, id: u32) -> Option<&str> {
        // Ids nearly always count up from zero, with no gap.
        let at = match self.tokens.get(id as usize) {
            Some(token) if token.0 == id => id as usize,
            _ => (self.tokens.binary_search_by_key(&id, |token| token.0)).ok()?,
        };
        Some(&self.tokens[at].1)
    }
}
