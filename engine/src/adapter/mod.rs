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

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use loraloom_kernels::{AdapterWeights, Backend, Batch, KernelError};

pub(crate) use base::BaseModel;
use embedding::Embedding;
pub use error::AdapterError;
use error::Result;
pub use merge::{Elementwise, MergeMember, MergeMethod, Pruning, SignElection};

use crate::model::LoadError;
use crate::sizing::size;

/// The parts of a loaded adapter that stay on the host: its description, and its embedding.
#[derive(Default)]
pub(crate) struct AdapterInfo {
    pub(crate) rank: usize,
    pub(crate) vocab_size: usize,
    pub(crate) warnings: Vec<String>,
    pub(crate) changes: Vec<String>,
    pub(crate) base_model_hint: Option<String>,
    pub(crate) embedding: Option<Embedding>,
}

/// A back end's `Adapter`, and the host memory that it takes.
type Packed = (Arc<dyn Any + Send + Sync>, usize);
type Pack = dyn Fn(&AdapterWeights) -> Result<Packed, KernelError> + Send + Sync;

/// Loads adapters for one engine, whatever its back end.
pub(crate) struct AdapterLoader {
    pub(crate) base: BaseModel,
    pack: Box<Pack>,
    /// Marks the adapters that came from here.
    mark: Arc<()>,
}

impl AdapterLoader {
    /// `room` is the device's memory for adapters, where it has its own.
    pub(crate) fn new<B: Backend>(base: BaseModel, backend: Arc<B>, room: Option<usize>) -> Self {
        let pack = move |weights: &AdapterWeights| {
            let adapter = backend.load_adapter(weights)?;
            let bytes = backend.adapter_bytes(&adapter);
            if let Some(room) = room.filter(|&room| bytes > room) {
                return Err(KernelError::Unsupported(format!(
                    "the adapter takes {} on the GPU, but this server's --gpu-adapter-memory is {}",
                    size(bytes),
                    size(room)
                )));
            }
            Ok::<Packed, _>((Arc::new(adapter), bytes))
        };
        Self {
            base,
            pack: Box::new(pack),
            mark: Arc::default(),
        }
    }

    pub(crate) fn load(&self, folder: &Path) -> Result<Adapter, AdapterError> {
        let (weights, facts) = bind::read(folder, &self.base)?;
        Ok(self.pack(&weights, facts)?)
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
        Ok(self.pack(&weights, facts)?)
    }

    pub(crate) fn pack(
        &self,
        weights: &AdapterWeights,
        facts: AdapterInfo,
    ) -> Result<Adapter, KernelError> {
        let (weights, bytes) = (self.pack)(weights)?;
        Ok(Adapter(Arc::new(Loaded {
            weights,
            bytes: bytes + facts.embedding.as_ref().map_or(0, Embedding::bytes),
            facts,
            content: OnceLock::new(),
            mark: Arc::clone(&self.mark),
        })))
    }

    pub(crate) fn untrained_tokens(
        &self,
        adapter: Option<&Adapter>,
        ids: &[u32],
    ) -> Result<Vec<u32>, LoadError> {
        untrained::tokens(&self.base, adapter.map(|adapter| &adapter.0.facts), ids)
    }

    pub(crate) fn made(&self, adapter: &Adapter) -> bool {
        Arc::ptr_eq(&self.mark, &adapter.0.mark)
    }
}

/// An adapter in host memory, for the engine that loaded it. Clones share the weights.
#[derive(Clone)]
pub struct Adapter(Arc<Loaded>);

struct Loaded {
    weights: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    facts: AdapterInfo,
    content: OnceLock<Vec<u8>>,
    mark: Arc<()>,
}

impl Adapter {
    /// The largest rank of any module.
    pub fn rank(&self) -> usize {
        self.0.facts.rank
    }

    /// The token ids that its requests may read and sample lie below this.
    pub fn vocab_size(&self) -> usize {
        self.0.facts.vocab_size
    }

    /// The host memory that it takes.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn warnings(&self) -> &[String] {
        &self.0.facts.warnings
    }

    /// What it changes in the base model, one short line for each kind of change.
    pub fn changes(&self) -> &[String] {
        &self.0.facts.changes
    }

    /// The base model that its config names. That is often a local path, so it decides nothing.
    pub fn base_model_hint(&self) -> Option<&str> {
        self.0.facts.base_model_hint.as_deref()
    }

    /// Says what the weights are, before their first request, so that a later copy of them finds
    /// their cached prefixes. Different weights must never be given one digest.
    pub fn set_digest(&self, digest: &str) {
        self.0.content.get_or_init(|| digest.into());
    }

    /// Without a digest, an adapter shares prefixes with its clones alone.
    pub(crate) fn content(&self) -> &[u8] {
        (self.0.content).get_or_init(|| rand::random::<[u8; 32]>().into())
    }

    /// Equal for clones, and different for any two adapters that are alive together.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Gives `rows`, the last so far in `batch`, this adapter's embeddings.
    pub(crate) fn patch_embeddings<L>(&self, batch: &mut Batch<L>, rows: Range<usize>) {
        if let Some(embedding) = &self.0.facts.embedding {
            embedding.patch(batch, rows);
        }
    }

    pub(crate) fn weights<B: Backend>(&self) -> Arc<B::Adapter> {
        let weights = Arc::clone(&self.0.weights).downcast();
        weights.expect("`Engine::submit` takes only its own adapters")
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(&self.changes()).finish()
    }
}
