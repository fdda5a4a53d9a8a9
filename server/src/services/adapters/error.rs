//! Why an adapter cannot be loaded.

use std::io;
use std::sync::Arc;

use bytesize::ByteSize;
use loraloom_chat::ChatError;
use loraloom_engine::AdapterError;
use tokio::task::JoinError;

use super::advice;
use crate::stores::storage::StorageError;

/// Every message is fit for a tenant. The server's own failures are logged where they arise.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum LoadError {
    /// The weights or their config are malformed, or do not fit the base model.
    #[error("{}", advice::explain(.0))]
    Weights(Arc<AdapterError>),
    /// The same for the adapter's tokeniser or template files.
    #[error(transparent)]
    ChatFiles(ChatError),
    /// The files are sound, but the adapter's or the deployment's profile does not work with them.
    #[error(transparent)]
    Profile(ChatError),
    #[error("the adapter takes {needed} in memory, but this server's --adapter-memory is {limit}")]
    TooLarge { needed: ByteSize, limit: ByteSize },
    #[error(
        "together the adapters' files are over the limit of {limit} for a merge; merge fewer, or \
         merge them with peft and upload the result"
    )]
    MergeTooLarge { limit: ByteSize },
    /// No sandbox process could run the template or the tokeniser.
    #[error(transparent)]
    Sandbox(ChatError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the server failed; its log has the cause")]
    Internal,
}

impl LoadError {
    /// Whether the same load may succeed once a sandbox, the blob store or the database is back.
    pub(crate) fn is_unavailable(&self) -> bool {
        match self {
            Self::Storage(error) => error.is_outage(),
            other => matches!(other, Self::Sandbox(_)),
        }
    }

    /// `refusal` is the variant to use if the input is at fault.
    pub(in crate::services) fn of_chat(error: ChatError, refusal: fn(ChatError) -> Self) -> Self {
        if !error.is_servers_fault() {
            return refusal(error);
        }
        tracing::error!("{error}");
        Self::Sandbox(error)
    }
}

impl From<AdapterError> for LoadError {
    fn from(error: AdapterError) -> Self {
        if !error.is_servers_fault() {
            return Self::Weights(error.into());
        }
        tracing::error!("{error}");
        Self::Internal
    }
}

/// For the files in the scratch folder.
impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error.into())
    }
}

/// The panic has logged itself.
impl From<JoinError> for LoadError {
    fn from(_: JoinError) -> Self {
        Self::Internal
    }
}

/// Requests that joined one load share its error.
impl From<Arc<LoadError>> for LoadError {
    fn from(error: Arc<LoadError>) -> Self {
        Arc::unwrap_or_clone(error)
    }
}
