//! Makes a new version from new files.
//!
//! It inherits from the newest version's profile. If another change lands first, it starts again from
//! that one, so no field of a profile is lost to a race.

use std::collections::BTreeMap;

use loraloom_chat::{AdapterChatFiles, ChatError, ChatProcessor, Profile};
use loraloom_engine::Adapter;

use super::inherit::{Fields, Inheritance, fields_in, heritage};
use super::named_base::OtherBase;
use super::staging::Staged;
use super::{
    AdapterFiles, ProfileError, Terms, build_processor, check_new_profile, read_chat_files,
    stored_files,
};
use crate::api::app::AppState;
use crate::api::error::ApiError;
use crate::services::quota::{Quota, Work};
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, check_name};
use crate::stores::registry::{Editor, FolderImport, Lease, NewVersion, Version};

/// Files that are to become a version.
pub(crate) struct Candidate {
    pub(crate) terms: Terms,
    pub(crate) staged: Staged,
    /// The URL that the files came from.
    pub(crate) source: Option<String>,
    pub(crate) import: Option<FolderImport>,
}

pub(crate) fn check_adapter_name(app: &AppState, name: &str) -> Result<(), ApiError> {
    if app.bases.named(name).is_some() {
        let message = format!("`{name}` is the base model's name; give the adapter another");
        return Err(ApiError::bad_request(message));
    }
    Ok(check_name("adapter", name)?)
}

/// Checks everything before it stores anything. The chat processor is the one that `/v1` will use.
pub(crate) async fn publish(
    app: &AppState,
    quota: &Quota,
    tenant: &Editor,
    name: &str,
    candidate: Candidate,
) -> Result<(Version, ChatProcessor), ApiError> {
    let (base, checked) = (&candidate.terms.base, check(app, quota, &candidate).await?);
    let published = store(app, quota, tenant, name, &candidate, &checked).await;
    // A lease that became a version is gone already. One that cannot be dropped now runs out.
    if let Ok(true) = quota.registry().drop_lease(&checked.lease).await {
        app.blobs.collect_garbage().await;
    }
    if let Ok((version, _)) = &published {
        let files = AdapterFiles::weights(base, version, &checked.files);
        app.loader.keep(&files, checked.adapter).await;
        app.models.watch(&tenant.id, name).await;
    }
    published
}

struct Checked {
    adapter: Adapter,
    chat_files: AdapterChatFiles,
    files: Manifest,
    lease: Lease,
    warnings: Vec<String>,
    /// What the folder and the caller set of the profile.
    given: Fields,
}

/// All that does not depend on the previous version.
async fn check(app: &AppState, quota: &Quota, candidate: &Candidate) -> Result<Checked, ApiError> {
    let Candidate { terms, staged, .. } = candidate;
    let (base, folder) = (terms.base.clone(), staged.folder.clone());
    let other_base = quota.spawn_blocking(Work::Admin, move || OtherBase::find(&folder, &base));
    let other_base = other_base.await?;
    if let Some(other_base) = &other_base {
        other_base.check(terms, &app.bases)?;
    }
    terms.check_client()?;
    let (base, folder) = (&terms.base, staged.folder.clone());
    let read = app.loader.read_new_weights(quota, base, &folder);
    let adapter = match (read.await, &other_base) {
        (Err(refusal), Some(other_base)) => return Err(other_base.explain(refusal.into(), base)),
        (adapter, _) => adapter?,
    };
    let chat_files = read_chat_files(quota, base, &folder, adapter.vocab_size()).await?;
    let read = move || {
        let files = Manifest::of_folder(&folder, stored_files());
        (fields_in(&folder), files)
    };
    let (given, files) = quota.spawn_blocking(Work::Admin, read).await?;
    let (mut given, files, mut sizes) = (given?, files?, BTreeMap::new());
    given.extend(terms.profile.clone().unwrap_or_default());
    for (name, digest) in &files.0 {
        let file = tokio::fs::metadata(staged.folder.join(name)).await?;
        sizes.insert(digest.clone(), file.len());
    }
    let mut warnings = adapter.warnings().to_vec();
    warnings.extend(other_base.map(|other_base| other_base.warning(base)));
    warnings.extend(staged.warnings.clone());
    Ok(Checked {
        adapter,
        chat_files,
        files,
        lease: Lease::new(sizes),
        warnings,
        given,
    })
}

async fn store(
    app: &AppState,
    quota: &Quota,
    tenant: &Editor,
    name: &str,
    candidate: &Candidate,
    checked: &Checked,
) -> Result<(Version, ChatProcessor), ApiError> {
    let (terms, mut is_written) = (&candidate.terms, false);
    let base = &terms.base;
    loop {
        let newest = quota
            .registry()
            .version(tenant, &AdapterRef::newest(name))
            .await?;
        let newest = newest.as_ref().map(|(version, files)| (version, files));
        terms.check(name, newest.map(|(version, _)| version))?;
        let inheritance = inherit(app, quota, terms, newest, checked).await?;
        let (processor, untrained) =
            try_processor(quota, tenant, terms, &inheritance, checked).await?;
        let first_added = base.engine.info().vocab_size;
        if let Some(unread) = candidate.staged.slow_tokenizer
            && checked.adapter.vocab_size() > first_added
            && processor.token_name(first_added as u32).is_none()
        {
            return Err(unread.refusal());
        }
        if !is_written {
            let (folder, lease) = (&candidate.staged.folder, &checked.lease);
            if candidate.import.is_none() {
                quota.registry().check_storage(tenant, lease).await?;
            }
            app.blobs.write(lease, folder, &checked.files).await?;
            is_written = true;
        }
        let draft = NewVersion {
            version: Version {
                tenant_id: tenant.id.clone(),
                name: name.into(),
                version: 0,
                base_model: base.name.clone(),
                base_digest: base.digest.clone(),
                digest: checked.files.digest(),
                rank: checked.adapter.rank() as i64,
                vocab_size: checked.adapter.vocab_size() as i64,
                profile: inheritance.profile,
                inherited: inheritance.inherited,
                replaced: inheritance.replaced,
                source: candidate.source.clone(),
                is_copy: terms.is_copy,
                restores: None,
                created_at: 0,
                unloaded: false,
                warnings: [checked.warnings.clone(), untrained].concat(),
            },
            files: &checked.files,
            follows: newest.map(|(version, _)| version.version),
            lease: Some(&checked.lease),
            import: candidate.import.as_ref(),
            cancellation: terms.client.clone(),
        };
        if let Some(version) = quota.registry().add_version(tenant, draft).await? {
            return Ok((version, processor));
        }
    }
}

async fn inherit(
    app: &AppState,
    quota: &Quota,
    terms: &Terms,
    newest: Option<(&Version, &Manifest)>,
    checked: &Checked,
) -> Result<Inheritance, ApiError> {
    let nothing = Profile::default();
    let Some(newest) = newest else {
        return Inheritance::new(&nothing, &nothing, &checked.given);
    };
    let kept = if terms.profile.as_ref().is_some_and(Fields::is_empty) {
        nothing
    } else {
        let new = (&checked.chat_files, &checked.files);
        heritage(&app.loader, quota, &terms.base, newest, new).await?
    };
    Inheritance::new(&newest.0.profile, &kept, &checked.given)
}

/// Also gives the warnings that depend on both the chat processor and the weights.
async fn try_processor(
    quota: &Quota,
    tenant: &Editor,
    Terms { base, .. }: &Terms,
    inheritance: &Inheritance,
    checked: &Checked,
) -> Result<(ChatProcessor, Vec<String>), ApiError> {
    let refuse = |cause: ChatError| {
        let Some(field) = cause.field() else {
            return ApiError::unprocessable(cause);
        };
        let origin = match inheritance.inherited.iter().any(|name| name == field) {
            true => {
                format!(" (`{field}` comes from the previous version; set it, or make it null)")
            }
            false => String::new(),
        };
        ApiError::unprocessable(format!("{cause}{origin}")).param(field)
    };
    let (chat_files, profile) = (checked.chat_files.clone(), inheritance.profile.clone());
    let deployment = base.deployment(quota.registry(), tenant).await?.profile;
    let own = Some((chat_files.clone(), profile.clone()));
    let check = async {
        let processor = build_processor(quota, base, deployment, own).await?;
        let processor = processor.if_compiled().map_err(ProfileError::Invalid)?;
        check_new_profile(quota, base, &processor, profile, Some(chat_files)).await?;
        Ok(processor)
    };
    let processor = check.await.map_err(|error| match error {
        ProfileError::Invalid(cause) | ProfileError::Unusable(cause) => refuse(cause),
        ProfileError::Load(cause) => cause.into(),
    })?;
    let (engine, adapter, resolved) = (
        base.engine.clone(),
        checked.adapter.clone(),
        processor.clone(),
    );
    let untrained = quota.spawn_blocking(Work::Admin, move || {
        resolved.weight_warnings(&engine, &adapter)
    });
    Ok((processor, untrained.await?.map_err(ApiError::internal)?))
}
