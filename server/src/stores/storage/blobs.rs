//! Adapters' files, stored once each under their digest, in a folder or a bucket.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Context;
use futures_util::TryStreamExt;
use moka::future::Cache;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Location;
use object_store::prefix::PrefixStore;
use object_store::{GetResult, GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::Notify;

use super::flags::BlobUrl;
use super::{DataDir, Runs, S3Url, StorageArgs};
use crate::api::http::ApiError;
use crate::stores::digest::{Manifest, hex_part};
use crate::stores::lru;
use crate::stores::registry::{Blob, Lease, Registry};

pub(super) const ALGORITHM: &str = "sha256";
/// For a call that moves no data.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const CALLS_AT_ONCE: usize = 16;
const CACHED_LOCATIONS: u64 = 100_000;

pub(crate) struct Blobs {
    pub(super) store: Arc<dyn ObjectStore>,
    /// Tells the store from a copy of it.
    pub(super) store_name: String,
    /// Holds the store, unless a bucket does.
    pub(super) root: Option<PathBuf>,
    /// Whether it is in the data folder, which no other server can have.
    pub(super) is_private: bool,
    pub(super) registry_id: String,
    /// The registry's own, as last seen.
    pub(super) folder: RwLock<String>,
    /// Where blobs were found, by digest, so that a load needs no database.
    locations: Cache<String, Location>,
    pub(super) runs: Runs,
    /// Knows which blobs are in use.
    pub(super) registry: Registry,
    /// Wakes [`Self::keep_up`].
    pub(super) has_backlog: Notify,
}

impl Blobs {
    /// For a server: it also takes up what a restore or a crash has left to do.
    pub(crate) async fn open(
        args: &StorageArgs,
        data_dir: &DataDir,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let mut blobs =
            Self::open_to_read(args.blob_url.as_ref(), data_dir.path(), registry).await?;
        blobs.runs = data_dir.runs().clone();
        blobs.start_up().await?;
        Ok(blobs)
    }

    pub(crate) async fn open_to_read(
        url: Option<&BlobUrl>,
        data_dir: &Path,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let registry_id = registry.id().await?;
        let in_folder = |root: PathBuf| {
            let opened =
                open_folder(&root).with_context(|| format!("cannot use {}", root.display()));
            opened.map(|(store, name)| (store, name, Some(root)))
        };
        let (store, store_name, root) = match url {
            Some(BlobUrl::Bucket(url)) => {
                let store = open_bucket(url, &registry_id).await;
                let store = store.with_context(|| format!("cannot use --blob-url {url}"))?;
                (store, url.to_string(), None)
            }
            Some(BlobUrl::Folder(root)) => in_folder(root.clone())?,
            None => in_folder(data_dir.join("blobs"))?,
        };
        Ok(Self {
            store,
            store_name,
            root,
            is_private: url.is_none(),
            registry_id,
            folder: registry.blob_folder().await?.into(),
            locations: lru::with_capacity(CACHED_LOCATIONS).build(),
            runs: Runs::default(),
            registry: registry.clone(),
            has_backlog: Notify::new(),
        })
    }

    pub(super) fn folder(&self) -> String {
        let folder = self.folder.read();
        folder.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Stores `files` from `folder` durably. They are safe from `collect` until `lease` ends.
    pub(crate) async fn write(
        &self,
        lease: &Lease,
        folder: &Path,
        files: &Manifest,
    ) -> Result<(), ApiError> {
        let own = self.own_folder().await?;
        let file_names = self.registry.take_lease(lease, &self.runs.this).await?;
        // A blob that exists is written again, so uploading an adapter repairs a damaged copy.
        for (name, digest) in &files.0 {
            let place = location(&own, &file_names[digest]);
            let file = tokio::fs::File::open(folder.join(name)).await?;
            let mut reader = BufReader::with_capacity(1 << 20, file);
            let mut writer =
                BufWriter::new(self.store.clone(), place.clone()).with_max_concurrency(2);
            if let Err(cause) = tokio::io::copy_buf(&mut reader, &mut writer).await {
                _ = writer.abort().await;
                return Err(store_failure(cause));
            }
            writer.shutdown().await.map_err(store_failure)?;
            self.locations.insert(digest.clone(), place).await;
        }
        Ok(())
    }

    /// Puts `files` into `folder` under their names, to be read and not changed, and checks each
    /// against its digest.
    pub(crate) async fn read(&self, files: &Manifest, folder: &Path) -> Result<(), ApiError> {
        self.read_unchecked(files, folder).await?;
        Self::check(files, folder).await
    }

    /// Nothing that is made from these files may be used until they have passed [`Self::check`].
    pub(crate) async fn read_unchecked(
        &self,
        files: &Manifest,
        folder: &Path,
    ) -> Result<(), ApiError> {
        for (name, digest) in &files.0 {
            let target = super::with_parent(folder, name)?;
            let usual = || location(&self.folder(), hex_part(digest));
            let guess = self.locations.get(digest).await.unwrap_or_else(usual);
            if let Some(found) = self.get(&guess).await? {
                copy_out(found, &target).await?;
                continue;
            }
            let asking = async {
                let folder = self.registry.blob_folder().await?;
                Ok((folder, self.registry.used_blob(digest).await?))
            };
            let (own, blob) = self.registry.unless_down(asking).await?;
            let deleted =
                || ApiError::not_found("the adapter was deleted while it was being loaded");
            let found = self.find(&own, &blob.ok_or_else(deleted)?).await?;
            let missing = || lost(name, digest, "is missing from");
            let found = found.ok_or_else(missing)?;
            let place = found.meta.location.clone();
            self.locations.insert(digest.clone(), place).await;
            copy_out(found, &target).await?;
        }
        Ok(())
    }

    pub(crate) async fn check(files: &Manifest, folder: &Path) -> Result<(), ApiError> {
        let (listed, folder) = (files.clone(), folder.to_owned());
        let hash = move || Manifest::of_folder(&folder, listed.0.keys().map(String::as_str));
        let found = tokio::task::spawn_blocking(hash).await??;
        match (files.0.iter()).find(|&(name, digest)| found.0.get(name) != Some(digest)) {
            Some((name, digest)) => Err(lost(name, digest, "is damaged in")),
            None => Ok(()),
        }
    }

    /// In the folder `own`, or in the one that it is borrowed from.
    pub(super) async fn find(&self, own: &str, blob: &Blob) -> Result<Option<GetResult>, ApiError> {
        for folder in std::iter::once(own).chain(blob.borrowed_from.as_deref()) {
            if let Some(found) = self.get(&location(folder, &blob.file_name())).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) async fn get(&self, place: &Location) -> Result<Option<GetResult>, ApiError> {
        match self.store.get(place).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(store_failure),
        }
    }
}

async fn copy_out(blob: GetResult, target: &Path) -> Result<(), ApiError> {
    if let GetResultPayload::File(_, source) = &blob.payload
        && tokio::fs::hard_link(source, target).await.is_ok()
    {
        return Ok(());
    }
    let file = tokio::fs::File::create(target).await?;
    let mut file = tokio::io::BufWriter::with_capacity(1 << 20, file);
    let mut chunks = blob.into_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(store_failure)? {
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}

/// Its name is its inode, which is the same wherever a shared file system is mounted.
fn open_folder(root: &Path) -> anyhow::Result<(Arc<dyn ObjectStore>, String)> {
    if !root.exists() {
        fs::create_dir_all(root)?;
        // The store syncs only the folders that it makes itself.
        for parent in root.ancestors().take(3) {
            fs::File::open(parent)?.sync_all()?;
        }
    }
    let store = LocalFileSystem::new_with_prefix(root)?.with_fsync(true);
    Ok((Arc::new(store), format!("inode {}", root.metadata()?.ino())))
}

async fn open_bucket(url: &S3Url, registry_id: &str) -> anyhow::Result<Arc<dyn ObjectStore>> {
    let store = PrefixStore::new(url.client()?, url.key("")?);
    // A wrong bucket or key should stop the start, and not the first upload.
    let own = Location::from(registry_id);
    let listing = tokio::time::timeout(PATIENCE, store.list_with_delimiter(Some(&own))).await;
    let listing = listing.context("the store does not answer")?;
    listing.map_err(super::s3::explained)?;
    Ok(Arc::new(store))
}

pub(super) fn location(folder: &str, file_name: &str) -> Location {
    format!("{folder}/{ALGORITHM}/{file_name}").into()
}

fn lost(name: &str, digest: &str, fault: &str) -> ApiError {
    tracing::error!(
        "{digest} {fault} the blob store; replicas must share one --blob-url, and `loraloom \
         verify` lists all such blobs"
    );
    ApiError::new(
        axum::http::StatusCode::INTERNAL_SERVER_ERROR,
        format!("the adapter's {name} {fault} storage; upload it again to repair it"),
    )
}

/// Gives up on a call that moves no data, if it takes long.
pub(super) async fn promptly<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> Result<T, ApiError> {
    let answer = tokio::time::timeout(PATIENCE, call).await;
    answer.map_err(store_failure)?.map_err(store_failure)
}

/// The cause goes to the log alone, since it holds paths and addresses.
pub(super) fn store_failure(cause: impl std::error::Error + 'static) -> ApiError {
    let first: &dyn std::error::Error = &cause;
    let mut chain = std::iter::successors(Some(first), |cause| cause.source());
    if let Some(refusal) = chain.find_map(|cause| ApiError::out_of_space(cause.downcast_ref()?)) {
        return refusal;
    }
    tracing::error!("blob store: {cause}");
    ApiError::unavailable("the store of adapters' files cannot be used; try again shortly")
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use clap::Parser;

    use super::*;
    use crate::ServeArgs;
    use crate::stores::digest;

    /// So it is for a request that chose its version just before a delete.
    #[tokio::test]
    async fn a_blob_that_no_version_uses_is_not_found_and_no_failure() {
        let home = tempfile::tempdir().unwrap();
        let data_dir = DataDir::open(Some(home.path())).unwrap();
        let registry = Registry::open_sqlite(&data_dir.sqlite_file())
            .await
            .unwrap();
        let args = ServeArgs::parse_from(["serve", "--model", "any"]);
        let blobs = Blobs::open(&args.storage, &data_dir, &registry).await;
        let files = Manifest([("config.json".into(), digest::of_bytes("{}"))].into());
        let refusal = blobs.unwrap().read(&files, home.path()).await.unwrap_err();
        assert_eq!(refusal.status(), StatusCode::NOT_FOUND, "{refusal}");
    }
}
