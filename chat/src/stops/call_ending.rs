//! Finds the markers that end a reply with tool calls, where they differ from a plain reply's.

use super::probe_replies::ProbeReply;
use super::scanner::MarkerScanner;

/// The longest marker that is not a token.
const MAX_MARKER_BYTES: usize = 64;

pub(crate) struct CallEnding<'a> {
    /// What the template writes from a call's last argument up to the result.
    pub before_result: &'a str,
    /// What calls and reasoning are written with, and so cannot end a reply.
    pub markers: Vec<&'a str>,
}

impl CallEnding<'_> {
    /// The model either ends the call, as with Harmony's `<|call|>`, or opens the result, as with
    /// GLM's `<|observation|>`. `terminator` ends a plain reply.
    pub(super) fn terminators(
        &self,
        replies: &[ProbeReply],
        terminator: &str,
        scanner: MarkerScanner<'_>,
    ) -> Vec<String> {
        let terminator = terminator.trim();
        let ends = replies.iter().filter(|reply| reply.has_calls);
        let ends = ends.map(|reply| reply.end.trim_end());
        let ends = ends.filter(|end| !end.contains(terminator));
        let last = ends.filter_map(|end| {
            let rest = &end[end.rfind("<|")?..];
            spelled_marker(rest).filter(|marker| *marker == rest)
        });
        let text = self.before_result;
        let text = text.split(terminator).next().unwrap_or_default();
        let rests = text.char_indices().map(|(at, _)| &text[at..]);
        let marker_at = |rest| (scanner.token_at(rest).map(|it| it.0)).or(spelled_marker(rest));
        let is_new = |found: &&str| self.markers.iter().all(|it| !it.contains(found));
        let first = rests.filter_map(marker_at).find(is_new);
        let mut found = Vec::from_iter(last.filter(is_new).chain(first).map(String::from));
        found.dedup();
        found
    }
}

/// The `<|…|>` or `<|…>` that `text` starts with.
fn spelled_marker(text: &str) -> Option<&str> {
    let length = text.strip_prefix("<|")?.find('>')? + "<|>".len();
    (length < MAX_MARKER_BYTES).then(|| &text[..length])
}
