//! The checks that a profile must pass to be stored, which are stricter than those for serving it.

use loraloom_chat::{AdapterChatFiles, ChatError, ChatProcessor, Profile};

use super::{AdapterLoader, LoadError, ProcessorRecipe};
use crate::services::bases::Base;
use crate::services::quota::{Quota, Work};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProfileError {
    /// No chat processor can be built from it, or its template does not compile.
    #[error(transparent)]
    Invalid(ChatError),
    /// It could be served, but its template cannot render, or a stop is only spaces.
    #[error(transparent)]
    Unusable(ChatError),
    #[error(transparent)]
    Load(LoadError),
}

impl From<LoadError> for ProfileError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Profile(cause) => Self::Invalid(cause),
            other => Self::Load(other),
        }
    }
}

impl AdapterLoader {
    pub(crate) async fn processor_to_store(
        &self,
        quota: &Quota,
        recipe: &ProcessorRecipe,
    ) -> Result<ChatProcessor, ProfileError> {
        let processor = self.processor(quota, recipe).await?;
        processor.if_compiled().map_err(ProfileError::Invalid)
    }
}

/// `processor` is what the new `profile`, and any new `files`, were built into.
pub(crate) async fn check_new_profile(
    quota: &Quota,
    base: &Base,
    processor: &ChatProcessor,
    profile: Profile,
    files: Option<AdapterChatFiles>,
) -> Result<(), ProfileError> {
    let (base, processor) = (base.chat_files.clone(), processor.clone());
    let check = move || base.check_upload(&processor, &profile, files.as_ref());
    let checked = quota.spawn_blocking(Work::Admin, check).await;
    let checked = checked.map_err(LoadError::from)?;
    match checked.map_err(|cause| LoadError::of_chat(cause, LoadError::Profile)) {
        Err(LoadError::Profile(cause)) => Err(ProfileError::Unusable(cause)),
        checked => Ok(checked?),
    }
}
