//! Finds tokens by id, by text, or at the start of a longer text.

use tokenizers::AddedToken;

/// A tokeniser's own tokens, without the added ones.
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

/// Added tokens: the text and id of each, sorted by text.
pub(super) struct TokenIndex(Vec<(String, u32)>);

impl TokenIndex {
    pub(super) fn new<'a>(tokens: impl Iterator<Item = (&'a u32, &'a AddedToken)>) -> Self {
        let mut tokens = Vec::from_iter(tokens.map(|(&id, token)| (token.content.clone(), id)));
        tokens.sort_unstable();
        Self(tokens)
    }

    pub(super) fn id(&self, text: &str) -> Option<u32> {
        let found = self.0.binary_search_by_key(&text, |(token, _)| token);
        Some(self.0[found.ok()?].1)
    }

    /// For each prefix of `text` that begins some token: its length in bytes, and the first such
    /// token. That token is the prefix itself if any is. There may be very many tokens, so each
    /// byte narrows them down by binary search.
    pub(super) fn prefixes(&self, text: &str) -> impl Iterator<Item = (usize, &(String, u32))> {
        let mut left = &self.0[..];
        text.bytes().enumerate().map_while(move |(at, byte)| {
            let next = |(token, _): &(String, u32)| token.as_bytes().get(at).copied();
            left = &left[left.partition_point(|token| next(token) < Some(byte))..];
            left = &left[..left.partition_point(|token| next(token) == Some(byte))];
            Some((at + 1, left.first()?))
        })
    }
}
