use crate::{FileError, InvalidValue};

/// A profile, a file or a request that cannot be used. The message names the cause and the fix,
/// and never a path on the server.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TurnsError {
    field: Option<&'static str>,
    message: String,
}

impl TurnsError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            field: None,
            message: message.into(),
        }
    }

    pub(super) fn of(field: &'static str, message: impl Into<String>) -> Self {
        Self {
            field: Some(field),
            message: message.into(),
        }
    }

    /// The field of the profile or the request that is at fault.
    pub fn field(&self) -> Option<&'static str> {
        self.field
    }
}

impl From<FileError> for TurnsError {
    fn from(error: FileError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<InvalidValue> for TurnsError {
    fn from(invalid: InvalidValue) -> Self {
        Self::of(invalid.field, invalid.to_string())
    }
}
