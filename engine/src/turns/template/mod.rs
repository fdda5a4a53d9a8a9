//! Chat templates, rendered as transformers renders them.

mod bounds;
mod json;
mod python;

use std::sync::{Arc, LazyLock};

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value, json};

use super::TurnsError;

pub(super) const BUILT_IN_TEMPLATES: [&str; 6] =
    ["chatml", "llama2", "llama3", "mistral", "alpaca", "vicuna"];

const BUILT_IN_SOURCES: [&str; 6] = [
    include_str!("built_in/chatml.jinja"),
    include_str!("built_in/llama2.jinja"),
    include_str!("built_in/llama3.jinja"),
    include_str!("built_in/mistral.jinja"),
    include_str!("built_in/alpaca.jinja"),
    include_str!("built_in/vicuna.jinja"),
];

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_debug(false);
    python::install(&mut environment);
    bounds::install(&mut environment);
    environment
});

/// A template that compiles.
#[derive(Debug, Clone)]
pub(super) struct Template {
    source: Arc<str>,
    /// The forms of a message's content that it can read.
    pub reads_text: bool,
    pub reads_parts: bool,
    /// What a named list has for conversations with tools.
    tool_use: Option<Box<Template>>,
}

impl Template {
    /// A profile's `chat_template`.
    pub(super) fn named_or_written(text: &str) -> Result<Self, TurnsError> {
        let template = match BUILT_IN_TEMPLATES.iter().position(|name| *name == text) {
            Some(index) => Self::new(BUILT_IN_SOURCES[index]),
            None if text.contains("{{") || text.contains("{%") => Self::new(text),
            None => Err(format!(
                "the chat template {:?} is neither Jinja text nor one of these names: {}",
                text.chars().take(200).collect::<String>(),
                BUILT_IN_TEMPLATES.join(", ")
            )),
        };
        template.map_err(|cause| TurnsError::of("chat_template", cause))
    }

    pub(super) fn new(source: &str) -> Result<Self, String> {
        let compile = || {
            // Jinja reads every kind of line end as a newline, even inside a string.
            let source = source.replace("\r\n", "\n").replace('\r', "\n");
            bounds::check_source(&source)?;
            let source = without_generation_tags(&source)?;
            bounds::compile(&source)?;
            Ok(source)
        };
        match compile() {
            Ok(source) => Ok(Self {
                source: source.into(),
                reads_text: true,
                reads_parts: false,
                tool_use: None,
            }),
            Err(error) => Err(format!(
                "the chat template does not compile: {}",
                describe(&error)
            )),
        }
    }

    pub(super) fn with_tool_use(self, template: Option<Self>) -> Self {
        Self {
            tool_use: template.map(Box::new),
            ..self
        }
    }

    pub(super) fn for_tools(&self, has_tools: bool) -> &Self {
        self.tool_use
            .as_deref()
            .filter(|_| has_tools)
            .unwrap_or(self)
    }

    pub(super) fn has_tool_use(&self) -> bool {
        self.tool_use.is_some()
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    /// Finds out whether content may be a string, a list of parts, or either.
    pub(super) fn probe_content_forms(&mut self, variables: &Map<String, Value>) {
        const PROBE: &str = "Zq0probe";
        if let Some(template) = &mut self.tool_use {
            let mut variables = variables.clone();
            variables.insert("tools".into(), json!([]));
            template.probe_content_forms(&variables);
        }
        let render = |content| {
            let messages = json!([{"role": "user", "content": content}]);
            self.render(&messages, true, variables)
                .ok()
                .filter(|text| text.contains(PROBE))
        };
        let text = render(json!(PROBE));
        let parts = render(json!([{"type": "text", "text": PROBE}]));
        // A template for strings fails on a list, or prints it whole.
        let is_printed = |text: &str| {
            ["'", "\""]
                .iter()
                .any(|quote| text.contains(&format!("{PROBE}{quote}}}]")))
        };
        self.reads_parts = parts.is_some_and(|text| !is_printed(&text));
        self.reads_text = text.is_some() || !self.reads_parts;
    }

    pub(super) fn render(
        &self,
        messages: &Value,
        add_generation_prompt: bool,
        variables: &Map<String, Value>,
    ) -> Result<String, String> {
        let mut size = 0;
        let mut context = vec![("tools", ().into()), ("documents", ().into())];
        context.extend(
            variables
                .iter()
                .map(|(name, value)| (name.as_str(), json::to_jinja(value, &mut size))),
        );
        context.push(("messages", json::to_jinja(messages, &mut size)));
        context.push(("add_generation_prompt", add_generation_prompt.into()));
        bounds::render(&self.source, minijinja::Value::from_pairs(context), size).map_err(|error| {
            match (python::is_refusal(&error), error.detail()) {
                (true, Some(message)) => format!(
                    "the chat template refuses these messages: {}",
                    shortened(message)
                ),
                _ => format!("the chat template failed: {}", describe(&error)),
            }
        })
    }
}

/// `{% generation %}` marks the assistant's text for training. In a prompt it is only a scope.
fn without_generation_tags(source: &str) -> Result<String, Error> {
    let (mut result, mut copied, mut starts_tag) = (String::new(), 0, false);
    for token in tokenize(source, false, ENVIRONMENT.syntax().clone()) {
        let (token, span) = token?;
        let replacement = match token {
            Token::Ident("generation") if starts_tag => Some("with"),
            Token::Ident("endgeneration") if starts_tag => Some("endwith"),
            _ => None,
        };
        if let Some(replacement) = replacement {
            result.extend([&source[copied..span.start_offset as usize], replacement]);
            copied = span.end_offset as usize;
        }
        starts_tag = matches!(token, Token::BlockStart);
    }
    Ok(result + &source[copied..])
}

fn describe(error: &Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it needs more steps or memory than a template may use".into(),
        (_, Some(detail)) => shortened(detail),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => format!("{cause} (line {line})"),
        None => cause,
    }
}

fn shortened(message: &str) -> String {
    message.chars().take(1000).collect()
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}
