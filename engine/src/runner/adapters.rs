//! The loaded adapters' weights, in host memory and in a back end's own layout.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use loraloom_kernels::{AdapterWeights, Backend, KernelError};

use crate::adapter::{AdapterId, AdapterStore};

/// Loading threads add to it, and the engine thread reads it.
pub(crate) struct DeviceAdapters<B: Backend> {
    backend: Arc<B>,
    packed: Mutex<HashMap<AdapterId, Arc<B::Adapter>>>,
}

impl<B: Backend> DeviceAdapters<B> {
    pub(super) fn new(backend: Arc<B>) -> Self {
        let packed = Mutex::default();
        Self { backend, packed }
    }

    pub(super) fn get(&self, id: AdapterId) -> Arc<B::Adapter> {
        Arc::clone(&self.lock()[&id])
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<AdapterId, Arc<B::Adapter>>> {
        self.packed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B: Backend> AdapterStore for DeviceAdapters<B> {
    fn insert(&self, id: AdapterId, weights: &AdapterWeights) -> Result<usize, KernelError> {
        let adapter = Arc::new(self.backend.load_adapter(weights)?);
        let bytes = self.backend.adapter_bytes(&adapter);
        self.lock().insert(id, adapter);
        Ok(bytes)
    }

    fn remove(&self, id: AdapterId) {
        // Freeing the weights takes a while, so it comes after the lock's release.
        let adapter = self.lock().remove(&id);
        drop(adapter);
    }
}
