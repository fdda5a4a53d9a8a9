//! Adapters: from a PEFT folder to weights that a back end can run.
//!
//! Each tensor is applied and each config field is understood, or else the adapter is refused with
//! that tensor's or field's name.

mod base;
mod base_modules;
mod bind;
mod config;
mod embedding;
mod error;
mod experts;
mod fields;
mod gaps;
mod handle;
mod latent;
mod linear;
mod listed;
mod lora;
mod matrices;
mod merge;
mod names;
mod packed_copies;
mod pattern_cost;
mod patterns;
mod pieces;
mod replaced;
mod report;
mod sharded;
mod state_dict;
mod tensor_file;
mod trainers;
mod untrained;
mod update;
mod vocabulary;

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use loraloom_kernels::AdapterWeights;

pub(crate) use base::BaseModel;
use bind::Source;
pub use error::AdapterError;
use error::Result;
pub use handle::Adapter;
pub(crate) use handle::{AdapterId, AdapterInfo, AdapterStore};
pub use merge::{Elementwise, MergeMember, MergeMethod, Pruning, SignElection};
pub(crate) use sharded::for_shard;
pub use tensor_file::ADAPTER_WEIGHT_FILES;
pub(crate) use untrained::untrained_tokens;

/// Loads adapters for one engine, whatever its back end.
pub(crate) struct AdapterLoader {
    pub(crate) base: BaseModel,
    pub(crate) store: Arc<dyn AdapterStore>,
    /// Each device's memory for adapters, where it has its own.
    pub(crate) device_bytes: Option<usize>,
}

impl AdapterLoader {
    /// An adapter that `is_new` must also meet the limits for being stored.
    pub(crate) fn load(&self, folder: &Path, is_new: bool) -> Result<Adapter> {
        let (weights, info) = bind::read(&Source::open(folder, &self.base, is_new)?)?;
        self.register(&weights, info)
    }

    pub(crate) fn merge(
        &self,
        members: &[MergeMember],
        method: MergeMethod,
        max_bytes: usize,
    ) -> Result<Adapter> {
        let (weights, info) = merge::merge(members, method, max_bytes, &self.base)?;
        self.register(&weights, info)
    }

    /// Hands `weights` to the runner's store.
    pub(crate) fn register(&self, weights: &AdapterWeights, info: AdapterInfo) -> Result<Adapter> {
        let adapter = Adapter::new(&self.store, weights, info)?;
        match self.device_bytes {
            Some(limit) if adapter.largest_part() > limit => Err(AdapterError::OverDeviceMemory {
                needed: ByteSize(adapter.largest_part() as u64),
                limit: ByteSize(limit as u64),
            }),
            _ => Ok(adapter),
        }
    }
}
