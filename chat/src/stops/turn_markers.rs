//! Learns a template's turn markers from the text that it puts around probe messages.

use std::collections::BTreeSet;

use super::scanner::MarkerScanner;
use crate::chat_template::{Message, Template, Variables};
use crate::tokenizer::Tokenizer;

/// The texts of a probe's messages, which are the user's and the assistant's in turn.
const PROBES: [&str; 5] = ["Zq0probe", "Zq1probe", "Zq2probe", "Zq3probe", "Zq4probe"];

/// Bounds the search for markers, and the length of the stops that it finds.
pub(super) const MAX_PROBE_BYTES: usize = 64 << 10;

/// More than any format has, and few enough to look for at each character of a message.
const MAX_UNMARKED_TOKENS: usize = 8;

/// The examples are ChatML's.
#[derive(Debug, Default)]
pub(crate) struct TurnMarkers {
    /// What ends the assistant's turn: `<|im_end|>`.
    pub terminator: Option<String>,
    /// The terminator's id, if it is one token.
    pub terminator_id: Option<u32>,
    /// `<|im_start|>user`
    pub user_openers: Vec<String>,
    /// `<|im_start|>assistant`
    pub assistant_opener: Option<String>,
    /// A system message, if the template refuses a conversation without one.
    pub preamble: Vec<Message>,
    /// What follows the last user message in a prompt.
    pub prompt_end: String,
    /// What opens the assistant's earlier turns, if the template forgets to end a prompt with it.
    pub missing_opener: Option<String>,
}

impl TurnMarkers {
    /// The error says why the template cannot be probed.
    pub(crate) fn infer(
        template: &Template,
        tokenizer: &Tokenizer,
        variables: &Variables,
    ) -> Result<Self, String> {
        infer_after(template, tokenizer, variables, Vec::new()).or_else(|cause| {
            let preamble = vec![Message::new("system", "Be brief.")];
            infer_after(template, tokenizer, variables, preamble).map_err(|_| cause)
        })
    }

    /// The added tokens in these that are not marked special, such as DeepSeek's `<｜User｜>`. A
    /// message could forge a turn with them all the same. A role's name is left out, being a word.
    pub(crate) fn unmarked_tokens(&self, tokenizer: &Tokenizer) -> Vec<String> {
        let markers = self
            .terminator
            .iter()
            .chain(&self.assistant_opener)
            .chain(&self.user_openers);
        let mut found = BTreeSet::new();
        for marker in markers {
            for (text, id) in MarkerScanner(tokenizer).tokens_in(marker) {
                if tokenizer.special_text(id).is_none() && !text.chars().all(char::is_alphanumeric)
                {
                    found.insert(text.to_owned());
                }
            }
        }
        found.into_iter().take(MAX_UNMARKED_TOKENS).collect()
    }
}

/// The added tokens that a template writes, and the first few `<|…|>` in its text that are not
/// tokens.
pub(crate) fn written_markers(
    template: &Template,
    tokenizer: &Tokenizer,
    variables: &Variables,
) -> (Vec<u32>, Vec<String>) {
    let text = render_probe(template, variables, &[], 3, true).unwrap_or_default();
    let tokens = BTreeSet::from_iter(MarkerScanner(tokenizer).tokens_in(&text).map(|(_, id)| id));
    let names = (text.split("<|").skip(1)).filter_map(|rest| Some(rest.split_once("|>")?.0));
    let names = names.filter(|name| name.len() < 64 && !name.contains(char::is_whitespace));
    let markers = names.map(|name| format!("<|{name}|>"));
    let spelled = BTreeSet::from_iter(markers.filter(|marker| tokenizer.id(marker).is_none()));
    let spelled = spelled.into_iter().take(8).collect();
    (Vec::from_iter(tokens), spelled)
}

/// Renders `preamble`, and then the first `count` of [`PROBES`].
fn render_probe(
    template: &Template,
    variables: &Variables,
    preamble: &[Message],
    count: usize,
    add_generation_prompt: bool,
) -> Result<String, String> {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = (roles.zip(&PROBES[..count])).map(|(role, text)| Message::new(role, text));
    let messages = preamble.iter().cloned().chain(messages);
    let text = template.probe(messages, add_generation_prompt, variables);
    let text = text.map_err(|cause| cause.to_string())?;
    if text.len() > MAX_PROBE_BYTES {
        let kib = MAX_PROBE_BYTES >> 10;
        return Err(format!("it writes more than {kib} KiB around a few words"));
    }
    Ok(text)
}

fn infer_after(
    template: &Template,
    tokenizer: &Tokenizer,
    variables: &Variables,
    preamble: Vec<Message>,
) -> Result<TurnMarkers, String> {
    // The text after each message, up to the next one.
    let gaps = |count: usize, add_generation_prompt| -> Result<Vec<String>, String> {
        let text = render_probe(template, variables, &preamble, count, add_generation_prompt)?;
        let (mut rest, mut gaps) = (text.as_str(), Vec::new());
        for probe in PROBES[..count].iter().rev() {
            let (before, after) = rest.rsplit_once(probe).ok_or("it leaves a message out")?;
            gaps.insert(0, after.to_owned());
            rest = before;
        }
        Ok(gaps)
    };
    // In a prompt: before each assistant's and user's turn, twice, and then at the prompt's end.
    let history = gaps(5, true)?;
    let (before_assistant, before_user) = (history[0].as_str(), history[1].as_str());
    // In a finished conversation that ends with that role's message.
    let (after_user, after_assistant) = (gaps(1, false)?.remove(0), gaps(2, false)?.remove(1));
    let scanner = MarkerScanner(tokenizer);

    // Some templates open the assistant's turn at the end whether or not they are asked to.
    let generation_prompt = history[4].trim_end().lines().last().unwrap_or_default();
    let closing = scanner.shared_start(&after_assistant, before_user);
    let always_opens = after_user == history[4] && closing.trim() != after_assistant.trim();
    let ending = match after_assistant.trim_end().strip_suffix(generation_prompt) {
        Some(_) if always_opens => closing,
        _ => &after_assistant,
    };
    let mut markers = TurnMarkers {
        preamble,
        ..TurnMarkers::default()
    };
    // With nothing after the last message, a token after the others still ends a turn.
    let follows = match ending.trim() {
        "" => before_user,
        _ => ending,
    };
    if let Some((text, id)) = scanner.token_at(follows.trim_start()) {
        (markers.terminator, markers.terminator_id) = (Some(text.into()), Some(id));
    } else {
        markers.terminator = scanner.spelled_terminator(ending);
    }

    // Where only the last turn ends with the EOS, the others end as the user's do.
    let mut opening = &before_user[closing.len()..];
    let user_closing = after_user.trim();
    if closing.is_empty()
        && !user_closing.is_empty()
        && let Some(rest) = opening.strip_prefix(user_closing)
    {
        markers.user_openers = Vec::from_iter(scanner.opener(user_closing, |_| true));
        opening = rest;
    }
    // A line that changes from turn to turn, as a number does, would never match.
    let user_opener = scanner.opener(opening, |line| history[3].contains(line));
    // A model that skips its terminator also skips the BOS that follows it, as in `</s><s>[INST]`.
    let without_bos = user_opener.as_deref().and_then(|opener| {
        let rest = opener.strip_prefix(variables.get("bos_token")?.as_str()?)?;
        scanner.opener(rest, |_| true)
    });
    markers
        .user_openers
        .extend(without_bos.into_iter().chain(user_opener));

    let opening = if after_user == history[4] {
        // The user's closing and the assistant's opener come as one, as in ` [/INST]`.
        let terminator = markers.terminator.as_deref().map(str::trim_start);
        let rest = terminator.and_then(|text| before_assistant.trim_start().strip_prefix(text));
        rest.unwrap_or(before_assistant)
    } else {
        &before_assistant[scanner.shared_start(&after_user, before_assistant).len()..]
    };
    // A template may write empty reasoning into earlier turns. A turn that the model invents has
    // none.
    let opening = before_reasoning(opening);
    markers.assistant_opener = scanner.opener(opening, |line| history[2].contains(line));

    if after_user.trim() == history[4].trim() {
        let written = scanner.shared_start(&history[4], before_assistant).len();
        let missing = before_reasoning(&before_assistant[written..]).trim();
        let is_missing = !missing.is_empty() && !history[4].contains(missing);
        markers.missing_opener = is_missing.then(|| missing.chars().take(100).collect());
    }
    markers.prompt_end = history[4].trim_end().into();
    Ok(markers)
}

fn before_reasoning(text: &str) -> &str {
    let tags = ["<think>", "</think>"].iter();
    tags.fold(text, |text, tag| text.split(tag).next().unwrap_or(text))
}
