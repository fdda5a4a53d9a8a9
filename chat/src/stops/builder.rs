//! Collects a model's stops from its files, its profiles and its template.

use loraloom_engine::{InvalidValue, check_ids};

use super::probe_replies::probe_replies;
use super::scanner::MarkerScanner;
use super::{
    CallEnding, InferredStops, Stop, StopKind, StopString, StopTarget, Stops, TurnMarkers,
};
use crate::chat_template::{Template, Variables};
use crate::tokenizer::Tokenizer;

/// A stop's `source` is one of these, or a file's name.
pub(crate) const FROM_PROFILE: &str = "profile";
pub(crate) const FROM_TEMPLATE: &str = "chat_template";

pub(crate) struct StopsBuilder<'a> {
    tokenizer: &'a Tokenizer,
    vocab_size: usize,
    stops: Stops,
    /// Each EOS token so far, with its source. A profile may still replace them.
    eos: Vec<(u32, &'static str)>,
    /// The inferred strings that end every reply, which are listed last.
    inferred: Vec<String>,
}

impl<'a> StopsBuilder<'a> {
    pub(crate) fn new(tokenizer: &'a Tokenizer, vocab_size: usize) -> Self {
        Self {
            tokenizer,
            vocab_size,
            stops: Stops::default(),
            eos: Vec::new(),
            inferred: Vec::new(),
        }
    }

    pub(crate) fn add_eos(&mut self, id: i64, source: &'static str, warnings: &mut Vec<String>) {
        if source != FROM_TEMPLATE {
            self.stops.declared_eos_ids.extend(u32::try_from(id));
        }
        match u32::try_from(id) {
            Ok(id) if self.eos.iter().any(|&(known, _)| known == id) => {}
            Ok(id) if (id as usize) < self.vocab_size => self.eos.push((id, source)),
            _ => warnings.push(format!(
                "{source}: the model has no token {id}, so it cannot end a turn"
            )),
        }
    }

    /// For the `eos_token` that a tokeniser's file names.
    pub(crate) fn add_eos_token(
        &mut self,
        text: &str,
        file: &'static str,
        warnings: &mut Vec<String>,
    ) {
        if let Some(id) = self.tokenizer.id(text) {
            return self.add_eos(id.into(), file, warnings);
        }
        warnings.push(format!(
            "{file}: the `eos_token` {text:?} is not in the vocabulary, so it is matched as text"
        ));
        self.add_strings(&[text.into()], file);
    }

    /// For a profile's `eos_token_ids`.
    pub(crate) fn replace_eos(
        &mut self,
        ids: &[u32],
        warnings: &mut Vec<String>,
    ) -> Result<(), InvalidValue> {
        check_ids("eos_token_ids", ids, self.vocab_size)?;
        self.eos.clear();
        self.stops.declared_eos_ids.clear();
        for &id in ids {
            self.add_eos(id.into(), FROM_PROFILE, warnings);
        }
        Ok(())
    }

    /// None of `texts` is empty.
    pub(crate) fn add_strings(&mut self, texts: &[String], source: &'static str) {
        for text in texts {
            if self.list(StopTarget::Text(text.clone()), source) {
                (self.stops.strings).push(StopString::new(text, StopKind::Plain));
            }
        }
    }

    /// For a profile's `stop_token_ids`.
    pub(crate) fn add_token_ids(&mut self, ids: &[u32]) -> Result<(), InvalidValue> {
        check_ids("stop_token_ids", ids, self.vocab_size)?;
        for &id in ids {
            if self.list(StopTarget::TokenId(id), FROM_PROFILE) {
                self.stops.token_ids.push(id);
            }
        }
        Ok(())
    }

    /// Returns whether the stop is new. One that has several sources is listed under the first.
    fn list(&mut self, target: StopTarget, source: &'static str) -> bool {
        let is_new = self.stops.listed.iter().all(|stop| stop.target != target);
        if is_new {
            self.stops.listed.push(Stop { target, source });
        }
        is_new
    }

    /// Makes stops of the template's turn markers. Call this after every file and profile is added.
    pub(crate) fn infer(
        &mut self,
        template: &Template,
        variables: &Variables,
        markers: &TurnMarkers,
        calls: &CallEnding<'_>,
        warnings: &mut Vec<String>,
    ) {
        let tokenizer = self.tokenizer;
        let replies = probe_replies(template, variables, markers);
        let format = markers.terminator.iter().chain(&markers.user_openers);
        self.stops.format_markers = format.cloned().collect();
        let after_calls = (markers.terminator.as_ref()).map_or(Vec::new(), |plain| {
            calls.terminators(&replies, plain, MarkerScanner(tokenizer))
        });
        for id in after_calls.iter().filter_map(|text| tokenizer.id(text)) {
            self.add_eos(id.into(), FROM_TEMPLATE, warnings);
        }
        let terminators = markers.terminator.iter().chain(&after_calls);
        let mut strings = Vec::from_iter(terminators.map(|text| (&**text, StopKind::Plain)));
        strings.extend((markers.user_openers.iter()).map(|text| (&**text, StopKind::UserOpener)));
        let assistant_opener = markers.assistant_opener.as_deref();
        strings.extend(assistant_opener.map(|text| (text, StopKind::AssistantOpener)));
        let text_of = |id| tokenizer.added_text(id).filter(|text| !text.is_empty());
        let eos = self.eos.iter().filter(|(_, from)| *from != FROM_PROFILE);
        let eos = Vec::from_iter(eos.filter_map(|&(id, _)| Some((id, text_of(id)?))));
        let inferred = InferredStops::new(&strings, &eos, &replies, tokenizer);
        self.eos.retain(|&(id, source)| {
            source != FROM_TEMPLATE || !text_of(id).is_some_and(|text| inferred.is_inner(text))
        });
        strings.retain(|(text, _)| !inferred.is_inner(text));
        self.inferred = strings.iter().map(|&(text, _)| text.into()).collect();
        self.stops.inferred = inferred;
    }

    pub(crate) fn finish(mut self, eos_token: Option<&str>, warnings: &mut Vec<String>) -> Stops {
        self.stops.eos_ids = self.eos.iter().map(|&(id, _)| id).collect();
        for (id, source) in std::mem::take(&mut self.eos) {
            self.list(StopTarget::TokenId(id), source);
        }
        for text in std::mem::take(&mut self.inferred) {
            self.list(StopTarget::Text(text), FROM_TEMPLATE);
        }
        let own_eos = eos_token.and_then(|text| self.tokenizer.id(text));
        self.stops.own_eos = own_eos.or(self.stops.eos_ids.first().copied());
        if self.stops.listed.is_empty() {
            let warning =
                "nothing ends a turn but its length; set `stop` or `eos_token_ids` in the profile";
            warnings.push(warning.into());
        }
        self.stops
    }
}
