//! Structured output. One grammar covers a reply's reasoning, its tool calls and its content.
//!
//! [`compose`] writes it, [`compile`] has llguidance compile it, and [`matcher`] gives the engine
//! each step's mask.

mod arguments;
mod calls;
mod compile;
mod compose;
mod gbnf;
mod lark;
mod matcher;
mod schema;
#[cfg(test)]
mod tests;
mod vocabulary;

use loraloom_engine::GrammarMatcher;
use serde_json::Value;

use crate::error::{ChatError, ErrorKind};
use crate::reply_format::ReplyFormat;
use crate::tool_calls::CallableTools;
use compose::Source;
pub(crate) use matcher::EndTokens;
use matcher::LlguidanceMatcher;
pub use matcher::Reserve;
pub(crate) use vocabulary::Vocabulary;

/// What a reply's content must be.
#[derive(Debug, Clone, PartialEq)]
pub enum Constraint {
    JsonObject,
    JsonSchema(Value),
    /// Matches the whole content.
    Regex(String),
    Choice(Vec<String>),
    /// In Lark's syntax, or in GBNF.
    Grammar(String),
}

impl Constraint {
    fn may_start_with_space(&self) -> bool {
        match self {
            Self::JsonObject | Self::JsonSchema(_) => false,
            Self::Regex(_) | Self::Grammar(_) => true,
            Self::Choice(texts) => texts.iter().any(|text| text.starts_with([' ', '\n'])),
        }
    }

    fn subject(&self) -> &'static str {
        match self {
            Self::JsonObject | Self::JsonSchema(_) => "the JSON schema",
            Self::Regex(_) => "the regular expression",
            Self::Choice(_) => "the choice",
            Self::Grammar(_) => "the grammar",
        }
    }
}

/// What a grammar must enforce in one reply.
#[derive(Clone, Copy)]
pub(crate) struct GrammarSpec<'a> {
    format: &'a ReplyFormat,
    /// `None` also where the reply must be tool calls, and so has no content.
    constraint: Option<&'a Constraint>,
}

impl<'a> GrammarSpec<'a> {
    /// `None` where the reply needs no grammar.
    pub(crate) fn of(format: &'a ReplyFormat, constraint: Option<&'a Constraint>) -> Option<Self> {
        let tools = format.tools.as_deref();
        let is_forced = tools.is_some_and(CallableTools::is_forced);
        let is_needed =
            constraint.is_some() || is_forced || tools.is_some_and(CallableTools::has_strict);
        let constraint = constraint.filter(|_| !is_forced);
        is_needed.then_some(Self { format, constraint })
    }

    /// Whether the content is any text at all, and only the tool calls are constrained.
    pub(crate) fn has_free_text(self) -> bool {
        let tools = self.format.tools.as_deref();
        self.constraint.is_none() && !tools.is_some_and(CallableTools::is_forced)
    }

    /// Whether a first space is the tokeniser's own, which decoding drops. Where it could be the
    /// content's, the text must stay exactly what the grammar saw.
    pub(crate) fn may_drop_first_space(self) -> bool {
        let is_content = self
            .constraint
            .is_some_and(Constraint::may_start_with_space);
        self.format.starts_turn && !is_content
    }

    /// Blocks. `reserve` is told of the memory that the grammar takes, now and as it runs.
    pub(crate) fn compile(
        self,
        vocabulary: Vocabulary<'_>,
        ends: EndTokens,
        reserve: Reserve,
    ) -> Result<Box<dyn GrammarMatcher>, ChatError> {
        let (field, subject) = match self.constraint {
            Some(constraint) => ("response_format", constraint.subject()),
            None => ("tools", "the tool calls"),
        };
        let refuse = |cause| unenforceable(field, subject.into(), cause);
        if ends.all.is_empty() {
            let cause = "no token ends this model's turns; set `eos_token_ids` in the profile";
            return Err(refuse(cause.into()));
        }
        let factory = vocabulary.factory().map_err(refuse)?;
        let skips_space = self.may_drop_first_space() && vocabulary.tokenizer.strips_first_space();
        let mut time = compile::TIME;
        let mut trial = |source: Result<Source, String>| match source {
            Ok(source) => compile::trial(source, &mut time),
            Err(cause) => Ok(Err(cause)),
        };
        let too_costly = |cause| refuse(format!("{cause}; simplify it"));
        let checked = trial(Source::of(self, skips_space));
        let checked = checked.map_err(|failure| ChatError::of_sandbox(failure, too_costly))?;
        // llguidance's errors name no part, so each function is tried alone while the time lasts.
        if let (Err(_), Some(tools)) = (&checked, &self.format.tools) {
            for function in &tools.functions {
                let Ok(alone) = trial(Source::of_arguments(tools, function)) else {
                    break;
                };
                let subject = format!("the parameters of `{}`", function.name);
                alone.map_err(|cause| unenforceable("tools", subject, cause))?;
            }
        }
        let checked = checked.map_err(refuse)?;
        reserve(checked.bytes()).map_err(refuse)?;
        let (parser, unique_items) = checked.compile(&factory).map_err(refuse)?;
        let matcher = LlguidanceMatcher::new(parser, unique_items, vocabulary.size, ends, reserve);
        Ok(Box::new(matcher.map_err(refuse)?))
    }
}

fn unenforceable(field: &'static str, subject: String, cause: String) -> ChatError {
    ChatError::from(ErrorKind::Grammar { subject, cause }).at(field)
}
