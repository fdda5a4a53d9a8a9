//! An adapter's way in, from an upload, a folder or a URL to a stored version, and back into memory.

pub(crate) mod advice;
mod archive;
mod cache;
mod download;
mod error;
mod eviction;
mod import;
mod inherit;
mod loader;
mod merge;
mod named_base;
mod processors;
mod profiles;
mod publish;
mod recipes;
mod revise;
mod source;
mod staging;
mod terms;
#[cfg(test)]
mod tests;
mod unread;

use std::path::Path;

use loraloom_chat::CHAT_FILES;

pub(crate) use archive::{has_archive_name, unpack};
pub(crate) use cache::PinnedWeights;
pub(crate) use error::LoadError;
pub(crate) use import::{AdapterFolder, import, list_folders};
pub(crate) use inherit::profile_fields;
pub(crate) use loader::{AdapterLoader, LoaderStats};
pub(crate) use merge::{Merge, MergePart};
pub(crate) use processors::{build_processor, read_chat_files};
pub(crate) use profiles::{ProfileError, check_new_profile};
pub(crate) use publish::{Candidate, check_adapter_name, publish};
pub(crate) use recipes::{AdapterFiles, ProcessorRecipe, WeightsRecipe};
pub(crate) use revise::{delete, patch_profile, roll_back, switch};
pub(crate) use source::{Import, Source, Sources, publish_from};
pub(crate) use staging::{MAX_UPLOAD_BYTES, Slot, Staged, Staging};
pub(crate) use terms::Terms;
pub(crate) use unread::{folder_warnings, warning_of_files_above};

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const PROFILE_FILE: &str = "loraloom.json";

/// As peft, MLX and old versions of peft name them. The first that a folder holds is the one used.
const WEIGHTS_FILES: [&str; 3] = [
    "adapter_model.safetensors",
    "adapters.safetensors",
    "adapter_model.bin",
];

/// A whole model's weights. The engine explains their refusal from the name alone.
const MERGED_MODEL_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// A template may also lie in tokenizer_config.json.
const TEMPLATE_FILES: [&str; 3] = [
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
];

/// What the engine may read.
fn engine_files() -> impl Iterator<Item = &'static str> {
    WEIGHTS_FILES.into_iter().chain([CONFIG_FILE])
}

/// The files that a version may keep. Its profile is kept in the registry instead.
fn stored_files() -> impl Iterator<Item = &'static str> {
    engine_files().chain(CHAT_FILES)
}

/// The files that can have an effect.
fn known_files() -> impl Iterator<Item = &'static str> {
    stored_files().chain([PROFILE_FILE])
}

/// The files of `folder` that do. A dangling link counts, so that it is refused and not skipped.
pub(crate) fn used_files(folder: &Path) -> Vec<&'static str> {
    let is_there = |name: &&str| folder.join(name).symlink_metadata().is_ok();
    let others = known_files().filter(|name| !WEIGHTS_FILES.contains(name));
    let weights = WEIGHTS_FILES.into_iter().find(is_there);
    others.filter(is_there).chain(weights).collect()
}

/// The files of which only the name matters, for a warning or a refusal.
pub(crate) fn noticed_files() -> impl Iterator<Item = &'static str> {
    unread::unread_files().chain(MERGED_MODEL_FILES)
}
