//! What weights and chat processor are made from, and the keys under which they are kept.

use loraloom_chat::{CHAT_FILES, Profile};

use super::engine_files;
use crate::services::bases::Base;
use crate::stores::digest::{self, Manifest};
use crate::stores::registry::{Version, VersionId};

/// Some of a version's files, as one base model reads them.
pub(crate) struct Files {
    pub(super) base: Base,
    pub(super) owner: VersionId,
    pub(super) manifest: Manifest,
    /// Covers the files and the base model's name.
    pub(super) digest: String,
}

impl Files {
    pub(crate) fn weights(base: &Base, version: &Version, files: &Manifest) -> Self {
        Self::new(base, version, files.only(engine_files()))
    }

    pub(crate) fn key(&self) -> &str {
        &self.digest
    }

    fn new(base: &Base, version: &Version, manifest: Manifest) -> Self {
        Self {
            base: base.clone(),
            owner: version.id(),
            digest: format!("{} {}", manifest.digest(), base.name),
            manifest,
        }
    }
}

/// All that decides a request's chat processor.
pub(crate) struct ProcessorRecipe {
    pub(super) base: Base,
    pub(super) deployment: Profile,
    pub(super) adapter: Option<(ChatFilesRecipe, Profile)>,
    pub(super) digest: String,
    bytes: usize,
}

pub(super) struct ChatFilesRecipe {
    pub(super) files: Files,
    pub(super) vocab_size: usize,
}

impl ChatFilesRecipe {
    pub(super) fn new(base: &Base, version: &Version, files: &Manifest) -> Self {
        Self {
            files: Files::new(base, version, files.only(CHAT_FILES)),
            vocab_size: version.vocab_size as usize,
        }
    }

    pub(super) fn key(&self) -> String {
        format!("{} {}", self.files.digest, self.vocab_size)
    }
}

impl ProcessorRecipe {
    pub(crate) fn new(
        base: &Base,
        deployment: Profile,
        adapter: Option<(&Version, &Manifest)>,
    ) -> Self {
        let adapter = adapter.map(|(version, files)| {
            let chat_files = ChatFilesRecipe::new(base, version, files);
            (chat_files, version.profile.clone())
        });
        let keyed = adapter
            .as_ref()
            .map(|(chat_files, profile)| (chat_files.key(), profile));
        let text = serde_json::json!([base.name, deployment, keyed]).to_string();
        Self {
            base: base.clone(),
            digest: digest::of_bytes(&text),
            bytes: text.len(),
            deployment,
            adapter,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}
