//! Gives a copy of a registry, such as a restored dump, a folder of blobs of its own.

use std::sync::PoisonError;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path as Location;

use super::Blobs;
use super::blobs::{CALLS_AT_ONCE, location, promptly, store_failure};
use crate::api::http::ApiError;
use crate::stores::registry::{Blob, Keeper, Tenure};

impl Blobs {
    /// The only folder that may be written to or deleted from. It is asked for each time, since a
    /// dump may be restored under a running server.
    pub(super) async fn own_folder(&self) -> Result<String, ApiError> {
        loop {
            let tenure = self.registry.tenure(&self.store_name).await?;
            if tenure.is_on_record() {
                let known = self.folder.write();
                *known.unwrap_or_else(PoisonError::into_inner) = tenure.folder.clone();
                return Ok(tenure.folder);
            }
            let is_copy = !self.is_private && self.is_copy(&tenure).await?;
            let recording = self
                .registry
                .record_tenure(&self.store_name, &tenure, is_copy);
            if recording.await? && is_copy {
                tracing::warn!(
                    "this registry may be a copy of another, so it copies its blobs from the \
                     folder {} to a new one; once that is done, delete the old folder if the \
                     original is gone for good",
                    tenure.folder
                );
                self.has_backlog.notify_one();
            }
        }
    }

    async fn is_copy(&self, tenure: &Tenure) -> Result<bool, ApiError> {
        if let Some(recorded) = &tenure.recorded {
            return Ok(!recorded.is_same(&tenure.present));
        }
        if self.registry.is_new().await? {
            return Ok(false);
        }
        if self.registry.may_be_unmarked_copy().await? {
            return Ok(true);
        }
        // It has been upgraded, or its blobs have been moved here. Backups from before that have
        // no record either, so the first to come leaves its mark in the store.
        let place = Location::from(format!("{}/keeper.json", tenure.folder));
        if let Some(mark) = self.get(&place).await?
            && let Ok((store_name, keeper)) =
                serde_json::from_slice::<(String, Keeper)>(&promptly(mark.bytes()).await?)
            && store_name == self.store_name
        {
            return Ok(!keeper.is_same(&tenure.present));
        }
        let mark = serde_json::to_vec(&(&self.store_name, &tenure.present));
        let mark = mark.map_err(ApiError::internal)?;
        promptly(self.store.put(&place, mark.into())).await?;
        Ok(false)
    }

    /// A blob that is missing stays borrowed, so it is found if it is put back.
    pub(super) async fn copy_borrowed(&self) -> Result<(), ApiError> {
        let borrowed = self.registry.borrowed_blobs().await?;
        if borrowed.is_empty() {
            return Ok(());
        }
        let (own, count) = (self.own_folder().await?, borrowed.len());
        let copies = stream::iter(borrowed).map(|blob| self.copy(&own, blob));
        let copied: Vec<bool> = copies.buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        match copied.iter().filter(|is_copied| !**is_copied).count() {
            0 => tracing::info!("the last {count} blobs have been copied to the folder {own}"),
            left => tracing::warn!("{left} blobs cannot be copied, since they are missing"),
        }
        Ok(())
    }

    async fn copy(&self, own: &str, blob: Blob) -> Result<bool, ApiError> {
        let name = blob.file_name();
        let from = location(blob.borrowed_from.as_deref().unwrap_or(own), &name);
        let to = location(own, &name);
        // An upload may have put it there, to repair the other.
        if !self.has(&to).await? {
            if !self.has(&from).await? {
                return Ok(false);
            }
            self.store.copy(&from, &to).await.map_err(store_failure)?;
        }
        self.registry.note_blob_copied(&blob).await?;
        Ok(true)
    }

    async fn has(&self, place: &Location) -> Result<bool, ApiError> {
        match self.store.head(place).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            other => other.map(|_| true).map_err(store_failure),
        }
    }
}
