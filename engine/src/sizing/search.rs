//! Finds the remedies for a refusal, by trying other options with the arithmetic that refused.

use loraloom_kernels::PAGE_TOKENS;

use super::budget::{Budget, shared_budgets};
use super::hardware::{Hardware, Memory};
use super::shards::{Model, ShardSizes, rounding};
use crate::{Change, EngineOptions, KvDtype, Quantization, Remedy, StartError};

/// As many as one machine usually has.
const MOST_CARDS: usize = 8;
const UTILIZATIONS: [f64; 3] = [0.92, 0.95, 0.98];
/// A change that leaves less than these two lets the server start, but is no advice.
const LEAST_CONTEXT: usize = 2048;
const LEAST_ADAPTER_BYTES: usize = 128 << 20;

/// Changes that are made together.
type Changes = Vec<Change>;

/// Each way to take at most one change from each list, starting with none at all.
fn combinations(lists: &[Vec<Change>]) -> Vec<Changes> {
    let mut all = vec![Changes::new()];
    for list in lists {
        let before = all.clone();
        for &change in list {
            all.extend(
                before
                    .iter()
                    .map(|changes| [&changes[..], &[change]].concat()),
            );
        }
    }
    all
}

/// Models that share some hardware, and the options of all together.
pub(super) struct Search<'a> {
    pub(super) models: &'a [Model<'a>],
    pub(super) hardware: &'a Hardware,
    pub(super) options: &'a EngineOptions,
}

impl Search<'_> {
    /// `refusal`, with its remedies if it is for lack of memory.
    pub(super) fn advise(&self, mut refusal: StartError) -> StartError {
        let needed_kv_bytes = match &refusal {
            StartError::KvPoolTooSmall { needed, .. } => Some(needed.as_u64() as usize),
            _ => None,
        };
        if let Some(remedies) = refusal.remedies_mut() {
            *remedies = Some(self.remedies(needed_kv_bytes));
        }
        refusal
    }

    /// Those with the fewest changes come first. More changes must save a card to be named.
    fn remedies(&self, needed_kv_bytes: Option<usize>) -> Vec<Remedy> {
        let pool_changes = combinations(&self.pool_changes(needed_kv_bytes));
        let formats = [self.weight_formats(), self.cache_formats(needed_kv_bytes)];
        let mut found = Vec::new();
        for formats in combinations(&formats) {
            found.extend(self.with_formats(&formats, &pool_changes));
        }
        found.sort_by_key(|remedy| (remedy.changes.len(), remedy.cards()));
        let mut best = Vec::<Remedy>::new();
        for remedy in found {
            if !best.iter().any(|earlier| earlier.outdoes(&remedy)) {
                best.push(remedy);
            }
        }
        best
    }

    fn weight_formats(&self) -> Vec<Change> {
        let are_floats = (self.models.iter()).all(|model| model.config.quant_method().is_none());
        let formats = [Quantization::Int8, Quantization::Fp8, Quantization::Int4].into_iter();
        let others = formats.filter(|&format| are_floats && self.options.quantize != Some(format));
        others.map(Change::Quantize).collect()
    }

    /// A smaller cache does nothing for weights that do not fit.
    fn cache_formats(&self, needed_kv_bytes: Option<usize>) -> Vec<Change> {
        let may_help = needed_kv_bytes.is_some() || self.options.max_model_len.is_some();
        let is_new = self.options.kv_cache_dtype != KvDtype::Fp8;
        Vec::from_iter((may_help && is_new).then_some(Change::KvCacheDtype(KvDtype::Fp8)))
    }

    /// By option, the smallest change first.
    fn pool_changes(&self, needed_kv_bytes: Option<usize>) -> [Vec<Change>; 5] {
        let options = self.options;
        let is_on_gpu = matches!(self.hardware.memory, Memory::Cards(_));
        let shares = UTILIZATIONS.into_iter();
        let shares = shares.filter(|&share| is_on_gpu && share > options.gpu_memory_utilization);
        let enough_kv = needed_kv_bytes.map(|bytes| {
            Change::KvMemory(Some((bytes * self.models.len()).next_multiple_of(1 << 20)))
        });
        let default_kv = options.kv_memory.map(|_| Change::KvMemory(None));
        let default_adapters = options.gpu_adapter_memory.filter(|_| is_on_gpu);
        // A larger step takes more memory to work in.
        let usual = EngineOptions::default().max_num_seqs;
        let usual_seqs = (options.max_num_seqs > usual).then_some(Change::MaxNumSeqs(usual));
        let default_rows = options.max_num_batched_tokens;
        [
            shares.map(Change::GpuMemoryUtilization).collect(),
            enough_kv.into_iter().chain(default_kv).collect(),
            Vec::from_iter(default_adapters.map(|_| Change::GpuAdapterMemory(None))),
            Vec::from_iter(usual_seqs),
            Vec::from_iter(default_rows.map(|_| Change::MaxNumBatchedTokens(None))),
        ]
    }

    /// Adds cards until those and `formats` are enough by themselves.
    fn with_formats(&self, formats: &[Change], pool_changes: &[Changes]) -> Vec<Remedy> {
        let (mut found, mut weight_bytes) = (Vec::new(), 0);
        for (cards, hardware) in self.hardware_to_try() {
            // Dividing a large model takes a while, and more shards never hold less in all.
            if weight_bytes > hardware.free_bytes() {
                continue;
            }
            let changes = Vec::from_iter(formats.iter().copied().chain(cards));
            let Some(shards) = self.shards(&self.options.with(&changes)) else {
                break;
            };
            weight_bytes = shards.iter().map(ShardSizes::weight_bytes).sum();
            let tries = pool_changes
                .iter()
                .map(|more| [&changes[..], more].concat());
            found.extend(tries.filter_map(|changes| self.attempt(&shards, &hardware, changes)));
            if found.iter().any(|remedy| remedy.changes == changes) {
                break;
            }
        }
        found
    }

    /// The hardware at hand, and then ever more cards.
    fn hardware_to_try(&self) -> impl Iterator<Item = (Option<Change>, Hardware)> {
        // On GPUs, only a process with one model has shards.
        let counts = self.options.tensor_parallel_size + 1..=MOST_CARDS;
        let larger = counts
            .filter(|_| self.models.len() == 1)
            .filter_map(|count| {
                let change = Change::TensorParallelSize(count);
                Some((Some(change), self.hardware.with_cards(count)?))
            });
        std::iter::once((None, self.hardware.clone())).chain(larger)
    }

    fn shards(&self, options: &EngineOptions) -> Option<Vec<ShardSizes>> {
        let shards = self.models.iter().map(|&model| {
            let quantize = rounding(model.config, options).ok()?;
            Model { quantize, ..model }.shards(options).ok()
        });
        shards.collect()
    }

    /// `changes` as a remedy, if need be with a shorter context than was asked for.
    fn attempt(
        &self,
        shards: &[ShardSizes],
        hardware: &Hardware,
        changes: Changes,
    ) -> Option<Remedy> {
        let mut options = self.options.with(&changes);
        if let Some(context) = useful_context(shards, hardware, &options) {
            return Some(Remedy { changes, context });
        }
        options.max_model_len.take()?;
        let context = with_margin(useful_context(shards, hardware, &options)?);
        let changes = [changes, vec![Change::MaxModelLen(context)]].concat();
        Some(Remedy { changes, context })
    }
}

/// The longest sequence that all `models` serve, if they fit well enough to be of use.
fn useful_context(
    models: &[ShardSizes],
    hardware: &Hardware,
    options: &EngineOptions,
) -> Option<usize> {
    let budgets = shared_budgets(models, hardware, options).ok()?;
    let is_useful = |(budget, model): (&Budget, &ShardSizes)| {
        let least_context = LEAST_CONTEXT.min(model.model_context);
        let has_context = options.max_model_len.is_some() || budget.limits.context >= least_context;
        let least_on_each = LEAST_ADAPTER_BYTES / options.tensor_parallel_size;
        let has_adapters = options.gpu_adapter_memory.is_some()
            || (budget.adapter_bytes).is_none_or(|bytes| bytes >= least_on_each);
        has_context && has_adapters
    };
    // The CPU accepts a KV pool of any size, since it takes memory only as it fills.
    let pairs = || budgets.iter().zip(models);
    let taken = pairs().map(|(budget, model)| budget.kv_bytes.saturating_add(model.weight_bytes()));
    let is_backed = taken.fold(0, usize::saturating_add) <= hardware.free_bytes();
    let contexts = budgets.iter().map(|budget| budget.limits.context);
    contexts
        .min()
        .filter(|_| is_backed && pairs().all(is_useful))
}

/// A round number a little below `context`, since a card may turn out to have less room than the
/// arithmetic says.
fn with_margin(context: usize) -> usize {
    let step = [1024, PAGE_TOKENS]
        .into_iter()
        .find(|step| context >= 4 * step);
    step.map_or(context, |step| (context - context / 20) / step * step)
}
