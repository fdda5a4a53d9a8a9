//! The `response_template` of `tokenizer_config.json`, in which a checkpoint describes its replies
//! for transformers. It is read into the same data that describes the built-in formats.

mod calls;
mod regex;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::folder::TOKENIZER_CONFIG;
use crate::reasoning::Tags;
use crate::tokenizer::Tokenizer;
use crate::tool_calls::CallSyntax;
use regex::{MAX_TEXT_BYTES, MAX_TEXTS, texts_of};

/// What it leaves out is inferred from the chat template.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResponseTemplate {
    pub calls: Option<Arc<CallSyntax>>,
    pub reasoning: Option<Arc<Tags>>,
    /// The tokens that close the content, and with it the turn.
    pub end_tokens: Vec<u32>,
    /// Of its JSON, to tell a copy.
    digest: [u8; 32],
}

impl ResponseTemplate {
    /// A part that cannot be followed gives a warning.
    pub(crate) fn read(json: &Value, tokenizer: &Tokenizer, warnings: &mut Vec<String>) -> Self {
        let mut template = Self {
            digest: Sha256::digest(json.to_string()).into(),
            ..Self::default()
        };
        let mut warn = |fault: String| {
            warnings.push(format!(
                "{TOKENIZER_CONFIG}: `response_template` {fault}, so that format is inferred from \
                 the chat template"
            ));
        };
        let fields = &json["fields"];
        if !fields.is_object() || json.get("version").is_some_and(|version| version != 1) {
            warn("is not of version 1, with `fields`".into());
            return template;
        }
        let content = &fields["content"];
        if !has_anchor(content, "open") {
            let closers = anchors(content, "close", &[]).unwrap_or_default();
            let tokens = closers.iter().map(|text| plain(text));
            let tokens = tokens.filter_map(|text| added_token(tokenizer, text.trim()));
            template.end_tokens = tokens.collect();
        }
        match read_reasoning(fields) {
            Ok(tags) => template.reasoning = tags.map(Arc::new),
            Err(fault) => warn(format!("{fault} for the reasoning")),
        }
        if let Some(field) = fields.get("tool_calls") {
            let ends = template.end_tokens.iter();
            let ends = Vec::from_iter(ends.filter_map(|&id| tokenizer.added_text(id)));
            let is_token = |text: &str| added_token(tokenizer, text).is_some();
            match calls::read(field, &ends) {
                Ok(syntax) => template.calls = Some(syntax.or_built_in(is_token)),
                Err(fault) => warn(format!("{fault} for `tool_calls`")),
            }
        }
        template
    }

    /// Saving a tokeniser copies the base model's description.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

fn added_token(tokenizer: &Tokenizer, text: &str) -> Option<u32> {
    let id = tokenizer.id(text)?;
    tokenizer.added_text(id).map(|_| id)
}

fn has_anchor(field: &Value, name: &str) -> bool {
    field.get(name).is_some() || field.get(format!("{name}_pattern")).is_some()
}

/// The texts that may open or close `field`, as `name` says, each as the source of a `Pattern`.
fn anchors(field: &Value, name: &str, groups: &[(&str, &str)]) -> Result<Vec<String>, String> {
    if let Some(regex) = field[format!("{name}_pattern")].as_str() {
        return texts_of(regex, groups);
    }
    let literals = match &field[name] {
        Value::Null => &[][..],
        Value::Array(literals) => literals,
        literal => std::slice::from_ref(literal),
    };
    let texts: Option<Vec<_>> = literals.iter().map(short_text).collect();
    texts
        .filter(|texts| texts.len() <= MAX_TEXTS)
        .ok_or_else(|| {
            format!("needs as `{name}` up to {MAX_TEXTS} texts of up to {MAX_TEXT_BYTES} bytes")
        })
}

fn short_text(value: &Value) -> Option<String> {
    let text = value.as_str()?;
    (!text.trim().is_empty() && text.len() <= MAX_TEXT_BYTES).then(|| text.into())
}

/// Without its optional white space.
fn plain(source: &str) -> String {
    source.replace("{space}", "")
}

/// The first of a field's anchors as a tag, or an empty text if it has none.
fn tag(field: &Value, name: &str) -> Result<String, String> {
    let tag = anchors(field, name, &[])?.first().map(|text| plain(text));
    let tag = tag.unwrap_or_default();
    match tag.contains("{any}") || tag.contains("{id}") {
        true => Err(format!("has no fixed text as `{name}`")),
        false => Ok(tag.trim_start().into()),
    }
}

/// The tags of the reasoning, and those of a content that has its own.
fn read_reasoning(fields: &Value) -> Result<Option<Tags>, String> {
    let names = ["reasoning_content", "thinking", "reasoning"];
    let reasoning = names.iter().find_map(|name| fields.get(name));
    let (reasoning, content) = (reasoning.unwrap_or(&Value::Null), &fields["content"]);
    let mut tags = Tags {
        open: tag(reasoning, "open")?,
        close: tag(reasoning, "close")?.trim_end().into(),
        gap: "\n\n",
        answer: tag(content, "open")?,
        ..Tags::default()
    };
    if !tags.answer.is_empty() {
        tags.answer_close = tag(content, "close")?.trim_end().into();
    }
    if let Some(built_in) = tags.built_in() {
        return Ok(Some(built_in));
    }
    if reasoning.is_null() {
        return Ok((!tags.answer.is_empty()).then_some(tags));
    }
    match tags.open.is_empty() || tags.close.is_empty() {
        true => Err("has no pair of tags".into()),
        false => Ok(Some(tags)),
    }
}
