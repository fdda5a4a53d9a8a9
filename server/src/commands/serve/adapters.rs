//! The adapters that `--adapters` and `--lora-modules` name.

use std::path::Path;

use anyhow::{Context, ensure};

use crate::services::publishing::{AdapterFolder, looks_like_adapter};
use crate::stores::names::without_slashes;

/// A value of `--lora-modules`.
pub(super) fn parse_module(text: &str) -> Result<AdapterFolder, &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, _)| !name.contains("://"));
    let (name, path) = parts.ok_or("expected NAME=PATH")?;
    Ok(AdapterFolder {
        name: without_slashes(name),
        path: path.into(),
        parent: None,
    })
}

/// The adapters in the subfolders of `parent`, by name, and then `modules`.
pub(super) fn list(
    parent: Option<&Path>,
    modules: &[AdapterFolder],
) -> anyhow::Result<Vec<AdapterFolder>> {
    let mut folders = match parent {
        Some(parent) => {
            let context = || format!("cannot use --adapters {}", parent.display());
            subfolders(parent).with_context(context)?
        }
        None => Vec::new(),
    };
    for module in modules {
        let (name, path) = (&module.name, module.path.display());
        ensure!(
            module.path.is_dir() || module.hub_url().is_some(),
            "--lora-modules {name}: {path} is not a folder, nor a hub id such as `owner/name`"
        );
        let taken = folders.iter().any(|folder| folder.name == *name);
        ensure!(!taken, "the command line has two adapters named `{name}`");
        folders.push(module.clone());
    }
    Ok(folders)
}

fn subfolders(parent: &Path) -> anyhow::Result<Vec<AdapterFolder>> {
    ensure!(
        !looks_like_adapter(parent),
        "it is itself an adapter; pass its parent, or use --lora-modules NAME=PATH"
    );
    let mut folders = Vec::new();
    for entry in parent.read_dir()? {
        let entry = entry?;
        let (name, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        if !path.is_dir() || name.starts_with('.') {
            continue;
        }
        if looks_like_adapter(&path) {
            let parent = Some(parent.into());
            folders.push(AdapterFolder { name, path, parent });
        } else if !name.starts_with("__") {
            tracing::warn!("skipped {}, which holds no adapter", path.display());
        }
    }
    folders.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(folders)
}
