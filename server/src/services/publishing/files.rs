//! The names of the files that an adapter's folder may hold.

use std::path::Path;

use loraloom_chat::CHAT_FILES;

use super::ignored_files::SLOW_TOKENIZER_FILES;
use crate::services::adapters::{WEIGHTS_FILES, engine_files};

pub(super) const PROFILE_FILE: &str = "loraloom.json";

/// A whole model's weights. The engine explains their refusal from the name alone.
pub(super) const MERGED_MODEL_FILES: [&str; 4] = loraloom_engine::WEIGHT_FILES;

/// A template may also lie in tokenizer_config.json.
pub(super) const TEMPLATE_FILES: [&str; 3] = [
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
];

/// The files that a version keeps as blobs. Its profile is kept in the registry instead.
pub(super) fn stored_files() -> impl Iterator<Item = &'static str> {
    engine_files().chain(CHAT_FILES)
}

/// The files whose contents are read.
pub(super) fn readable_files() -> impl Iterator<Item = &'static str> {
    stored_files().chain([PROFILE_FILE])
}

/// The files that are never read, but whose presence leads to a warning or a refusal.
pub(crate) fn name_only_files() -> impl Iterator<Item = &'static str> {
    SLOW_TOKENIZER_FILES.into_iter().chain(MERGED_MODEL_FILES)
}

/// The readable files that `folder` holds, with only the first file of weights.
pub(crate) fn used_files(folder: &Path) -> Vec<&'static str> {
    let is_there = |name: &&str| holds(folder, name);
    let others = readable_files().filter(|name| !WEIGHTS_FILES.contains(name));
    let weights = WEIGHTS_FILES.into_iter().find(is_there);
    others.filter(is_there).chain(weights).collect()
}

/// A broken adapter counts, so that it is refused and not skipped.
pub(crate) fn looks_like_adapter(folder: &Path) -> bool {
    let mut names = engine_files().chain(MERGED_MODEL_FILES);
    names.any(|name| holds(folder, name))
}

/// A dangling link counts, so that it is refused and not skipped.
fn holds(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}
