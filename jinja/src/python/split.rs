//! The methods of `str` that cut it: `strip`, `split` and `splitlines`.

use super::strings::limit;
use super::unicode::{is_line_break, is_space};
use crate::error::Result;
use crate::python::value::{Args, Value, given};

pub(super) fn not_empty(separator: &Value) -> Result<&str> {
    match separator.text()? {
        "" => fail!("the separator is empty"),
        separator => Ok(separator),
    }
}

pub(super) fn strip<'a>(text: &'a str, name: &str, args: Args) -> Result<&'a str> {
    let ([], [chars]) = args.bind_in_order()?;
    let mut set = None;
    if let Some(chars) = given(chars) {
        set.insert(Vec::from_iter(chars.text()?.chars()))
            .sort_unstable();
    }
    let is_stripped = |ch: char| match &set {
        Some(set) => set.binary_search(&ch).is_ok(),
        None => is_space(ch),
    };
    Ok(match name {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    })
}

pub(super) fn split(text: &str, from_end: bool, args: Args) -> Result<Vec<&str>> {
    let ([], [separator, count]) = args.bind([], ["sep", "maxsplit"])?;
    let count = limit(count)?;
    let most = count.saturating_add(1);
    let mut parts = match given(separator) {
        Some(separator) if from_end => text.rsplitn(most, not_empty(&separator)?).collect(),
        Some(separator) => text.splitn(most, not_empty(&separator)?).collect(),
        None => words(text, count, from_end),
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

fn words(mut rest: &str, count: usize, from_end: bool) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        let parts = if from_end {
            rest = rest.trim_end_matches(is_space);
            rest.rsplit_once(is_space).map(|(rest, word)| (word, rest))
        } else {
            rest = rest.trim_start_matches(is_space);
            rest.split_once(is_space)
        };
        let Some((word, after)) = parts.filter(|_| words.len() < count) else {
            words.extend(Some(rest).filter(|rest| !rest.is_empty()));
            return words;
        };
        words.push(word);
        rest = after;
    }
}

pub(crate) fn lines(mut rest: &str, keeps_ends: bool) -> Vec<&str> {
    let mut lines = Vec::new();
    while let Some((at, mark)) = rest.match_indices(is_line_break).next() {
        let end = at + mark.len() + usize::from(rest[at..].starts_with("\r\n"));
        lines.push(&rest[..if keeps_ends { end } else { at }]);
        rest = &rest[end..];
    }
    lines.extend(Some(rest).filter(|rest| !rest.is_empty()));
    lines
}
