//! Reads reasoning that is between two tags at the start of a reply.

use super::{ReasoningBlock, Tags, push_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Before,
    Inside,
    /// With the rest of [`Tags::gap`], which is dropped if it comes.
    After(&'static str),
}

#[derive(Debug, Clone)]
pub(crate) struct TagParser {
    tags: &'static Tags,
    stage: Stage,
    /// What may begin a tag. Before the reasoning, white space comes first.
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
            Stage::Before => {
                if ch.is_whitespace() && self.space == self.held.len() {
                    self.space += ch.len_utf8();
                }
                self.held.push(ch);
                let tag = &self.held[self.space..];
                if tag == self.tags.open {
                    self.held.clear();
                    self.stage = Stage::Inside;
                } else if !self.tags.open.starts_with(tag) {
                    self.flush(reasoning, answer);
                    self.stage = Stage::After("");
                }
            }
            Stage::Inside => {
                if push_until(self.tags.close, ch, &mut self.held, reasoning) {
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

    /// Releases what was held, as it is not a tag after all.
    pub(super) fn flush(&mut self, reasoning: &mut String, answer: &mut String) {
        let out = if self.is_inside() { reasoning } else { answer };
        out.push_str(&self.held);
        self.held.clear();
    }
}
