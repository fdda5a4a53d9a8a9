//! Loads staged files as a request would, so that nothing is stored that cannot be served.

use std::collections::BTreeMap;

use loraloom_chat::{AdapterChatFiles, ChatProcessor, Profile};
use loraloom_engine::{Adapter, AdapterError};

use super::base_check::OtherBase;
use super::files::stored_files;
use super::profile::{Fields, NewProfile, read_profile_file};
use super::staging::Staged;
use super::{PublishError, PublishOptions, Publisher, Result};
use crate::services::adapters::{
    LoadError, ProfileError, build_processor, check_new_profile, read_chat_files,
};
use crate::services::bases::Base;
use crate::services::quota::{Quota, Work};
use crate::stores::digest::Manifest;
use crate::stores::registry::Lease;

/// Files that have passed the checks that do not depend on the previous version.
pub(super) struct CheckedFiles {
    pub(super) adapter: Adapter,
    pub(super) chat_files: AdapterChatFiles,
    pub(super) manifest: Manifest,
    /// Not taken yet.
    pub(super) lease: Lease,
    pub(super) warnings: Vec<String>,
    /// The profile's fields that loraloom.json or the caller sets.
    pub(super) fields: Fields,
}

impl Publisher {
    pub(super) async fn check_files(
        &self,
        quota: &Quota,
        staged: &Staged,
        options: &PublishOptions,
    ) -> Result<CheckedFiles> {
        let (base, folder) = (options.base.clone(), staged.folder.clone());
        let find = move || OtherBase::find(&folder, &base);
        let other_base = quota.spawn_blocking(Work::Admin, find).await?;
        if let Some(other_base) = &other_base {
            other_base.check(options, &self.bases)?;
        }
        options.check_not_cancelled()?;

        let (base, folder) = (&options.base, staged.folder.clone());
        let base_warning = other_base.map(|other_base| other_base.warning(base));
        let read = self.loader.read_new_weights(quota, base, &folder).await;
        let adapter = match (read, base_warning.clone()) {
            (Err(cause), Some(hint)) if does_not_fit_base(&cause) => {
                return Err(PublishError::WeightsOfOtherBase { cause, hint });
            }
            (adapter, _) => adapter?,
        };
        let chat_files = read_chat_files(quota, base, &folder, adapter.vocab_size()).await?;
        let read = move || {
            let fields = read_profile_file(&folder)?;
            let manifest = Manifest::of_folder(&folder, stored_files())?;
            let mut sizes = BTreeMap::new();
            for (name, digest) in &manifest.0 {
                sizes.insert(digest.clone(), folder.join(name).metadata()?.len());
            }
            Ok::<_, LoadError>((fields, manifest, Lease::new(sizes)))
        };
        let (mut fields, manifest, lease) = quota.spawn_blocking(Work::Admin, read).await??;
        fields.extend(options.profile.clone().unwrap_or_default());

        let mut warnings = adapter.warnings().to_vec();
        warnings.extend(base_warning.into_iter().chain(staged.warnings.clone()));
        Ok(CheckedFiles {
            adapter,
            chat_files,
            manifest,
            lease,
            warnings,
            fields,
        })
    }
}

impl CheckedFiles {
    /// Checks `new` with these files, on a deployment whose profile is `deployment`. Also gives the
    /// warnings about tokens that the template writes and the weights have not learnt.
    pub(super) async fn check_profile(
        &self,
        quota: &Quota,
        base: &Base,
        deployment: Profile,
        new: &NewProfile,
    ) -> Result<(ChatProcessor, Vec<String>)> {
        let (files, profile) = (self.chat_files.clone(), new.profile.clone());
        let check = async {
            let own = Some((files.clone(), profile.clone()));
            let processor = build_processor(quota, base, deployment, own).await?;
            let processor = processor.if_compiled().map_err(ProfileError::Invalid)?;
            check_new_profile(quota, base, &processor, profile, Some(files)).await?;
            Ok(processor)
        };
        let processor = check.await.map_err(|error| match error {
            ProfileError::Invalid(cause) | ProfileError::Unusable(cause) => {
                let is_inherited = |field: &&str| new.inherited.iter().any(|it| it == field);
                PublishError::ProfileOfNewFiles {
                    inherited_field: cause.field().filter(is_inherited),
                    cause,
                }
            }
            ProfileError::Load(cause) => cause.into(),
        })?;
        let (engine, adapter) = (base.engine.clone(), self.adapter.clone());
        let inspect = move || {
            let warnings = processor.weight_warnings(&engine, &adapter);
            let warnings = warnings.map_err(|cause| LoadError::from(AdapterError::from(cause)))?;
            Ok((processor, warnings))
        };
        quota.spawn_blocking(Work::Admin, inspect).await?
    }
}

fn does_not_fit_base(error: &LoadError) -> bool {
    use AdapterError::{Inconsistent, UnknownModule, WrongShape};

    matches!(error, LoadError::Weights(cause)
        if matches!(**cause, WrongShape { .. } | UnknownModule { .. } | Inconsistent(_)))
}
