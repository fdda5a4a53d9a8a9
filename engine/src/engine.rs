//! The handle through which other threads use a loaded model.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use loraloom_kernels::{Backend, KernelError, PAGE_TOKENS, StepLimits, WeightFormat};

use crate::adapter::{AdapterLoader, BaseModel};
use crate::model::{Decoder, ModelConfig, Shard};
use crate::scheduler::Scheduler;
use crate::sizing::{self, Pools};
use crate::worker::{Job, QueueSlot, Status, Worker};
use crate::{
    Adapter, AdapterError, EngineOptions, LoadError, MergeMember, MergeMethod, Request, Stats,
    SubmitError, TenantStats, TokenStream, devices,
};

/// A base model on a device, with the thread that runs it. Clones share both.
#[derive(Clone)]
pub struct Engine {
    info: Arc<ModelInfo>,
    pub(crate) adapters: Arc<AdapterLoader>,
    jobs: Sender<Job>,
    thread: Arc<JoinHandle<()>>,
    status: Arc<Status>,
    max_requests: usize,
}

#[derive(Debug, Clone)]
pub struct ModelInfo {
    pub architecture: String,
    /// For the start-up line.
    pub device: String,
    pub vocab_size: usize,
    pub max_model_len: usize,
    pub kv_tokens: usize,
    /// The KV cache that one token takes.
    pub kv_token_bytes: usize,
}

impl Engine {
    /// Blocks until the model in `folder` can generate.
    pub fn load(folder: &Path, options: &EngineOptions) -> Result<Self, LoadError> {
        devices::start(BaseModel::open(folder, options.quantize)?, options)
    }

    /// What the weights in `folder` take once they are loaded. This reads only their headers.
    pub fn weight_bytes(folder: &Path, options: &EngineOptions) -> Result<usize, LoadError> {
        let base = BaseModel::open(folder, options.quantize)?;
        Ok(base.layout.weight_bytes(Shard::WHOLE))
    }

    /// Reads config.json alone, to refuse an unsupported model before its weights are fetched.
    pub fn check_config(folder: &Path) -> Result<(), LoadError> {
        ModelConfig::read(folder).map(drop)
    }

    pub(crate) fn start<B: Backend>(
        backend: Arc<B>,
        base: BaseModel,
        decoder: Decoder<B>,
        limits: StepLimits,
        pools: Pools,
        options: &EngineOptions,
    ) -> Result<Self, LoadError> {
        let model = &base.config;
        let shape = model.kv_shape();
        sizing::warn_of_short_context(model, limits.context, pools.kv_bytes, options);
        // No more than every running sequence could fill.
        let pages = (pools.kv_bytes / shape.page_bytes())
            .min(limits.sequences * (limits.context.div_ceil(PAGE_TOKENS) + 1));
        let cache_pages = match options.prefix_caching {
            true => pools.cache_bytes.div_ceil(shape.page_bytes()),
            false => 0,
        };
        let pool = backend.new_kv_pool(shape, pages)?;
        let mut device = backend.describe();
        for format in base.layout.formats() {
            if format != WeightFormat::Float {
                device += &format!(", {format} weights");
            }
        }
        let info = ModelInfo {
            architecture: model.architecture.class.into(),
            device,
            vocab_size: model.vocab_size,
            max_model_len: limits.context,
            kv_tokens: pages * PAGE_TOKENS,
            kv_token_bytes: shape.page_bytes() / PAGE_TOKENS,
        };
        let mut scheduler = Scheduler::new(limits, pages, cache_pages);
        if options.max_num_batched_tokens.is_none() {
            scheduler.limit_prompt_rows((limits.rows - limits.sequences).max(PAGE_TOKENS));
        }
        if let Some(tokens) = model.original_context() {
            scheduler.switch_rope_after(tokens);
        }
        let status = Arc::new(Status::default());
        let worker = Worker::new(
            Arc::clone(&backend),
            decoder,
            pool,
            scheduler,
            options.speculate.then_some(devices::free_rows(&*backend)?),
            Arc::clone(&status),
        );
        let (jobs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("engine".into());
        let thread = thread.spawn(move || worker.run(&queue)).map_err(|cause| {
            KernelError::Unsupported(format!("cannot start the engine's thread: {cause}"))
        })?;
        Ok(Self {
            info: Arc::new(info),
            adapters: Arc::new(AdapterLoader::new(base, backend, pools.adapter_bytes)),
            jobs,
            thread: Arc::new(thread),
            status,
            max_requests: options.max_num_seqs.saturating_add(options.max_queued),
        })
    }

    /// If this is the last clone, waits until its requests have ended and the device is released. A
    /// process that exits meanwhile would race the GPU driver's own clean-up.
    pub(crate) fn shut_down(self) {
        drop((self.jobs, self.adapters));
        // The thread reports its own failures.
        let _ = Arc::into_inner(self.thread).map(JoinHandle::join);
    }

    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// Waits for a failure that the engine cannot get past, and gives its cause.
    pub async fn failure(&self) -> String {
        self.status.stopped().await.into()
    }

    /// False for good after a [`Self::failure`].
    pub fn is_healthy(&self) -> bool {
        !self.status.has_stopped()
    }

    pub fn stats(&self) -> Stats {
        self.status.stats()
    }

    /// By [`Share::tenant`](crate::Share::tenant). An idle tenant may be left out.
    pub fn tenant_stats(&self) -> Vec<(u64, TenantStats)> {
        self.status.tenant_stats()
    }

    /// Reads and checks the adapter in `folder`, which may be deleted afterwards. It blocks, but
    /// never holds up running requests.
    pub fn load_adapter(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        self.adapters.load(folder)
    }

    /// As [`Self::load_adapter`], with the limits that an adapter must meet to be stored.
    pub fn load_new_adapter(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        self.adapters.load_new(folder)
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

    /// The most requests that run and wait at once.
    pub fn max_requests(&self) -> usize {
        self.max_requests
    }

    /// Those of `ids` whose embedding, as `adapter` leaves it, looks never trained: it is missing,
    /// nearly zero, or nearly the table's mean. It blocks, to read a few of the base model's rows.
    pub fn untrained_tokens(
        &self,
        adapter: Option<&Adapter>,
        ids: &[u32],
    ) -> Result<Vec<u32>, LoadError> {
        self.adapters.untrained_tokens(adapter, ids)
    }

    /// Holds a slot in the queue for a request that is still being prepared. Drop it just before
    /// [`Self::submit`], which takes its own.
    pub fn reserve_slot(&self, tenant: u64) -> Result<QueueSlot, SubmitError> {
        if !self.is_healthy() {
            return Err(SubmitError::Stopped);
        }
        let limit = self.max_requests;
        (self.status.take_place(tenant, limit)).ok_or(SubmitError::QueueFull { limit })
    }

    /// Queues `request`, without blocking.
    ///
    /// # Panics
    /// If its adapter was loaded by another engine.
    pub fn submit(&self, request: Request) -> Result<TokenStream, SubmitError> {
        assert!(
            request
                .adapter
                .as_ref()
                .is_none_or(|adapter| self.adapters.made(adapter))
        );
        let vocab_size = request
            .adapter
            .as_ref()
            .map_or(self.info.vocab_size, Adapter::vocab_size);
        request.validate(vocab_size, self.info.max_model_len)?;
        let place = self.reserve_slot(request.share.tenant)?;
        let (job, stream) = Job::new(request, vocab_size, self.info.max_model_len, place);
        self.jobs.send(job).map_err(|_| SubmitError::Stopped)?;
        Ok(stream)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;
    use crate::{Device, TokenEvent};

    #[test]
    fn a_panic_on_the_engine_thread_fails_its_requests_and_is_announced() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/tiny/llama");
        let options = EngineOptions {
            device: Device::Cpu,
            threads: Some(2),
            ..EngineOptions::default()
        };
        let engine = Engine::load(&folder, &options).unwrap();
        let has_failed = || {
            pin!(engine.failure())
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
        };
        assert!(!has_failed());

        // `submit` would refuse this token, which lies far outside the embedding.
        let request = |token| Request {
            prompt: vec![token],
            max_tokens: 1,
            ..Request::default()
        };
        let place = engine.status.take_place(0, 1).unwrap();
        let (job, mut stream) = Job::new(request(1 << 30), 10, 10, place);
        assert!(engine.jobs.send(job).is_ok());
        assert!(matches!(
            stream.blocking_next(),
            Some(TokenEvent::Failed(_))
        ));
        assert!(has_failed());
        assert!(matches!(
            engine.submit(request(1)),
            Err(SubmitError::Stopped)
        ));
    }
}
