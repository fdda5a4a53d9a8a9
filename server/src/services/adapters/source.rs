//! Makes a version from files that lie elsewhere: on the hub, in a bucket, or on this machine.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use loraloom_chat::ChatProcessor;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::staging::Staged;
use super::{Candidate, Staging, Terms, check_adapter_name, download, publish};
use crate::api::app::AppState;
use crate::api::error::ApiError;
use crate::services::quota::Quota;
use crate::stores::hub::{HubSettings, HubUrl, RetryBudget};
use crate::stores::names::{AdapterRef, Quoted};
use crate::stores::registry::{Editor, RegistryError, Version};
use crate::stores::storage::{ImportPrefixes, S3Url};

/// Imports, and uploads that have arrived. Each holds scratch space, its weights in memory, and a
/// place in the queue of loads that all tenants share.
const VERSIONS_AT_ONCE: usize = 2;

pub(crate) enum Source {
    Hub(HubUrl),
    Bucket(S3Url),
    /// On the server, and so for the operator alone: `parse` never gives one.
    Folder(PathBuf),
}

impl Source {
    pub(crate) fn parse(text: &str) -> Result<Self, ApiError> {
        let parsed = match text.split_once("://") {
            Some(("hf", _)) => text.parse().map(Self::Hub),
            Some(("s3", _)) => text.parse().map(Self::Bucket),
            _ => Err("it must start with hf:// or s3://"),
        };
        parsed.map_err(|fault| {
            let shown = crate::stores::redact::url(text);
            let message = format!("{} is not a valid source: {fault}", Quoted(&shown));
            ApiError::bad_request(message).param("source")
        })
    }
}

pub(crate) struct Import {
    pub(crate) terms: Terms,
    pub(crate) source: Source,
    /// The caller's own, for the hub.
    pub(crate) token: Option<String>,
}

pub(crate) struct Sources {
    prefixes: ImportPrefixes,
    pub(super) hub: HubSettings,
    /// By tenant's id.
    running: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Sources {
    pub(crate) fn new(prefixes: ImportPrefixes, hub: HubSettings) -> Self {
        Self {
            prefixes,
            hub,
            running: Mutex::default(),
        }
    }

    pub(crate) async fn turn(&self, tenant_id: &str) -> Result<OwnedSemaphorePermit, ApiError> {
        let turns = {
            let mut running = self.running.lock().unwrap();
            running.retain(|_, turns| turns.strong_count() > 0);
            let turns = running.get(tenant_id).and_then(Weak::upgrade);
            let turns = turns.unwrap_or_else(|| Arc::new(Semaphore::new(VERSIONS_AT_ONCE)));
            running.insert(tenant_id.into(), Arc::downgrade(&turns));
            turns
        };
        turns.acquire_owned().await.map_err(ApiError::internal)
    }
}

/// With the checks and the limits of an upload. The chat processor is the one that `/v1` will use.
pub(crate) async fn publish_from(
    app: &AppState,
    quota: &Quota,
    editor: &Editor,
    name: &str,
    import: Import,
) -> Result<(Version, ChatProcessor), ApiError> {
    check_adapter_name(app, name)?;
    editor.scope.check_adapter_change(name)?;
    if import.token.is_some() && !matches!(import.source, Source::Hub(_)) {
        let message = "`token` is for hf:// sources alone; remove it";
        return Err(ApiError::bad_request(message).param("token"));
    }
    let _turn = app.sources.turn(&editor.id).await?;
    // The commit checks this too. Here it spares the download, for all but the first of a crowd.
    let newest = quota
        .registry()
        .version(editor, &AdapterRef::newest(name))
        .await?;
    let Import {
        terms,
        source,
        token,
    } = import;
    terms.check(name, newest.as_ref().map(|(version, _)| version))?;
    let fetching = fetch(app, quota, editor, source, token.as_deref());
    let fetched = terms.client.run_until_cancelled(fetching).await;
    let (staged, source) = fetched.ok_or(RegistryError::Cancelled)??;
    let candidate = Candidate {
        terms,
        staged,
        source,
        import: None,
    };
    publish(app, quota, editor, name, candidate).await
}

/// Also gives the URL that the version records.
async fn fetch(
    app: &AppState,
    quota: &Quota,
    editor: &Editor,
    source: Source,
    token: Option<&str>,
) -> Result<(Staged, Option<String>), ApiError> {
    let scratch = app.data_dir.scratch()?;
    Ok(match source {
        Source::Hub(url) => {
            let (staged, pinned) = download::from_hub(
                quota,
                &app.sources.hub,
                &url,
                token,
                RetryBudget::IN_A_REQUEST,
                Staging::new(scratch),
            )
            .await?;
            (staged, Some(pinned))
        }
        Source::Bucket(url) => {
            let prefixes = &app.sources.prefixes;
            let client = prefixes.client(&editor.name, &url);
            let client = client.ok_or_else(|| not_allowed(&prefixes.list(&editor.name)))?;
            if !editor.trust_name && !prefixes.is_common(&url) {
                let message = "this folder bears a name that a purged tenant had too; the operator \
                               can allow it with `trust_name`";
                return Err(ApiError::forbidden(message).param("source"));
            }
            let staged = download::from_bucket(quota, client, &url, Staging::new(scratch)).await?;
            (staged, Some(url.to_string()))
        }
        Source::Folder(folder) => {
            let shown = Quoted(&folder.to_string_lossy()).to_string();
            let copy = move || {
                folder
                    .read_dir()
                    .and_then(|_| Staged::copy_of(&folder, scratch))
            };
            let staged = tokio::task::spawn_blocking(copy).await?;
            let unreadable =
                |cause| ApiError::unprocessable(format!("cannot read {shown}: {cause}"));
            (staged.map_err(unreadable)?, None)
        }
    })
}

fn not_allowed(prefixes: &[String]) -> ApiError {
    let message = match prefixes {
        [] => "this server imports from no s3:// prefix; its operator can allow one with \
               --import-prefix"
            .into(),
        _ => format!(
            "this tenant may import only from {}",
            prefixes.join(" and ")
        ),
    };
    ApiError::forbidden(message).param("source")
}
