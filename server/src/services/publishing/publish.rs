//! Makes a new version from staged files.

use loraloom_chat::{ChatProcessor, Profile};
use tokio_util::sync::CancellationToken;

use super::check::CheckedFiles;
use super::profile::{Fields, NewProfile, inheritable};
use super::staging::Staged;
use super::{PublishError, Publisher, Result, Staging};
use crate::services::adapters::AdapterFiles;
use crate::services::bases::Base;
use crate::services::quota::{Quota, Work};
use crate::stores::digest::Manifest;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{
    Editor, FolderImport, NewVersion, Precondition, RegistryError, Version,
};

/// What a caller says about a new version, apart from its files.
pub(crate) struct PublishOptions {
    pub(crate) base: Base,
    /// The caller named `base`, so it holds even if the adapter's config names another.
    pub(crate) base_is_explicit: bool,
    /// Each field replaces that of the folder's own profile. If it is empty, nothing is inherited.
    pub(crate) profile: Option<Fields>,
    pub(crate) precondition: Precondition,
    /// Set for vLLM's load route; see [`Version::is_copy`].
    pub(crate) is_copy: bool,
    /// Set if the operator named the files at start-up. The tenant's storage limit then does not
    /// apply.
    pub(crate) import: Option<FolderImport>,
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
            import: None,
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

/// A version, with the chat processor that it has under `/v1`.
pub(super) type Published = (Version, ChatProcessor);

impl Publisher {
    /// `staging` holds a whole upload.
    pub(crate) async fn publish_upload(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        staging: Staging,
        options: PublishOptions,
    ) -> Result<Published> {
        let _permit = self.permit(&editor.id).await;
        let staged = quota.spawn_blocking(Work::Admin, || staging.finish());
        (self.publish(quota, editor, name, &staged.await??, &options)).await
    }

    /// Checks everything before it stores anything.
    pub(super) async fn publish(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        staged: &Staged,
        options: &PublishOptions,
    ) -> Result<Published> {
        let files = self.check_files(quota, staged, options).await?;
        let storing = self.store(quota, editor, name, staged, options, &files);
        let published = storing.await;
        // Only a failure leaves a lease. If it cannot be dropped now, it expires.
        if let Ok(true) = quota.registry().drop_lease(&files.lease).await {
            self.blobs.collect_garbage(quota.registry()).await;
        }
        if let Ok((version, _)) = &published {
            let weights = AdapterFiles::weights(&options.base, version, &files.manifest);
            self.loader.keep(&weights, files.adapter).await;
            self.models.watch(&editor.id, name).await;
        }
        published
    }

    /// The version inherits from the newest one's profile. If another change commits first, this
    /// starts again from that, so that no field of a profile is lost to a race.
    async fn store(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        staged: &Staged,
        options: &PublishOptions,
        files: &CheckedFiles,
    ) -> Result<Published> {
        let (registry, base, mut is_written) = (quota.registry(), &options.base, false);
        loop {
            let newest = registry.version(editor, &AdapterRef::newest(name)).await?;
            options.check(name, newest.as_ref().map(|(version, _)| version))?;
            let new = self
                .new_profile(quota, options, newest.as_ref(), files)
                .await?;
            let deployment = base.deployment(registry, editor).await?.profile;
            let (processor, warnings) = files.check_profile(quota, base, deployment, &new).await?;
            let first_added_token = base.engine.info().vocab_size;
            if let Some(tokenizer) = staged.slow_tokenizer
                && files.adapter.vocab_size() > first_added_token
                && processor.token_name(first_added_token as u32).is_none()
            {
                return Err(PublishError::UnnamedTokens(tokenizer.0));
            }
            if !is_written {
                if options.import.is_none() {
                    registry.check_storage(editor, &files.lease).await?;
                }
                let (lease, manifest) = (&files.lease, &files.manifest);
                self.blobs
                    .write(registry, lease, &staged.folder, manifest)
                    .await?;
                is_written = true;
            }
            let new = NewVersion {
                version: Version {
                    tenant_id: editor.id.clone(),
                    name: name.into(),
                    version: 0,
                    base_model: base.name.clone(),
                    base_digest: base.digest.clone(),
                    digest: files.manifest.digest(),
                    rank: files.adapter.rank() as i64,
                    vocab_size: files.adapter.vocab_size() as i64,
                    profile: new.profile,
                    inherited: new.inherited,
                    replaced: new.replaced,
                    source: staged.source.clone(),
                    is_copy: options.is_copy,
                    restores: None,
                    created_at: 0,
                    unloaded: false,
                    warnings: [files.warnings.clone(), warnings].concat(),
                },
                files: &files.manifest,
                follows: newest.map(|(version, _)| version.version),
                lease: Some(&files.lease),
                import: options.import.as_ref(),
                cancellation: options.cancellation.clone(),
            };
            if let Some(version) = registry.add_version(editor, new).await? {
                return Ok((version, processor));
            }
        }
    }

    async fn new_profile(
        &self,
        quota: &Quota,
        options: &PublishOptions,
        newest: Option<&(Version, Manifest)>,
        files: &CheckedFiles,
    ) -> Result<NewProfile> {
        let empty = Profile::default();
        let kept = match newest {
            Some((version, manifest))
                if !options.profile.as_ref().is_some_and(Fields::is_empty) =>
            {
                let (old, new) = ((version, manifest), (&files.chat_files, &files.manifest));
                &inheritable(&self.loader, quota, &options.base, old, new).await?
            }
            _ => &empty,
        };
        let old = newest.map_or(&empty, |(version, _)| &version.profile);
        Ok(NewProfile::new(old, kept, &files.fields)?)
    }
}
