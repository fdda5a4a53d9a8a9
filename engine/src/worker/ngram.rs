//! Proposes draft tokens by n-gram lookup: whatever followed the sequence's last few tokens before.
//!
//! Each proposal is scored against the token that comes, whether or not a step ran it. So drafting
//! resumes by itself once a sequence becomes predictable again.

use std::collections::HashMap;

/// The shortest match that gives a proposal.
const MIN_MATCH: usize = 2;
/// A longer match predicts no better.
const MAX_MATCH: usize = 16;
/// How many of an n-gram's latest occurrences are compared.
const CANDIDATES: usize = 16;
/// The initial acceptance rates after a match of 2, 4, 8 and 16 tokens or more.
const INITIAL_RATES: [f32; 4] = [0.35, 0.55, 0.75, 0.9];
/// The latest proposal's weight in a rate's moving average.
const LEARNING_RATE: f32 = 1.0 / 16.0;

/// The `length` tokens before `source` are also the sequence's last.
#[derive(Clone, Copy)]
struct Match {
    source: usize,
    length: usize,
}

pub(super) struct NgramProposer {
    /// For each n-gram of `MIN_MATCH` tokens, the position after its latest occurrence.
    latest: HashMap<[u32; MIN_MATCH], u32>,
    /// For each position from `MIN_MATCH` on, the one before it that follows the same n-gram.
    earlier: Vec<Option<u32>>,
    best: Option<Match>,
    rates: [f32; INITIAL_RATES.len()],
}

fn ngram_before(tokens: &[u32], position: usize) -> Option<[u32; MIN_MATCH]> {
    tokens[..position].last_chunk().copied()
}

fn rate_index(length: usize) -> usize {
    (length.min(MAX_MATCH) / MIN_MATCH).ilog2() as usize
}

impl NgramProposer {
    pub(super) fn new() -> Self {
        Self {
            latest: HashMap::new(),
            earlier: Vec::new(),
            best: None,
            rates: INITIAL_RATES,
        }
    }

    /// Call it after each generated token, with the prompt and the output so far.
    pub(super) fn update(&mut self, tokens: &[u32]) {
        self.best = self.best.and_then(|Match { source, length }| {
            let was_right = tokens.last() == Some(&tokens[source]);
            let rate = &mut self.rates[rate_index(length)];
            *rate += LEARNING_RATE * (f32::from(was_right) - *rate);
            was_right.then_some(Match {
                source: source + 1,
                length: length + 1,
            })
        });
        for position in MIN_MATCH + self.earlier.len()..tokens.len() {
            let ngram = ngram_before(tokens, position).expect("it starts at `MIN_MATCH`");
            self.earlier
                .push(self.latest.insert(ngram, position as u32));
        }
        let ngram = ngram_before(tokens, tokens.len());
        let latest = ngram.and_then(|ngram| self.latest.get(&ngram).copied());
        let sources =
            std::iter::successors(latest, |&source| self.earlier[source as usize - MIN_MATCH]);
        for source in sources.take(CANDIDATES).map(|source| source as usize) {
            let pairs = tokens[..source].iter().rev().zip(tokens.iter().rev());
            let length = pairs.take(MAX_MATCH).take_while(|(a, b)| a == b).count();
            if self.best.is_none_or(|best| length > best.length) {
                self.best = Some(Match { source, length });
            }
        }
    }

    /// Draft token number `index`, and the chance that it is accepted if those before it are. A
    /// draft that reaches the sequence's end wraps around to the match, as a repeating text does.
    pub(super) fn propose(&self, tokens: &[u32], index: usize) -> Option<(u32, f32)> {
        let Match { source, length } = self.best?;
        let token = tokens[source + index % (tokens.len() - source)];
        Some((token, self.rates[rate_index(length + index)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As if all but the first `prompt` bytes had been generated.
    fn after(text: &str, prompt: usize) -> (String, f32) {
        let tokens = Vec::from_iter(text.bytes().map(u32::from));
        let mut proposer = NgramProposer::new();
        (prompt + 1..=tokens.len()).for_each(|end| proposer.update(&tokens[..end]));
        let proposals = Vec::from_iter((0..5).map_while(|index| proposer.propose(&tokens, index)));
        let letters = proposals.iter().map(|&(token, _)| token as u8 as char);
        (letters.collect(), proposals.first().map_or(0.0, |g| g.1))
    }

    #[test]
    fn the_longest_match_is_continued_and_the_latest_among_equals() {
        for (text, expected) in [
            ("a", ""),
            ("abcdb", ""),
            ("a cat sat; my hat fell; a cat", " sat;"),
            ("a cat sat; my hat fell; rat", " fell"),
            ("xyzab-ab", "-ab-a"),
            ("aaa", "aaaaa"),
        ] {
            assert_eq!(after(text, text.len() - 1).0, expected, "{text}");
        }
        assert_eq!(after("a cat sat; a cat", 0).0, " sat;");
    }

    #[test]
    fn the_chance_falls_with_wrong_proposals_and_recovers_with_right_ones() {
        let unpredictable = String::from_iter(('A'..='Z').flat_map(|c| ['-', '>', c]));
        let (_, low) = after(&format!("{unpredictable}->"), 0);
        let (_, high) = after(&unpredictable.repeat(2), 0);
        assert!(low < 0.1 && high > 0.95, "{low} and {high}");
    }
}
