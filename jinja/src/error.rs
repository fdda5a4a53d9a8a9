//! Why a template does not parse or render.

use std::fmt;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// An error where Jinja2 fails too. Takes the arguments of `format!`.
macro_rules! failure {
    ($($message:tt)*) => { $crate::error::Error::failed(format!($($message)*)) };
}

/// Returns a `failure!`.
macro_rules! fail {
    ($($message:tt)*) => { return Err(failure!($($message)*)) };
}

/// Why a template does not parse or render.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    kind: Kind,
    message: String,
    line: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Failed,
    Raised,
    UnknownName,
    Unsupported,
}

impl Error {
    /// The cause, without the line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// Whether the template called `raise_exception`.
    pub fn is_raised(&self) -> bool {
        self.0.kind == Kind::Raised
    }

    /// Whether the template names a filter or a test that does not exist.
    pub fn is_unknown_name(&self) -> bool {
        self.0.kind == Kind::UnknownName
    }

    /// Whether the template needs something that Jinja2 has and this crate lacks.
    pub fn is_unsupported(&self) -> bool {
        self.0.kind == Kind::Unsupported
    }

    #[cold]
    fn new(kind: Kind, message: String) -> Self {
        let line = None;
        Self(Box::new(Details {
            kind,
            message,
            line,
        }))
    }

    pub(crate) fn failed(message: String) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub(crate) fn raised(message: String) -> Self {
        Self::new(Kind::Raised, message)
    }

    /// `what` is `filter` or `test`.
    pub(crate) fn unknown_name(what: &str, name: &str) -> Self {
        let message = format!("there is no {what} named `{name}`");
        Self::new(Kind::UnknownName, message)
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(Kind::Unsupported, format!("{what} is not supported"))
    }

    /// Names the filter, test or function that failed.
    pub(crate) fn within(mut self, name: &str) -> Self {
        if matches!(self.0.kind, Kind::Failed | Kind::UnknownName) && self.0.line.is_none() {
            self.0.message = format!("`{name}`: {}", self.0.message);
        }
        self
    }

    /// The innermost line wins.
    pub(crate) fn at(mut self, line: usize) -> Self {
        self.0.line.get_or_insert(line);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line() {
            Some(line) => write!(formatter, "{} (line {line})", self.message()),
            None => formatter.write_str(self.message()),
        }
    }
}

impl std::error::Error for Error {}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        failure!("a value is too large for memory")
    }
}
