//! The reasoning that some models write before their answer.

pub(crate) mod harmony;
mod tagged;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use harmony::{CHANNEL, CONSTRAIN, END, FINAL, HarmonyParser, MESSAGE, START};
use tagged::TagParser;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ReasoningFormat {
    Think,
    Mistral,
    Harmony,
    Gemma4,
    /// Leaves any reasoning in the content.
    None,
}

/// How a format marks its reasoning. What it lacks is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags {
    pub open: String,
    pub close: String,
    /// The most that templates put between the reasoning and the answer.
    pub gap: &'static str,
    /// What opens the answer, with or without reasoning before it.
    pub answer: String,
    pub answer_close: String,
    /// The reply is several messages, which have more headers than these.
    pub is_harmony: bool,
}

impl ReasoningFormat {
    const WITH_TAGS: [Self; 4] = [Self::Gemma4, Self::Think, Self::Mistral, Self::Harmony];

    /// Goes by the tags in a template's source, which writes them or cuts them from earlier turns.
    pub(crate) fn of_template(source: &str) -> Self {
        let has = |marker: &str| source.contains(marker);
        if [START, CHANNEL, MESSAGE, END].into_iter().all(has) {
            return Self::Harmony;
        }
        let is_named = |tags: Tags| !tags.is_harmony && (has(&tags.open) || has(&tags.close));
        let mut formats = Self::WITH_TAGS.into_iter();
        (formats.find(|format| format.tags().is_some_and(is_named))).unwrap_or(Self::None)
    }

    pub(crate) fn tags(self) -> Option<Tags> {
        let (open, close, gap) = match self {
            Self::Think => ("<think>", "</think>", "\n\n"),
            Self::Mistral => ("[THINK]", "[/THINK]", ""),
            Self::Gemma4 => ("<|channel>thought\n", "<channel|>", ""),
            Self::Harmony => ("<|channel|>analysis<|message|>", END, "<|start|>assistant"),
            Self::None => return None,
        };
        let is_harmony = self == Self::Harmony;
        Some(Tags {
            open: open.into(),
            close: close.into(),
            gap,
            answer: if is_harmony { FINAL } else { "" }.into(),
            answer_close: String::new(),
            is_harmony,
        })
    }
}

impl Tags {
    /// Every text that the parser looks for.
    pub(crate) fn markers(&self) -> Vec<&str> {
        match self.is_harmony {
            true => vec![START, CHANNEL, CONSTRAIN, MESSAGE, END],
            false => vec![&self.open, &self.close, &self.answer, &self.answer_close],
        }
    }

    /// The built-in format that these describe. They may leave the opening tag to the prompt.
    pub(crate) fn built_in(&self) -> Option<Self> {
        let mut known = ReasoningFormat::WITH_TAGS
            .into_iter()
            .filter_map(ReasoningFormat::tags);
        known.find(|known| {
            (self.open.is_empty() || self.open.trim_end() == known.open.trim_end())
                && self.close.trim_start() == known.close
                && (self.answer == known.answer || known.is_harmony)
        })
    }

    /// For a new turn. A template may open the reasoning itself, or write an empty block to forbid
    /// it.
    pub(crate) fn after_prompt(self: Arc<Self>, prompt: &str) -> Option<ReasoningBlock> {
        let ends_with = |tag: &str| !tag.is_empty() && prompt.trim_end().ends_with(tag.trim_end());
        let is_closed = match self.answer.is_empty() {
            true => ends_with(&self.close),
            false => ends_with(&self.answer),
        };
        (!is_closed).then(|| ReasoningBlock {
            is_open: ends_with(&self.open),
            tags: self,
        })
    }

    /// For the rest of a message that begins with `text`.
    pub(crate) fn within_message(self: Arc<Self>, text: &str) -> Option<ReasoningBlock> {
        let is_open = text.trim_start().starts_with(&self.open) && !text.contains(&self.close);
        // Harmony's header has named the channel already.
        ((is_open || text.is_empty()) && !self.is_harmony).then_some(ReasoningBlock {
            tags: self,
            is_open,
        })
    }
}

/// The reasoning that a reply may begin with.
#[derive(Debug, Clone)]
pub(crate) struct ReasoningBlock {
    pub tags: Arc<Tags>,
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
        match block.tags.is_harmony {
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
