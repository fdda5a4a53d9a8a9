//! Makes a new version from new files.
//!
//! It may inherit the newest version's profile. If another change lands first, it starts again from
//! that one, so no field of a profile is lost to a race.

use std::collections::BTreeMap;

use loraloom_engine::Adapter;
use loraloom_engine::turns::{AdapterLayer, Profile, Turns};
use serde_json::{Map, Value};

use super::staging::Staged;
use super::{Files, stored_files};
use crate::app::State;
use crate::bases::Base;
use crate::digest::Manifest;
use crate::http::{ApiError, from_json, parse_json};
use crate::metering::Lane;
use crate::names::{AdapterRef, check_name};
use crate::registry::{Draft, Editor, FolderImport, Lease, Precondition, Version};

/// Files that are to become a version.
pub(crate) struct Candidate {
    pub(crate) base: Base,
    pub(crate) staged: Staged,
    /// Each field replaces that of the folder's own profile.
    pub(crate) profile: Option<Map<String, Value>>,
    /// The URL that the files came from.
    pub(crate) source: Option<String>,
    pub(crate) import: Option<FolderImport>,
    pub(crate) precondition: Precondition,
}

pub(crate) fn check_adapter_name(app: &State, name: &str) -> Result<(), ApiError> {
    if app.bases.named(name).is_some() {
        let message = format!("`{name}` is the base model's name; give the adapter another");
        return Err(ApiError::bad_request(message));
    }
    check_name("adapter", name)
}

/// Checks everything before it stores anything. The turns are those that `/v1` will use.
pub(crate) async fn publish(
    app: &State,
    tenant: &Editor,
    name: &str,
    candidate: Candidate,
) -> Result<(Version, Turns), ApiError> {
    let (base, folder) = (&candidate.base, candidate.staged.folder.clone());
    let adapter = app.read_weights(base, &folder).await?;
    let layer = app.read_layer(base, &folder, adapter.vocab_size()).await?;
    let read = move || {
        (
            Profile::read(&folder),
            Manifest::of_folder(&folder, stored_files()),
        )
    };
    let (in_folder, files) = Lane::Admin.run(read).await?;
    let in_folder = in_folder.map_err(ApiError::unprocessable)?;
    let profile = match &candidate.profile {
        Some(fields) => Some(overlay(&in_folder.unwrap_or_default(), fields)?),
        None => in_folder,
    };
    let (files, mut sizes) = (files?, BTreeMap::new());
    for (name, digest) in &files.0 {
        let file = tokio::fs::metadata(candidate.staged.folder.join(name)).await?;
        sizes.insert(digest.clone(), file.len());
    }
    let checked = Checked {
        warnings: [
            weight_warnings(base, &adapter),
            candidate.staged.warnings.clone(),
        ]
        .concat(),
        adapter,
        layer,
        files,
        lease: Lease::new(sizes),
        profile,
    };
    let published = store(app, tenant, name, &candidate, &checked).await;
    // A lease that became a version is gone already. One that cannot be dropped now runs out.
    if let Ok(true) = app.registry.drop_lease(&checked.lease).await {
        app.blobs.collect().await;
    }
    if published.is_ok() {
        let files = Files::weights(base, &checked.files);
        app.loaded.weights.keep(files.key(), checked.adapter).await;
        app.selections.watch(&tenant.id, name).await;
    }
    published
}

struct Checked {
    adapter: Adapter,
    layer: AdapterLayer,
    files: Manifest,
    lease: Lease,
    warnings: Vec<String>,
    /// `None` inherits the newest version's.
    profile: Option<Profile>,
}

async fn store(
    app: &State,
    tenant: &Editor,
    name: &str,
    candidate: &Candidate,
    checked: &Checked,
) -> Result<(Version, Turns), ApiError> {
    let (base, mut is_written) = (&candidate.base, false);
    loop {
        let newest = app
            .registry
            .version(tenant, &AdapterRef::newest(name))
            .await?;
        let (newest, inherited) = newest.map(|(old, _)| (old.version, old.profile)).unzip();
        candidate.precondition.check(&format!("`{name}`"), newest)?;
        let profile = checked.profile.clone().or(inherited).unwrap_or_default();
        let deployment = app.base_deployment(tenant, base).await?.profile;
        let layer = Some((checked.layer.clone(), profile.clone()));
        let turns = app.combine(base, deployment, layer).await?;
        let turns = turns.map_err(ApiError::unprocessable)?;
        let (engine, adapter, resolved) =
            (base.engine.clone(), checked.adapter.clone(), turns.clone());
        let untrained = Lane::Admin
            .run(move || resolved.weight_warnings(&engine, &adapter))
            .await?;
        let warnings = [
            checked.warnings.clone(),
            untrained.map_err(ApiError::internal)?,
        ]
        .concat();
        if !is_written {
            let (folder, lease) = (&candidate.staged.folder, &checked.lease);
            if candidate.import.is_none() {
                app.registry.check_storage(tenant, lease).await?;
            }
            app.blobs.write(lease, folder, &checked.files).await?;
            is_written = true;
        }
        let draft = Draft {
            version: Version {
                name: name.into(),
                version: 0,
                base_model: base.name.clone(),
                base_digest: base.digest.clone(),
                digest: checked.files.digest(),
                rank: checked.adapter.rank() as i64,
                vocab_size: checked.adapter.vocab_size() as i64,
                profile,
                source: candidate.source.clone(),
                restores: None,
                created_at: 0,
                warnings,
            },
            files: &checked.files,
            follows: newest,
            lease: Some(&checked.lease),
            import: candidate.import.as_ref(),
        };
        if let Some(version) = app.registry.add_version(tenant, draft).await? {
            return Ok((version, turns));
        }
    }
}

/// Fields to lay over a profile. They are kept as JSON, to tell null from absent, but first parsed
/// as a profile, since JSON alone would drop the first of two equal keys.
pub(crate) fn profile_fields(what: &str, json: &[u8]) -> Result<Map<String, Value>, ApiError> {
    parse_json::<Profile>(what, json)?;
    parse_json(what, json)
}

/// A null clears its field. It stays in the JSON, so that a misspelt field is refused even so.
pub(super) fn overlay(profile: &Profile, fields: &Map<String, Value>) -> Result<Profile, ApiError> {
    let mut json = serde_json::to_value(profile).map_err(ApiError::internal)?;
    for (field, value) in fields {
        json[field] = value.clone();
    }
    from_json(json)
}

fn weight_warnings(base: &Base, adapter: &Adapter) -> Vec<String> {
    let mut warnings = adapter.warnings().to_vec();
    // The hint is often a path on the trainer's machine, so only the last parts are compared.
    let last_part = |name: &str| {
        let last = name.rsplit(['/', '\\']).find(|part| !part.is_empty());
        last.unwrap_or_default().to_lowercase()
    };
    let ours = [last_part(&base.name), last_part(&base.source)];
    if let Some(hint) = adapter.base_model_hint()
        && !hint.is_empty()
        && !ours.contains(&last_part(hint))
    {
        warnings.push(format!(
            "adapter_config.json names the base model {}, but this server serves `{}`",
            crate::names::Quoted(hint),
            base.name
        ));
    }
    warnings
}
