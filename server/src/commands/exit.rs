//! Why a command failed, as scripts see it. The codes never change; see docs/reference/cli.md.

use std::process::ExitCode;

use reqwest::StatusCode;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Other = 1,
    /// As clap exits.
    Usage = 2,
    Denied = 3,
    NotFound = 4,
    Refused = 5,
    Conflict = 6,
    Limited = 7,
    Unavailable = 8,
    Damaged = 9,
    /// As a shell reports a program that SIGPIPE has ended.
    OutputClosed = 141,
}

impl Exit {
    pub(super) fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            401 | 403 => Self::Denied,
            404 => Self::NotFound,
            400 | 413 | 422 => Self::Refused,
            409 | 412 => Self::Conflict,
            429 => Self::Limited,
            408 | 502..=504 => Self::Unavailable,
            _ => Self::Other,
        }
    }

    pub(super) fn of(error: &anyhow::Error) -> Self {
        let failure = error.downcast_ref::<Failure>();
        failure.map_or(Self::Other, |failure| failure.exit)
    }

    pub(super) fn because(self, message: impl Into<String>) -> anyhow::Error {
        anyhow::Error::new(Failure {
            exit: self,
            message: message.into(),
        })
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}
