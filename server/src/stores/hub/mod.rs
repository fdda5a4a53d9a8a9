//! Downloads from the Hugging Face hub: base models into the cache that other tools share, and
//! tenants' adapters as streams.
//!
//! The crate `hf-hub` (1.0) is not used, because it neither resumes nor verifies a plain HTTP
//! download, takes a proxy's 404 for a missing file, does not wait out `Retry-After`, and sends the
//! operator's token for a tenant that gives none.

mod adapter;
mod cache;
mod client;
mod download;
mod model;
mod transport;
mod weights;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use adapter::{HubCommit, HubError, HubUrl};
pub(crate) use cache::cached_digest;
pub(crate) use model::{ModelSource, ModelSourceError, Precheck, locate, locate_config};
pub(crate) use transport::RetryBudget;

use super::names::is_name;

/// The default is offline and has no cache, so the hub is reached only by code that asks to.
#[derive(Clone, Default)]
pub(crate) struct HubSettings {
    pub(crate) is_online: bool,
    /// By default, huggingface.co.
    pub(crate) endpoint: Option<String>,
    pub(crate) cache: Option<PathBuf>,
    /// The operator's token, which is never sent for a tenant.
    pub(crate) token: Option<String>,
    /// Read if there is no `token`, and only once a token is needed.
    pub(crate) token_file: Option<PathBuf>,
    /// How long a download may bring no byte.
    pub(crate) download_timeout: Option<Duration>,
    /// The same for a request for a file's metadata. By default, `download_timeout`.
    pub(crate) etag_timeout: Option<Duration>,
    pub(crate) shows_progress: bool,
}

impl HubSettings {
    pub(crate) fn operators_token(&self) -> Option<String> {
        let saved = || {
            let file = self.token_file.as_ref()?;
            let read = std::fs::read(file).inspect_err(|cause| {
                if cause.kind() != ErrorKind::NotFound {
                    tracing::warn!("cannot read the hub token in {}: {cause}", file.display());
                }
            });
            read.ok()
        };
        let bytes = self.token.clone().map(Vec::from).or_else(saved)?;
        let token = encoding_rs::UTF_8.decode(&bytes).0;
        (!token.trim().is_empty()).then(|| token.trim().into())
    }
}

/// Whether `text` has the form `owner/name`.
pub(crate) fn is_hub_id(text: &str) -> bool {
    text.split_once('/')
        .is_some_and(|(owner, name)| is_segment(owner) && is_segment(name))
}

/// Whether `text` may stand between the slashes of an id or a revision.
fn is_segment(text: &str) -> bool {
    is_name(text) && !text.starts_with(['.', '-'])
}
