//! Chat templates, rendered in the sandbox as transformers renders them.
//!
//! A *probe* renders a made-up conversation, to learn from the text what a template does: which
//! forms of content it reads, how it ends a turn, how it writes tool calls.

mod files;
mod jobs;
mod message;
mod probe_budget;
#[cfg(test)]
mod tests;
mod validate;

use std::borrow::Cow;
use std::sync::Arc;

use loraloom_sandbox::Failure;
use serde_json::{Map, Value, json};

use crate::error::{ChatError, TemplateError};
pub(crate) use files::TemplateFile;
use jobs::{Compile, Render};
pub(crate) use message::fold_developer_role;
pub use message::{Content, Message};
use probe_budget::ProbeBudget;

const MAX_SOURCE_BYTES: usize = 256 << 10;
const MAX_PROMPT_BYTES: usize = 32 << 20;
const MAX_PROBE_BYTES: usize = 1 << 20;

/// The templates that a profile can choose by name.
pub(crate) const BUILT_IN: [(&str, &str); 6] = [
    ("chatml", include_str!("built_in/chatml.jinja")),
    ("llama2", include_str!("built_in/llama2.jinja")),
    ("llama3", include_str!("built_in/llama3.jinja")),
    ("mistral", include_str!("built_in/mistral.jinja")),
    ("alpaca", include_str!("built_in/alpaca.jinja")),
    ("vicuna", include_str!("built_in/vicuna.jinja")),
];

pub(crate) fn built_in_names() -> String {
    BUILT_IN.map(|(name, _)| name).join(", ")
}

/// What a template can read besides `messages`, such as `bos_token` and `tools`.
pub(crate) type Variables = Map<String, Value>;

/// A template that compiles. A new one's renderings share one budget until [`Self::end_probing`].
#[derive(Debug, Clone)]
pub(crate) struct Template {
    source: Arc<str>,
    /// Whether it can read a message's `content` as a string, and as a list of parts.
    reads_text: bool,
    reads_parts: bool,
    /// The template named `tool_use`, which transformers prefers where there are tools.
    tool_use: Option<Box<Template>>,
    budget: ProbeBudget,
}

impl Template {
    /// `text` is a profile's `chat_template`: Jinja text, or the name of a built-in template.
    pub(crate) fn from_profile(text: &str) -> Result<Self, ChatError> {
        let source = match BUILT_IN.iter().find(|(name, _)| *name == text) {
            Some((_, source)) => source,
            None if text.contains("{{") || text.contains("{%") => text,
            None => {
                let message = format!(
                    "the chat template {:?} is neither Jinja text nor one of these names: {}",
                    text.chars().take(200).collect::<String>(),
                    built_in_names()
                );
                return Err(ChatError::invalid("chat_template", message));
            }
        };
        Self::new(source, ProbeBudget::new()).map_err(|cause| cause.at("chat_template"))
    }

    pub(crate) fn from_file(file: &TemplateFile) -> Result<Self, ChatError> {
        let in_file = |cause: ChatError| cause.within(file.name);
        let mut template = Self::new(&file.default, ProbeBudget::new()).map_err(in_file)?;
        if let Some(source) = &file.tool_use {
            let tool_use = Self::new(source, template.budget.clone());
            let tool_use = tool_use.map_err(|cause| in_file(cause.within("for `tool_use`")))?;
            template.tool_use = Some(Box::new(tool_use));
        }
        Ok(template)
    }

    fn new(source: &str, budget: ProbeBudget) -> Result<Self, ChatError> {
        let template = Self {
            source: source.into(),
            reads_text: true,
            reads_parts: false,
            tool_use: None,
            budget,
        };
        template.compile(false).map(|()| template)
    }

    fn compile(&self, is_strict: bool) -> Result<(), ChatError> {
        let refuse = |cause| ChatError::from(TemplateError::Compile(cause));
        if self.source.len() > MAX_SOURCE_BYTES {
            let kib = MAX_SOURCE_BYTES >> 10;
            return Err(refuse(format!("it is larger than {kib} KiB")));
        }
        let source = Cow::Borrowed(&*self.source);
        let compiled = self.budget.run(&Compile { source, is_strict });
        Ok(compiled.map_err(|failure| ChatError::of_sandbox(failure, refuse))??)
    }

    /// Fails if the probes so far used up their budget, in which case their findings are wrong.
    pub(crate) fn end_probing(&self) -> Result<(), ChatError> {
        self.budget.end().map_err(too_costly)
    }

    pub(crate) fn for_tools(&self, has_tools: bool) -> &Self {
        let tool_use = self.tool_use.as_deref();
        tool_use.filter(|_| has_tools).unwrap_or(self)
    }

    pub(crate) fn has_tool_use(&self) -> bool {
        self.tool_use.is_some()
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Finds out whether content may be a string, a list of parts, or either.
    pub(crate) fn probe_content_forms(&mut self, variables: &Variables) {
        const PROBE: &str = "Zq0probe";
        if let Some(template) = &mut self.tool_use {
            let mut variables = variables.clone();
            variables.insert("tools".into(), json!([]));
            template.probe_content_forms(&variables);
        }
        let render = |content| {
            let messages = json!([{"role": "user", "content": content}]);
            let text = self.render_up_to(MAX_PROBE_BYTES, &messages, true, variables);
            text.ok().filter(|text| text.contains(PROBE))
        };
        let text = render(json!(PROBE));
        let parts = render(json!([{"type": "text", "text": PROBE}]));
        // A template for strings fails on a list, or prints it whole.
        let ends_of_list = ["'", "\""].map(|quote| format!("{PROBE}{quote}}}]"));
        self.reads_parts =
            parts.is_some_and(|text| !ends_of_list.iter().any(|end| text.contains(end)));
        self.reads_text = text.is_some() || !self.reads_parts;
    }

    pub(crate) fn probe(
        &self,
        messages: impl IntoIterator<Item = Message>,
        add_generation_prompt: bool,
        variables: &Variables,
    ) -> Result<String, ChatError> {
        let messages = Value::from_iter(messages.into_iter().map(|it| it.for_template(self)));
        self.probe_json(&messages, add_generation_prompt, variables)
    }

    /// Each of `messages` comes from [`Message::for_template`].
    pub(crate) fn probe_json(
        &self,
        messages: &Value,
        add_generation_prompt: bool,
        variables: &Variables,
    ) -> Result<String, ChatError> {
        self.render_up_to(MAX_PROBE_BYTES, messages, add_generation_prompt, variables)
    }

    /// The variable that turns reasoning on and off, if there is one.
    pub(crate) fn thinking_switch(&self, variables: &Variables) -> Option<&'static str> {
        if self.source.contains("enable_thinking") {
            return Some("enable_thinking");
        }
        // DeepSeek's name for it is also a field of a message, so only a probe can tell.
        let render = |is_on: bool| {
            let mut variables = variables.clone();
            variables.insert("thinking".into(), is_on.into());
            (self.probe([Message::new("user", "Hi")], true, &variables)).ok()
        };
        (self.source.contains("thinking") && render(true) != render(false)).then_some("thinking")
    }

    /// Each of `messages` comes from [`Message::for_template`].
    pub(crate) fn render(
        &self,
        messages: &Value,
        add_generation_prompt: bool,
        variables: &Variables,
    ) -> Result<String, ChatError> {
        self.render_up_to(MAX_PROMPT_BYTES, messages, add_generation_prompt, variables)
    }

    fn render_up_to(
        &self,
        max_bytes: usize,
        messages: &Value,
        add_generation_prompt: bool,
        variables: &Variables,
    ) -> Result<String, ChatError> {
        let job = Render {
            source: Cow::Borrowed(&self.source),
            messages: Cow::Borrowed(messages),
            add_generation_prompt,
            variables: Cow::Borrowed(variables),
            max_bytes,
        };
        Ok(self.budget.run(&job).map_err(too_costly)??)
    }
}

fn too_costly(failure: Failure) -> ChatError {
    ChatError::of_sandbox(failure, |cause| {
        let cause = format!("{cause}; simplify the template, or give it less input");
        TemplateError::Render(cause).into()
    })
}
