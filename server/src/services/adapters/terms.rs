//! What a caller says about a new version, apart from its files.

use tokio_util::sync::CancellationToken;

use super::inherit::Fields;
use crate::api::error::ApiError;
use crate::services::bases::Base;
use crate::stores::registry::{Precondition, RegistryError, Version};

pub(crate) struct Terms {
    pub(crate) base: Base,
    /// The caller named it, which outweighs the name in the adapter's config.
    pub(crate) base_is_chosen: bool,
    /// Each field replaces that of the folder's own profile. With no field, nothing is inherited.
    pub(crate) profile: Option<Fields>,
    pub(crate) precondition: Precondition,
    /// It comes through `/v1/load_lora_adapter`.
    pub(crate) is_copy: bool,
    pub(crate) client: CancellationToken,
}

impl Terms {
    pub(crate) fn new(base: Base) -> Self {
        Self {
            base,
            base_is_chosen: false,
            profile: None,
            precondition: Precondition::default(),
            is_copy: false,
            client: CancellationToken::new(),
        }
    }

    /// Whether a version may follow `newest`.
    pub(crate) fn check(&self, name: &str, newest: Option<&Version>) -> Result<(), ApiError> {
        self.check_client()?;
        // To vLLM's clients, a name that they have unloaded is free.
        let newest = newest.filter(|newest| !(self.is_copy && newest.unloaded));
        let tag = newest.map(|newest| newest.version);
        let checked = self.precondition.check(&format!("`{name}`"), tag);
        Ok(checked.map_err(RegistryError::from)?)
    }

    pub(super) fn check_client(&self) -> Result<(), RegistryError> {
        match self.client.is_cancelled() {
            true => Err(RegistryError::Cancelled),
            false => Ok(()),
        }
    }
}
