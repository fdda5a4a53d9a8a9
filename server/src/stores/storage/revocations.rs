//! Keeps a file for each revocation at `revoked/REGISTRY_ID/FOLDER/`, and reads them back.
//!
//! A copy of a registry writes under its own folder, so what is revoked there stays there.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path as Location;

use super::Blobs;
use super::blobs::promptly;
use crate::api::http::ApiError;
use crate::stores::registry::{Revocation, now};

const GLANCE: Duration = Duration::from_millis(250);
const LOOK_IN_OUTAGE: Duration = Duration::from_secs(1);
/// For a database that answers, but has lost changes or does not hear of them.
const LOOK: Duration = Duration::from_secs(10);
/// Names sort by their writers' clocks, which differ, and a file may be written late.
const OVERLAP_SECONDS: i64 = 300;

impl Blobs {
    /// Call it after a change that revokes. What fails is tried again in the background.
    pub(crate) async fn store_revocations(&self) {
        if self.try_to_store_revocations().await.is_err() {
            tracing::warn!("a revocation is in force, but has not reached the blob store yet");
        }
    }

    async fn try_to_store_revocations(&self) -> Result<(), ApiError> {
        let unstored = self.registry.unstored_revocations().await?;
        if unstored.is_empty() {
            return Ok(());
        }
        let folder = self.revocations_in(&self.own_folder().await?);
        for revocation in unstored {
            let place = Location::from(format!("{folder}/{revocation}"));
            promptly(self.store.put(&place, Vec::new().into())).await?;
            self.registry.note_revocation_stored(&revocation.id).await?;
        }
        Ok(())
    }

    /// Carries out those that the database lacks, from the second `since` on or else all.
    pub(super) async fn heed_revocations(&self, since: Option<i64>) -> Result<(), ApiError> {
        let own = self.own_folder().await?;
        if let Some(inheritance) = self.registry.inheritance().await? {
            let all = self.list(&self.revocations_in(""), None).await?;
            let mut inherited: Vec<_> = (all.into_iter())
                .filter_map(|(folder, it)| inheritance.covers(&folder).then_some(it))
                .collect();
            inherited.sort_by(|a, b| a.id.cmp(&b.id));
            self.registry.redo_revocations(&inherited).await?;
            self.registry.end_inheritance().await?;
        }
        let listed = self.learn_revocations(&own, since).await?;
        self.registry.redo_revocations(&listed).await
    }

    pub(super) async fn follow_revocations(&self) {
        let (mut era, mut epoch) = (self.registry.era(), None);
        let (mut heeded_until, mut looked_at) = (now(), Instant::now());
        loop {
            tokio::time::sleep(GLANCE).await;
            let since = Some(heeded_until - OVERLAP_SECONDS);
            if self.registry.is_down() {
                _ = self.learn_revocations(&self.folder(), since).await;
                tokio::time::sleep(LOOK_IN_OUTAGE - GLANCE).await;
                continue;
            }
            let (new_era, new_epoch) = (self.registry.era(), Some(self.registry.epoch()));
            let is_due = looked_at.elapsed() > LOOK;
            // The change may be another's, whose store is down or who, like a command, has none.
            if std::mem::replace(&mut epoch, new_epoch) != new_epoch || is_due {
                _ = self
                    .registry
                    .unless_down(self.try_to_store_revocations())
                    .await;
            }
            if new_era != era || is_due {
                let started = now();
                let heeding = self.heed_revocations(since.filter(|_| new_era == era));
                match self.registry.unless_down(heeding).await {
                    Ok(()) => (era, heeded_until) = (new_era, started),
                    Err(_) => tokio::time::sleep(LOOK_IN_OUTAGE).await,
                }
                looked_at = Instant::now();
            }
        }
    }

    async fn learn_revocations(
        &self,
        folder: &str,
        since: Option<i64>,
    ) -> Result<Vec<Revocation>, ApiError> {
        let listed = self.list(&self.revocations_in(folder), since).await?;
        let mut listed: Vec<_> = listed.into_iter().map(|(_, it)| it).collect();
        listed.sort_by(|a, b| a.id.cmp(&b.id));
        self.registry.learn_revocations(&listed);
        Ok(listed)
    }

    /// Each with the name of its folder.
    async fn list(
        &self,
        prefix: &Location,
        since: Option<i64>,
    ) -> Result<Vec<(String, Revocation)>, ApiError> {
        let mut files = match since.map(Revocation::first_at) {
            Some(first) => {
                let offset = format!("{prefix}/{first}").into();
                self.store.list_with_offset(Some(prefix), &offset)
            }
            None => self.store.list(Some(prefix)),
        };
        let mut listed = Vec::new();
        while let Some(file) = promptly(files.try_next()).await? {
            let mut parts = file.location.as_ref().rsplit('/');
            let revocation = parts.next().and_then(Revocation::parse);
            listed.extend(parts.next().map(String::from).zip(revocation));
        }
        Ok(listed)
    }

    fn revocations_in(&self, folder: &str) -> Location {
        format!("revoked/{}/{folder}", self.registry_id).into()
    }
}
