//! Changes to the options, with which a model that was refused would fit.

use std::mem::discriminant;

use crate::{EngineOptions, KvDtype, Quantization};

#[derive(Debug, Clone, PartialEq)]
pub struct Remedy {
    /// All of them are needed.
    pub changes: Vec<Change>,
    /// The longest sequence that would then be served.
    pub context: usize,
}

/// A new value for the field of [`EngineOptions`] that has this name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    Quantize(Quantization),
    /// It needs that many cards, like those at hand.
    TensorParallelSize(usize),
    KvCacheDtype(KvDtype),
    GpuMemoryUtilization(f64),
    KvMemory(Option<usize>),
    GpuAdapterMemory(Option<usize>),
    MaxNumSeqs(usize),
    MaxNumBatchedTokens(Option<usize>),
    MaxModelLen(usize),
}

impl EngineOptions {
    pub(crate) fn with(&self, changes: &[Change]) -> Self {
        let mut options = self.clone();
        for &change in changes {
            match change {
                Change::Quantize(format) => options.quantize = Some(format),
                Change::TensorParallelSize(count) => options.tensor_parallel_size = count,
                Change::KvCacheDtype(dtype) => options.kv_cache_dtype = dtype,
                Change::GpuMemoryUtilization(share) => options.gpu_memory_utilization = share,
                Change::KvMemory(bytes) => options.kv_memory = bytes,
                Change::GpuAdapterMemory(bytes) => options.gpu_adapter_memory = bytes,
                Change::MaxNumSeqs(count) => options.max_num_seqs = count,
                Change::MaxNumBatchedTokens(count) => options.max_num_batched_tokens = count,
                Change::MaxModelLen(tokens) => options.max_model_len = Some(tokens),
            }
        }
        options
    }
}

impl Remedy {
    /// `None` if it needs no further card.
    pub fn cards(&self) -> Option<usize> {
        self.changes.iter().find_map(|change| match change {
            Change::TensorParallelSize(count) => Some(*count),
            _ => None,
        })
    }

    /// Whether `other` is not worth naming beside this one: it needs at least as many cards, and
    /// either more changes, or the same ones by other amounts.
    pub(crate) fn outdoes(&self, other: &Self) -> bool {
        let are_alike = |pair: (&Change, &Change)| match pair {
            (Change::Quantize(own), Change::Quantize(other)) => own == other,
            (own, other) => discriminant(own) == discriminant(other),
        };
        let (own_changes, other_changes) = (self.changes.iter(), other.changes.iter());
        self.cards() <= other.cards()
            && (own_changes.len() < other_changes.len()
                || own_changes.zip(other_changes).all(are_alike))
    }
}
