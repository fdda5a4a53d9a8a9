//! Fetches a base model from the Hugging Face hub, into the cache that other tools share, and
//! reads tenants' adapters from it.

mod adapters;
mod cache;
mod client;
mod download;
mod transport;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use loraloom_engine::{Engine, read_json, turns};
use serde::Deserialize;

use crate::stores::names::is_name;
pub(crate) use adapters::{HubCommit, HubUrl};
pub(crate) use cache::cached_digest;
use cache::{Repository, Snapshot};
use client::{Client, Refusal};
pub(crate) use transport::Patience;
use variables::is_offline;
pub use variables::stay_offline;
pub(crate) use variables::{operators_token, replace_variables};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
const UNWRITABLE: &str = "cannot write to the hub cache";

/// A value of `--model`.
pub(crate) struct ModelSource {
    /// A hub id, or a folder.
    pub(crate) id: String,
    /// A commit, a tag or a branch.
    pub(crate) revision: Option<String>,
}

impl ModelSource {
    pub(crate) fn parse(model: &str) -> Self {
        // A URL is refused later, and must be whole by then for its password to be recognised.
        let is_id = !Path::new(model).is_dir() && !model.contains("://");
        let pinned = model.split_once('@').filter(|_| is_id);
        Self {
            id: pinned.map_or(model, |(id, _)| id).into(),
            revision: pinned.map(|(_, revision)| revision.into()),
        }
    }
}

/// The model's folder, downloaded first if it is on the hub.
pub(crate) async fn locate(source: &ModelSource) -> anyhow::Result<PathBuf> {
    let ModelSource { id, revision } = source;
    match (Path::new(id).is_dir(), revision) {
        (true, None) => Ok(id.into()),
        (true, Some(_)) => bail!("--model {id} is a folder, which has no revisions"),
        (false, _) => fetch(id, revision.as_deref().unwrap_or("main")).await,
    }
}

/// Whether `text` has the form `owner/name`.
pub(crate) fn is_hub_id(text: &str) -> bool {
    text.split_once('/')
        .is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

fn is_part(part: &str) -> bool {
    is_name(part) && !part.starts_with(['.', '-'])
}

/// The folder that holds model `id`. A model that is wholly cached costs no network call.
async fn fetch(id: &str, revision: &str) -> anyhow::Result<PathBuf> {
    ensure!(
        id.split('/').count() <= 2 && id.split('/').all(is_part),
        "--model {id} is neither a folder nor a hub id such as `owner/name`"
    );
    ensure!(
        revision.split('/').all(is_part),
        "the revision {revision:?} of {id} is not a commit, a tag or a branch"
    );
    let repository = Repository::new(id)?;
    let cached = repository.cached_snapshot(revision);
    let usable = cached.as_ref().filter(|snapshot| is_usable(snapshot));
    // Another tool may have left out an optional file, and with it the model's EOS or template.
    let is_settled = |snapshot: &Snapshot| turns::FILES.iter().all(|file| snapshot.knows(file));
    match usable {
        Some(snapshot) if is_offline() || is_settled(snapshot) => return Ok(snapshot.folder()),
        None if is_offline() => bail!(
            "{id} is not wholly in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
        ),
        _ => {}
    }
    let unheard = |snapshot: &Snapshot| {
        let mut files = turns::FILES.to_vec();
        files.retain(|file| !snapshot.has_heard_of(file));
        files.join(", ")
    };
    // To confirm old markers is not worth holding up a start.
    let patience = match usable.is_some_and(|snapshot| unheard(snapshot).is_empty()) {
        true => Patience::NONE,
        false => Patience::AT_START,
    };
    let cause = match complete(id, revision, &repository, cached.clone(), patience).await {
        Ok(folder) => return Ok(folder),
        Err(cause) => cause,
    };
    // The hub was reached, and has a file that the cache cannot take.
    let Some(snapshot) = usable.filter(|_| !cause.is::<std::io::Error>()) else {
        return Err(cause.context(format!(
            "--model {id} is not a folder, and cannot be downloaded"
        )));
    };
    let lacking = match cause.downcast_ref() {
        Some(Refusal::Unconfirmed(file)) => file.clone(),
        _ => unheard(snapshot),
    };
    if lacking.is_empty() {
        tracing::info!("using {id} as cached, since the hub cannot be asked: {cause:#}");
        return Ok(snapshot.folder());
    }
    Err(cause.context(format!(
        "the cached {id} lacks {lacking}, which may set its template or stops; if the model has \
         no such files, HF_HUB_OFFLINE=1 serves it as it is"
    )))
}

/// Downloads what is missing. All files come from one commit: the cached one, if there is one.
async fn complete(
    id: &str,
    revision: &str,
    repository: &Repository,
    cached: Option<Snapshot>,
    patience: Patience,
) -> anyhow::Result<PathBuf> {
    let client = Client::new(id, operators_token().as_deref(), patience)?;
    let no_model = || format!("the hub has no model `{id}` with a {CONFIG}");
    let snapshot = match cached {
        Some(snapshot) => snapshot,
        None => {
            let config = client.describe(revision, CONFIG).await?;
            repository.snapshot(&config.with_context(no_model)?.commit)
        }
    };
    let get = async |file: &str| download::get(&client, &snapshot, file).await;

    ensure!(get(CONFIG).await?, no_model());
    Engine::check_config(&snapshot.folder())?;
    ensure!(get(TOKENIZER).await?, "it has no {TOKENIZER}");
    for optional in turns::FILES {
        if !snapshot.knows(optional) && !get(optional).await? {
            // In a cache that is read-only, the next start asks again.
            _ = snapshot.mark_absent(optional);
        }
    }
    if snapshot.has(SHARD_INDEX) || !get(WEIGHTS).await? {
        ensure!(
            get(SHARD_INDEX).await?,
            "it has neither {WEIGHTS} nor {SHARD_INDEX}; only safetensors weights can be served"
        );
        for shard in shards(&snapshot.folder())? {
            ensure!(
                get(&shard).await?,
                "{SHARD_INDEX} names {shard}, which it lacks"
            );
        }
    }
    snapshot.name_as(revision).context(UNWRITABLE)?;
    Ok(snapshot.folder())
}

fn is_usable(snapshot: &Snapshot) -> bool {
    let has_shards =
        || shards(&snapshot.folder()).is_ok_and(|all| all.iter().all(|one| snapshot.has(one)));
    snapshot.has(CONFIG) && snapshot.has(TOKENIZER) && (snapshot.has(WEIGHTS) || has_shards())
}

/// The names of the files that hold the weights of the model in `folder`.
pub(crate) fn weight_files(folder: &Path) -> anyhow::Result<Vec<String>> {
    if folder.join(WEIGHTS).exists() {
        return Ok(vec![WEIGHTS.into()]);
    }
    Ok(indexed_files(folder)?.into_iter().collect())
}

fn indexed_files(folder: &Path) -> anyhow::Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = read_json(folder, SHARD_INDEX)?.context("no shard index")?;
    Ok(index.weight_map.into_values().collect())
}

/// Their names come from the network, and become paths.
fn shards(folder: &Path) -> anyhow::Result<BTreeSet<String>> {
    let shards = indexed_files(folder)?;
    if let Some(odd) = shards.iter().find(|shard| !is_name(shard)) {
        bail!("{SHARD_INDEX} names {odd:?}, which is not a plain file name");
    }
    Ok(shards)
}
