//! Merges stored versions into one adapter, which is cached like any other.

use std::collections::HashMap;
use std::sync::Arc;

use bytesize::ByteSize;
use loraloom_engine::{Adapter, MergeMember, MergeMethod};
use tokio::sync::OwnedSemaphorePermit;

use super::{AdapterFiles, AdapterLoader, LoadError};
use crate::services::bases::Base;
use crate::services::memory::return_freed_memory;
use crate::services::quota::{Quota, acquire};
use crate::stores::digest;
use crate::stores::storage::{Blobs, Scratch};

/// A merge of no more than this never waits for another tenant's.
const SMALL_MERGE_BYTES: u64 = 64 << 20;

pub(crate) struct MergePart {
    /// For messages.
    pub(crate) name: String,
    pub(crate) files: Arc<AdapterFiles>,
    pub(crate) weight: f32,
}

pub(crate) struct Merge {
    /// At least one, and all for the same base model.
    pub(super) parts: Vec<MergePart>,
    method: MergeMethod,
    pub(super) key: String,
}

impl Merge {
    pub(crate) fn new(parts: Vec<MergePart>, method: MergeMethod) -> Self {
        // The names are part of the key, as requests that join one load share its error.
        let keyed = (parts.iter()).map(|part| (&part.name, &part.files.key, part.weight));
        let key = digest::of_bytes(format!("{method:?} {:?}", Vec::from_iter(keyed)));
        Self { parts, method, key }
    }

    fn base(&self) -> &Base {
        &self.parts[0].files.base
    }
}

impl AdapterLoader {
    pub(super) async fn merge(
        &self,
        quota: &Quota,
        merge: &Merge,
        tenants_permit: OwnedSemaphorePermit,
    ) -> Result<Adapter, LoadError> {
        let (folders, bytes) = self.fetch_parts(quota, merge).await?;
        let large_permit = match bytes > SMALL_MERGE_BYTES {
            true => Some(acquire(&self.large_merges, 1).await),
            false => None,
        };
        let member = |part: &MergePart| {
            let folder = folders[&*part.files.key].1.path().to_owned();
            (part.name.clone(), folder, part.weight)
        };
        let members: Vec<_> = merge.parts.iter().map(member).collect();
        let (engine, threads) = (merge.base().engine.clone(), self.threads.clone());
        let (method, max_bytes) = (merge.method, self.cache.capacity as usize);
        let build = move || {
            let _held = tenants_permit;
            let members = members.iter().map(|(name, folder, weight)| MergeMember {
                name,
                folder,
                weight: *weight,
            });
            let merge = || engine.merge_adapters(&Vec::from_iter(members), method, max_bytes);
            if large_permit.is_none() {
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
            Ok::<_, LoadError>(())
        };
        let (intact, adapter) = tokio::join!(check, self.build(build));
        intact?;
        adapter
    }

    /// Each part's files by their key, with their digests unchecked, and the size of all the parts.
    async fn fetch_parts<'a>(
        &self,
        quota: &Quota,
        merge: &'a Merge,
    ) -> Result<(HashMap<&'a str, (&'a AdapterFiles, Scratch)>, u64), LoadError> {
        let (mut folders, mut bytes) = (HashMap::new(), 0);
        let limit = merge.base().engine.max_merge_input_bytes() as u64;
        for MergePart { files, .. } in &merge.parts {
            if !folders.contains_key(&*files.key) {
                let folder = self.data_dir.scratch()?;
                (self.blobs)
                    .read_unchecked(quota.registry(), &files.manifest, folder.path())
                    .await?;
                folders.insert(&*files.key, (&**files, folder));
            }
            for name in files.manifest.0.keys() {
                let file = folders[&*files.key].1.path().join(name);
                bytes += tokio::fs::metadata(file).await?.len();
            }
            if bytes > limit {
                let limit = ByteSize(limit);
                return Err(LoadError::MergeTooLarge { limit });
            }
        }
        Ok((folders, bytes))
    }
}
