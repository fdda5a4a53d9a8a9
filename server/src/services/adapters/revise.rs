//! Makes new versions from stored ones, whose files they share, and unloads and deletes them.

use loraloom_chat::{ChatProcessor, Profile};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::ProcessorRecipe;
use super::inherit::{overlay, profile_refusal};
use crate::api::app::State;
use crate::api::http::ApiError;
use crate::stores::digest::Manifest;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{
    Editor, LoadAction, NewVersion, Precondition, RegistryError, Version,
};

/// Replaces fields of the newest version's profile. A patch that changes nothing makes no version.
pub(crate) async fn patch_profile(
    app: &State,
    editor: &Editor,
    name: &str,
    fields: &Map<String, Value>,
    precondition: &Precondition,
) -> Result<(Version, ChatProcessor), ApiError> {
    loop {
        let (newest, files) = newest(app, editor, name, precondition).await?;
        let base = app.bases.serving(&format!("`{name}`"), &newest.base_model);
        let base = base.map_err(ApiError::conflict)?;
        let patched = Version {
            profile: overlay(&newest.profile, fields)?,
            ..newest.derived()
        };
        let deployment = app.base_deployment(editor, base).await?.profile;
        let recipe = ProcessorRecipe::new(base, deployment, Some((&patched, &files)));
        let reference = AdapterRef::numbered(name, newest.version);
        let processor = match app.processor(&recipe).await {
            // A delete has taken its blobs meanwhile.
            Err(_) if app.registry.version(editor, &reference).await?.is_none() => continue,
            processor => processor?.map_err(profile_refusal)?,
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
        base.check_profile(&processor, changed).await?;
        let draft = sharing_files(patched, &files, &newest);
        if let Some(version) = app.registry.add_version(editor, draft).await? {
            return Ok((version, processor));
        }
    }
}

/// Makes a copy of version `to` the newest. By default that is the one before the newest or, after
/// a rollback, before the one restored, so that a second rollback does not undo the first.
pub(crate) async fn roll_back(
    app: &State,
    editor: &Editor,
    name: &str,
    to: Option<i64>,
    precondition: &Precondition,
) -> Result<(Version, Manifest), ApiError> {
    loop {
        let (newest, _) = newest(app, editor, name, precondition).await?;
        let number = match to {
            Some(number) => Some(number),
            None => {
                let origin = newest.restores.unwrap_or(newest.version);
                app.registry.version_before(editor, name, origin).await?
            }
        };
        let message = format!("`{name}` has no earlier version to return to");
        let number = number.ok_or_else(|| ApiError::conflict(message))?;
        let reference = AdapterRef::numbered(name, number);
        let found = app.registry.version(editor, &reference).await?;
        let (old, files) = found.ok_or_else(|| Version::not_found(&reference.to_string()))?;
        if number == newest.version || Some(number) == newest.restores {
            return Ok((newest, files));
        }
        let copy = Version {
            restores: Some(number),
            ..old.derived()
        };
        let draft = sharing_files(copy, &files, &newest);
        if let Some(version) = app.registry.add_version(editor, draft).await? {
            return Ok((version, files));
        }
    }
}

/// Deletes one version or, if `reference` names none, all of them.
pub(crate) async fn delete(
    app: &State,
    editor: &Editor,
    reference: &AdapterRef,
    precondition: &Precondition,
) -> Result<(), ApiError> {
    editor.scope.check_adapter_change(&reference.name)?;
    app.registry
        .delete_versions(editor, reference, precondition)
        .await?;
    app.blobs.collect_garbage().await;
    Ok(())
}

/// Takes an adapter out of service, or puts it back.
pub(crate) async fn switch(
    app: &State,
    editor: &Editor,
    name: &str,
    switch: LoadAction,
    precondition: &Precondition,
) -> Result<(), ApiError> {
    editor.scope.check_adapter_change(name)?;
    let switching = app.registry.set_loaded(editor, name, switch, precondition);
    switching.await?;
    if switch == LoadAction::UnloadAndDeleteCopies {
        app.blobs.collect_garbage().await;
    }
    Ok(())
}

async fn newest(
    app: &State,
    editor: &Editor,
    name: &str,
    precondition: &Precondition,
) -> Result<(Version, Manifest), ApiError> {
    let found = app
        .registry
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
