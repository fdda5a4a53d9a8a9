//! Decides which tokens run in each step, and which KV pages hold them. It holds no tensors.
//!
//! Every running stream decodes in every step. The rest of the step goes to prompts: tenant by
//! tenant, the least served first, and in arrival order within a tenant. When pages or places run
//! out, the tenant that holds the most for its weight gives up its youngest sequence, which later
//! reads again whatever of its tokens the prefix cache has not kept.

mod pages;
mod tenants;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use loraloom_kernels::{PAGE_TOKENS, StepLimits};

use crate::{Share, TenantStats};
use pages::Pages;
pub(crate) use pages::Prefix;
use tenants::{Tenant, TenantId, Tenants};

/// Ids rise in arrival order.
pub(crate) type SequenceId = u64;

struct Sequence {
    share: Share,
    /// Equal for sequences that share an adapter.
    adapter: Option<usize>,
    /// The prompt and what has been sampled since.
    tokens: usize,
    /// The positions whose keys and values are in `pages`.
    cached: usize,
    /// The first position whose logits are still wanted.
    next_output: usize,
    pages: Vec<u32>,
    /// What each page holds once it is full. Empty where the prefix cache is off.
    prefixes: Vec<Prefix>,
    is_held: bool,
}

impl Sequence {
    fn missing_pages(&self) -> usize {
        self.tokens.div_ceil(PAGE_TOKENS) - self.pages.len()
    }

    /// The pages that may come from the cache, which has no logits.
    fn reusable(&self) -> &[Prefix] {
        &self.prefixes[..self.prefixes.len().min(self.next_output / PAGE_TOKENS)]
    }

    fn is_decoding(&self) -> bool {
        self.tokens - self.cached == 1
    }
}

/// One sequence's share of a step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub(crate) id: SequenceId,
    pub(crate) adapter: Option<usize>,
    pub(crate) positions: Range<usize>,
    /// The last of `positions`, whose logits are wanted. There may be none.
    pub(crate) outputs: Range<usize>,
}

/// Whether the sequence that is next in line can start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// It will by itself, so other tenants may go ahead.
    Soon,
    /// Not until other adapters are given up.
    NoRoom,
}

pub(crate) struct Scheduler {
    limits: StepLimits,
    pool: Pages,
    /// One that its tenant has neither running nor waiting is paused.
    sequences: BTreeMap<SequenceId, Sequence>,
    tenants: Tenants,
    preemptions: u64,
}

/// A step being filled, with the rows and output rows that it still has room for.
struct Plan {
    chunks: Vec<Chunk>,
    rows: usize,
    outputs: usize,
}

impl Scheduler {
    /// `pages` must hold one sequence of `limits.context` tokens. Up to `cache_pages` of them are
    /// kept after their sequences end, and 0 turns the prefix cache off.
    pub(crate) fn new(limits: StepLimits, pages: usize, cache_pages: usize) -> Self {
        assert!(limits.context <= pages * PAGE_TOKENS);
        Self {
            limits,
            pool: Pages::new(pages, cache_pages),
            sequences: BTreeMap::new(),
            tenants: Tenants::default(),
            preemptions: 0,
        }
    }

    /// With `score_prompt`, every position's logits are wanted, and not only the last one's.
    pub(crate) fn add(
        &mut self,
        id: SequenceId,
        share: Share,
        adapter: Option<usize>,
        prompt: usize,
        score_prompt: bool,
    ) {
        let next_output = if score_prompt { 0 } else { prompt - 1 };
        self.sequences.insert(
            id,
            Sequence {
                share,
                adapter,
                tokens: prompt,
                cached: 0,
                next_output,
                pages: Vec::new(),
                prefixes: Vec::new(),
                is_held: false,
            },
        );
        self.resume(id);
    }

    /// Lets the sequence share pages within `scope`, which is never wider than its tenant. Call it
    /// again whenever `tokens` has grown.
    pub(crate) fn name_pages(&mut self, id: SequenceId, scope: Prefix, tokens: &[u32]) {
        let sequence = self.sequences.get_mut(&id).filter(|_| self.pool.caches());
        let Some(Sequence { prefixes, .. }) = sequence else {
            return;
        };
        for page in tokens.chunks_exact(PAGE_TOKENS).skip(prefixes.len()) {
            prefixes.push(prefixes.last().unwrap_or(&scope).then(page));
        }
    }

    pub(crate) fn remove(&mut self, id: SequenceId) {
        self.pause(id);
        self.sequences.remove(&id);
    }

    /// Takes the sequence's pages back, and leaves it out of every plan until it is resumed.
    pub(crate) fn pause(&mut self, id: SequenceId) {
        let Some(sequence) = self.sequences.get_mut(&id) else {
            return;
        };
        sequence.cached = 0;
        let free = self.pool.free();
        for page in sequence.pages.drain(..).rev() {
            self.pool.release(page);
        }
        if let Some(tenant) = self.tenants.get_mut(sequence.share.tenant) {
            tenant.running.remove(&id);
            tenant.waiting.remove(&id);
            tenant.pages -= self.pool.free() - free;
        }
    }

    /// A held sequence sits steps out, but keeps its pages and its place.
    pub(crate) fn hold(&mut self, id: SequenceId, is_held: bool) {
        if let Some(sequence) = self.sequences.get_mut(&id) {
            sequence.is_held = is_held;
        }
    }

    /// Queues a paused sequence again, in its old place.
    pub(crate) fn resume(&mut self, id: SequenceId) {
        self.tenants
            .join(self.sequences[&id].share)
            .waiting
            .insert(id);
    }

    /// The next step's chunks, with those of one adapter together. Empty when nothing can run.
    ///
    /// `adapter_of` is asked about each sequence just before it would start.
    pub(crate) fn plan(
        &mut self,
        mut adapter_of: impl FnMut(SequenceId) -> Readiness,
    ) -> Vec<Chunk> {
        self.tenants.forget_idle();
        self.grow_or_preempt();
        let mut plan = Plan {
            chunks: Vec::new(),
            rows: self.limits.rows,
            outputs: self.limits.output_rows,
        };
        let turns = self.tenants.in_turn();
        let running: Vec<SequenceId> = turns
            .iter()
            .flat_map(|&tenant| &self.tenants[tenant].running)
            .copied()
            .collect();
        let (decoding, reading): (Vec<_>, Vec<_>) = running
            .into_iter()
            .partition(|id| self.sequences[id].is_decoding());
        decoding.into_iter().for_each(|id| self.take(&mut plan, id));

        // Once a sequence waits for pages, or for adapter memory, nobody else may take any of it.
        // Otherwise its room might never come.
        let (mut has_pages, mut has_adapter_memory) = (true, true);
        for tenant in turns {
            for &id in &reading {
                // It may have been preempted for an earlier tenant.
                if self.tenants[tenant].running.contains(&id) {
                    self.take(&mut plan, id);
                }
            }
            while has_pages
                && plan.rows > 0
                && let Some(&id) = self.tenants[tenant].waiting.first()
            {
                if self.waits_for_its_own(id)
                    || (self.sequences[&id].adapter.is_some() && !has_adapter_memory)
                {
                    break;
                }
                match adapter_of(id) {
                    Readiness::Ready if self.admit(id, &mut plan) => self.take(&mut plan, id),
                    Readiness::Ready => has_pages = false,
                    Readiness::Soon => break,
                    Readiness::NoRoom => has_adapter_memory = false,
                }
            }
        }
        plan.chunks.sort_by_key(|chunk| chunk.adapter);
        plan.chunks
    }

    /// Records that `chunk` has run. If it reached the sequence's end, one token was sampled.
    pub(crate) fn commit(&mut self, chunk: &Chunk) {
        let sequence = self
            .sequences
            .get_mut(&chunk.id)
            .expect("planned sequences exist");
        sequence.cached = chunk.positions.end;
        let named = sequence.pages.iter().zip(&sequence.prefixes);
        let full = named.take(sequence.cached / PAGE_TOKENS);
        for (&page, &prefix) in full.skip(chunk.positions.start / PAGE_TOKENS) {
            self.pool.publish(page, prefix);
        }
        sequence.next_output = sequence.next_output.max(sequence.cached);
        sequence.tokens += usize::from(sequence.cached == sequence.tokens);
        self.tenants
            .get_mut(sequence.share.tenant)
            .expect("it is running")
            .charge(chunk.positions.len());
    }

    /// Empty unless the sequence is running.
    pub(crate) fn pages(&self, id: SequenceId) -> &[u32] {
        &self.sequences[&id].pages
    }

    pub(crate) fn running(&self) -> usize {
        self.tenants.all().map(|tenant| tenant.running.len()).sum()
    }

    pub(crate) fn tenant_stats(&self) -> impl Iterator<Item = (u64, TenantStats)> {
        self.tenants.stats()
    }

    pub(crate) fn free_pages(&self) -> usize {
        self.pool.free()
    }

    pub(crate) fn cached_pages(&self) -> usize {
        self.pool.cached()
    }

    pub(crate) fn preemptions(&self) -> u64 {
        self.preemptions
    }

    /// Adds as much of the sequence as the plan has room for.
    fn take(&self, plan: &mut Plan, id: SequenceId) {
        let sequence = &self.sequences[&id];
        let end = sequence
            .tokens
            .min(sequence.cached + plan.rows)
            .min(sequence.next_output + plan.outputs);
        let (positions, outputs) = (sequence.cached..end, sequence.next_output.min(end)..end);
        if !positions.is_empty() && !sequence.is_held {
            plan.rows -= positions.len();
            plan.outputs -= outputs.len();
            plan.chunks.push(Chunk {
                id,
                adapter: sequence.adapter,
                positions,
                outputs,
            });
        }
    }

    /// Gives the sequence pages for all its tokens, the first from the cache if it is starting, and
    /// counts it as running.
    fn reserve(&mut self, id: SequenceId) {
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        let tenant = self
            .tenants
            .get_mut(sequence.share.tenant)
            .expect("it is queued");
        let free = self.pool.free();
        if sequence.pages.is_empty() {
            sequence.pages = self.pool.find(sequence.reusable()).collect();
            sequence
                .pages
                .iter()
                .for_each(|&page| self.pool.share(page));
            sequence.cached = sequence.pages.len() * PAGE_TOKENS;
        }
        let missing = sequence.missing_pages();
        sequence
            .pages
            .extend((0..missing).map(|_| self.pool.take()));
        tenant.pages += free - self.pool.free();
        tenant.waiting.remove(&id);
        tenant.running.insert(id);
    }

    fn preempt(&mut self, id: SequenceId) {
        self.pause(id);
        self.resume(id);
        self.preemptions += 1;
    }

    /// The tenant with the largest weighted `holding` of those that have something running.
    fn greediest(&self, holding: impl Fn(&Tenant) -> usize) -> Option<(&Tenant, SequenceId)> {
        let holders = self
            .tenants
            .all()
            .filter_map(|tenant| Some((tenant, *tenant.running.last()?)));
        holders.max_by(|(a, _), (b, _)| a.weighted(holding(a)).total_cmp(&b.weighted(holding(b))))
    }

    fn grow_or_preempt(&mut self) {
        let running = self.tenants.all().flat_map(|tenant| &tenant.running);
        let growing: Vec<SequenceId> = running
            .copied()
            .filter(|id| self.sequences[id].missing_pages() > 0)
            .collect();
        for id in growing {
            // A victim frees nothing if it shares all its pages.
            while self.pool.free() == 0
                && !self.pages(id).is_empty()
                && let Some((_, youngest)) = self.greediest(|tenant| tenant.pages)
            {
                self.preempt(youngest);
            }
            // A decode needs one more page.
            if !self.pages(id).is_empty() {
                self.reserve(id);
            }
        }
    }

    /// The free pages that starting the sequence would take.
    fn cost(&self, id: SequenceId) -> usize {
        let sequence = &self.sequences[&id];
        let hits = self.pool.find(sequence.reusable());
        sequence.missing_pages() - hits.filter(|&page| self.pool.holders(page) > 0).count()
    }

    /// Whether the sequence would not fit even if its tenant had the pool to itself. Holding other
    /// tenants back would not help it.
    fn waits_for_its_own(&self, id: SequenceId) -> bool {
        let own = &self.tenants[self.sequences[&id].share.tenant];
        own.pages + own.running.len() + self.cost(id) > self.pool.total()
    }

    /// Starts the sequence if there is room, or if a tenant with more than its share can make some.
    fn admit(&mut self, id: SequenceId, plan: &mut Plan) -> bool {
        let (own, pages): (TenantId, _) = (self.sequences[&id].share.tenant, self.cost(id));
        loop {
            let (own, running) = (&self.tenants[own], self.running());
            // Another tenant gives way only if it still holds as much afterwards. So two tenants
            // never take turns at throwing away each other's work.
            let victim = if running >= self.limits.sequences {
                let victim = self.greediest(|tenant| tenant.running.len());
                victim.filter(|(other, _)| {
                    other.weighted(other.running.len() - 1) >= own.weighted(own.running.len() + 1)
                })
            // A spare page for each running sequence keeps the newcomer from being preempted at once.
            } else if pages + running > self.pool.free() {
                let victim = self.greediest(|tenant| tenant.pages);
                victim.filter(|&(other, youngest)| {
                    other.weighted(other.pages - self.pages(youngest).len())
                        >= own.weighted(own.pages + pages)
                })
            } else {
                self.reserve(id);
                return true;
            };
            let Some((_, victim)) = victim else {
                return false;
            };
            self.preempt(victim);
            for chunk in plan.chunks.extract_if(.., |chunk| chunk.id == victim) {
                plan.rows += chunk.positions.len();
                plan.outputs += chunk.outputs.len();
            }
        }
    }
}
