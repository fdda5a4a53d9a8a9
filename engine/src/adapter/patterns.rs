//! `rank_pattern` and `alpha_pattern`: users' regexes, and the modules that they match.

use std::iter::zip;

use fancy_regex::RegexBuilder;

use super::config::CONFIG_FILE;
use super::{AdapterError, Result};
use crate::files::excerpt;

/// Tools write a key for each module, and a 405B model has 882. Those keys need no regex engine.
const MAX_KEYS: usize = 4096;
const MAX_REGEXES: usize = 128;
const MAX_KEY_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 5000;

#[derive(Default)]
pub(super) struct Patterns<T> {
    field: &'static str,
    entries: Vec<(String, T)>,
}

impl<T: Copy> Patterns<T> {
    pub(super) fn new(field: &'static str, entries: Vec<(String, T)>) -> Result<Self> {
        let keys = || entries.iter().map(|(key, _)| key);
        if entries.len() > MAX_KEYS
            || keys().any(|key| key.len() > MAX_KEY_BYTES)
            || keys().filter(|key| PlainKey::parse(key).is_none()).count() > MAX_REGEXES
        {
            return Err(AdapterError::Config(format!(
                "{CONFIG_FILE}: `{field}` is over the limit of {MAX_KEYS} keys, {MAX_KEY_BYTES} bytes each, of which {MAX_REGEXES} may be more than a module's name; use fewer or simpler keys"
            )));
        }
        Ok(Self { field, entries })
    }

    /// The keys that need the regex engine.
    pub(super) fn regexes(&self) -> Vec<String> {
        let keys = self.entries.iter().map(|(key, _)| key);
        keys.filter(|key| PlainKey::parse(key).is_none())
            .cloned()
            .collect()
    }

    /// For each module, the value of the first key that matches it as `(.*\.)?(key)$`.
    pub(super) fn resolve(&self, modules: &[&str], default: T) -> Result<Vec<T>> {
        let mut values = vec![None; modules.len()];
        for (key, value) in &self.entries {
            let unusable = |cause: fancy_regex::Error| {
                AdapterError::Config(format!(
                    "{CONFIG_FILE}: the key `{}` of `{}` cannot be used as a regex ({}); simplify it, or name the modules",
                    excerpt(key),
                    self.field,
                    excerpt(cause)
                ))
            };
            let open = zip(&mut values, modules).filter(|(value, _)| value.is_none());
            if let Some(plain) = PlainKey::parse(key) {
                open.filter(|(_, module)| plain.matches(module))
                    .for_each(|(slot, _)| *slot = Some(*value));
                continue;
            }
            let regex = RegexBuilder::new(&format!(r"^(?:(.*\.)?({key})$)"))
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_COMPILED_BYTES)
                .build()
                .map_err(unusable)?;
            for (slot, module) in open {
                *slot = regex.is_match(module).map_err(unusable)?.then_some(*value);
            }
        }
        Ok(values.iter().map(|it| it.unwrap_or(default)).collect())
    }
}

/// A key of only letters, digits, `_`, `.` and `\.`, perhaps between `^` and `$`.
struct PlainKey {
    is_whole_name: bool,
    /// `None` matches any byte.
    bytes: Vec<Option<u8>>,
}

impl PlainKey {
    fn parse(key: &str) -> Option<Self> {
        let body = key.strip_prefix('^').unwrap_or(key);
        let mut rest = body.strip_suffix('$').unwrap_or(body).bytes();
        let mut bytes = Vec::new();
        while let Some(byte) = rest.next() {
            bytes.push(match byte {
                b'.' => None,
                b'\\' => Some(rest.next().filter(|&byte| byte == b'.')?),
                _ if byte == b'_' || byte.is_ascii_alphanumeric() => Some(byte),
                _ => return None,
            });
        }
        Some(Self {
            is_whole_name: key.starts_with('^'),
            bytes,
        })
    }

    fn matches(&self, module: &str) -> bool {
        let Some(start) = module.len().checked_sub(self.bytes.len()) else {
            return false;
        };
        let (before, end) = module.as_bytes().split_at(start);
        (before.is_empty() || (!self.is_whole_name && before.ends_with(b".")))
            && zip(&self.bytes, end).all(|(wanted, byte)| wanted.is_none_or(|it| it == *byte))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

        #[test]
        fn plain_keys_match_as_their_regex_does(key in r"\^?(a|b|\.|\\\.){0,4}\$?") {
            let modules = ["a", "ab", "a.b", "b.ab", "a.a.b", "aab", "b.b.a", "ba.a"];
            let resolve = |key| Patterns::new("", vec![(key, true)]).unwrap().resolve(&modules, false).unwrap();
            prop_assert!(PlainKey::parse(&key).is_some());
            prop_assert_eq!(resolve(format!("(?:{key})")), resolve(key));
        }
    }
}
