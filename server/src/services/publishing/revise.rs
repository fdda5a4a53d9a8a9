//! Makes new versions from stored ones, whose files they share, and unloads and deletes them.

use loraloom_chat::Profile;
use tokio_util::sync::CancellationToken;

use super::profile::{Fields, patched};
use super::publish::Published;
use super::{PublishError, Publisher, Result};
use crate::services::adapters::{ProcessorRecipe, ProfileError, check_new_profile};
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Editor, LoadAction, NewVersion, Precondition, Registry, Version};

impl Publisher {
    /// Replaces fields of the newest version's profile. A patch that changes nothing makes no version.
    pub(crate) async fn patch_profile(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        fields: &Fields,
        precondition: &Precondition,
    ) -> Result<Published> {
        let registry = quota.registry();
        loop {
            let (newest, files) = newest(registry, editor, name, precondition).await?;
            let base = self
                .bases
                .serving(&format!("`{name}`"), &newest.base_model)?;
            let next = Version {
                profile: patched(&newest.profile, fields)?,
                ..newest.derived()
            };
            let deployment = base.deployment(registry, editor).await?.profile;
            let recipe = ProcessorRecipe::new(base, deployment, Some((&next, &files)));
            let processor = match self.loader.processor_to_store(quota, &recipe).await {
                // The version has been deleted meanwhile, and its blobs with it.
                Err(ProfileError::Load(_))
                    if registry.version_by_id(&newest.id()).await?.is_none() =>
                {
                    continue;
                }
                processor => processor?,
            };
            if next.profile == newest.profile {
                return Ok((newest, processor));
            }
            // What is stored already may stay, even if it would be refused as new.
            let (old, new) = (&newest.profile, next.profile.clone());
            let changed = Profile {
                chat_template: (new.chat_template)
                    .filter(|new| old.chat_template.as_ref() != Some(new)),
                stop: new.stop.filter(|new| old.stop.as_ref() != Some(new)),
                ..new
            };
            check_new_profile(quota, base, &processor, changed, None).await?;
            let next = sharing_files(next, &files, &newest);
            if let Some(version) = registry.add_version(editor, next).await? {
                return Ok((version, processor));
            }
        }
    }

    /// Makes a copy of version `to` the newest. By default that is the one before the newest or,
    /// after a rollback, before the one restored, so that a second rollback does not undo the first.
    pub(crate) async fn roll_back(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        to: Option<i64>,
        precondition: &Precondition,
    ) -> Result<(Version, Manifest)> {
        let registry = quota.registry();
        loop {
            let (newest, _) = newest(registry, editor, name, precondition).await?;
            let origin = newest.restores.unwrap_or(newest.version);
            let number = match to {
                None => registry.version_before(editor, name, origin).await?,
                given => given,
            };
            let number = number.ok_or_else(|| PublishError::NoEarlierVersion(name.into()))?;
            let reference = AdapterRef::numbered(name, number);
            let (old, files) = registry.require_version(editor, &reference).await?;
            if number == newest.version || number == origin {
                return Ok((newest, files));
            }
            let copy = Version {
                restores: Some(number),
                ..old.derived()
            };
            let next = sharing_files(copy, &files, &newest);
            if let Some(version) = registry.add_version(editor, next).await? {
                return Ok((version, files));
            }
        }
    }

    /// Deletes one version or, if `reference` has no number, all of them.
    pub(crate) async fn delete(
        &self,
        quota: &Quota,
        editor: &Editor,
        reference: &AdapterRef,
        precondition: &Precondition,
    ) -> Result<()> {
        editor.scope.check_adapter_change(&reference.name)?;
        let registry = quota.registry();
        registry
            .delete_versions(editor, reference, precondition)
            .await?;
        self.blobs.collect_garbage(registry).await;
        Ok(())
    }

    /// Takes an adapter out of service, or puts it back.
    pub(crate) async fn set_loaded(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        action: LoadAction,
        precondition: &Precondition,
    ) -> Result<()> {
        editor.scope.check_adapter_change(name)?;
        let registry = quota.registry();
        registry
            .set_loaded(editor, name, action, precondition)
            .await?;
        if action == LoadAction::UnloadAndDeleteCopies {
            self.blobs.collect_garbage(registry).await;
        }
        Ok(())
    }
}

async fn newest(
    registry: &Registry,
    editor: &Editor,
    name: &str,
    precondition: &Precondition,
) -> Result<(Version, Manifest)> {
    let reference = AdapterRef::newest(name);
    let (newest, files) = registry.require_version(editor, &reference).await?;
    precondition.check_adapter(name, Some(&newest))?;
    Ok((newest, files))
}

fn sharing_files<'a>(version: Version, files: &'a Manifest, newest: &Version) -> NewVersion<'a> {
    NewVersion {
        version,
        files,
        follows: Some(newest.version),
        lease: None,
        import: None,
        cancellation: CancellationToken::new(),
    }
}
