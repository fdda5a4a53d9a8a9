//! Adapters' files, stored once each under their digest, in a folder or a bucket.

use std::io;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use futures_util::TryStreamExt;
use moka::future::Cache;
use object_store::buffered::BufWriter;
use object_store::path::Path as Location;
use object_store::{GetResult, GetResultPayload, ObjectStoreExt};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::Notify;

use super::backend::if_found;
use super::data_dir::RunIds;
use super::{Backend, Result, StorageError};
use crate::stores::digest::{Manifest, hex_part};
use crate::stores::lru;
use crate::stores::registry::{Blob, Lease, Registry, RegistryError};

pub(super) const ALGORITHM: &str = "sha256";
pub(super) const CONCURRENT_CALLS: usize = 16;
const CACHED_LOCATIONS: u64 = 100_000;

pub(crate) struct Blobs {
    pub(super) backend: Backend,
    pub(super) registry_id: String,
    /// The registry's folder as last seen, which is good for reading. Writers ask `own_folder`.
    pub(super) folder: RwLock<String>,
    /// Where blobs were found, by digest, so that a load needs no database.
    locations: Cache<String, Location>,
    pub(super) run_ids: RunIds,
    /// For start-up and the background. A method that a request calls takes the request's own, so
    /// that its queries wait for its tenant's connections and for no other's.
    pub(super) registry: Registry,
    /// Wakes [`Self::run_maintenance`].
    pub(super) has_backlog: Notify,
}

impl Blobs {
    /// Changes nothing in the store. A server calls [`Self::recover`] next.
    pub(crate) async fn open(backend: Backend, registry: &Registry) -> Result<Self> {
        Ok(Self {
            backend,
            registry_id: registry.id().await?,
            folder: registry.blob_folder().await?.into(),
            locations: lru::with_capacity(CACHED_LOCATIONS).build(),
            run_ids: RunIds::default(),
            registry: registry.clone(),
            has_backlog: Notify::new(),
        })
    }

    pub(super) fn folder(&self) -> String {
        let folder = self.folder.read();
        folder.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Stores `files` from `folder` durably. They are not collected while `lease` lasts.
    pub(crate) async fn write(
        &self,
        registry: &Registry,
        lease: &Lease,
        folder: &Path,
        files: &Manifest,
    ) -> Result<()> {
        let own = self.own_folder(registry).await?;
        let file_names = registry.take_lease(lease, &self.run_ids.this).await?;
        // A blob that exists is written again, so uploading an adapter repairs a damaged copy.
        for (name, digest) in &files.0 {
            let place = location(&own, &file_names[digest]);
            let file = tokio::fs::File::open(folder.join(name)).await?;
            let mut reader = BufReader::with_capacity(1 << 20, file);
            let mut writer =
                BufWriter::new(self.backend.store.clone(), place.clone()).with_max_concurrency(2);
            if let Err(cause) = tokio::io::copy_buf(&mut reader, &mut writer).await {
                _ = writer.abort().await;
                return Err(StorageError::of_store(cause));
            }
            writer.shutdown().await.map_err(StorageError::of_store)?;
            self.locations.insert(digest.clone(), place).await;
        }
        Ok(())
    }

    /// Puts `files` into `folder` under their names, to be read and not changed, and checks each
    /// against its digest.
    pub(crate) async fn read(
        &self,
        registry: &Registry,
        files: &Manifest,
        folder: &Path,
    ) -> Result<()> {
        self.read_unchecked(registry, files, folder).await?;
        Self::check(files, folder).await
    }

    /// Nothing that is made from these files may be used until they have passed [`Self::check`].
    pub(crate) async fn read_unchecked(
        &self,
        registry: &Registry,
        files: &Manifest,
        folder: &Path,
    ) -> Result<()> {
        for (name, digest) in &files.0 {
            let target = super::with_parent(folder, name)?;
            let usual = || location(&self.folder(), hex_part(digest));
            let guess = self.locations.get(digest).await.unwrap_or_else(usual);
            if let Some(found) = self.get(&guess).await? {
                copy_out(found, &target).await?;
                continue;
            }
            let asking = async {
                let folder = registry.blob_folder().await?;
                Ok::<_, RegistryError>((folder, registry.used_blob(digest).await?))
            };
            let (own, blob) = registry.unless_down(asking).await?;
            let found = self.find(&own, &blob.ok_or(StorageError::Deleted)?).await?;
            let found = found.ok_or_else(|| StorageError::lost(name, digest, "is missing from"))?;
            let place = found.meta.location.clone();
            self.locations.insert(digest.clone(), place).await;
            copy_out(found, &target).await?;
        }
        Ok(())
    }

    pub(crate) async fn check(files: &Manifest, folder: &Path) -> Result<()> {
        let (listed, folder) = (files.clone(), folder.to_owned());
        let hash = move || Manifest::of_folder(&folder, listed.0.keys().map(String::as_str));
        let found = tokio::task::spawn_blocking(hash)
            .await
            .map_err(io::Error::from)??;
        match (files.0.iter()).find(|&(name, digest)| found.0.get(name) != Some(digest)) {
            Some((name, digest)) => Err(StorageError::lost(name, digest, "is damaged in")),
            None => Ok(()),
        }
    }

    /// Looks in the folder `own`, and then in the one that the blob is borrowed from.
    pub(super) async fn find(&self, own: &str, blob: &Blob) -> Result<Option<GetResult>> {
        for folder in std::iter::once(own).chain(blob.borrowed_from.as_deref()) {
            if let Some(found) = self.get(&location(folder, &blob.file_name())).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) async fn get(&self, place: &Location) -> Result<Option<GetResult>> {
        Ok(if_found(self.backend.store.get(place).await)?)
    }
}

async fn copy_out(blob: GetResult, target: &Path) -> Result<()> {
    if let GetResultPayload::File(_, source) = &blob.payload
        && tokio::fs::hard_link(source, target).await.is_ok()
    {
        return Ok(());
    }
    let file = tokio::fs::File::create(target).await?;
    let mut file = tokio::io::BufWriter::with_capacity(1 << 20, file);
    let mut chunks = blob.into_stream();
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}

pub(super) fn location(folder: &str, file_name: &str) -> Location {
    format!("{folder}/{ALGORITHM}/{file_name}").into()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use tokio::sync::Semaphore;

    use super::*;
    use crate::stores::digest;

    /// The store's own connections are all taken, so only the registry that is returned works.
    async fn open(home: &Path) -> (Blobs, Registry, Manifest) {
        let registry = Registry::open_sqlite(&home.join("registry")).await.unwrap();
        let backend = Backend::in_data_dir(home).unwrap();
        let mut blobs = Blobs::open(backend, &registry).await.unwrap();
        blobs.registry = registry.with_permits(Arc::new(Semaphore::new(0)));
        let files = Manifest([("config.json".into(), digest::of_bytes("{}"))].into());
        (blobs, registry, files)
    }

    /// This happens to a request that chose its version just before a delete.
    #[tokio::test]
    async fn a_blob_that_no_version_uses_is_deleted_and_not_lost() {
        let home = tempfile::tempdir().unwrap();
        let (blobs, registry, files) = open(home.path()).await;
        let error = blobs
            .read(&registry, &files, home.path())
            .await
            .unwrap_err();
        assert!(matches!(error, StorageError::Deleted), "{error}");
    }

    #[tokio::test]
    async fn a_requests_queries_use_only_its_own_connections() {
        let home = tempfile::tempdir().unwrap();
        let (blobs, registry, files) = open(home.path()).await;
        std::fs::write(home.path().join("config.json"), "{}").unwrap();
        let lease = Lease::new([(digest::of_bytes("{}"), 2)].into());
        let calls = async {
            blobs
                .write(&registry, &lease, home.path(), &files)
                .await
                .unwrap();
            assert!(registry.drop_lease(&lease).await.unwrap());
            blobs.store_revocations(&registry).await;
            blobs.collect_purged(&registry).await;
            blobs.read(&registry, &files, home.path()).await
        };
        let read = tokio::time::timeout(Duration::from_secs(60), calls).await;
        assert!(matches!(read, Ok(Err(StorageError::Deleted))), "{read:?}");
    }
}
