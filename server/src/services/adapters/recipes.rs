//! What weights and chat processors are made from, and the keys under which they are cached.

use std::sync::Arc;

use loraloom_chat::{CHAT_FILES, Profile};

use super::engine_files;
use super::merge::Merge;
use crate::services::bases::Base;
use crate::stores::digest::{self, Manifest};
use crate::stores::registry::{Version, VersionId};

/// Some of a version's files, as one base model reads them.
pub(crate) struct AdapterFiles {
    pub(super) base: Base,
    pub(super) version: VersionId,
    pub(super) manifest: Manifest,
    /// Covers the files' contents and the base model's name.
    pub(super) key: String,
}

impl AdapterFiles {
    pub(crate) fn weights(base: &Base, version: &Version, files: &Manifest) -> Self {
        Self::new(base, version, files.only(engine_files()))
    }

    fn new(base: &Base, version: &Version, manifest: Manifest) -> Self {
        Self {
            base: base.clone(),
            version: version.id(),
            key: format!("{} {}", manifest.digest(), base.name),
            manifest,
        }
    }
}

pub(crate) enum WeightsRecipe {
    Version(Arc<AdapterFiles>),
    Merge(Merge),
}

impl WeightsRecipe {
    pub(crate) fn key(&self) -> &str {
        match self {
            Self::Version(files) => &files.key,
            Self::Merge(merge) => &merge.key,
        }
    }
}

/// A version's tokeniser and template files.
pub(super) struct ChatFilesRecipe {
    pub(super) files: AdapterFiles,
    pub(super) vocab_size: usize,
}

impl ChatFilesRecipe {
    pub(super) fn new(base: &Base, version: &Version, files: &Manifest) -> Self {
        Self {
            files: AdapterFiles::new(base, version, files.only(CHAT_FILES)),
            vocab_size: version.vocab_size as usize,
        }
    }

    pub(super) fn key(&self) -> String {
        format!("{} {}", self.files.key, self.vocab_size)
    }
}

/// All that decides a request's tokeniser, template and stops.
pub(crate) struct ProcessorRecipe {
    pub(super) base: Base,
    pub(super) deployment: Profile,
    pub(super) adapter: Option<(ChatFilesRecipe, Profile)>,
    pub(super) key: String,
    /// The size of its profiles.
    pub(crate) bytes: usize,
}

impl ProcessorRecipe {
    pub(crate) fn new(
        base: &Base,
        deployment: Profile,
        adapter: Option<(&Version, &Manifest)>,
    ) -> Self {
        let adapter = adapter.map(|(version, files)| {
            let files = ChatFilesRecipe::new(base, version, files);
            (files, version.profile.clone())
        });
        let keyed = (adapter.as_ref()).map(|(files, profile)| (files.key(), profile));
        let text = serde_json::json!([base.name, deployment, keyed]).to_string();
        Self {
            base: base.clone(),
            key: digest::of_bytes(&text),
            bytes: text.len(),
            deployment,
            adapter,
        }
    }
}
