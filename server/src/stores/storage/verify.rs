//! Compares the store with the registry's list of blobs.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::backend::with_timeout;
use super::blobs::{CONCURRENT_CALLS, location};
use super::{Blobs, Result};
use crate::stores::digest;
use crate::stores::registry::{Blob, BlobReference};

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) checked: usize,
    pub(crate) faults: Vec<Fault>,
}

#[derive(Serialize)]
pub(crate) struct Fault {
    pub(crate) digest: String,
    /// `missing` or `damaged`.
    pub(crate) state: &'static str,
    /// Where it belongs, in the store.
    pub(crate) path: String,
    pub(crate) users: Vec<BlobReference>,
}

impl Blobs {
    /// Reads every blob that a version uses. Servers may be running.
    pub(crate) async fn verify(&self) -> Result<Report> {
        let blobs = self.registry.used_blobs().await?;
        let checked = blobs.len();
        let checks = stream::iter(blobs).map(|blob| self.fault_of(blob));
        let faults: Vec<_> = checks.buffered(CONCURRENT_CALLS).try_collect().await?;
        let faults = faults.into_iter().flatten().collect();
        Ok(Report { checked, faults })
    }

    async fn fault_of(&self, blob: Blob) -> Result<Option<Fault>> {
        let own = self.folder();
        let (state, place) = match self.find(&own, &blob).await? {
            None => {
                let folder = blob.borrowed_from.as_ref().unwrap_or(&own);
                ("missing", location(folder, &blob.file_name()))
            }
            Some(found) => {
                let (place, mut hasher) = (found.meta.location.clone(), Sha256::new());
                let mut chunks = found.into_stream();
                while let Some(chunk) = chunks.try_next().await? {
                    hasher.update(&chunk);
                }
                if digest::from_hex(&hex::encode(hasher.finalize())) == blob.digest {
                    return Ok(None);
                }
                ("damaged", place)
            }
        };
        // It may have been deleted since it was listed, and even uploaded again.
        let present = self.registry.used_blob(&blob.digest).await?;
        let users = self.registry.blob_references(&blob.digest).await?;
        let is_same = present.is_some_and(|it| it.file_name() == blob.file_name());
        Ok((is_same && !users.is_empty()).then(|| Fault {
            digest: blob.digest,
            state,
            path: place.to_string(),
            users,
        }))
    }

    /// Logs how many blobs are missing or have the wrong size. It only lists the store, so every
    /// start can afford it.
    pub(super) async fn report_losses(&self) {
        match self.count_losses().await {
            Ok((0, _)) => {}
            Ok((lost, all)) => tracing::error!(
                "{lost} of the registry's {all} blobs are missing from the blob store or have the \
                 wrong size, so the adapters that use them cannot be loaded; check --blob-url, or \
                 restore the blobs. `loraloom verify` lists them"
            ),
            Err(_) => tracing::warn!("the blob store was not checked; `loraloom verify` does that"),
        }
    }

    async fn count_losses(&self) -> Result<(usize, usize)> {
        let (own, blobs) = (self.folder(), self.registry.used_blobs().await?);
        let all = blobs.len();
        let originals = blobs.iter().filter_map(|it| it.borrowed_from.clone());
        // The registry's own folder is listed last and wins, since a file there is the one that is
        // read.
        let originals = BTreeSet::from_iter(originals).into_iter();
        let mut sizes = HashMap::new();
        for folder in originals.chain((all > 0).then_some(own)) {
            let mut files = self.backend.store.list(Some(&location(&folder, "")));
            while let Some(file) = with_timeout(files.try_next()).await? {
                let name = file.location.filename().unwrap_or_default();
                sizes.insert(name.to_owned(), file.size);
            }
        }
        let is_lost = |blob: &Blob| sizes.get(&blob.file_name()) != Some(&(blob.bytes as u64));
        let lost = blobs.into_iter().filter(is_lost).map(|it| it.file_name());
        let lost = HashSet::<_>::from_iter(lost);
        if lost.is_empty() {
            return Ok((0, all));
        }
        // Another replica may have deleted some meanwhile.
        let blobs = self.registry.used_blobs().await?.into_iter();
        let still_lost = blobs.filter(|it| lost.contains(&it.file_name()));
        Ok((still_lost.count(), all))
    }
}
