//! The runner for a model on one device.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use loraloom_kernels::{Backend, Batch, KernelError, Sampled};

use super::{DeviceAdapters, ModelRunner, Readiness, Step};
use crate::adapter::AdapterId;
use crate::model::Decoder;

pub(crate) struct DeviceRunner<B: Backend> {
    backend: Arc<B>,
    decoder: Decoder<B>,
    pool: B::KvPool,
    pub(crate) adapters: Arc<DeviceAdapters<B>>,
    /// The adapters in use, which the device must not evict.
    leases: HashMap<AdapterId, B::Lease>,
    /// The running step's batch, with leases in place of ids.
    batch: Batch<B::Lease>,
}

impl<B: Backend> DeviceRunner<B> {
    pub(crate) fn new(backend: Arc<B>, decoder: Decoder<B>, pool: B::KvPool) -> Self {
        Self {
            adapters: Arc::new(DeviceAdapters::new(Arc::clone(&backend))),
            backend,
            decoder,
            pool,
            leases: HashMap::new(),
            batch: Batch::default(),
        }
    }

    /// Frees the KV pool.
    pub(crate) fn into_decoder(self) -> Decoder<B> {
        self.decoder
    }
}

impl<B: Backend> ModelRunner for DeviceRunner<B> {
    fn prepare_adapter(&mut self, id: AdapterId) -> Result<Readiness, KernelError> {
        let lease = match self.leases.entry(id) {
            Entry::Occupied(lease) => lease,
            Entry::Vacant(vacant) => match self.backend.lease(&self.adapters.get(id))? {
                Some(lease) => vacant.insert_entry(lease),
                None => return Ok(Readiness::NoRoom),
            },
        };
        match self.backend.is_ready(lease.get()) {
            Ok(true) => Ok(Readiness::Ready),
            Ok(false) => Ok(Readiness::Loading),
            Err(cause) => {
                // The next request starts another copy.
                lease.remove();
                Err(cause)
            }
        }
    }

    fn retain_adapters(&mut self, in_use: &[AdapterId]) {
        self.leases.retain(|id, _| in_use.binary_search(id).is_ok());
    }

    fn execute(&mut self, step: &Step) -> Result<Vec<Sampled>, KernelError> {
        for copy in &step.page_copies {
            self.backend.copy_page(&mut self.pool, copy.from, copy.to)?;
        }
        (self.batch).copy_from(&step.batch, |id| self.leases[id].clone());
        let sampled = self.decoder.run(&self.batch, &mut self.pool, &step.samples);
        // Its clones of the leases would keep their adapters on the device.
        self.batch.clear();
        sampled
    }
}
