//! Finds a base model's folder, and downloads what the cache lacks of it.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use loraloom_chat::{TOKENIZER_FILES, base_chat_files};
use loraloom_engine::Engine;

use super::cache::{Repository, Snapshot, UNWRITABLE};
use super::client::{Client, ReplyError};
use super::{HubSettings, RetryBudget, download, is_segment, weights};

const CONFIG: &str = "config.json";

/// Where a base model comes from, written `FOLDER`, `ID` or `ID@REVISION`.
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

/// Each message starts with the model as it was given, so that a command can put its flag in front.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ModelSourceError {
    #[error("{0} is a folder, which has no revisions")]
    FolderWithRevision(String),
    #[error("{0} is neither a folder nor a hub id such as `owner/name`")]
    NotAnId(String),
    #[error("{0} is not a folder, and cannot be downloaded")]
    NotDownloaded(String, #[source] anyhow::Error),
}

/// The model's folder, downloaded first if it is on the hub. A model that is wholly cached costs no
/// network call.
pub(crate) async fn locate(hub: &HubSettings, source: &ModelSource) -> anyhow::Result<PathBuf> {
    let id = source.id.as_str();
    let revision = match (Path::new(id).is_dir(), &source.revision) {
        (true, None) => return Ok(id.into()),
        (true, Some(_)) => bail!(ModelSourceError::FolderWithRevision(id.into())),
        (false, revision) => revision.as_deref().unwrap_or("main"),
    };
    ensure!(
        id.split('/').count() <= 2 && id.split('/').all(is_segment),
        ModelSourceError::NotAnId(id.into())
    );
    ensure!(
        revision.split('/').all(is_segment),
        "the revision {revision:?} of {id} is not a commit, a tag or a branch"
    );
    let cache = hub.cache.as_ref();
    let cache = cache.context("this user has no home folder; set HF_HOME")?;
    let repository = Repository::new(cache, id);
    let cached = repository.cached_snapshot(revision);
    let usable = cached.as_ref().filter(|snapshot| is_usable(snapshot));
    // Another tool may have left out an optional file, and with it the model's EOS or template.
    let is_complete = |snapshot: &Snapshot| {
        weights::are_first(snapshot)
            && base_chat_files(&snapshot.folder())
                .iter()
                .all(|file| snapshot.is_cached_or_absent(file))
    };
    match usable {
        Some(snapshot) if !hub.is_online || is_complete(snapshot) => return Ok(snapshot.folder()),
        None if !hub.is_online => bail!(
            "{id} is not wholly in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
        ),
        _ => {}
    }
    let unknown_files = |snapshot: &Snapshot| {
        let mut files = base_chat_files(&snapshot.folder());
        files.retain(|file| !snapshot.is_cached_or_marked(file));
        files.join(", ")
    };
    // Confirming other tools' markers is not worth retries that would hold up the start.
    let retry_budget = match usable.is_some_and(|snapshot| unknown_files(snapshot).is_empty()) {
        true => RetryBudget::NONE,
        false => RetryBudget::AT_START,
    };
    let downloading =
        download_missing(hub, id, revision, &repository, cached.clone(), retry_budget);
    let cause = match downloading.await {
        Ok(folder) => return Ok(folder),
        Err(cause) => cause,
    };
    // An I/O error means that the hub has a file that the cache cannot take, so the cache is
    // incomplete.
    let Some(snapshot) = usable.filter(|_| !cause.is::<std::io::Error>()) else {
        bail!(ModelSourceError::NotDownloaded(id.into(), cause));
    };
    let lacking = match cause.downcast_ref() {
        Some(ReplyError::Unconfirmed(file)) => file.clone(),
        _ => unknown_files(snapshot),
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

/// All files come from one commit: the cached one, if there is one.
async fn download_missing(
    hub: &HubSettings,
    id: &str,
    revision: &str,
    repository: &Repository,
    cached: Option<Snapshot>,
    retry_budget: RetryBudget,
) -> anyhow::Result<PathBuf> {
    let client = Client::new(hub, id, hub.operators_token().as_deref(), retry_budget)?;
    let no_model = || format!("the hub has no model `{id}` with a {CONFIG}");
    let snapshot = match cached {
        Some(snapshot) => snapshot,
        None => {
            let Some(config) = client.metadata(revision, CONFIG).await? else {
                weights::refuse_mistral_format(&client, revision).await?;
                bail!(no_model());
            };
            repository.snapshot(&config.commit)
        }
    };
    let get = async |file: &str| download::get(&client, &snapshot, file, hub.shows_progress).await;

    ensure!(get(CONFIG).await?, no_model());
    Engine::check_config(&snapshot.folder())?;
    for optional in base_chat_files(&snapshot.folder()) {
        if !snapshot.is_cached_or_absent(optional) && !get(optional).await? {
            // In a cache that is read-only, the next start asks again.
            _ = snapshot.mark_absent(optional);
        }
    }
    for file in TOKENIZER_FILES {
        if has_tokenizer(&snapshot) || snapshot.is_cached_or_absent(file) {
            continue;
        }
        get(file).await?;
    }
    // With no tokeniser, the checks that come before the weights say how to make one.
    if !is_usable(&snapshot) || !weights::are_first(&snapshot) {
        weights::get(&client, &snapshot, hub.shows_progress).await?;
    }
    snapshot.write_ref(revision).context(UNWRITABLE)?;
    Ok(snapshot.folder())
}

fn has_tokenizer(snapshot: &Snapshot) -> bool {
    TOKENIZER_FILES.iter().any(|file| snapshot.has(file))
}

fn is_usable(snapshot: &Snapshot) -> bool {
    snapshot.has(CONFIG) && has_tokenizer(snapshot) && weights::are_cached(snapshot)
}
