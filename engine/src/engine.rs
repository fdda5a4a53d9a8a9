//! The handle through which other threads use a loaded model.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use crate::adapter::{AdapterLoader, BaseModel, untrained_tokens};
use crate::devices::with_shards;
use crate::model::{Checkpoint, ModelConfig};
use crate::sizing;
use crate::startup::{self, Parts};
use crate::worker::{Queue, QueueSlot};
use crate::{
    Adapter, AdapterError, EngineFailure, EngineOptions, LoadError, MergeMember, MergeMethod,
    ModelInfo, Request, StartError, Stats, SubmitError, TenantStats, TokenStream,
};

/// A base model on a device, with the thread that runs it. Clones share both.
#[derive(Clone)]
pub struct Engine {
    info: Arc<ModelInfo>,
    pub(crate) adapters: Arc<AdapterLoader>,
    queue: Queue,
    thread: Arc<JoinHandle<()>>,
}

impl Engine {
    /// Blocks until the model in `folder` can generate.
    pub fn load(folder: &Path, options: &EngineOptions) -> Result<Self, StartError> {
        Self::start(open(folder, options)?, options)
    }

    /// What the weights in `folder` take on all shards together. This reads only their headers.
    pub fn weight_bytes(folder: &Path, options: &EngineOptions) -> Result<usize, StartError> {
        sizing::weight_bytes(open(folder, options)?.weights(), options)
    }

    /// Reads config.json alone, to refuse an unsupported model before its weights are fetched.
    pub fn check_config(folder: &Path) -> Result<(), LoadError> {
        ModelConfig::read(folder).map(drop)
    }

    pub(crate) fn start(base: BaseModel, options: &EngineOptions) -> Result<Self, StartError> {
        sizing::check_shard_count(&base.config, options)?;
        let parts = with_shards!(options, options.tensor_parallel_size, |backends| {
            startup::load(backends, base, options)
        });
        Self::spawn(parts?)
    }

    pub(crate) fn spawn(parts: Parts) -> Result<Self, StartError> {
        let thread = std::thread::Builder::new().name("engine".into());
        let thread = thread.spawn(|| parts.worker.run());
        Ok(Self {
            info: Arc::new(parts.info),
            adapters: Arc::new(parts.adapters),
            queue: parts.queue,
            thread: Arc::new(thread.map_err(StartError::Thread)?),
        })
    }

    /// If this is the last clone, waits until its requests have ended and the device is released. A
    /// process that exits meanwhile would race the GPU driver's own clean-up.
    pub fn shut_down(self) {
        drop((self.queue, self.adapters));
        // The thread reports its own failures.
        let _ = Arc::into_inner(self.thread).map(JoinHandle::join);
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Waits for a failure that the engine cannot get past, and gives its cause.
    pub async fn failure(&self) -> EngineFailure {
        self.queue.status.stopped().await.clone()
    }

    /// False for good after a [`Self::failure`].
    pub fn is_healthy(&self) -> bool {
        !self.queue.status.has_stopped()
    }

    pub fn stats(&self) -> Stats {
        self.queue.status.stats()
    }

    /// By [`Share::tenant`](crate::Share::tenant). An idle tenant may be left out.
    pub fn tenant_stats(&self) -> Vec<(u64, TenantStats)> {
        self.queue.status.tenant_stats()
    }

    /// Reads and checks the adapter in `folder`, which may be deleted afterwards. It blocks, but
    /// never holds up running requests.
    pub fn load_adapter(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        self.adapters.load(folder, false)
    }

    /// As [`Self::load_adapter`], with the limits that an adapter must meet to be stored.
    pub fn load_new_adapter(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        self.adapters.load(folder, true)
    }

    /// Makes one adapter of several, as [`Self::load_adapter`] makes one of a folder. Meanwhile the
    /// members may take `max_bytes` of memory together.
    pub fn merge_adapters(
        &self,
        members: &[MergeMember],
        method: MergeMethod,
        max_bytes: usize,
    ) -> Result<Adapter, AdapterError> {
        self.adapters.merge(members, method, max_bytes)
    }

    /// The most that the files of a merge's members should hold together, which bounds its time.
    pub fn max_merge_input_bytes(&self) -> usize {
        2 * self.adapters.base.max_merged_bytes()
    }

    /// The most choices that run and wait at once.
    pub fn max_requests(&self) -> usize {
        self.queue.capacity
    }

    /// Those of `ids` whose embedding, as `adapter` leaves it, looks never trained: it is missing,
    /// nearly zero, or nearly the table's mean. It blocks, to read a few of the base model's rows.
    pub fn untrained_tokens(
        &self,
        adapter: Option<&Adapter>,
        ids: &[u32],
    ) -> Result<Vec<u32>, LoadError> {
        untrained_tokens(&self.adapters.base, adapter, ids)
    }

    /// Holds a slot in the queue for a request that is still being prepared. Drop it just before
    /// submitting the request, which takes its own.
    pub fn reserve_slot(&self, tenant: u64) -> Result<QueueSlot, SubmitError> {
        self.queue.reserve_slot(tenant)
    }

    /// As [`Self::submit_choices`], for one choice.
    pub fn submit(&self, request: Request) -> Result<TokenStream, SubmitError> {
        Ok(self.submit_choices(request, 1)?.remove(0))
    }

    /// Queues `count` choices of `request`, or none, without blocking. Its prompt is read once for
    /// all of them. Each choice's seed is the request's plus the choice's index.
    ///
    /// # Panics
    /// If its adapter was loaded by another engine.
    pub fn submit_choices(
        &self,
        request: Request,
        count: usize,
    ) -> Result<Vec<TokenStream>, SubmitError> {
        assert!((request.adapter.iter()).all(|adapter| adapter.is_in(&self.adapters.store)));
        self.queue.submit(request, count)
    }
}

pub(crate) fn open(folder: &Path, options: &EngineOptions) -> Result<BaseModel, StartError> {
    let mut config = ModelConfig::read(folder)?;
    // The tensors have the last word on whether the model is quantised.
    let checkpoint = Checkpoint::open(folder, &mut config)?;
    let quantize = sizing::rounding(&config, options)?;
    Ok(BaseModel::new(config, Box::new(checkpoint), quantize))
}
