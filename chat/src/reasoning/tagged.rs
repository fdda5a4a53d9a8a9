//! Reads reasoning that is between two tags at the start of a reply, and any tags around the answer.

use std::sync::Arc;

use super::{ReasoningBlock, Tags};
use crate::pattern::push_until;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Before,
    Inside,
    /// After the reasoning, where the answer has a tag of its own.
    BeforeAnswer,
    /// Between the answer's tags.
    Answer,
    /// With the rest of [`Tags::gap`], which is dropped if it comes.
    After(&'static str),
}

#[derive(Debug, Clone)]
pub(crate) struct TagParser {
    tags: Arc<Tags>,
    stage: Stage,
    /// What may begin a tag. Before an opening tag, white space comes first.
    held: String,
    /// The length of that white space.
    space: usize,
}

impl TagParser {
    pub(super) fn new(ReasoningBlock { tags, is_open }: ReasoningBlock) -> Self {
        Self {
            tags,
            stage: match is_open {
                true => Stage::Inside,
                false => Stage::Before,
            },
            held: String::new(),
            space: 0,
        }
    }

    pub(super) fn is_inside(&self) -> bool {
        self.stage == Stage::Inside
    }

    pub(super) fn push(&mut self, ch: char, reasoning: &mut String, answer: &mut String) {
        match self.stage {
            Stage::Before | Stage::BeforeAnswer => self.read_opening(ch, answer),
            Stage::Inside => {
                if push_until(&self.tags.close, ch, &mut self.held, reasoning) {
                    self.stage = match self.tags.answer.is_empty() {
                        true => Stage::After(self.tags.gap),
                        false => Stage::BeforeAnswer,
                    };
                }
            }
            Stage::Answer => {
                if push_until(&self.tags.answer_close, ch, &mut self.held, answer) {
                    self.stage = Stage::After(self.tags.gap);
                }
            }
            Stage::After(gap) => {
                let rest = gap.strip_prefix(ch);
                if rest.is_none() {
                    answer.push(ch);
                }
                self.stage = Stage::After(rest.unwrap_or_default());
            }
        }
    }

    fn read_opening(&mut self, ch: char, answer: &mut String) {
        let is_space = ch.is_whitespace() && self.space == self.held.len();
        self.held.push(ch);
        if is_space {
            self.space = self.held.len();
            return;
        }
        let tag = &self.held[self.space..];
        let open = match self.stage {
            Stage::Before => &*self.tags.open,
            _ => "",
        };
        self.stage = if tag == open {
            Stage::Inside
        } else if tag == self.tags.answer {
            Stage::Answer
        } else if open.starts_with(tag) || self.tags.answer.starts_with(tag) {
            return;
        } else {
            answer.push_str(&self.held);
            Stage::After("")
        };
        self.held.clear();
        self.space = 0;
    }

    /// Releases what was held, as it is not a tag after all.
    pub(super) fn flush(&mut self, reasoning: &mut String, answer: &mut String) {
        let out = if self.is_inside() { reasoning } else { answer };
        out.push_str(&self.held);
        self.held.clear();
    }
}
