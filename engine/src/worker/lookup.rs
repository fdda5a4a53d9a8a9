//! Guesses a sequence's next tokens: whatever followed its last few the time before.
//!
//! Each guess is scored against the token that comes, whether or not it was drafted. So a sequence
//! that stops being drafted for is still watched, at no cost in rows.

use std::collections::HashMap;

/// The shortest match that gives a guess.
const KEY: usize = 2;
/// A longer match is no surer.
const LONG: usize = 16;
/// How many of a key's latest places are compared.
const CANDIDATES: usize = 16;
/// How often a guess is taken to be right at first, after a match of 2, 4, 8 and 16 tokens or more.
const FIRST_RATES: [f32; 4] = [0.35, 0.55, 0.75, 0.9];
/// The latest guess's share of a rate.
const LEARNING_RATE: f32 = 1.0 / 16.0;

/// The `length` tokens before `source` are also the sequence's last.
#[derive(Clone, Copy)]
struct Match {
    source: usize,
    length: usize,
}

pub(super) struct Lookup {
    /// The last position that each key comes before.
    latest: HashMap<[u32; KEY], u32>,
    /// For each position from `KEY` on, the one before it that follows the same key.
    earlier: Vec<Option<u32>>,
    best: Option<Match>,
    rates: [f32; FIRST_RATES.len()],
}

fn key_before(tokens: &[u32], position: usize) -> Option<[u32; KEY]> {
    tokens[..position].last_chunk().copied()
}

fn rate_index(length: usize) -> usize {
    (length.min(LONG) / KEY).ilog2() as usize
}

impl Lookup {
    pub(super) fn new() -> Self {
        Self {
            latest: HashMap::new(),
            earlier: Vec::new(),
            best: None,
            rates: FIRST_RATES,
        }
    }

    /// Call it after each generated token, with the prompt and the output so far.
    pub(super) fn follow(&mut self, tokens: &[u32]) {
        self.best = self.best.and_then(|Match { source, length }| {
            let was_right = tokens.last() == Some(&tokens[source]);
            let rate = &mut self.rates[rate_index(length)];
            *rate += LEARNING_RATE * (f32::from(was_right) - *rate);
            was_right.then_some(Match {
                source: source + 1,
                length: length + 1,
            })
        });
        for position in KEY + self.earlier.len()..tokens.len() {
            let key = key_before(tokens, position).expect("it starts at `KEY`");
            self.earlier.push(self.latest.insert(key, position as u32));
        }
        let key = key_before(tokens, tokens.len());
        let latest = key.and_then(|key| self.latest.get(&key).copied());
        let places = std::iter::successors(latest, |&place| self.earlier[place as usize - KEY]);
        for source in places.take(CANDIDATES).map(|place| place as usize) {
            let pairs = tokens[..source].iter().rev().zip(tokens.iter().rev());
            let length = pairs.take(LONG).take_while(|(a, b)| a == b).count();
            if self.best.is_none_or(|best| length > best.length) {
                self.best = Some(Match { source, length });
            }
        }
    }

    /// The token guessed for `index` places after the end, and the chance that it is right if those
    /// before it are. A guess that runs into the end goes round again, as a repeating text does.
    pub(super) fn guess(&self, tokens: &[u32], index: usize) -> Option<(u32, f32)> {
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
        let mut lookup = Lookup::new();
        (prompt + 1..=tokens.len()).for_each(|end| lookup.follow(&tokens[..end]));
        let guesses = Vec::from_iter((0..5).map_while(|index| lookup.guess(&tokens, index)));
        let letters = guesses.iter().map(|&(token, _)| token as u8 as char);
        (letters.collect(), guesses.first().map_or(0.0, |g| g.1))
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
    fn the_chance_falls_with_wrong_guesses_and_recovers_with_right_ones() {
        let unpredictable = String::from_iter(('A'..='Z').flat_map(|c| ['-', '>', c]));
        let (_, low) = after(&format!("{unpredictable}->"), 0);
        let (_, high) = after(&unpredictable.repeat(2), 0);
        assert!(low < 0.1 && high > 0.95, "{low} and {high}");
    }
}
