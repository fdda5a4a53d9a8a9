//! Why a version is not published, changed or deleted.

use std::io;

use loraloom_chat::ChatError;
use tokio::task::JoinError;

use super::base_check::WrongBase;
use super::ignored_files::ADD_JSON;
use super::{SourceError, StagingError};
use crate::services::adapters::{LoadError, ProfileError};
use crate::services::bases::NotServed;
use crate::services::json::JsonError;
use crate::stores::hub::HubError;
use crate::stores::names::NameError;
use crate::stores::registry::{RegistryError, ScopeError};
use crate::stores::storage::{BucketError, StorageError};

pub(super) type Result<T, E = PublishError> = std::result::Result<T, E>;

/// Every message is fit for a tenant.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PublishError {
    #[error("`{0}` is the base model's name; give the adapter another")]
    NameOfBase(String),
    #[error(transparent)]
    WrongBase(#[from] WrongBase),
    /// The weights do not fit, and `hint` says that their config names another base model.
    #[error("{cause} ({hint})")]
    WeightsOfOtherBase { cause: LoadError, hint: String },
    /// The weights have rows for added tokens, which only this file of a slow tokeniser defines.
    #[error(
        "the adapter adds tokens that only {0} can name, and that file is not read; {ADD_JSON}"
    )]
    UnnamedTokens(&'static str),
    /// The profile does not work with the new files.
    #[error("{cause}{}", inheritance_hint(*.inherited_field))]
    ProfileOfNewFiles {
        cause: ChatError,
        /// Set if the field at fault comes from the previous version.
        inherited_field: Option<&'static str>,
    },
    /// The version to change is for a base model that only other replicas serve.
    #[error(transparent)]
    BaseNotServed(#[from] NotServed),
    #[error("`{0}` has no earlier version to return to")]
    NoEarlierVersion(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Staging(#[from] StagingError),
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

impl PublishError {
    pub(crate) fn is_precondition_failed(&self) -> bool {
        matches!(self, Self::Registry(RegistryError::Precondition { .. }))
    }
}

fn inheritance_hint(field: Option<&str>) -> String {
    field.map_or(String::new(), |field| {
        format!(" (`{field}` comes from the previous version; set it, or make it null)")
    })
}

/// For the files in the scratch folder.
impl From<io::Error> for PublishError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.into())
    }
}

impl From<JoinError> for PublishError {
    fn from(error: JoinError) -> Self {
        Self::Load(error.into())
    }
}
