//! Builds a processor from three levels of settings: the base model's, the deployment's and the
//! adapter's. Within a level, the profile comes after the files. Stops add up, and for all else the
//! last setting wins.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::formats::{Formats, StatedFormats};
use super::{ChatProcessor, Resolved};
use crate::chat_files::FileSettings;
use crate::chat_template::{Template, Variables, built_in_names};
use crate::error::{ChatError, ErrorKind};
use crate::folder::{GENERATION_CONFIG, TOKENIZER_CONFIG};
use crate::reply_format::marker_tokens;
use crate::response_template::ResponseTemplate;
use crate::sampling::ResolvedSampling;
use crate::stops::{
    CallEnding, FROM_PROFILE, FROM_TEMPLATE, StopsBuilder, TurnMarkers, written_markers,
};
use crate::tokenizer::Tokenizer;
use crate::{AdapterChatFiles, BaseChatFiles, Profile};

impl BaseChatFiles {
    /// Checks each profile against the model, and probes the templates. Blocks. A template that does
    /// not compile refuses only the chats that need it: see [`ChatProcessor::if_compiled`].
    pub fn resolve(
        &self,
        deployment: &Profile,
        adapter: Option<(&AdapterChatFiles, &Profile)>,
    ) -> Result<ChatProcessor, ChatError> {
        let no_files = FileSettings::default();
        let mut levels = vec![(&*self.settings, &*self.profile), (&no_files, deployment)];
        levels.extend(adapter.map(|(files, profile)| (&*files.settings, profile)));
        let mut resolver = Resolver::new(self, adapter.map(|(files, _)| files), &levels);
        for (level, (files, profile)) in levels.into_iter().enumerate() {
            resolver.add_files(files);
            if let Some(text) = &profile.chat_template {
                resolver.add_template(Template::from_profile(text), true)?;
            } else if let Some(file) = &files.template {
                // The base model's own template is nobody's choice, and neither is a copy of it.
                let is_chosen =
                    adapter.is_some_and(|(files, _)| self.brings_new_template(files, None));
                if level == 0 || is_chosen {
                    resolver.add_template(Template::from_file(file), level > 0)?;
                }
            }
            if let Some(description) = &files.response_template {
                // An adapter describes what it was trained to write, and a base model what it
                // writes under its own template.
                let is_stale = level == 0 && profile.chat_template.is_some();
                resolver.add_description(description, is_stale);
            }
            resolver.add_profile(profile)?;
        }
        Ok(ChatProcessor(Arc::new(resolver.finish()?)))
    }
}

/// What the levels so far come to.
struct Resolver<'a> {
    tokenizer: &'a Arc<Tokenizer>,
    vocab_size: usize,
    named_tokens: Variables,
    infers_stops: bool,
    special_tokens_in_content: bool,
    template: Result<Template, ChatError>,
    compile_error: Option<ChatError>,
    /// Every template that compiled, in order.
    probed: Vec<Template>,
    /// Those of the last of `probed`, or why probing for them failed.
    markers: Result<TurnMarkers, String>,
    formats: StatedFormats<'a>,
    stops: StopsBuilder<'a>,
    sampling: ResolvedSampling,
    warnings: Vec<String>,
}

impl<'a> Resolver<'a> {
    /// Settles first what every level's template is probed with.
    fn new(
        base: &'a BaseChatFiles,
        adapter: Option<&'a AdapterChatFiles>,
        levels: &[(&FileSettings, &Profile)],
    ) -> Self {
        let tokenizer = adapter.map_or(&base.base_tokenizer.tokenizer, |files| &files.tokenizer);
        let vocab_size = adapter.map_or(base.vocab_size, |files| files.vocab_size);
        let mut named_tokens = Variables::new();
        for (name, text) in levels.iter().flat_map(|(files, _)| &files.named_tokens) {
            match text {
                Some(text) => named_tokens.insert(name.clone(), text.as_str().into()),
                None => named_tokens.remove(name),
            };
        }
        let last = |get: fn(&Profile) -> Option<bool>| {
            levels.iter().rev().find_map(|(_, profile)| get(profile))
        };
        let no_template = ErrorKind::NoTemplate {
            advice: base.template_advice,
            built_in: built_in_names(),
        };
        Self {
            tokenizer,
            vocab_size,
            named_tokens,
            infers_stops: last(|it| it.infer_stops).unwrap_or(true),
            special_tokens_in_content: last(|it| it.special_tokens_in_content).unwrap_or(false),
            template: Err(no_template.into()),
            compile_error: None,
            probed: Vec::new(),
            markers: Ok(TurnMarkers::default()),
            formats: StatedFormats::default(),
            stops: StopsBuilder::new(tokenizer, vocab_size),
            sampling: ResolvedSampling::default(),
            warnings: Vec::new(),
        }
    }

    fn add_files(&mut self, files: &FileSettings) {
        let (stops, warnings) = (&mut self.stops, &mut self.warnings);
        warnings.extend_from_slice(&files.warnings);
        for &(id, file) in &files.eos_ids {
            stops.add_eos(id, file, warnings);
        }
        if let Some((text, file)) = &files.eos_token {
            stops.add_eos_token(text, file, warnings);
        }
        stops.add_strings(&files.stop_strings, GENERATION_CONFIG);
        (self.sampling).add_file(&files.sampling, self.vocab_size, warnings);
    }

    fn add_template(
        &mut self,
        template: Result<Template, ChatError>,
        is_chosen: bool,
    ) -> Result<(), ChatError> {
        self.template = template;
        let template = match &mut self.template {
            Ok(template) => template,
            Err(cause) if cause.is_servers_fault() => return Err(cause.clone()),
            Err(cause) => {
                if is_chosen && self.compile_error.is_none() {
                    self.compile_error = Some(cause.clone());
                }
                return Ok(());
            }
        };
        template.probe_content_forms(&self.named_tokens);
        self.markers = TurnMarkers::infer(template, self.tokenizer, &self.named_tokens);
        let terminator = self.markers.as_ref().ok().and_then(|it| it.terminator_id);
        if let Some(id) = terminator.filter(|_| self.infers_stops) {
            (self.stops).add_eos(id.into(), FROM_TEMPLATE, &mut self.warnings);
        }
        self.probed.push(template.clone());
        self.formats.add_template();
        Ok(())
    }

    fn add_description(&mut self, description: &'a ResponseTemplate, is_stale: bool) {
        self.formats.add_description(description, is_stale);
        for &id in &description.end_tokens {
            (self.stops).add_eos(id.into(), TOKENIZER_CONFIG, &mut self.warnings);
        }
    }

    fn add_profile(&mut self, profile: &Profile) -> Result<(), ChatError> {
        profile.validate_values()?;
        self.formats.add_profile(profile);
        if let Some(ids) = &profile.eos_token_ids {
            self.stops.replace_eos(ids, &mut self.warnings)?;
        }
        let stops = &mut self.stops;
        stops.add_strings(profile.stop.as_deref().unwrap_or_default(), FROM_PROFILE);
        stops.add_token_ids(profile.stop_token_ids.as_deref().unwrap_or_default())?;
        self.sampling
            .add_profile(profile.defaults.unwrap_or_default());
        Ok(())
    }

    fn infer_stops(&mut self, formats: &Formats) {
        let markers = self.markers.as_ref();
        if let Some(opener) = markers.ok().and_then(|it| it.missing_opener.as_ref()) {
            self.warnings.push(format!(
                "the chat template never opens the assistant's turn, so the model must guess whose \
                 turn it is; have it write {opener:?} at the end, under `add_generation_prompt`"
            ));
        }
        match (markers, &self.template) {
            _ if !self.infers_stops => {}
            (Ok(markers), Ok(template)) => {
                let calls = CallEnding {
                    before_result: &formats.tool_support[1].before_result,
                    markers: formats.markers().collect(),
                };
                let (variables, warnings) = (&self.named_tokens, &mut self.warnings);
                (self.stops).infer(template, variables, markers, &calls, warnings);
            }
            (Ok(_), Err(_)) => {}
            (Err(cause), _) => self.warnings.push(format!(
                "no stops are inferred, because the chat template failed on a plain conversation \
                 ({cause}); set `stop` in the profile"
            )),
        }
    }

    fn probe_template_tokens(&mut self) -> Vec<u32> {
        let template = match &self.template {
            Ok(template) => template,
            Err(cause) => {
                self.warnings.push(cause.to_string());
                return Vec::new();
            }
        };
        let (tokens, spelled) = written_markers(template, self.tokenizer, &self.named_tokens);
        if !spelled.is_empty() {
            self.warnings.push(format!(
                "the chat template writes {}, which the tokeniser has no token for; that is right \
                 only if training spelled it out too",
                spelled.join(" and ")
            ));
        }
        tokens
    }

    fn finish(mut self) -> Result<Resolved, ChatError> {
        let formats = match &self.template {
            Ok(template) => {
                (self.formats).resolve(template, &self.named_tokens, &mut self.warnings)
            }
            Err(_) => Formats::default(),
        };
        self.infer_stops(&formats);
        let template_tokens = self.probe_template_tokens();
        let eos_token = self.named_tokens.get("eos_token").and_then(Value::as_str);
        let stops = self.stops.finish(eos_token, &mut self.warnings);
        let mut seen = HashSet::new();
        self.warnings.retain(|warning| seen.insert(warning.clone()));

        let mut last_probing = Ok(());
        for template in &self.probed {
            last_probing = match template.end_probing() {
                Err(cause) if cause.is_servers_fault() => return Err(cause),
                ended => ended.map_err(|cause| cause.at("chat_template")),
            };
        }
        Ok(Resolved {
            tokenizer: self.tokenizer.clone(),
            vocab_size: self.vocab_size,
            template: last_probing.and(self.template),
            compile_error: self.compile_error,
            marker_tokens: marker_tokens(self.tokenizer, formats.markers()),
            formats,
            named_tokens: self.named_tokens,
            special_tokens_in_content: self.special_tokens_in_content,
            turn_tokens: (self.markers.unwrap_or_default()).unmarked_tokens(self.tokenizer),
            template_tokens,
            token_rules: self.sampling.config.token_rules(&stops.eos_ids),
            stops,
            sampling: self.sampling,
            warnings: self.warnings,
        })
    }
}
