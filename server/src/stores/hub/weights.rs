//! Downloads a base model's weights, once all that can be checked without them has passed.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{bail, ensure};
use loraloom_chat::{BaseChatFiles, Profile};
use loraloom_engine::{
    CheckpointError, MISTRAL_FILES, WEIGHT_FILES, check_shard_index, check_weights_start,
    is_shard_index, weight_files,
};
use tokio::task::spawn_blocking;

use super::cache::Snapshot;
use super::client::Client;
use super::download;
use crate::stores::names::is_name;

pub(super) fn are_cached(snapshot: &Snapshot) -> bool {
    files(&snapshot.folder()).is_ok_and(|all| all.iter().all(|file| snapshot.has(file)))
}

fn is_torch(file: &str) -> bool {
    file.contains(".bin")
}

/// Whether no other weights come before the cached ones. Another tool may have cached torch's files
/// of a model that has safetensors too.
pub(super) fn are_first(snapshot: &Snapshot) -> bool {
    let mut before = WEIGHT_FILES.iter().take_while(|file| !snapshot.has(file));
    let has_safetensors = WEIGHT_FILES
        .iter()
        .any(|file| !is_torch(file) && snapshot.has(file));
    has_safetensors || before.all(|file| snapshot.is_cached_or_absent(file))
}

/// The snapshot has the model's other files. Of several sets of weights, only the first is fetched.
pub(super) async fn get(
    client: &Client,
    snapshot: &Snapshot,
    shows_progress: bool,
) -> anyhow::Result<()> {
    let folder = snapshot.folder();
    // No error of loading these files has advice about a template.
    let check_chat_files = move || BaseChatFiles::load(&folder, Profile::default(), "").map(drop);
    spawn_blocking(check_chat_files).await??;

    let get = async |file: &str| download::get(client, snapshot, file, shows_progress).await;
    let Some(first) = first_of(&WEIGHT_FILES, client, &snapshot.commit).await? else {
        refuse_mistral_format(client, &snapshot.commit).await?;
        bail!(
            "it has no weights: it needs one of {}",
            WEIGHT_FILES.join(", ")
        );
    };
    if is_torch(first) {
        for file in WEIGHT_FILES.iter().take_while(|&&file| file != first) {
            // In a cache that is read-only, the next start asks again.
            _ = snapshot.mark_absent(file);
        }
    }
    if !is_shard_index(first) {
        check_header(client, snapshot, first).await?;
    }
    ensure!(get(first).await?, "it lacks {first}");
    if is_shard_index(first) {
        let shards = files(&snapshot.folder())?;
        check_shard_index(&snapshot.folder(), first)?;
        for shard in shards {
            ensure!(get(&shard).await?, "{first} names {shard}, which it lacks");
        }
    }
    Ok(())
}

/// For a model that lacks a file of transformers' format.
pub(super) async fn refuse_mistral_format(client: &Client, revision: &str) -> anyhow::Result<()> {
    // The other error stands if the hub cannot tell.
    let found = first_of(&MISTRAL_FILES, client, revision).await;
    ensure!(
        !matches!(found, Ok(Some(_))),
        CheckpointError::MistralFormat
    );
    Ok(())
}

async fn first_of(
    files: &[&'static str],
    client: &Client,
    revision: &str,
) -> anyhow::Result<Option<&'static str>> {
    for file in files {
        if client.metadata(revision, file).await?.is_some() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Fetches only as much of `file` as lists its tensors, and checks those.
async fn check_header(client: &Client, snapshot: &Snapshot, file: &str) -> anyhow::Result<()> {
    let mut start = Vec::new();
    while let Some(needed) = check_weights_start(&snapshot.folder(), file, &start)? {
        match client.first_bytes(&snapshot.commit, file, needed).await {
            Ok(more) if more.len() > start.len() => start = more,
            Ok(_) => bail!("{file} is cut off: it ends before its list of tensors does"),
            Err(cause) => {
                // The download resumes where this cannot, and loading makes the same checks.
                tracing::warn!("cannot check {file} before it is downloaded: {cause:#}");
                break;
            }
        }
    }
    Ok(())
}

/// The names in an index come from the network, and become paths.
fn files(folder: &Path) -> anyhow::Result<BTreeSet<String>> {
    let files = weight_files(folder)?;
    if let Some(odd) = files.iter().find(|file| !is_name(file)) {
        bail!("its index of shards names {odd:?}, which is not a plain file name");
    }
    Ok(files)
}
