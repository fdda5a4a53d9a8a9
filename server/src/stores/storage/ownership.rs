//! Gives a copy of a registry, such as a restored dump, a folder of blobs of its own.

use std::sync::PoisonError;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path as Location;

use super::backend::{if_found, with_timeout};
use super::blobs::{CONCURRENT_CALLS, location};
use super::{Blobs, Result};
use crate::stores::registry::{Blob, DatabaseIdentity, Ownership, Registry};

impl Blobs {
    /// The only folder that may be written to or deleted from. It is asked for each time, since a
    /// dump may be restored under a running server.
    pub(super) async fn own_folder(&self, registry: &Registry) -> Result<String> {
        loop {
            let ownership = registry.ownership(&self.backend.name).await?;
            if ownership.is_up_to_date() {
                let known = self.folder.write();
                *known.unwrap_or_else(PoisonError::into_inner) = ownership.folder.clone();
                return Ok(ownership.folder);
            }
            let is_copy = !self.backend.is_private && self.is_copy(registry, &ownership).await?;
            let recording = registry.record_ownership(&self.backend.name, &ownership, is_copy);
            if recording.await? && is_copy {
                tracing::warn!(
                    "this registry may be a copy of another, so it copies its blobs from the \
                     folder {} to a new one; once that is done, delete the old folder if the \
                     original is gone for good",
                    ownership.folder
                );
                self.has_backlog.notify_one();
            }
        }
    }

    async fn is_copy(&self, registry: &Registry, ownership: &Ownership) -> Result<bool> {
        if let Some(recorded) = &ownership.recorded {
            return Ok(!recorded.is_same(&ownership.present));
        }
        if registry.is_new().await? {
            return Ok(false);
        }
        if registry.may_be_unmarked_copy().await? {
            return Ok(true);
        }
        // The registry has been upgraded, or its blobs have been moved to this store. Backups from
        // before that record no owner either, so the first registry to start marks the folder as
        // its own.
        let place = Location::from(format!("{}/keeper.json", ownership.folder));
        if let Some(mark) = self.get(&place).await?
            && let Ok((store_name, owner)) = serde_json::from_slice::<(String, DatabaseIdentity)>(
                &with_timeout(mark.bytes()).await?,
            )
            && store_name == self.backend.name
        {
            return Ok(!owner.is_same(&ownership.present));
        }
        let mark = serde_json::json!([self.backend.name, ownership.present]).to_string();
        with_timeout(self.backend.store.put(&place, mark.into())).await?;
        Ok(false)
    }

    /// Copies the blobs that are still in the original's folder. One that is missing there stays
    /// marked as borrowed, so that it is found if it is put back.
    pub(super) async fn copy_borrowed(&self) -> Result<()> {
        let borrowed = self.registry.borrowed_blobs().await?;
        if borrowed.is_empty() {
            return Ok(());
        }
        let (own, count) = (self.own_folder(&self.registry).await?, borrowed.len());
        let copies = stream::iter(borrowed).map(|blob| self.copy(&own, blob));
        let copied: Vec<bool> = copies
            .buffer_unordered(CONCURRENT_CALLS)
            .try_collect()
            .await?;
        match copied.iter().filter(|is_copied| !**is_copied).count() {
            0 => tracing::info!("the last {count} blobs have been copied to the folder {own}"),
            left => tracing::warn!("{left} blobs cannot be copied, since they are missing"),
        }
        Ok(())
    }

    async fn copy(&self, own: &str, blob: Blob) -> Result<bool> {
        let name = blob.file_name();
        let from = location(blob.borrowed_from.as_deref().unwrap_or(own), &name);
        let to = location(own, &name);
        // It may be there already, from an upload of the same file.
        if !self.has(&to).await? {
            if !self.has(&from).await? {
                return Ok(false);
            }
            self.backend.store.copy(&from, &to).await?;
        }
        self.registry.note_blob_copied(&blob).await?;
        Ok(true)
    }

    async fn has(&self, place: &Location) -> Result<bool> {
        Ok(if_found(self.backend.store.head(place).await)?.is_some())
    }
}
