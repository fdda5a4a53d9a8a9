//! The status and the `param` of each error of the stores.

use axum::http::StatusCode;

use super::{ApiError, CLIENT_LEFT};
use crate::stores::disk::DiskError;
use crate::stores::hub::HubError;
use crate::stores::names::NameError;
use crate::stores::registry::{LimitOutOfRange, RegistryError, ScopeError};
use crate::stores::storage::{BucketError, StorageError};

impl From<RegistryError> for ApiError {
    fn from(error: RegistryError) -> Self {
        use RegistryError as E;

        let status = match error {
            E::BadDefaultAdapter(cause) => return Self::from(*cause).param("adapter"),
            E::BadCursor => return Self::bad_request(error).param("after"),
            E::BadPageSize(_) => return Self::bad_request(error).param("limit"),
            E::BadLimit(cause) => return cause.into(),
            E::Disk(cause) => return cause.into(),
            E::NotFound { .. } | E::AlreadyUnloaded(_) => StatusCode::NOT_FOUND,
            E::Unloaded(_) | E::Conflict(_) => StatusCode::CONFLICT,
            E::Precondition { .. } => StatusCode::PRECONDITION_FAILED,
            E::StorageLimit { .. } => StatusCode::TOO_MANY_REQUESTS,
            E::Cancelled => StatusCode::from_u16(CLIENT_LEFT).expect("it has three digits"),
            E::QueryFailed => StatusCode::INTERNAL_SERVER_ERROR,
            E::Unreachable | E::GraceExpired(_) | E::LeaseExpired => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            E::DatabaseFull => StatusCode::INSUFFICIENT_STORAGE,
        };
        Self::new(status, error)
    }
}

impl From<LimitOutOfRange> for ApiError {
    fn from(error: LimitOutOfRange) -> Self {
        Self::bad_request(&error).param(format!("limits.{}", error.name))
    }
}

impl From<ScopeError> for ApiError {
    fn from(error: ScopeError) -> Self {
        use ScopeError as E;

        match error {
            E::Outside { .. } | E::NotListed { .. } | E::WiderKey => Self::forbidden(error),
            E::CannotGrant { field, .. } => Self::forbidden(error).param(field),
            E::TooManyNames { field, .. } | E::EmptyName { field } | E::NotAName { field, .. } => {
                Self::bad_request(error).param(field)
            }
        }
    }
}

impl From<NameError> for ApiError {
    fn from(error: NameError) -> Self {
        Self::bad_request(error)
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Deleted => Self::not_found(error),
            StorageError::Lost { .. } => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            StorageError::Unavailable => Self::unavailable(error),
            StorageError::Disk(cause) => cause.into(),
            StorageError::Registry(cause) => cause.into(),
        }
    }
}

impl From<DiskError> for ApiError {
    fn from(error: DiskError) -> Self {
        match error {
            DiskError::Other => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            DiskError::Full | DiskError::QuotaExceeded | DiskError::FileTooLarge => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, error)
            }
        }
    }
}

/// For the server's own files. Failing to read what a client sent is the client's fault instead.
impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        DiskError::from(error).into()
    }
}

impl From<HubError> for ApiError {
    fn from(error: HubError) -> Self {
        match error {
            HubError::Offline => Self::forbidden(error).param("source"),
            HubError::MalformedToken => Self::bad_request(error).param("token"),
            HubError::Denied { .. } | HubError::NoRevision { .. } => {
                Self::unprocessable(error).param("source")
            }
            HubError::Misconfigured => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            HubError::NotDelivered { .. } => Self::new(StatusCode::BAD_GATEWAY, error),
        }
    }
}

impl From<BucketError> for ApiError {
    fn from(error: BucketError) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, error)
    }
}
