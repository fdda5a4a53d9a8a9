//! Makes a version from files that lie elsewhere: on the hub, in a bucket, or on this machine.

use std::io;
use std::path::PathBuf;

use super::publish::Published;
use super::staging::Staged;
use super::{PublishOptions, Publisher, Result, download};
use crate::services::quota::Quota;
use crate::stores::hub::{HubSettings, HubUrl, RetryBudget};
use crate::stores::names::{AdapterRef, Quoted};
use crate::stores::redact;
use crate::stores::registry::{Editor, RegistryError};
use crate::stores::storage::{ImportPrefixes, S3Url};

/// Where this server may import from.
pub(crate) struct Sources {
    pub(crate) hub: HubSettings,
    pub(crate) prefixes: ImportPrefixes,
}

pub(crate) enum Source {
    Hub(HubUrl),
    Bucket(S3Url),
    /// On the server, and so for the operator alone: `parse` never gives one.
    Folder(PathBuf),
}

pub(crate) struct Import {
    pub(crate) source: Source,
    /// The caller's own, for the hub.
    pub(crate) token: Option<String>,
    pub(crate) options: PublishOptions,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("{} is not a valid source: {fault}", Quoted(.url))]
    BadUrl { url: String, fault: &'static str },
    #[error("`token` is for hf:// sources alone; remove it")]
    NeedlessToken,
    #[error(
        "this server imports from no s3:// prefix; its operator can allow one with --import-prefix"
    )]
    NoPrefixes,
    #[error("this tenant may import only from {}", .0.join(" and "))]
    OutsidePrefixes(Vec<String>),
    #[error(
        "this folder bears a name that a purged tenant had too; the operator can allow it with \
         `trust_name`"
    )]
    UntrustedName,
    #[error("there is no {file} at {url}")]
    MissingFile { file: &'static str, url: String },
    #[error("what arrived is not what the source described; try again")]
    Corrupted,
    #[error("cannot read {}: {cause}", Quoted(&.folder.to_string_lossy()))]
    UnreadableFolder { folder: PathBuf, cause: io::Error },
}

impl Source {
    pub(crate) fn parse(text: &str) -> Result<Self, SourceError> {
        let parsed = match text.split_once("://") {
            Some(("hf", _)) => text.parse().map(Self::Hub),
            Some(("s3", _)) => text.parse().map(Self::Bucket),
            _ => Err("it must start with hf:// or s3://"),
        };
        parsed.map_err(|fault| SourceError::BadUrl {
            url: redact::url(text),
            fault,
        })
    }
}

impl Publisher {
    /// With the checks and the limits of an upload.
    pub(crate) async fn import(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
        import: Import,
    ) -> Result<Published> {
        self.check_name(name)?;
        editor.scope.check_adapter_change(name)?;
        if import.token.is_some() && !matches!(import.source, Source::Hub(_)) {
            return Err(SourceError::NeedlessToken.into());
        }
        let _permit = self.permit(&editor.id).await;
        // The commit checks this too. Checking now saves the download for the requests that queued
        // behind another import of the same adapter.
        let (reference, options) = (AdapterRef::newest(name), &import.options);
        let newest = quota.registry().version(editor, &reference).await?;
        options.check(name, newest.as_ref().map(|(version, _)| version))?;
        let fetching = self.fetch(quota, editor, import.source, import.token.as_deref());
        let fetched = options.cancellation.run_until_cancelled(fetching).await;
        let staged = fetched.ok_or(RegistryError::Cancelled)??;
        self.publish(quota, editor, name, &staged, options).await
    }

    async fn fetch(
        &self,
        quota: &Quota,
        editor: &Editor,
        source: Source,
        token: Option<&str>,
    ) -> Result<Staged> {
        let (Sources { hub, prefixes }, staging) = (&self.sources, self.staging()?);
        match source {
            Source::Hub(url) => {
                let retries = RetryBudget::IN_A_REQUEST;
                download::from_hub(quota, hub, &url, token, retries, staging).await
            }
            Source::Bucket(url) => {
                let client = prefixes.client(&editor.name, &url);
                let client = client.ok_or_else(|| match prefixes.list(&editor.name) {
                    allowed if allowed.is_empty() => SourceError::NoPrefixes,
                    allowed => SourceError::OutsidePrefixes(allowed),
                })?;
                if !editor.trust_name && !prefixes.is_common(&url) {
                    return Err(SourceError::UntrustedName.into());
                }
                download::from_bucket(quota, client, &url, staging).await
            }
            Source::Folder(folder) => {
                let copy = move || {
                    let staged = folder.read_dir().and_then(|_| staging.copy_folder(&folder));
                    staged.map_err(|cause| SourceError::UnreadableFolder { folder, cause })
                };
                Ok(tokio::task::spawn_blocking(copy).await??)
            }
        }
    }
}
