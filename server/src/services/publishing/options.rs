//! What a caller says about a new version, apart from its files.

use tokio_util::sync::CancellationToken;

use super::profile::Fields;
use crate::services::bases::Base;
use crate::stores::registry::{Precondition, RegistryError, Version};

pub(crate) struct PublishOptions {
    pub(crate) base: Base,
    /// The caller named `base`, so it holds even if the adapter's config names another.
    pub(crate) base_is_explicit: bool,
    /// Each field replaces that of the folder's own profile. If it is empty, nothing is inherited.
    pub(crate) profile: Option<Fields>,
    pub(crate) precondition: Precondition,
    /// Set for vLLM's load route; see [`Version::is_copy`].
    pub(crate) is_copy: bool,
    /// If it is cancelled before the commit, nothing is stored.
    pub(crate) cancellation: CancellationToken,
}

impl PublishOptions {
    pub(crate) fn new(base: Base) -> Self {
        Self {
            base,
            base_is_explicit: false,
            profile: None,
            precondition: Precondition::default(),
            is_copy: false,
            cancellation: CancellationToken::new(),
        }
    }

    /// Whether the caller still wants a version, given that the adapter's newest is `newest`.
    pub(crate) fn check(&self, name: &str, newest: Option<&Version>) -> Result<(), RegistryError> {
        self.check_not_cancelled()?;
        // To vLLM's clients, a name that they have unloaded is free.
        let newest = newest.filter(|newest| !(self.is_copy && newest.unloaded));
        self.precondition.check_adapter(name, newest)
    }

    pub(super) fn check_not_cancelled(&self) -> Result<(), RegistryError> {
        match self.cancellation.is_cancelled() {
            true => Err(RegistryError::Cancelled),
            false => Ok(()),
        }
    }
}
