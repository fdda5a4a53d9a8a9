//! Why a request's `model` cannot serve it.

use loraloom_chat::ChatError;
use loraloom_engine::SubmitError;
use tokio::task::JoinError;

use crate::services::adapters::LoadError;
use crate::services::bases::NotServed;
use crate::services::metering::LimitError;
use crate::stores::names::Quoted;
use crate::stores::registry::{RegistryError, ScopeError, Unloaded};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ModelError {
    #[error("the model {} does not exist; {}", Quoted(.0), where_to_look(.0))]
    Unknown(String),
    #[error(transparent)]
    Unloaded(#[from] Unloaded),
    /// The model is, or is for, another base model than those served at this URL.
    #[error("{0}")]
    OtherBase(String),
    /// The deployment is for a base model that only other replicas serve.
    #[error(transparent)]
    DeploymentElsewhere(NotServed),
    #[error("`{model}` cannot be served on this deployment: {cause}")]
    BadProfile { model: String, cause: ChatError },
    #[error("{} is no adapter, so it cannot be merged", Quoted(.0))]
    MergeOfNonAdapter(String),
    #[error(
        "{} and {} are for different base models, so they cannot be merged",
        Quoted(.0), Quoted(.1)
    )]
    MergeAcrossBases(String, String),
    #[error(transparent)]
    Scope(#[from] ScopeError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// The engine's queue is full, or it has stopped.
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error("a task panicked")]
    Task(#[from] JoinError),
}

impl ModelError {
    /// Whether the name stands for nothing that is served at this URL.
    pub(super) fn is_not_found(&self) -> bool {
        matches!(
            self,
            Self::Unknown(_)
                | Self::Unloaded(_)
                | Self::OtherBase(_)
                | Self::DeploymentElsewhere(_)
                | Self::Registry(RegistryError::NotFound { .. })
        )
    }

    /// A query can meet an outage before the registry has noticed it, so only its error can tell.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Registry(error) if error.is_outage())
    }
}

fn where_to_look(model: &str) -> &'static str {
    match model.contains('@') {
        true => "the admin API lists an adapter's aliases",
        false => "GET /v1/models lists the models that this key can use",
    }
}
