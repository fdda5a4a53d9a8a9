//! The tokeniser, chat template, stops and sampling defaults that apply to one model.

mod formats;
mod resolve;
#[cfg(test)]
mod tests;
mod upload;

use std::sync::Arc;

use loraloom_engine::TokenRules;
use serde_json::{Map, Value};

use crate::chat_template::{Template, Variables};
use crate::sampling::ResolvedSampling;
use crate::stops::Stops;
use crate::tokenizer::Tokenizer;
use crate::{ChatError, GenerationConfig, SamplingDefaults, Stop};
use formats::Formats;

/// Makes the prompts and reads the replies of one adapter version, or of the base model, in one
/// deployment. It is immutable, and cheap to clone.
#[derive(Debug, Clone)]
pub struct ChatProcessor(pub(crate) Arc<Resolved>);

#[derive(Debug)]
pub(crate) struct Resolved {
    pub tokenizer: Arc<Tokenizer>,
    pub vocab_size: usize,
    /// The error is the answer to every chat. Raw prompts need no template.
    pub template: Result<Template, ChatError>,
    /// The first error of a template that a profile or an adapter chose, even if another replaced
    /// it.
    pub compile_error: Option<ChatError>,
    pub formats: Formats,
    /// The special tokens that are part of `formats`, sorted. To a grammar they are text.
    pub marker_tokens: Arc<[u32]>,
    pub named_tokens: Variables,
    pub special_tokens_in_content: bool,
    /// The tokens that part turns but are not marked special. A message may not hold them either.
    pub turn_tokens: Vec<String>,
    /// The added tokens that the template writes.
    pub template_tokens: Vec<u32>,
    pub stops: Stops,
    pub sampling: ResolvedSampling,
    pub token_rules: Option<Arc<TokenRules>>,
    pub warnings: Vec<String>,
}

impl ChatProcessor {
    /// Fails if a template that a profile or an adapter chose does not compile.
    pub fn if_compiled(self) -> Result<Self, ChatError> {
        self.0.compile_error.clone().map_or(Ok(self), Err)
    }

    /// Those of files and profiles, then the EOS tokens, then the strings inferred from the
    /// template.
    pub fn stops(&self) -> &[Stop] {
        &self.0.stops.listed
    }

    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Whether it can serve chat.
    pub fn has_template(&self) -> bool {
        self.0.template.is_ok()
    }

    pub fn template_source(&self) -> Option<&str> {
        Some(self.0.template.as_ref().ok()?.source())
    }

    /// Whether its replies may begin with reasoning.
    pub fn has_reasoning(&self) -> bool {
        self.0.formats.reasoning.is_some()
    }

    /// The template's variable that turns reasoning on and off, if it has one.
    pub fn thinking_switch(&self) -> Option<&'static str> {
        self.0.formats.thinking_switch
    }

    pub fn defaults(&self) -> SamplingDefaults {
        self.0.sampling.defaults
    }

    /// The defaults that profiles set, without those of `generation_config.json`.
    pub fn profile_defaults(&self) -> SamplingDefaults {
        self.0.sampling.profile_defaults
    }

    pub fn generation_config(&self) -> &GenerationConfig {
        &self.0.sampling.config
    }

    /// For [`Sampling::rules`](loraloom_engine::Sampling::rules).
    pub fn token_rules(&self) -> Option<Arc<TokenRules>> {
        self.0.token_rules.clone()
    }

    /// `bos_token` and the like, as a template sees them.
    pub fn named_tokens(&self) -> &Map<String, Value> {
        &self.0.named_tokens
    }

    pub fn is_special_token(&self, id: u32) -> bool {
        self.0.tokenizer.special_text(id).is_some()
    }

    /// What one token decodes to, which may be part of a character.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.tokenizer.append_bytes(id, &mut bytes);
        bytes
    }

    /// The token as the vocabulary writes it, such as `▁the`.
    pub fn token_name(&self, id: u32) -> Option<String> {
        self.0.tokenizer.name(id).map(str::to_owned)
    }
}
