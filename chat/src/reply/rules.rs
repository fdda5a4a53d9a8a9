//! What a request adds to its model's stops: stops of its own, and perhaps a grammar.

use std::sync::Arc;

use loraloom_engine::{GrammarMatcher, check_ids};

use super::ReplyReader;
use super::parser::ReplyParser;
use crate::grammar::{EndTokens, GrammarSpec, Vocabulary};
use crate::processor::Resolved;
use crate::reply_format::marker_tokens;
use crate::stops::{StopKind, StopMatcher, StopString, check_stop_strings};
use crate::tokenizer::Detokenizer;
use crate::{ChatError, ChatProcessor, Constraint, Prompt, Reserve};

/// What a request says about how its replies end and are decoded.
#[derive(Debug, Clone)]
pub struct ReplyOptions {
    pub stop: Vec<String>,
    pub stop_token_ids: Vec<u32>,
    /// Keeps the stop string or stop token in the text.
    pub include_stop: bool,
    /// Switches off the EOS tokens and the stop strings inferred from the template.
    pub ignore_eos: bool,
    /// False switches off the strings and the EOS tokens that come from templates alone.
    pub infer_stops: bool,
    pub skip_special_tokens: bool,
    /// No stop ends the reply within this many tokens.
    pub min_tokens: usize,
    pub constraint: Option<Constraint>,
}

impl Default for ReplyOptions {
    fn default() -> Self {
        Self {
            stop: Vec::new(),
            stop_token_ids: Vec::new(),
            include_stop: false,
            ignore_eos: false,
            infer_stops: true,
            skip_special_tokens: true,
            min_tokens: 0,
            constraint: None,
        }
    }
}

/// A request's stops joined to its model's. Compiled once, and shared by all of its prompts.
#[derive(Debug)]
pub struct ReplyRules {
    model: Arc<Resolved>,
    /// The request's stop strings.
    pub(super) requested: Vec<Arc<StopString>>,
    stop_ids: Arc<[u32]>,
    /// Its two lists of stops are empty, since the fields above hold them.
    options: ReplyOptions,
}

impl ChatProcessor {
    /// Checks what a request adds, and joins it to the model's stops.
    pub fn reply_rules(&self, options: &ReplyOptions) -> Result<ReplyRules, ChatError> {
        let stops = &self.0.stops;
        check_stop_strings("stop", &options.stop)?;
        check_ids("stop_token_ids", &options.stop_token_ids, self.0.vocab_size)?;
        let requested = |text: &String| StopString::new(text, StopKind::Requested);
        let mut stop_ids = [&stops.token_ids[..], &options.stop_token_ids].concat();
        stop_ids.sort_unstable();
        stop_ids.dedup();
        Ok(ReplyRules {
            model: self.0.clone(),
            requested: options.stop.iter().map(requested).collect(),
            stop_ids: stop_ids.into(),
            options: ReplyOptions {
                stop: Vec::new(),
                stop_token_ids: Vec::new(),
                infer_stops: options.infer_stops && !options.ignore_eos,
                constraint: options.constraint.clone(),
                ..*options
            },
        })
    }
}

impl ReplyRules {
    /// Roughly the memory that all of a request's readers share.
    pub fn bytes(&self) -> usize {
        self.requested.iter().map(|stop| stop.bytes()).sum()
    }

    /// Roughly the most that each reader holds of its own.
    pub fn reader_bytes(&self) -> usize {
        let stops = self.requested.iter().chain(&self.model.stops.strings);
        stops.map(|stop| stop.match_bytes()).sum()
    }

    fn spec<'a>(&'a self, prompt: &'a Prompt) -> Option<GrammarSpec<'a>> {
        GrammarSpec::of(&prompt.format, self.options.constraint.as_ref())
    }

    pub fn has_grammar(&self, prompt: &Prompt) -> bool {
        self.spec(prompt).is_some()
    }

    /// For [`Request::grammar`](loraloom_engine::Request::grammar). Blocks, to compile it.
    /// It is the same for all raw prompts.
    pub fn grammar_matcher(
        &self,
        prompt: &Prompt,
        reserve: Reserve,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, ChatError> {
        let Some(spec) = self.spec(prompt) else {
            return Ok(None);
        };
        let all = [&self.stop_ids[..], &self.eos_ids_for(prompt)].concat();
        let early = match self.options.ignore_eos {
            true => self.stop_ids.to_vec(),
            false => all.clone(),
        };
        let (model, ends) = (&self.model, EndTokens { early, all });
        let vocabulary = Vocabulary {
            tokenizer: &model.tokenizer,
            size: model.vocab_size,
            markers: &model.marker_tokens,
        };
        spec.compile(vocabulary, ends, reserve).map(Some)
    }

    /// The EOS tokens on which the engine ends the reply. One that the template also writes inside
    /// a reply is left out, and matched as text, unless a grammar would have no other to end on.
    fn eos_ids_for(&self, prompt: &Prompt) -> Arc<[u32]> {
        let (stops, eos_ids) = (&self.model.stops, &self.model.stops.eos_ids);
        let inner = &stops.inferred.for_reply(&prompt.format).inner_eos;
        if inner.is_empty() || !self.options.infer_stops || !prompt.is_templated {
            return eos_ids.clone();
        }
        let others = eos_ids.iter().filter(|id| !inner.contains(id));
        let others: Arc<[u32]> = others.copied().collect();
        match others.is_empty() && self.has_grammar(prompt) {
            true => eos_ids.clone(),
            false => others,
        }
    }

    pub fn reader(&self, prompt: &Prompt) -> ReplyReader {
        let (tokenizer, stops) = (&self.model.tokenizer, &self.model.stops);
        let spec = self.spec(prompt);
        // Under a grammar only the request's own stops apply, since others could cut valid output.
        let is_free = spec.is_none_or(GrammarSpec::has_free_text);
        let infers_stops = is_free && self.options.infer_stops && prompt.is_templated;
        let inferred = stops.inferred.for_reply(&prompt.format);
        let answer_opener = inferred.answer_opener.as_ref().filter(|_| infers_stops);
        let stored = stops.strings.iter().filter(|_| is_free);
        let inferred = inferred.strings.iter().filter(|_| infers_stops);
        let strings = self.requested.iter().chain(stored).chain(inferred).cloned();
        // A finished grammar allows nothing but EOS, so `ignore_eos` does not apply to it.
        let eos_ids = match self.options.ignore_eos && spec.is_none() {
            true => Arc::default(),
            false if !self.options.infer_stops && spec.is_none() => (stops.eos_ids.iter().copied())
                .filter(|id| stops.declared_eos_ids.contains(id))
                .collect(),
            false => self.eos_ids_for(prompt),
        };
        let mut matcher = StopMatcher::new(strings, self.options.include_stop);
        if let Some(opener) = answer_opener {
            matcher.expect_answer(opener, &prompt.text);
        }
        let starts_text =
            prompt.reply_starts_text && spec.is_none_or(GrammarSpec::may_drop_first_space);
        ReplyReader {
            tokenizer: tokenizer.clone(),
            detokenizer: Detokenizer::new(tokenizer, starts_text),
            matcher,
            parser: ReplyParser::new(&prompt.format, self.options.constraint.is_some()),
            markers: match spec {
                Some(_) => self.model.marker_tokens.clone(),
                None => marker_tokens(tokenizer, prompt.format.markers()),
            },
            stop_ids: self.stop_ids.clone(),
            own_eos: stops.own_eos.filter(|id| eos_ids.contains(id)),
            eos_ids,
            include_stop: self.options.include_stop,
            skip_special_tokens: self.options.skip_special_tokens,
            min_tokens: self.options.min_tokens,
            count: 0,
            scratch: String::new(),
        }
    }
}
