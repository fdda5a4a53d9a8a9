//! Why a file, a profile or a request cannot be used.

use loraloom_engine::{FileError, InvalidValue};
use loraloom_sandbox::Failure;
use serde::{Deserialize, Serialize};

/// Its message names the cause and the fix, and never a path on the server.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{context}{kind}")]
pub struct ChatError {
    kind: ErrorKind,
    field: Option<&'static str>,
    /// What was being read, as in `loraloom.json: `. It may be empty.
    context: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ErrorKind {
    /// A value in a request or a profile breaks a rule.
    #[error("{0}")]
    InvalidValue(String),
    /// A folder's file is missing or malformed, or disagrees with another.
    #[error("{0}")]
    InvalidFile(String),
    #[error(
        "there is no chat template, so only raw prompts can be served; set `chat_template` in the \
         adapter's or the deployment's profile, or {advice}, to Jinja text or to one of these \
         names: {built_in}"
    )]
    NoTemplate {
        advice: &'static str,
        built_in: String,
    },
    #[error(transparent)]
    Template(TemplateError),
    #[error("the text cannot be tokenised: {0}")]
    Tokenize(String),
    #[error(
        "this model's maximum context length is {limit} tokens, but the prompt has {}{tokens}; \
         shorten the prompt",
        if *.is_exact { "" } else { "at least " }
    )]
    PromptTooLong {
        limit: usize,
        tokens: usize,
        is_exact: bool,
    },
    #[error("{subject} cannot be enforced: {cause}")]
    Grammar { subject: String, cause: String },
    #[error(transparent)]
    SandboxUnavailable(Failure),
}

/// A sandbox process sends this back.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum TemplateError {
    #[error("the chat template does not compile: {0}")]
    Compile(String),
    /// It names a filter or a test that does not exist.
    #[error("the chat template does not compile: {0}")]
    UnknownName(String),
    /// It called `raise_exception`.
    #[error("the chat template refuses these messages: {0}")]
    Raised(String),
    #[error("the chat template failed: {0}")]
    Render(String),
}

impl ChatError {
    pub(crate) fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self::from(ErrorKind::InvalidValue(message.into())).at(field)
    }

    pub(crate) fn invalid_file(message: String) -> Self {
        ErrorKind::InvalidFile(message).into()
    }

    /// `blame_input` makes the error from the failure's text, unless the sandbox is at fault.
    pub(crate) fn of_sandbox(failure: Failure, blame_input: impl FnOnce(String) -> Self) -> Self {
        match failure {
            Failure::Unavailable(_) => ErrorKind::SandboxUnavailable(failure).into(),
            _ => blame_input(failure.to_string()),
        }
    }

    /// Begins the message with `context`, if the input is at fault.
    pub(crate) fn within(mut self, context: &str) -> Self {
        if !self.is_servers_fault() {
            self.context = format!("{context}: {}", self.context);
        }
        self
    }

    /// Names the field, if the input is at fault.
    pub(crate) fn at(self, field: &'static str) -> Self {
        let field = (!self.is_servers_fault()).then_some(field);
        Self { field, ..self }
    }

    /// The field of the profile or the request that is at fault.
    pub fn field(&self) -> Option<&'static str> {
        self.field
    }

    /// Whether no sandbox process could be run. The input may be valid, so do not cache this error.
    pub fn is_servers_fault(&self) -> bool {
        matches!(self.kind, ErrorKind::SandboxUnavailable(_))
    }

    /// Whether a template is well formed, but names a filter or a test that does not exist.
    pub fn is_unknown_name(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Template(TemplateError::UnknownName(_))
        )
    }

    /// Whether a template called `raise_exception`.
    pub(crate) fn is_raised(&self) -> bool {
        matches!(self.kind, ErrorKind::Template(TemplateError::Raised(_)))
    }
}

impl From<ErrorKind> for ChatError {
    fn from(kind: ErrorKind) -> Self {
        Self {
            kind,
            field: None,
            context: String::new(),
        }
    }
}

impl From<TemplateError> for ChatError {
    fn from(error: TemplateError) -> Self {
        ErrorKind::Template(error).into()
    }
}

impl From<FileError> for ChatError {
    fn from(error: FileError) -> Self {
        Self::invalid_file(error.to_string())
    }
}

impl From<InvalidValue> for ChatError {
    fn from(invalid: InvalidValue) -> Self {
        Self::invalid(invalid.field, invalid.to_string())
    }
}
