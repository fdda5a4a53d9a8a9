//! Finds added tokens by their text, or at the start of a longer text.

use tokenizers::AddedToken;

/// Each token's text and id, sorted by text.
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
