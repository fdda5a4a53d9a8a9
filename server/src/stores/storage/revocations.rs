//! Keeps a file for each revocation at `revoked/REGISTRY_ID/FOLDER/`, and reads them back.
//!
//! A copy of a registry writes under its own folder, so what is revoked there stays there.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path as Location;

use super::backend::with_timeout;
use super::{Blobs, Result};
use crate::stores::registry::{Registry, Revocation, now};

/// How often to ask this process's `Registry` for changes, which costs no query.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const LIST_INTERVAL_IN_OUTAGE: Duration = Duration::from_secs(1);
/// How often the store is listed while the database is up, since that may have lost changes.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// How far a listing reaches back before the last one. Names sort by their writers' clocks, which
/// differ, and a file may be written late.
const OVERLAP_SECONDS: i64 = 300;

impl Blobs {
    /// Call it after a change that revokes. What fails is tried again in the background.
    pub(crate) async fn store_revocations(&self, registry: &Registry) {
        if self.try_to_store_revocations(registry).await.is_err() {
            tracing::warn!("a revocation is in force, but has not reached the blob store yet");
        }
    }

    async fn try_to_store_revocations(&self, registry: &Registry) -> Result<()> {
        let unstored = registry.unstored_revocations().await?;
        if unstored.is_empty() {
            return Ok(());
        }
        let folder = self.revocations_in(&self.own_folder(registry).await?);
        for revocation in unstored {
            let place = Location::from(format!("{folder}/{revocation}"));
            with_timeout(self.backend.store.put(&place, Vec::new().into())).await?;
            registry.note_revocation_stored(&revocation.id).await?;
        }
        Ok(())
    }

    /// Applies the stored revocations that the database lacks: those from the second `since` on, or
    /// all.
    pub(super) async fn replay_revocations(&self, since: Option<i64>) -> Result<()> {
        let own = self.own_folder(&self.registry).await?;
        if let Some(folders) = self.registry.inherited_revocations().await? {
            let all = self.list(&self.revocations_in(""), None).await?;
            let mut inherited: Vec<_> = (all.into_iter())
                .filter_map(|(folder, it)| folders.covers(&folder).then_some(it))
                .collect();
            inherited.sort_by(|a, b| a.id.cmp(&b.id));
            self.registry.replay_revocations(&inherited).await?;
            self.registry.clear_inherited_revocations().await?;
        }
        let listed = self.read_revocations(&own, since).await?;
        Ok(self.registry.replay_revocations(&listed).await?)
    }

    pub(super) async fn sync_revocations(&self) {
        let (mut resets, mut changes) = (self.registry.cache_resets(), None);
        let (mut replayed_until, mut listed_at) = (now(), Instant::now());
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let since = Some(replayed_until - OVERLAP_SECONDS);
            if self.registry.is_down() {
                _ = self.read_revocations(&self.folder(), since).await;
                tokio::time::sleep(LIST_INTERVAL_IN_OUTAGE - POLL_INTERVAL).await;
                continue;
            }
            let new_resets = self.registry.cache_resets();
            let new_changes = Some(self.registry.change_count());
            let is_due = listed_at.elapsed() > LIST_INTERVAL;
            // The change may have come from a replica that cannot reach the store, or from a
            // command, which has none.
            if std::mem::replace(&mut changes, new_changes) != new_changes || is_due {
                let storing = self.try_to_store_revocations(&self.registry);
                _ = self.registry.unless_down(storing).await;
            }
            if new_resets != resets || is_due {
                let started = now();
                let replaying = self.replay_revocations(since.filter(|_| new_resets == resets));
                match self.registry.unless_down(replaying).await {
                    Ok(()) => (resets, replayed_until) = (new_resets, started),
                    Err(_) => tokio::time::sleep(LIST_INTERVAL_IN_OUTAGE).await,
                }
                listed_at = Instant::now();
            }
        }
    }

    async fn read_revocations(&self, folder: &str, since: Option<i64>) -> Result<Vec<Revocation>> {
        let listed = self.list(&self.revocations_in(folder), since).await?;
        let mut listed: Vec<_> = listed.into_iter().map(|(_, it)| it).collect();
        listed.sort_by(|a, b| a.id.cmp(&b.id));
        self.registry.cache_revocations(&listed);
        Ok(listed)
    }

    /// The revocations under `prefix`, each with the name of its folder.
    async fn list(
        &self,
        prefix: &Location,
        since: Option<i64>,
    ) -> Result<Vec<(String, Revocation)>> {
        let mut files = match since.map(Revocation::first_at) {
            Some(first) => {
                let offset = format!("{prefix}/{first}").into();
                self.backend.store.list_with_offset(Some(prefix), &offset)
            }
            None => self.backend.store.list(Some(prefix)),
        };
        let mut listed = Vec::new();
        while let Some(file) = with_timeout(files.try_next()).await? {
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
