//! Publishes the folders and hub ids that the operator names at start-up.
//!
//! A folder is compared with its own last import, not with the adapter's newest version, so an
//! unchanged folder never undoes a later upload, PATCH or delete.

use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use loraloom_chat::CHAT_FILES;
use tokio::task::spawn_blocking;

use super::staging::Staged;
use super::{PublishOptions, Publisher, Staging, download, name_only_files, used_files};
use crate::services::quota::Quota;
use crate::stores::digest::{self, Manifest};
use crate::stores::hub::{HubUrl, RetryBudget};
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Editor, FolderImport, Registry, Tenant};

/// While one import waits for the disk, another can compute.
const CONCURRENT_IMPORTS: usize = 4;

#[derive(Debug, Clone)]
pub(crate) struct AdapterFolder {
    pub(crate) name: String,
    /// A folder, or a hub id.
    pub(crate) path: PathBuf,
    /// A folder whose tokeniser and template count as the adapter's. peft saves those one folder
    /// above its named adapters.
    pub(crate) parent: Option<PathBuf>,
}

impl AdapterFolder {
    /// `None` if `path` is no hub id, or if a folder has that name.
    pub(crate) fn hub_url(&self) -> Option<HubUrl> {
        let id = self.path.to_str().filter(|_| !self.path.is_dir())?;
        format!("hf://{id}").parse().ok()
    }

    /// Changes whenever the files do, and reads none of them.
    fn stamp(&self) -> anyhow::Result<String> {
        if let Some(url) = self.hub_url() {
            // Like a cached base model, it is never updated, so a restart needs no network.
            return Ok(url.to_string());
        }
        let mut stamp = digest::stamp(&self.path, used_files(&self.path))?;
        if let Some((parent, names)) = self.parents_files() {
            stamp += &digest::stamp(parent, names)?;
        }
        Ok(stamp)
    }

    /// `None` if the parent holds no tokeniser or template.
    fn parents_files(&self) -> Option<(&Path, Vec<&'static str>)> {
        let parent = self.parent.as_deref()?;
        let mut names = used_files(parent);
        names.retain(|name| CHAT_FILES.contains(name));
        (!names.is_empty()).then_some((parent, names))
    }

    /// Blocks. The parent's files are chosen as in an upload of both folders.
    fn copy(&self, mut staging: Staging) -> anyhow::Result<Staged> {
        let Some((parent, parents)) = self.parents_files() else {
            return Ok(staging.copy_folder(&self.path)?);
        };
        let name_only = name_only_files().filter(|name| self.path.join(name).exists());
        let own = Vec::from_iter(used_files(&self.path).into_iter().chain(name_only));
        for (folder, prefix, names) in [(parent, "", parents), (&self.path, "own/", own)] {
            for name in names {
                if let Some(slot) = staging.slot(&format!("{prefix}{name}"))? {
                    std::fs::copy(folder.join(name), slot.path).context(name)?;
                }
            }
        }
        Ok(staging.finish()?)
    }
}

impl Publisher {
    /// Usually nothing has changed. Finding that out takes one query, however many folders there are.
    pub(crate) async fn import_folders(
        &self,
        quota: &Quota,
        tenant: &Tenant,
        mut folders: Vec<AdapterFolder>,
    ) -> anyhow::Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        let base = &self.bases.first().name;
        let stamps = quota.registry().import_stamps(tenant, base).await?;
        folders.retain(|folder| {
            let is_unchanged = |last: &String| folder.stamp().is_ok_and(|stamp| stamp == *last);
            self.check_name(&folder.name).is_err()
                || !stamps.get(&folder.name).is_some_and(is_unchanged)
        });
        let imports = stream::iter(folders).map(|folder| async move {
            let (name, path) = (&folder.name, folder.path.display());
            let context = || match folder.hub_url() {
                Some(_) => {
                    format!("{path} is not a folder, and adapter `{name}` cannot come from the hub")
                }
                None => format!("cannot register adapter `{name}` from {path}"),
            };
            let imported = self.import_if_changed(quota, tenant, &folder).await;
            imported.with_context(context)
        });
        imports.buffered(CONCURRENT_IMPORTS).try_collect().await
    }

    async fn import_if_changed(
        &self,
        quota: &Quota,
        tenant: &Tenant,
        folder: &AdapterFolder,
    ) -> anyhow::Result<()> {
        let (registry, name, base) = (quota.registry(), &folder.name, self.bases.first());
        self.check_name(name)?;
        // Taken before any read, so a write that comes meanwhile shows at the next start.
        let stamp = folder.stamp()?;
        let last = registry.last_import(tenant, name).await?;
        let last = last.filter(|last| last.base_model == base.name);
        if last.as_ref().is_some_and(|last| last.stamp == stamp) {
            return warn_if_out_of_service(registry, tenant, name).await;
        }

        let (hub, staging, local) = (&self.sources.hub, self.staging()?, folder.clone());
        let staged = match folder.hub_url() {
            Some(url) => {
                let (token, retries) = (hub.operators_token(), RetryBudget::AT_START);
                download::from_hub(quota, hub, &url, token.as_deref(), retries, staging).await?
            }
            None => spawn_blocking(move || local.copy(staging)).await??,
        };
        let files = staged.folder.clone();
        let hash = move || Manifest::of_folder(&files, used_files(&files));
        let import = FolderImport {
            base_model: base.name.clone(),
            stamp,
            contents: spawn_blocking(hash).await??.digest(),
        };
        if staged.source.is_none() && last.is_some_and(|last| last.contents == import.contents) {
            registry.restamp_import(tenant, name, &import).await?;
            return warn_if_out_of_service(registry, tenant, name).await;
        }
        let options = PublishOptions {
            base_is_explicit: true,
            import: Some(import),
            ..PublishOptions::new(base.clone())
        };
        let operator = Editor::command_line(tenant.clone());
        let publishing = self.publish(quota, &operator, name, &staged, &options);
        let (version, processor) = publishing.await?;
        tracing::info!("registered adapter {name}/{}", version.version);
        for warning in version.warnings.iter().chain(processor.warnings()) {
            tracing::warn!("adapter {name}: {warning}");
        }
        Ok(())
    }
}

async fn warn_if_out_of_service(
    registry: &Registry,
    tenant: &Tenant,
    name: &str,
) -> anyhow::Result<()> {
    let newest = registry.version(tenant, &AdapterRef::newest(name)).await?;
    match newest.map(|(newest, _)| newest.require_loaded()) {
        None => tracing::warn!(
            "adapter {name} stays deleted, since its folder has not changed; upload it to bring it \
             back"
        ),
        Some(Err(unloaded)) => tracing::warn!("{unloaded}"),
        Some(Ok(())) => {}
    }
    Ok(())
}
