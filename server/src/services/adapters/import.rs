//! Registers the folders and hub ids that `--adapters` and `--lora-modules` name.
//!
//! A folder is compared with its own last import, not with the adapter's newest version, so an
//! unchanged folder never undoes a later upload, PATCH or delete.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use loraloom_chat::CHAT_FILES;

use super::staging::Staged;
use super::{
    Candidate, MERGED_MODEL_FILES, Staging, Terms, check_adapter_name, download, engine_files,
    noticed_files, publish, used_files,
};
use crate::api::app::AppState;
use crate::services::quota::Quota;
use crate::stores::digest::{self, Manifest};
use crate::stores::hub::{HubUrl, RetryBudget};
use crate::stores::names::{AdapterRef, without_slashes};
use crate::stores::registry::{Editor, FolderImport, Tenant};
use crate::stores::storage::Scratch;

/// While one import waits for the disk, another can compute.
const CONCURRENT_IMPORTS: usize = 4;

#[derive(Debug, Clone)]
pub(crate) struct AdapterFolder {
    pub(crate) name: String,
    path: PathBuf,
    /// The folder of `--adapters`, if it holds a tokeniser or a template. peft saves those one
    /// folder above its named adapters.
    above: Option<PathBuf>,
}

impl AdapterFolder {
    /// As with `--model`, a folder of that name wins.
    fn hub_url(&self) -> Option<HubUrl> {
        let id = self.path.to_str().filter(|_| !self.path.is_dir())?;
        format!("hf://{id}").parse().ok()
    }

    fn stamp(&self) -> anyhow::Result<String> {
        match self.hub_url() {
            // Like a cached base model, it is never updated, so a restart needs no network.
            Some(url) => Ok(url.to_string()),
            None => {
                let mut stamp = digest::stamp(&self.path, used_files(&self.path))?;
                if let Some(above) = &self.above {
                    stamp += &digest::stamp(above, chat_files(above))?;
                }
                Ok(stamp)
            }
        }
    }

    /// Blocks. With a folder above, the files are chosen as in an upload of both.
    fn copy(&self, scratch: Scratch) -> anyhow::Result<Staged> {
        let Some(above) = &self.above else {
            return Ok(Staged::copy_of(&self.path, scratch)?);
        };
        let noticed = noticed_files().filter(|name| self.path.join(name).exists());
        let own = used_files(&self.path).into_iter().chain(noticed).collect();
        let mut staging = Staging::new(scratch);
        for (folder, prefix, names) in [(above, "", chat_files(above)), (&self.path, "own/", own)] {
            for name in names {
                if let Some(slot) = staging.slot(&format!("{prefix}{name}"))? {
                    std::fs::copy(folder.join(name), slot.path).context(name)?;
                }
            }
        }
        Ok(staging.finish()?)
    }
}

fn chat_files(folder: &Path) -> Vec<&'static str> {
    let mut files = used_files(folder);
    files.retain(|name| CHAT_FILES.contains(name));
    files
}

impl FromStr for AdapterFolder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('=')
            .filter(|(name, _)| !name.contains("://"));
        let (name, path) = parts.ok_or("expected NAME=PATH")?;
        Ok(Self {
            name: without_slashes(name),
            path: path.into(),
            above: None,
        })
    }
}

/// The adapters in the subfolders of `parent`, by name, and then `modules`.
pub(crate) fn list_folders(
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
    if looks_like_adapter(parent) {
        bail!("it is itself an adapter; pass its parent, or use --lora-modules NAME=PATH");
    }
    let above = (!chat_files(parent).is_empty()).then(|| parent.to_owned());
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
            let above = above.clone();
            folders.push(AdapterFolder { name, path, above });
        } else if !name.starts_with("__") {
            tracing::warn!("skipped {}, which holds no adapter", path.display());
        }
    }
    folders.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(folders)
}

/// A broken adapter counts, so that it is refused and not skipped.
fn looks_like_adapter(folder: &Path) -> bool {
    let mut names = engine_files().chain(MERGED_MODEL_FILES);
    names.any(|name| folder.join(name).symlink_metadata().is_ok())
}

/// Usually nothing has changed. Finding that out takes one query, however many folders there are.
pub(crate) async fn import(
    app: &AppState,
    quota: &Quota,
    tenant: &Tenant,
    mut folders: Vec<AdapterFolder>,
) -> anyhow::Result<()> {
    if folders.is_empty() {
        return Ok(());
    }
    let stamps = (quota
        .registry()
        .import_stamps(tenant, &app.bases.first().name))
    .await?;
    folders.retain(|folder| {
        let is_known = |last: &String| folder.stamp().is_ok_and(|stamp| stamp == *last);
        check_adapter_name(app, &folder.name).is_err()
            || !stamps.get(&folder.name).is_some_and(is_known)
    });
    let imports = stream::iter(folders).map(|folder| import_one(app, quota, tenant, folder));
    imports.buffered(CONCURRENT_IMPORTS).try_collect().await
}

async fn import_one(
    app: &AppState,
    quota: &Quota,
    tenant: &Tenant,
    folder: AdapterFolder,
) -> anyhow::Result<()> {
    let (name, path) = (&folder.name, folder.path.display());
    let context = || match folder.hub_url() {
        Some(_) => format!("{path} is not a folder, and adapter `{name}` cannot come from the hub"),
        None => format!("cannot register adapter `{name}` from {path}"),
    };
    import_if_changed(app, quota, tenant, &folder)
        .await
        .with_context(context)
}

async fn import_if_changed(
    app: &AppState,
    quota: &Quota,
    tenant: &Tenant,
    folder: &AdapterFolder,
) -> anyhow::Result<()> {
    let (name, base) = (&folder.name, app.bases.first());
    check_adapter_name(app, name)?;
    let url = folder.hub_url();
    // Taken before any read, so a write that comes meanwhile shows at the next start.
    let stamp = folder.stamp()?;
    let last = quota.registry().last_import(tenant, name).await?;
    let last = last.filter(|last| last.base_model == base.name);
    if last.as_ref().is_some_and(|last| last.stamp == stamp) {
        return warn_if_deleted(quota, tenant, name).await;
    }

    let (local, scratch) = (folder.clone(), app.data_dir.scratch()?);
    let (staged, source) = match url {
        Some(url) => {
            let (token, staging) = (app.sources.hub.operators_token(), Staging::new(scratch));
            let (staged, pinned) = download::from_hub(
                quota,
                &app.sources.hub,
                &url,
                token.as_deref(),
                RetryBudget::AT_START,
                staging,
            )
            .await?;
            (staged, Some(pinned))
        }
        None => {
            let copy = move || local.copy(scratch);
            (tokio::task::spawn_blocking(copy).await??, None)
        }
    };
    let import = FolderImport {
        base_model: base.name.clone(),
        stamp,
        contents: contents(&staged.folder).await?,
    };
    if source.is_none() && last.is_some_and(|last| last.contents == import.contents) {
        quota
            .registry()
            .restamp_import(tenant, name, &import)
            .await?;
        return warn_if_deleted(quota, tenant, name).await;
    }
    let candidate = Candidate {
        terms: Terms {
            base_is_chosen: true,
            ..Terms::new(base.clone())
        },
        staged,
        source,
        import: Some(import),
    };
    let operator = Editor::command_line(tenant.clone());
    let (version, processor) = publish(app, quota, &operator, name, candidate).await?;
    tracing::info!("registered adapter {name}/{}", version.version);
    for warning in version.warnings.iter().chain(processor.warnings()) {
        tracing::warn!("adapter {name}: {warning}");
    }
    Ok(())
}

async fn warn_if_deleted(quota: &Quota, tenant: &Tenant, name: &str) -> anyhow::Result<()> {
    match quota
        .registry()
        .version(tenant, &AdapterRef::newest(name))
        .await?
    {
        None => tracing::warn!(
            "adapter {name} stays deleted, since its folder has not changed; upload it to bring it \
             back"
        ),
        Some((newest, _)) => {
            if let Err(unloaded) = newest.require_loaded() {
                tracing::warn!("{unloaded}");
            }
        }
    }
    Ok(())
}

async fn contents(folder: &Path) -> anyhow::Result<String> {
    let folder = folder.to_owned();
    let hash = move || Manifest::of_folder(&folder, used_files(&folder));
    Ok(tokio::task::spawn_blocking(hash).await??.digest())
}
