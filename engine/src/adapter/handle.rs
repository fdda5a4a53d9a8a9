//! The handle to a loaded adapter. Its weights lie in the runner's store, which knows them by id.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use loraloom_kernels::{AdapterWeights, Batch, KernelError};

use super::embedding::Embedding;

/// Different for each adapter that the process loads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AdapterId(pub(crate) u64);

/// Keeps adapters' weights in host memory, in the form that a runner uses. Any thread may call it.
pub(crate) trait AdapterStore: Send + Sync {
    /// Returns the bytes that each shard's part of the weights takes. It blocks, so the engine thread
    /// never calls it.
    fn insert(&self, id: AdapterId, weights: &AdapterWeights) -> Result<Vec<usize>, KernelError>;

    fn remove(&self, id: AdapterId);
}

/// The parts of a loaded adapter that stay on the host: its description, and its embedding.
#[derive(Default)]
pub(crate) struct AdapterInfo {
    pub(crate) rank: usize,
    pub(crate) vocab_size: usize,
    pub(crate) warnings: Vec<String>,
    pub(crate) changes: Vec<String>,
    pub(crate) embedding: Option<Embedding>,
}

/// An adapter in host memory, for the engine that loaded it. Its weights are freed with its last
/// clone.
#[derive(Clone)]
pub struct Adapter(Arc<Loaded>);

struct Loaded {
    id: AdapterId,
    /// Weak, so that an adapter does not keep its engine's device open.
    store: Weak<dyn AdapterStore>,
    /// By shard.
    stored_bytes: Vec<usize>,
    info: AdapterInfo,
    digest: OnceLock<Vec<u8>>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(store) = self.store.upgrade() {
            store.remove(self.id);
        }
    }
}

impl Adapter {
    pub(crate) fn new(
        store: &Arc<dyn AdapterStore>,
        weights: &AdapterWeights,
        info: AdapterInfo,
    ) -> Result<Self, KernelError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = AdapterId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let stored_bytes = store.insert(id, weights)?;
        Ok(Self(Arc::new(Loaded {
            id,
            store: Arc::downgrade(store),
            stored_bytes,
            info,
            digest: OnceLock::new(),
        })))
    }

    /// The largest rank of any module.
    pub fn rank(&self) -> usize {
        self.info().rank
    }

    /// The token ids that its requests may read and sample lie below this.
    pub fn vocab_size(&self) -> usize {
        self.info().vocab_size
    }

    /// The host memory that it takes.
    pub fn bytes(&self) -> usize {
        let stored: usize = self.0.stored_bytes.iter().sum();
        stored + self.info().embedding.as_ref().map_or(0, Embedding::bytes)
    }

    pub fn warnings(&self) -> &[String] {
        &self.info().warnings
    }

    /// What it changes in the base model, one short line for each kind of change.
    pub fn changes(&self) -> &[String] {
        &self.info().changes
    }

    /// Identifies the weights, before their first request, so that a later copy of them finds their
    /// cached prefixes. Different weights must never be given one digest.
    pub fn set_digest(&self, digest: &str) {
        self.0.digest.get_or_init(|| digest.into());
    }

    /// Random unless one was set, so that the adapter shares prefixes with its clones alone.
    pub(crate) fn digest(&self) -> &[u8] {
        (self.0.digest).get_or_init(|| rand::random::<[u8; 32]>().into())
    }

    pub(crate) fn id(&self) -> AdapterId {
        self.0.id
    }

    /// Gives `rows`, the last so far in `batch`, this adapter's embeddings.
    pub(crate) fn patch_embeddings<L>(&self, batch: &mut Batch<L>, rows: Range<usize>) {
        if let Some(embedding) = &self.info().embedding {
            embedding.patch(batch, rows);
        }
    }

    pub(super) fn info(&self) -> &AdapterInfo {
        &self.0.info
    }

    /// The most bytes that it takes on any one device.
    pub(super) fn largest_part(&self) -> usize {
        self.0.stored_bytes.iter().copied().max().unwrap_or(0)
    }

    pub(crate) fn is_in(&self, store: &Arc<dyn AdapterStore>) -> bool {
        Weak::ptr_eq(&self.0.store, &Arc::downgrade(store))
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(&self.changes()).finish()
    }
}
