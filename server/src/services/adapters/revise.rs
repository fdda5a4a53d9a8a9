//! Makes new versions from stored ones, whose files they share, and unloads and deletes them.

use loraloom_chat::{ChatProcessor, Profile};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::inherit::overlay;
use super::{ProcessorRecipe, ProfileError, check_new_profile};
use crate::api::app::AppState;
use crate::api::error::ApiError;
use crate::services::quota::Quota;
use crate::stores::digest::Manifest;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{
    Editor, LoadAction, NewVersion, Precondition, RegistryError, Version,
};

/// Replaces fields of the newest version's profile. A patch that changes nothing makes no version.
pub(crate) async fn patch_profile(
    app: &AppState,
    quota: &Quota,
    editor: &Editor,
    name: &str,
    fields: &Map<String, Value>,
    precondition: &Precondition,
) -> Result<(Version, ChatProcessor), ApiError> {
    loop {
        let (newest, files) = newest(quota, editor, name, precondition).await?;
        let base = app.bases.serving(&format!("`{name}`"), &newest.base_model);
        let base = base.map_err(ApiError::conflict)?;
        let patched = Version {
            profile: overlay(&newest.profile, fields)?,
            ..newest.derived()
        };
        let deployment = base.deployment(quota.registry(), editor).await?.profile;
        let recipe = ProcessorRecipe::new(base, deployment, Some((&patched, &files)));
        let reference = AdapterRef::numbered(name, newest.version);
        let processor = match app.loader.processor_to_store(quota, &recipe).await {
            // A delete has taken its blobs meanwhile.
            Err(ProfileError::Load(_))
                if quota
                    .registry()
                    .version(editor, &reference)
                    .await?
                    .is_none() =>
            {
                continue;
            }
            processor => processor?,
        };
        if patched.profile == newest.profile {
            return Ok((newest, processor));
        }
        // What is stored already may stay, even if it would be refused as new.
        let (old, new) = (&newest.profile, patched.profile.clone());
        let changed = Profile {
            chat_template: (new.chat_template)
                .filter(|new| old.chat_template.as_ref() != Some(new)),
            stop: new.stop.filter(|new| old.stop.as_ref() != Some(new)),
            ..new
        };
        check_new_profile(quota, base, &processor, changed, None).await?;
        let draft = sharing_files(patched, &files, &newest);
        if let Some(version) = quota.registry().add_version(editor, draft).await? {
            return Ok((version, processor));
        }
    }
}

/// Makes a copy of version `to` the newest. By default that is the one before the newest or, after
/// a rollback, before the one restored, so that a second rollback does not undo the first.
pub(crate) async fn roll_back(
    quota: &Quota,
    editor: &Editor,
    name: &str,
    to: Option<i64>,
    precondition: &Precondition,
) -> Result<(Version, Manifest), ApiError> {
    loop {
        let (newest, _) = newest(quota, editor, name, precondition).await?;
        let number = match to {
            Some(number) => Some(number),
            None => {
                let origin = newest.restores.unwrap_or(newest.version);
                quota
                    .registry()
                    .version_before(editor, name, origin)
                    .await?
            }
        };
        let message = format!("`{name}` has no earlier version to return to");
        let number = number.ok_or_else(|| ApiError::conflict(message))?;
        let reference = AdapterRef::numbered(name, number);
        let found = quota.registry().version(editor, &reference).await?;
        let (old, files) = found.ok_or_else(|| Version::not_found(&reference.to_string()))?;
        if number == newest.version || Some(number) == newest.restores {
            return Ok((newest, files));
        }
        let copy = Version {
            restores: Some(number),
            ..old.derived()
        };
        let draft = sharing_files(copy, &files, &newest);
        if let Some(version) = quota.registry().add_version(editor, draft).await? {
            return Ok((version, files));
        }
    }
}

/// Deletes one version or, if `reference` names none, all of them.
pub(crate) async fn delete(
    app: &AppState,
    quota: &Quota,
    editor: &Editor,
    reference: &AdapterRef,
    precondition: &Precondition,
) -> Result<(), ApiError> {
    editor.scope.check_adapter_change(&reference.name)?;
    quota
        .registry()
        .delete_versions(editor, reference, precondition)
        .await?;
    app.blobs.collect_garbage().await;
    Ok(())
}

/// Takes an adapter out of service, or puts it back.
pub(crate) async fn switch(
    app: &AppState,
    quota: &Quota,
    editor: &Editor,
    name: &str,
    switch: LoadAction,
    precondition: &Precondition,
) -> Result<(), ApiError> {
    editor.scope.check_adapter_change(name)?;
    let switching = quota
        .registry()
        .set_loaded(editor, name, switch, precondition);
    switching.await?;
    if switch == LoadAction::UnloadAndDeleteCopies {
        app.blobs.collect_garbage().await;
    }
    Ok(())
}

async fn newest(
    quota: &Quota,
    editor: &Editor,
    name: &str,
    precondition: &Precondition,
) -> Result<(Version, Manifest), ApiError> {
    let found = quota
        .registry()
        .version(editor, &AdapterRef::newest(name))
        .await?;
    let (newest, files) = found.ok_or_else(|| Version::not_found(name))?;
    precondition
        .check(&format!("`{name}`"), Some(newest.version))
        .map_err(RegistryError::from)?;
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
