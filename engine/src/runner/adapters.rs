//! The loaded adapters' weights, in host memory and in a back end's own layout.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use loraloom_kernels::{AdapterWeights, Backend, KernelError};

use crate::adapter::{AdapterId, AdapterStore, for_shard};
use crate::model::Layout;

/// An adapter's part for each shard.
type Parts<B> = Vec<Arc<<B as Backend>::Adapter>>;

/// Loading threads add to it, and the engine thread reads it.
pub(crate) struct DeviceAdapters<B: Backend> {
    backends: Vec<Arc<B>>,
    layouts: Arc<[Layout]>,
    packed: Mutex<HashMap<AdapterId, Parts<B>>>,
}

impl<B: Backend> DeviceAdapters<B> {
    /// With a back end and a layout for each shard.
    pub(crate) fn new(backends: Vec<Arc<B>>, layouts: Arc<[Layout]>) -> Self {
        Self {
            backends,
            layouts,
            packed: Mutex::default(),
        }
    }

    pub(super) fn get(&self, id: AdapterId) -> Parts<B> {
        self.lock()[&id].clone()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<AdapterId, Parts<B>>> {
        self.packed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B: Backend> AdapterStore for DeviceAdapters<B> {
    fn insert(&self, id: AdapterId, weights: &AdapterWeights) -> Result<Vec<usize>, KernelError> {
        let (mut parts, mut bytes) = (Vec::new(), Vec::new());
        for (backend, layout) in self.backends.iter().zip(&*self.layouts) {
            let part = match self.backends.len() {
                1 => backend.load_adapter(weights)?,
                _ => backend.load_adapter(&for_shard(weights, layout))?,
            };
            bytes.push(backend.adapter_bytes(&part));
            parts.push(Arc::new(part));
        }
        self.lock().insert(id, parts);
        Ok(bytes)
    }

    fn remove(&self, id: AdapterId) {
        // Freeing the weights takes a while, so it comes after the lock's release.
        let adapter = self.lock().remove(&id);
        drop(adapter);
    }
}
