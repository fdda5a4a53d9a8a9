//! The status and the `param` of each error of the services that are not about generation or publishing.

use axum::http::StatusCode;

use super::ApiError;
use crate::services::adapters::{LoadError, ProfileError};
use crate::services::auth::AuthError;
use crate::services::bases::UnknownBase;
use crate::services::json::JsonError;
use crate::services::metering::LimitError;
use crate::services::models::{DeploymentError, ModelError, PreviewError};
use crate::services::pins::PinError;

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        use AuthError as E;

        match error {
            E::UnknownKey | E::Expired | E::Token(_) | E::TenantDeleted => {
                Self::new(StatusCode::UNAUTHORIZED, error)
            }
            E::Suspended(_) | E::NeedsManage | E::NeedsAdmin => Self::forbidden(error),
            E::OutlastsCaller(_) => Self::forbidden(error).param("expires_at"),
            E::AdminKeyIsFixed => Self::conflict(error),
            E::ProviderUnreachable => Self::unavailable(error),
            E::Scope(cause) => cause.into(),
            E::Registry(cause) => cause.into(),
        }
    }
}

impl From<JsonError> for ApiError {
    fn from(error: JsonError) -> Self {
        use JsonError as E;

        match &error {
            E::TooManyValues(_) => Self::too_large(error),
            E::NotAnObject { .. } | E::Malformed { .. } | E::BadObject(_) => {
                Self::bad_request(error)
            }
            E::Missing { field } | E::BadField { field, .. } => {
                Self::bad_request(&error).param(field)
            }
        }
    }
}

impl From<LimitError> for ApiError {
    fn from(error: LimitError) -> Self {
        let status = match error {
            LimitError::LargerThanMemory { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::TOO_MANY_REQUESTS,
        };
        Self {
            retry_after: error.retry_after(),
            ..Self::new(status, error)
        }
    }
}

impl From<ModelError> for ApiError {
    fn from(error: ModelError) -> Self {
        use ModelError as E;

        match error {
            E::Unknown(_) | E::Unloaded(_) | E::OtherBase(_) => {
                Self::not_found(error).param("model")
            }
            E::DeploymentElsewhere(_) => Self::not_found(error),
            E::BadProfile { .. } => Self::bad_request(error).param("model"),
            E::MergeOfNonAdapter(_) | E::MergeAcrossBases(..) => {
                Self::bad_request(error).param("merged_adapters")
            }
            E::Scope(cause) => cause.into(),
            E::Limit(cause) => cause.into(),
            E::Submit(cause) => cause.into(),
            E::Load(cause) => cause.into(),
            E::Registry(cause) => cause.into(),
            E::Task(cause) => cause.into(),
        }
    }
}

impl From<LoadError> for ApiError {
    fn from(error: LoadError) -> Self {
        use LoadError as E;

        match error {
            E::Weights(_) | E::ChatFiles(_) | E::TooLarge { .. } | E::MergeTooLarge { .. } => {
                Self::unprocessable(error)
            }
            E::Sandbox(_) => Self::unavailable(error),
            E::Internal => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            E::Profile(cause) => cause.into(),
            E::Storage(cause) => cause.into(),
        }
    }
}

impl From<UnknownBase> for ApiError {
    fn from(error: UnknownBase) -> Self {
        Self::not_found(error).param("base_model")
    }
}

impl From<PreviewError> for ApiError {
    fn from(error: PreviewError) -> Self {
        use PreviewError as E;

        match error {
            E::AdapterAndBase => Self::bad_request(error).param("base_model"),
            E::AdapterName(_) => Self::bad_request(error).param("adapter"),
            E::NotServed(_) => Self::conflict(error),
            E::Scope(cause) => cause.into(),
            E::UnknownBase(cause) => cause.into(),
            E::Load(cause) => cause.into(),
            E::Registry(cause) => cause.into(),
        }
    }
}

impl From<PinError> for ApiError {
    fn from(error: PinError) -> Self {
        match error {
            PinError::DoesNotFit { .. } => Self::conflict(error),
            PinError::Load(cause) => cause.into(),
            PinError::Registry(cause) => cause.into(),
        }
    }
}

impl From<ProfileError> for ApiError {
    fn from(error: ProfileError) -> Self {
        match error {
            ProfileError::Invalid(cause) if cause.is_unknown_name() => {
                Self::unprocessable(cause).param("chat_template")
            }
            ProfileError::Invalid(cause) => cause.into(),
            ProfileError::Unusable(cause) => {
                Self::unprocessable(&cause).param(cause.field().unwrap_or("profile"))
            }
            ProfileError::Load(cause) => cause.into(),
        }
    }
}

impl From<DeploymentError> for ApiError {
    fn from(error: DeploymentError) -> Self {
        use DeploymentError as E;

        match error {
            E::NameOfOtherBase { .. } => Self::bad_request(error).param("base_model"),
            E::MalformedAdapter(_) | E::AdapterForOtherBase(_) => {
                Self::bad_request(error).param("adapter")
            }
            E::AdapterOutOfScope(cause) => Self::from(cause).param("adapter"),
            E::Name(cause) => cause.into(),
            E::UnknownBase(cause) => cause.into(),
            E::Profile(cause) => cause.into(),
            E::Load(cause) => cause.into(),
            E::Registry(cause) => cause.into(),
        }
    }
}
