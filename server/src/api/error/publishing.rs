//! The status and the `param` of each error of publishing.

use axum::http::StatusCode;

use super::ApiError;
use crate::services::publishing::{PublishError, SourceError, StagingError};

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        use PublishError as E;

        match error {
            E::NameOfBase(_) => Self::bad_request(error),
            E::WrongBase(_) => Self::unprocessable(error).param("base_model"),
            E::WeightsOfOtherBase { .. } | E::UnnamedTokens(_) => Self::unprocessable(error),
            E::ProfileOfNewFiles { ref cause, .. } => match cause.field() {
                Some(field) => Self::unprocessable(error).param(field),
                None => Self::unprocessable(error),
            },
            E::BaseNotServed(_) | E::NoEarlierVersion(_) => Self::conflict(error),
            E::Name(cause) => cause.into(),
            E::Scope(cause) => cause.into(),
            E::Source(cause) => cause.into(),
            E::Hub(cause) => cause.into(),
            E::Bucket(cause) => cause.into(),
            E::Staging(cause) => cause.into(),
            E::Json(cause) => cause.into(),
            E::Profile(cause) => cause.into(),
            E::Load(cause) => cause.into(),
            E::Storage(cause) => cause.into(),
            E::Registry(cause) => cause.into(),
        }
    }
}

impl From<SourceError> for ApiError {
    fn from(error: SourceError) -> Self {
        use SourceError as E;

        match error {
            E::BadUrl { .. } => Self::bad_request(error).param("source"),
            E::NeedlessToken => Self::bad_request(error).param("token"),
            E::NoPrefixes | E::OutsidePrefixes(_) | E::UntrustedName => {
                Self::forbidden(error).param("source")
            }
            E::MissingFile { .. } => Self::unprocessable(error).param("source"),
            E::UnreadableFolder { .. } => Self::unprocessable(error),
            E::Corrupted => Self::new(StatusCode::BAD_GATEWAY, error),
        }
    }
}

impl From<StagingError> for ApiError {
    fn from(error: StagingError) -> Self {
        use StagingError as E;

        match error {
            E::ArchiveTooLarge(_)
            | E::FileTooLarge { .. }
            | E::TooManyFiles
            | E::ImportTooLarge => Self::too_large(error),
            E::Disk(cause) => cause.into(),
            _ => Self::unprocessable(error),
        }
    }
}
