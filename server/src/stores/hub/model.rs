//! Finds a base model's folder, and downloads what the cache lacks of it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use loraloom_chat::{TOKENIZER_FILES, base_chat_files};
use loraloom_engine::{Engine, QUANT_CONFIG_FILES};
use tokio::task::spawn_blocking;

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

/// Says whether a model is worth its download, given a folder that has its config. It may block.
pub(crate) type Precheck = Box<dyn FnOnce(&Path) -> anyhow::Result<()> + Send>;

/// What a [`Precheck`] said, which is no failure of the download.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unwanted(anyhow::Error);

/// A model on the hub, and its place in the cache.
struct HubModel<'a> {
    hub: &'a HubSettings,
    id: &'a str,
    revision: &'a str,
    repository: Repository,
}

impl<'a> HubModel<'a> {
    /// `None` for a folder.
    fn of(hub: &'a HubSettings, source: &'a ModelSource) -> anyhow::Result<Option<Self>> {
        let id = source.id.as_str();
        let revision = match (Path::new(id).is_dir(), &source.revision) {
            (true, None) => return Ok(None),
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
        Ok(Some(Self {
            hub,
            id,
            revision,
            repository: Repository::new(cache, id),
        }))
    }

    fn cached(&self) -> Option<Snapshot> {
        self.repository.cached_snapshot(self.revision)
    }

    fn offline_error(&self) -> anyhow::Error {
        let id = self.id;
        anyhow!(
            "{id} is not wholly in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
        )
    }

    /// All files come from one commit: the cached one, if there is one.
    async fn download_config(
        &self,
        retry_budget: RetryBudget,
    ) -> anyhow::Result<(Client, Snapshot)> {
        let (hub, id, revision) = (self.hub, self.id, self.revision);
        let client = Client::new(hub, id, hub.operators_token().as_deref(), retry_budget)?;
        let no_model = || format!("the hub has no model `{id}` with a {CONFIG}");
        let snapshot = match self.cached() {
            Some(snapshot) => snapshot,
            None => {
                let Some(config) = client.metadata(revision, CONFIG).await? else {
                    weights::refuse_mistral_format(&client, revision).await?;
                    bail!(no_model());
                };
                self.repository.snapshot(&config.commit)
            }
        };
        let has_config = download::get(&client, &snapshot, CONFIG, hub.shows_progress).await?;
        ensure!(has_config, no_model());
        // Weights that are cached were fetched with these files, or are served without them.
        if !weights::are_cached(&snapshot) {
            for file in QUANT_CONFIG_FILES {
                self.get_optional(&client, &snapshot, file).await?;
            }
        }
        Engine::check_config(&snapshot.folder())?;
        Ok((client, snapshot))
    }

    async fn get_optional(
        &self,
        client: &Client,
        snapshot: &Snapshot,
        file: &str,
    ) -> anyhow::Result<()> {
        let get = download::get(client, snapshot, file, self.hub.shows_progress);
        if !snapshot.is_cached_or_absent(file) && !get.await? {
            // In a cache that is read-only, the next start asks again.
            _ = snapshot.mark_absent(file);
        }
        Ok(())
    }

    async fn download_missing(
        &self,
        retry_budget: RetryBudget,
        precheck: Option<Precheck>,
    ) -> anyhow::Result<PathBuf> {
        let (client, snapshot) = self.download_config(retry_budget).await?;
        let shows_progress = self.hub.shows_progress;
        if let Some(precheck) = precheck.filter(|_| !weights::are_cached(&snapshot)) {
            let folder = snapshot.folder();
            (spawn_blocking(move || precheck(&folder)).await?).map_err(Unwanted)?;
        }
        for file in base_chat_files(&snapshot.folder()) {
            self.get_optional(&client, &snapshot, file).await?;
        }
        for file in TOKENIZER_FILES {
            if has_tokenizer(&snapshot) || snapshot.is_cached_or_absent(file) {
                continue;
            }
            download::get(&client, &snapshot, file, shows_progress).await?;
        }
        // With no tokeniser, the checks that come before the weights say how to make one.
        if !is_usable(&snapshot) || !weights::are_first(&snapshot) {
            weights::get(&client, &snapshot, shows_progress).await?;
        }
        snapshot.write_ref(self.revision).context(UNWRITABLE)?;
        Ok(snapshot.folder())
    }
}

/// A folder with the model's config. It has the rest only if that was cached before.
pub(crate) async fn locate_config(
    hub: &HubSettings,
    source: &ModelSource,
) -> anyhow::Result<PathBuf> {
    let Some(model) = HubModel::of(hub, source)? else {
        return Ok(source.id.clone().into());
    };
    match model.cached().filter(|snapshot| snapshot.has(CONFIG)) {
        Some(snapshot) if !hub.is_online || is_usable(&snapshot) => Ok(snapshot.folder()),
        None if !hub.is_online => Err(model.offline_error()),
        _ => match model.download_config(RetryBudget::AT_START).await {
            Ok((_, snapshot)) => Ok(snapshot.folder()),
            Err(cause) => bail!(ModelSourceError::NotDownloaded(source.id.clone(), cause)),
        },
    }
}

/// The model's folder, downloaded first if it is on the hub. A model that is wholly cached costs no
/// network call, and skips `precheck`.
pub(crate) async fn locate(
    hub: &HubSettings,
    source: &ModelSource,
    precheck: Option<Precheck>,
) -> anyhow::Result<PathBuf> {
    let id = source.id.as_str();
    let Some(model) = HubModel::of(hub, source)? else {
        return Ok(id.into());
    };
    let cached = model.cached();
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
        None if !hub.is_online => return Err(model.offline_error()),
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
    let downloaded = model.download_missing(retry_budget, precheck).await;
    let cause = match downloaded.map_err(anyhow::Error::downcast) {
        Ok(folder) => return Ok(folder),
        Err(Ok(Unwanted(refusal))) => return Err(refusal),
        Err(Err(cause)) => cause,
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

fn has_tokenizer(snapshot: &Snapshot) -> bool {
    TOKENIZER_FILES.iter().any(|file| snapshot.has(file))
}

fn is_usable(snapshot: &Snapshot) -> bool {
    snapshot.has(CONFIG) && has_tokenizer(snapshot) && weights::are_cached(snapshot)
}
