//! The stops that a template implies.
//!
//! In some formats one reply is several messages. Harmony writes `<|end|>` both after the reasoning
//! and after a user's turn. Such an *inner* marker stops a reply only if what follows it differs
//! from what the template writes next inside a reply.

use std::sync::Arc;

use super::probe_replies::{GENERATED, ProbeReply};
use super::scanner::MarkerScanner;
use super::{StopKind, StopString};
use crate::reply_format::ReplyFormat;
use crate::tokenizer::Tokenizer;

/// For one stop. It is more than any format has, and few enough to check at each match.
const MAX_CONTINUATIONS: usize = 16;
const MAX_CONTINUATION_BYTES: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct InferredStops {
    /// For a reply that cannot call tools, and for one that can.
    sets: [StopSet; 2],
    /// All that the template writes between the parts of a reply.
    pub separators: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct StopSet {
    pub strings: Vec<Arc<StopString>>,
    /// What opens the reply's last message. After it, no stop is an inner one.
    pub answer_opener: Option<Arc<StopString>>,
    /// The EOS tokens that the template writes inside a reply. `strings` has the text of each.
    pub inner_eos: Vec<u32>,
}

impl InferredStops {
    /// `eos` holds the EOS tokens that may be inner ones, with their texts.
    pub(super) fn new(
        stops: &[(&str, StopKind)],
        eos: &[(u32, &str)],
        replies: &[ProbeReply],
        tokenizer: &Tokenizer,
    ) -> Self {
        let set = |may_call: bool| {
            let possible = Vec::from_iter(replies.iter().filter(|it| may_call || !it.has_calls));
            StopSet::new(stops, eos, &possible, MarkerScanner(tokenizer))
        };
        let separators = replies.iter().flat_map(|reply| &reply.separators);
        let separators = separators.map(|text| text.trim().to_owned());
        Self {
            sets: [false, true].map(set),
            separators: separators.filter(|text| !text.is_empty()).collect(),
        }
    }

    /// A raw prompt may describe tools, so its reply is taken to be able to call them.
    pub(crate) fn for_reply(&self, format: &ReplyFormat) -> &StopSet {
        &self.sets[usize::from(format.tools.is_some() || !format.starts_turn)]
    }

    /// Whether a reply with no tool calls can have this stop inside it.
    pub(super) fn is_inner(&self, text: &str) -> bool {
        let mut strings = self.sets[0].strings.iter();
        strings.any(|stop| stop.text == text && !stop.is_final())
    }
}

impl StopSet {
    fn new(
        stops: &[(&str, StopKind)],
        eos: &[(u32, &str)],
        replies: &[&ProbeReply],
        scanner: MarkerScanner<'_>,
    ) -> Self {
        let stop_string = |text: &str, kind| {
            let separators = replies.iter().flat_map(|reply| &reply.separators);
            let rests = separators.flat_map(|separator| {
                let found = separator.match_indices(text);
                found.map(move |(at, text)| &separator[at + text.len()..])
            });
            let continuations = rests.take(MAX_CONTINUATIONS).map(|rest| {
                let rest = &rest[..rest.floor_char_boundary(MAX_CONTINUATION_BYTES)];
                scanner.through_first_word(rest).to_owned()
            });
            StopString::unless_followed_by(text, kind, continuations.collect())
        };
        let mut set = Self::default();
        (set.strings).extend(stops.iter().map(|&(text, kind)| stop_string(text, kind)));
        for &(id, text) in eos {
            let stop = stop_string(text, StopKind::Plain);
            if !stop.is_final() {
                set.inner_eos.push(id);
                if stops.iter().all(|&(other, _)| other != text) {
                    set.strings.push(stop);
                }
            }
        }
        if set.strings.iter().any(|stop| !stop.is_final()) {
            set.answer_opener = set.find_answer_opener(replies);
        }
        set
    }

    /// The first text that leads into a reply's last part, and that no reply follows with a stop.
    fn find_answer_opener(&self, replies: &[&ProbeReply]) -> Option<Arc<StopString>> {
        let is_last = |opener: &&str| {
            replies.iter().all(|reply| {
                let text = reply.separators.join(GENERATED);
                let rest = text.split_once(opener).map_or("", |(_, rest)| rest);
                self.strings.iter().all(|stop| !rest.contains(&stop.text))
            })
        };
        let answers = replies.iter().filter(|reply| !reply.has_calls);
        let openers = answers.filter_map(|reply| Some(reply.separators.last()?.trim()));
        let opener = openers.filter(|opener| !opener.is_empty()).find(is_last)?;
        Some(StopString::new(opener, StopKind::Plain))
    }
}
