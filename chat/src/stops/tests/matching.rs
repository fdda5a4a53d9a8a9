//! The matcher against a naive search of the whole text.

use proptest::prelude::*;

use crate::stops::{StopKind, StopMatcher, StopString};
use crate::testing::seeded;

type Stops = [(String, StopKind)];

/// Where a match of `stop` that starts at `start` would cut `text`, if it counts there.
fn cut(text: &str, start: usize, kind: StopKind) -> Option<usize> {
    let trimmed = text[..start].trim_end().len();
    match kind {
        StopKind::Requested | StopKind::Plain => Some(start),
        StopKind::UserOpener => Some(trimmed),
        StopKind::AssistantOpener => (trimmed > 0).then_some(trimmed),
    }
}

fn boundaries(text: &str) -> impl Iterator<Item = usize> {
    (0..=text.len()).filter(|&at| text.is_char_boundary(at))
}

/// The length of the reply, where a stop completes within `text`.
fn first_stop(text: &str, stops: &Stops) -> Option<usize> {
    boundaries(text).find_map(|end| {
        let complete = stops.iter().filter(|(stop, _)| text[..end].ends_with(stop));
        complete
            .filter_map(|(stop, kind)| cut(text, end - stop.len(), *kind))
            .min()
    })
}

/// How much of `text` no continuation could turn into part of a stop.
fn safe(text: &str, stops: &Stops) -> usize {
    let cuts = boundaries(text).flat_map(|start| {
        let begun = stops
            .iter()
            .filter(move |(stop, _)| stop.starts_with(&text[start..]));
        begun.filter_map(move |(_, kind)| cut(text, start, *kind))
    });
    cuts.min().unwrap_or(text.len())
}

proptest! {
    #![proptest_config(seeded(3000))]

    // So few letters make overlapping and nearly complete stops the usual case.
    #[test]
    fn matching_ignores_token_boundaries_and_holds_back_no_more_than_it_must(
        tokens in prop::collection::vec("[abé \n]{0,4}", 0..12),
        stops in prop::collection::vec(
            ("[abé \n]{1,5}", prop::sample::select(&[StopKind::Plain, StopKind::UserOpener, StopKind::AssistantOpener][..])),
            0..4,
        ),
    ) {
        let mut matcher = StopMatcher::new(stops.iter().map(|(text, kind)| StopString::new(text, *kind)), false);
        let (mut seen, mut released) = (String::new(), String::new());
        for token in &tokens {
            seen.push_str(token);
            let stop = matcher.push(token, true, &|_| false, &mut released);
            let end = first_stop(&seen, &stops);
            prop_assert_eq!(stop.is_some(), end.is_some());
            prop_assert_eq!(&released, &seen[..end.unwrap_or_else(|| safe(&seen, &stops))]);
            if let Some(stop) = stop {
                prop_assert!(seen[released.len()..].trim_start().starts_with(stop.text.trim_start()));
                return Ok(());
            }
        }
        matcher.flush(&mut released);
        prop_assert_eq!(released, seen);
    }
}
