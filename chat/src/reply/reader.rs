//! Decodes a reply token by token, and ends it at its first stop.

use std::sync::Arc;

use loraloom_engine::{Finish, Token, TokenStream};

use super::parser::ReplyParser;
use super::{FinishReason, Reply, Step, StopReason};
use crate::stops::{StopMatcher, StopString};
use crate::tokenizer::{Detokenizer, Tokenizer};

/// The decoding state of one reply. Clone a new one for each reply to the same prompt.
#[derive(Debug, Clone)]
pub struct ReplyReader {
    pub(super) tokenizer: Arc<Tokenizer>,
    pub(super) detokenizer: Detokenizer,
    pub(super) matcher: StopMatcher,
    pub(super) parser: Option<ReplyParser>,
    /// Special tokens that are never skipped, sorted.
    pub(super) markers: Arc<[u32]>,
    /// The `stop_token_ids` of the profiles and the request, sorted.
    pub(super) stop_ids: Arc<[u32]>,
    pub(super) eos_ids: Arc<[u32]>,
    pub(super) own_eos: Option<u32>,
    pub(super) include_stop: bool,
    pub(super) skip_special_tokens: bool,
    pub(super) min_tokens: usize,
    /// How many tokens have been read.
    pub(super) count: usize,
    /// Reused for each token's text.
    pub(super) scratch: String,
}

impl ReplyReader {
    /// For [`Request::end_tokens`](loraloom_engine::Request::end_tokens).
    pub fn end_tokens(&self) -> Vec<u32> {
        let is_new = |id: &&u32| self.stop_ids.binary_search(id).is_err();
        let eos = self.eos_ids.iter().filter(is_new);
        self.stop_ids.iter().chain(eos).copied().collect()
    }

    /// `max_tokens` is that of the request behind `tokens`.
    pub fn read(self, tokens: TokenStream, max_tokens: usize) -> Reply {
        Reply {
            reader: self,
            tokens: Some(tokens),
            expects_tokens: max_tokens > 0,
        }
    }

    pub(super) fn step(&mut self, token: Token) -> Step {
        let mut step = Step {
            token: Some(token.id),
            logprobs: token.logprobs,
            ..Step::default()
        };
        step.finish_reason = self.decode(token.id, token.finish, &mut step.text);
        if let Some(parser) = &mut self.parser {
            parser.split(&mut step);
        }
        step
    }

    /// Appends to `out` the text that is known not to be part of a stop.
    fn decode(
        &mut self,
        id: u32,
        finish: Option<Finish>,
        out: &mut String,
    ) -> Option<FinishReason> {
        self.count += 1;
        if finish == Some(Finish::EndToken) {
            let reason = self.flush_character(out);
            return reason.or_else(|| Some(self.end_on(id, out)));
        }
        let may_stop = self.count > self.min_tokens;
        let is_quoted =
            |texts: [&str; 2]| self.parser.as_ref().is_some_and(|it| it.is_quoted(texts));
        let is_hidden = |_: &&str| {
            self.skip_special_tokens
                && self.markers.binary_search(&id).is_err()
                && !is_quoted(["", self.matcher.held()])
        };
        let stop = match self.tokenizer.special_text(id).filter(is_hidden) {
            Some(token) => self.matcher.push_hidden(token, may_stop, out),
            None => {
                self.scratch.clear();
                self.detokenizer
                    .push(&self.tokenizer, id, &mut self.scratch);
                self.matcher.push(&self.scratch, may_stop, &is_quoted, out)
            }
        };
        stop.as_deref().map(stopped_by).or_else(|| {
            finish?;
            let reason = self.flush_character(out);
            self.matcher.flush(out);
            reason.or(Some(FinishReason::Length))
        })
    }

    /// At the reply's end, releases the bytes of an unfinished character as U+FFFD.
    fn flush_character(&mut self, out: &mut String) -> Option<FinishReason> {
        self.scratch.clear();
        self.detokenizer.flush(&mut self.scratch);
        let may_stop = self.count > self.min_tokens;
        let stop = self.matcher.push(&self.scratch, may_stop, &|_| false, out);
        stop.as_deref().map(stopped_by)
    }

    /// `id` is one of [`Self::end_tokens`].
    fn end_on(&mut self, id: u32, out: &mut String) -> FinishReason {
        let mut token = String::new();
        self.detokenizer.push(&self.tokenizer, id, &mut token);
        self.detokenizer.flush(&mut token);
        // The token may also complete a stop string, whose beginning must not be flushed.
        match self.matcher.push_hidden(&token, true, out) {
            Some(stop) if stop.text != token => return stopped_by(&stop),
            Some(_) => {}
            None => {
                self.matcher.flush(out);
                let is_skipped =
                    self.skip_special_tokens && self.tokenizer.special_text(id).is_some();
                if self.include_stop && (!is_skipped || self.stop_ids.contains(&id)) {
                    out.push_str(&token);
                }
            }
        }
        match self.own_eos == Some(id) {
            true => FinishReason::Eos,
            false => FinishReason::Stop(StopReason::Token(id)),
        }
    }
}

fn stopped_by(stop: &StopString) -> FinishReason {
    FinishReason::Stop(StopReason::Text(stop.text.clone()))
}
