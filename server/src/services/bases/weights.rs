//! Tells whether a base model's weights are still those that its adapters were stored for.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use loraloom_engine::weight_files;

use super::BaseLoadError;
use crate::stores::digest::{self, Manifest};
use crate::stores::hub::{self, ModelSource};
use crate::stores::registry::{BaseWeights, Editor, Registry};

/// The digest of the weights in `folder`, and where they came from. The files are hashed only if
/// neither the hub's cache nor an earlier start has their digest.
pub(super) async fn identify(
    registry: &Registry,
    source: &ModelSource,
    folder: &Path,
) -> Result<BaseWeights, BaseLoadError> {
    let names = weight_files(folder).map_err(|cause| BaseLoadError::Listing(cause.into()))?;
    // Taken before any read, so a write that comes meanwhile shows at the next start.
    let stamp = digest::stamp(folder, names.iter().map(String::as_str));
    let stamp = stamp.map_err(BaseLoadError::Listing)?;
    let digest = match registry.stamped_digest(&stamp).await? {
        Some(digest) => digest,
        None => {
            let folder = folder.to_owned();
            let digest = tokio::task::spawn_blocking(move || hash(&folder, names)).await?;
            let digest = digest.map_err(BaseLoadError::Hashing)?;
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

fn hash(folder: &Path, names: BTreeSet<String>) -> io::Result<String> {
    let mut files = Manifest::default();
    for name in names {
        let file = folder.join(&name);
        let digest = hub::cached_digest(&file).map_or_else(|| digest::of_file(&file), Ok)?;
        files.0.insert(name, digest);
    }
    Ok(files.digest())
}

/// Records `weights` for the model `name`. They replace others only if they are accepted.
pub(super) async fn record(
    registry: &Registry,
    name: &str,
    weights: &BaseWeights,
    is_accepted: bool,
) -> Result<(), BaseLoadError> {
    let recorded = registry.base_weights_or(name, weights).await?;
    if recorded.digest == weights.digest {
        return Ok(());
    }
    let adapters = registry.count_adapters_on(name).await?;
    if !is_accepted {
        return Err(BaseLoadError::WeightsChanged {
            name: name.into(),
            adapters,
            recorded: Box::new(recorded),
            found: Box::new(weights.clone()),
        });
    }
    let operator = Editor::command_line(registry.default_tenant().await?);
    registry
        .replace_base_weights(&operator, name, weights)
        .await?;
    tracing::warn!("base model `{name}` has new weights, under {adapters} stored adapter(s)");
    Ok(())
}
