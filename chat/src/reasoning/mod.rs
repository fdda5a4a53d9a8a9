//! The reasoning that some models write before their answer.

pub(crate) mod harmony;
mod tagged;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use harmony::{CHANNEL, CONSTRAIN, END, HarmonyParser, MESSAGE, START};
use tagged::TagParser;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ReasoningFormat {
    Think,
    Mistral,
    Harmony,
    /// Leaves any reasoning in the content.
    None,
}

/// How a format marks its reasoning.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Tags {
    pub open: &'static str,
    pub close: &'static str,
    /// What templates put between the reasoning and the answer.
    pub gap: &'static str,
    /// What opens the answer, with or without reasoning before it.
    pub answer: &'static str,
    /// The tokens that all of these are made of.
    pub markers: &'static [&'static str],
}

pub(crate) const ALL_TAGS: [Tags; 3] = [THINK, MISTRAL, HARMONY];

const THINK: Tags = Tags {
    open: "<think>",
    close: "</think>",
    gap: "\n\n",
    answer: "",
    markers: &["<think>", "</think>"],
};

const MISTRAL: Tags = Tags {
    open: "[THINK]",
    close: "[/THINK]",
    gap: "",
    answer: "",
    markers: &["[THINK]", "[/THINK]"],
};

const HARMONY: Tags = Tags {
    open: "<|channel|>analysis<|message|>",
    close: END,
    gap: "<|start|>assistant",
    answer: "<|channel|>final<|message|>",
    markers: &[START, CHANNEL, CONSTRAIN, MESSAGE, END],
};

impl ReasoningFormat {
    /// Goes by the tags in a template's source, which writes them or cuts them from earlier turns.
    pub(crate) fn of_template(source: &str) -> Self {
        let has = |marker| source.contains(marker);
        if [START, CHANNEL, MESSAGE, END].into_iter().all(has) {
            return Self::Harmony;
        }
        let is_named = |tags: &Tags| has(tags.open) || has(tags.close);
        [Self::Think, Self::Mistral]
            .into_iter()
            .find(|format| format.tags().is_some_and(is_named))
            .unwrap_or(Self::None)
    }

    fn tags(self) -> Option<&'static Tags> {
        match self {
            Self::Think => Some(&THINK),
            Self::Mistral => Some(&MISTRAL),
            Self::Harmony => Some(&HARMONY),
            Self::None => None,
        }
    }

    /// For a new turn. A template may open the reasoning itself, or write an empty block to forbid
    /// it.
    pub(crate) fn after_prompt(self, prompt: &str) -> Option<ReasoningBlock> {
        let (tags, prompt) = (self.tags()?, prompt.trim_end());
        let closed = match tags.answer {
            "" => tags.close,
            answer => answer,
        };
        (!prompt.ends_with(closed)).then(|| ReasoningBlock {
            tags,
            is_open: prompt.ends_with(tags.open),
        })
    }

    /// For the rest of a message that begins with `text`.
    pub(crate) fn within_message(self, text: &str) -> Option<ReasoningBlock> {
        // Harmony's header has named the channel already.
        let tags = self.tags().filter(|tags| tags.answer.is_empty())?;
        let is_open = text.trim_start().starts_with(tags.open) && !text.contains(tags.close);
        (is_open || text.is_empty()).then_some(ReasoningBlock { tags, is_open })
    }
}

/// The reasoning that a reply may begin with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReasoningBlock {
    pub tags: &'static Tags,
    /// The reply begins inside it.
    pub is_open: bool,
}

/// Separates a reply's reasoning from its answer, a character at a time.
#[derive(Debug, Clone)]
pub(crate) enum ReasoningParser {
    Tagged(TagParser),
    Harmony(HarmonyParser),
}

impl ReasoningParser {
    pub(crate) fn new(block: ReasoningBlock) -> Self {
        match *block.tags == HARMONY {
            true => Self::Harmony(HarmonyParser::new(block.is_open)),
            false => Self::Tagged(TagParser::new(block)),
        }
    }

    pub(crate) fn is_inside(&self) -> bool {
        match self {
            Self::Tagged(parser) => parser.is_inside(),
            Self::Harmony(parser) => parser.is_inside(),
        }
    }

    /// `None` ends the reply.
    pub(crate) fn push(&mut self, ch: Option<char>, reasoning: &mut String, answer: &mut String) {
        match (self, ch) {
            (Self::Tagged(parser), Some(ch)) => parser.push(ch, reasoning, answer),
            (Self::Tagged(parser), None) => parser.flush(reasoning, answer),
            (Self::Harmony(parser), Some(ch)) => parser.push(ch, reasoning, answer),
            (Self::Harmony(parser), None) => parser.flush(reasoning, answer),
        }
    }
}

/// Returns whether `ch` completes `tag`. What may be the start of it stays in `held`, and all other
/// text goes to `out`. The tag's first character must come nowhere else in it.
fn push_until(tag: &str, ch: char, held: &mut String, out: &mut String) -> bool {
    if !tag[held.len()..].starts_with(ch) {
        out.extend(held.drain(..));
    }
    held.push(ch);
    if *held == tag {
        held.clear();
        return true;
    }
    if !tag.starts_with(held.as_str()) {
        out.extend(held.drain(..));
    }
    false
}
