//! Merges stored versions, and keeps the result among the loaded adapters.

use std::collections::HashMap;

use bytesize::ByteSize;
use loraloom_engine::{Adapter, MergeMember, MergeMethod};

use super::Files;
use crate::api::app::State;
use crate::api::http::ApiError;
use crate::services::bases::Base;
use crate::services::memory::return_freed_memory;
use crate::services::metering::merge_turn;
use crate::stores::digest;
use crate::stores::storage::{Blobs, Scratch};

/// A merge of no more than this never waits for another tenant's.
const SMALL_MERGE_BYTES: u64 = 64 << 20;

pub(crate) struct MergePart<'a> {
    /// For messages.
    pub(crate) name: String,
    pub(crate) files: &'a Files,
    pub(crate) weight: f32,
}

impl State {
    /// Like an adapter, a merge is kept under its content, so it is never stale.
    pub(crate) async fn merged(
        &self,
        base: &Base,
        parts: &[MergePart<'_>],
        method: MergeMethod,
    ) -> Result<Adapter, ApiError> {
        // The names are part of it, as requests that join one load share its refusal.
        let recipe = parts
            .iter()
            .map(|part| (&part.name, part.files.key(), part.weight));
        let key = digest::of_bytes(format!("{method:?} {:?}", Vec::from_iter(recipe)));
        let (cache, users) = (&self.loaded.weights, &self.loaded.users);
        let notes = (parts.iter()).map(|part| users.note_merge_at_end(&part.files.owner, &key));
        let _noted = Vec::from_iter(notes);
        if let Some(adapter) = cache.get(&key).await {
            return Ok(adapter);
        }
        let turn = merge_turn().await;
        let merge = async {
            let started = std::time::Instant::now();
            let (folders, bytes) = self.fetch_members(base, parts).await?;
            let permit = match bytes > SMALL_MERGE_BYTES {
                true => Some(self.loaded.large_merges.clone().acquire_owned().await),
                false => None,
            };
            let member = |part: &MergePart| {
                let folder = folders[part.files.key()].1.path().to_owned();
                (part.name.clone(), folder, part.weight)
            };
            let members: Vec<_> = parts.iter().map(member).collect();
            let (engine, threads) = (base.engine.clone(), self.loaded.threads.clone());
            let max_bytes = cache.capacity as usize;
            let merge = move || {
                let _turn = turn;
                let members = members.iter().map(|(name, folder, weight)| MergeMember {
                    name,
                    folder,
                    weight: *weight,
                });
                let merge = || engine.merge_adapters(&Vec::from_iter(members), method, max_bytes);
                if permit.is_none() {
                    return merge();
                }
                let merged = threads.install(merge);
                return_freed_memory();
                merged
            };
            let check = async {
                for (files, folder) in folders.values() {
                    Blobs::check(&files.manifest, folder.path()).await?;
                }
                Ok::<_, ApiError>(())
            };
            let (intact, adapter) = tokio::join!(check, self.make_weights(merge));
            intact?;
            adapter.inspect(|_| self.metering.adapter_loaded(started.elapsed()))
        };
        cache.get_or_load(&key, merge).await
    }

    /// Each member's files by their key, yet to be checked, and the size of all members together.
    async fn fetch_members<'a>(
        &self,
        base: &Base,
        parts: &[MergePart<'a>],
    ) -> Result<(HashMap<&'a str, (&'a Files, Scratch)>, u64), ApiError> {
        let (mut folders, mut bytes) = (HashMap::new(), 0);
        let limit = base.engine.max_merge_input_bytes() as u64;
        for &MergePart { files, .. } in parts {
            if !folders.contains_key(files.key()) {
                let folder = self.data_dir.scratch()?;
                (self.blobs.read_unchecked(&files.manifest, folder.path())).await?;
                folders.insert(files.key(), (files, folder));
            }
            for name in files.manifest.0.keys() {
                let file = folders[files.key()].1.path().join(name);
                bytes += tokio::fs::metadata(file).await?.len();
            }
            if bytes > limit {
                return Err(ApiError::unprocessable(format!(
                    "together the adapters' files are over the limit of {} for a merge; merge \
                     fewer, or merge them with peft and upload the result",
                    ByteSize(limit)
                )));
            }
        }
        Ok((folders, bytes))
    }
}
