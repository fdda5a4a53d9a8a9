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
mod fields;
mod gaps;
mod handle;
mod linear;
mod lora;
mod merge;
mod names;
mod pattern_cost;
mod patterns;
mod report;
mod state_dict;
mod trainers;
mod untrained;
mod vocabulary;

use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use loraloom_kernels::AdapterWeights;

pub(crate) use base::BaseModel;
pub use error::AdapterError;
use error::Result;
pub use handle::Adapter;
pub(crate) use handle::{AdapterId, AdapterInfo, AdapterStore};
pub use merge::{Elementwise, MergeMember, MergeMethod, Pruning, SignElection};

use crate::model::LoadError;

/// Loads adapters for one engine, whatever its back end.
pub(crate) struct AdapterLoader {
    pub(crate) base: BaseModel,
    store: Arc<dyn AdapterStore>,
    /// The device's memory for adapters, where it has its own.
    device_bytes: Option<usize>,
}

impl AdapterLoader {
    pub(crate) fn new(
        base: BaseModel,
        store: Arc<dyn AdapterStore>,
        device_bytes: Option<usize>,
    ) -> Self {
        Self {
            base,
            store,
            device_bytes,
        }
    }

    pub(crate) fn load(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        let (weights, facts) = bind::read(folder, &self.base)?;
        self.register(&weights, facts)
    }

    pub(crate) fn load_new(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        bind::AdapterFiles::new(folder, &self.base)?.check_pattern_cost()?;
        self.load(folder)
    }

    pub(crate) fn merge(
        &self,
        members: &[MergeMember],
        method: MergeMethod,
        max_bytes: usize,
    ) -> Result<Adapter, AdapterError> {
        let (weights, facts) = merge::merge(members, method, max_bytes, &self.base)?;
        self.register(&weights, facts)
    }

    /// Hands `weights` to the runner's store.
    pub(crate) fn register(&self, weights: &AdapterWeights, info: AdapterInfo) -> Result<Adapter> {
        let adapter = Adapter::new(&self.store, weights, info)?;
        match self.device_bytes {
            Some(limit) if adapter.stored_bytes() > limit => Err(AdapterError::OverDeviceMemory {
                needed: ByteSize(adapter.stored_bytes() as u64),
                limit: ByteSize(limit as u64),
            }),
            _ => Ok(adapter),
        }
    }

    pub(crate) fn untrained_tokens(
        &self,
        adapter: Option<&Adapter>,
        ids: &[u32],
    ) -> Result<Vec<u32>, LoadError> {
        untrained::tokens(&self.base, adapter.map(Adapter::info), ids)
    }

    pub(crate) fn has_loaded(&self, adapter: &Adapter) -> bool {
        adapter.is_in(&self.store)
    }
}
