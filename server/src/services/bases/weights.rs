//! Tells whether a base model's weights are still those that its adapters were stored for.

use std::io;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::stores::digest::{self, Manifest};
use crate::stores::hub::{self, ModelSource};
use crate::stores::registry::{BaseWeights, Editor, Registry};

/// Reads the weights in `folder` only if neither the hub's cache nor an earlier start vouches for
/// them.
pub(super) async fn identify(
    registry: &Registry,
    source: &ModelSource,
    folder: &Path,
) -> anyhow::Result<BaseWeights> {
    let names = hub::weight_files(folder)?;
    // Taken before any read, so a write that comes meanwhile shows at the next start.
    let stamp = digest::stamp(folder, names.iter().map(String::as_str))?;
    let digest = match registry.stamped_digest(&stamp).await? {
        Some(digest) => digest,
        None => {
            let folder = folder.to_owned();
            let digest = tokio::task::spawn_blocking(move || hash(&folder, names)).await?;
            let digest = digest.context("cannot read its weights")?;
            registry.record_stamp(&stamp, &digest).await?;
            digest
        }
    };
    // A snapshot's folder is named after its commit.
    let commit = folder
        .file_name()
        .filter(|_| folder != Path::new(&source.id));
    let source = match commit {
        Some(commit) => format!("{}@{}", source.id, commit.display()),
        None => source.id.clone(),
    };
    Ok(BaseWeights { digest, source })
}

fn hash(folder: &Path, names: Vec<String>) -> io::Result<String> {
    let mut files = Manifest::default();
    for name in names {
        let file = folder.join(&name);
        let digest = hub::cached_digest(&file).map_or_else(|| digest::of_file(&file), Ok)?;
        files.0.insert(name, digest);
    }
    Ok(files.digest())
}

/// Records `weights` for `name`, unless others are on record and these are not accepted.
pub(super) async fn admit(
    registry: &Registry,
    name: &str,
    weights: &BaseWeights,
    is_accepted: bool,
) -> anyhow::Result<()> {
    let recorded = registry.base_weights_or(name, weights).await?;
    if recorded.digest == weights.digest {
        return Ok(());
    }
    let adapters = registry.count_adapters_on(name).await?;
    ensure!(
        is_accepted,
        "the weights of base model `{name}` have changed, and {adapters} stored adapter(s) were \
         made for it: the registry has {} from {}, but {} holds {new}. Serve the old weights, give \
         the new ones another --served-model-name, or pass --accept-base-weights {new}",
        recorded.digest,
        recorded.source,
        weights.source,
        new = weights.digest,
    );
    let operator = Editor::command_line(registry.default_tenant().await?);
    registry
        .replace_base_weights(&operator, name, weights)
        .await?;
    tracing::warn!("base model `{name}` has new weights, under {adapters} stored adapter(s)");
    Ok(())
}
