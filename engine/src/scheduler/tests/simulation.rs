//! Stands in for the worker and the device, and accounts for every page, KV slot and state.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use loraloom_kernels::PAGE_TOKENS;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::*;
use crate::cache::CacheSpec::{Full, SlidingWindow};
use crate::runner::scripted_states::{ScriptedStates, StateUse};

pub(super) struct Stream {
    tenant: u64,
    /// All the tokens that it will ever have.
    text: Vec<u32>,
    next_output: usize,
}

/// What a KV slot holds: a tenant, a group, a position, its token and whether the long factors
/// rotated it.
type Content = (u64, usize, usize, u32, bool);

#[derive(Default)]
pub(super) struct Simulation {
    specs: &'static [CacheSpec],
    pub(super) speculates: bool,
    pub(super) streams: BTreeMap<SequenceId, Stream>,
    pages: HashMap<u32, [Option<Content>; PAGE_TOKENS]>,
    states: ScriptedStates<u64>,
    hasher: RandomState,
    pub(super) started: BTreeSet<SequenceId>,
    pub(super) reused_tokens: usize,
    pub(super) copies: usize,
    pub(super) drafted: usize,
    pub(super) accepted: usize,
}

impl Simulation {
    pub(super) fn new(specs: &'static [CacheSpec]) -> Self {
        Self {
            specs,
            ..Self::default()
        }
    }

    pub(super) fn step(&mut self, scheduler: &mut Scheduler) {
        let plan = self.start_step(scheduler);
        for chunk in &plan {
            self.run(scheduler, chunk);
        }
        check_conservation(scheduler);
    }

    /// A step that the device fails, after it has spoiled the states that it was to write.
    pub(super) fn fail_step(&mut self, scheduler: &mut Scheduler) {
        let plan = self.start_step(scheduler);
        self.states.spoil();
        plan.iter().for_each(|chunk| scheduler.requeue(chunk.id));
        check_conservation(scheduler);
    }

    fn start_step(&mut self, scheduler: &mut Scheduler) -> Vec<Chunk> {
        let mut plan = scheduler.plan(|_, _| Readiness::Ready);
        if self.speculates {
            let ends: HashMap<_, _> = (plan.iter().map(|it| (it.id, it.positions.end))).collect();
            scheduler.add_drafts(&mut plan, 64, |id, index| {
                0.9 * f32::from(ends[&id] + index + 1 < self.streams[&id].text.len())
            });
        }
        let limits = CONFIG.limits;
        assert!(plan.len() <= limits.sequences && plan.is_sorted_by_key(|chunk| chunk.adapter));
        assert!(plan.iter().map(|it| it.positions.len()).sum::<usize>() <= limits.rows);
        assert!(plan.iter().map(|it| it.outputs.len()).sum::<usize>() <= limits.output_rows);
        for copy in plan.iter().flat_map(|it| &scheduler.pages(it.id).copies) {
            self.pages.insert(copy.to, self.pages[&copy.from]);
            self.copies += 1;
        }
        let uses = Vec::from_iter(plan.iter().map(|chunk| {
            let pages = scheduler.pages(chunk.id);
            let saves = pages.state_saves(chunk.draft_start());
            StateUse {
                initial: pages.initial_state(),
                saves: saves.map(|it| it.1).collect(),
            }
        }));
        for (chunk, state) in plan.iter().zip(self.states.start_step(&uses)) {
            let start = chunk.positions.start;
            let has_state = start > 0 && scheduler.cache.state_pages() > 0;
            assert_eq!(state, has_state.then(|| self.state(chunk, start)));
        }
        plan
    }

    /// What a state holds, once it has read the tokens before `end`.
    fn state(&self, chunk: &Chunk, end: usize) -> u64 {
        let stream = &self.streams[&chunk.id];
        (self.hasher).hash_one((stream.tenant, &stream.text[..end], chunk.long_rope))
    }

    fn run(&mut self, scheduler: &mut Scheduler, chunk: &Chunk) {
        let rejected = (chunk.positions.start / 3 + self.drafted) % (chunk.drafted + 1);
        let computed = chunk.positions.end - rejected;
        self.drafted += chunk.drafted;
        self.accepted += chunk.drafted - rejected;
        if self.started.insert(chunk.id) {
            self.reused_tokens += chunk.positions.start;
        }
        let (stream, sequence) = (&self.streams[&chunk.id], &scheduler.sequences[&chunk.id]);
        for (end, pages) in sequence.pages.state_saves(chunk.draft_start()) {
            let has_rejected_draft = end > computed;
            let state = self.state(chunk, end) + u64::from(has_rejected_draft);
            self.states.save(pages, state);
            pages.iter().for_each(|page| _ = self.pages.remove(page));
        }
        for (group, (skipped, table)) in sequence.pages.tables().enumerate() {
            let table = Vec::from_iter(table);
            let page = |at: usize| table[at / PAGE_TOKENS - skipped];
            let content = |at: usize| {
                let token = if at < computed {
                    stream.text[at]
                } else {
                    u32::MAX
                };
                Some((stream.tenant, group, at, token, chunk.long_rope))
            };
            for at in chunk.positions.clone() {
                self.states.overwrite(page(at));
                self.pages.entry(page(at)).or_default()[at % PAGE_TOKENS] = content(at);
            }
            let first = match self.specs[group] {
                Full => 0,
                SlidingWindow(window) => (chunk.positions.start + 1).saturating_sub(window),
            };
            assert_eq!(
                skipped,
                first / PAGE_TOKENS,
                "no page behind the window is held"
            );
            for at in first..chunk.positions.end {
                assert_eq!(self.pages[&page(at)][at % PAGE_TOKENS], content(at));
            }
        }
        let length = chunk.positions.end.max(sequence.tokens);
        assert_eq!(chunk.long_rope, length > scheduler.config.long_rope_after);
        if !chunk.outputs.is_empty() {
            assert_eq!(
                chunk.outputs.start, stream.next_output,
                "each output comes once, in order"
            );
        }
        let (length, fork_at) = (sequence.tokens.max(computed + 1), sequence.prompt_len - 1);
        let is_finished = length == stream.text.len();
        scheduler.commit(chunk, &stream.text[..length]);
        for (&id, stream) in self.streams.range_mut(scheduler.choices(chunk.id)) {
            if id == chunk.id {
                stream.next_output = stream.next_output.max(computed);
            } else if computed > fork_at {
                stream.next_output = stream.next_output.max(fork_at);
            }
        }
        if is_finished {
            self.remove(scheduler, chunk.id);
        }
    }

    pub(super) fn remove(&mut self, scheduler: &mut Scheduler, id: SequenceId) {
        self.streams.remove(&id);
        scheduler.remove(id);
    }

    /// A prompt starts with some of its tenant's common tokens, so prefixes often match.
    pub(super) fn submit(&mut self, scheduler: &mut Scheduler, random: &mut SmallRng, tenant: u64) {
        let (common, own) = (random.random_range(0..100), scheduler.next_id as u32);
        let token = |at: usize, own: u32| if at < common { 0 } else { 1 + own };
        let prompt = Vec::from_iter((0..random.random_range(1..80)).map(|at| token(at, own)));
        let scores_prompt = random.random_bool(0.2);
        let request = NewRequest {
            adapter: random.random_range(0..4u64).checked_sub(1).map(AdapterId),
            scores_prompt,
            ..request(share(tenant, 1 + tenant as u32), &prompt)
        };
        for id in scheduler.add(request, [1, 1, 2, 6][random.random_range(0..4)]) {
            let output = prompt.len()..=random.random_range(prompt.len()..CONFIG.limits.context);
            let output = output.map(|at| token(at, id as u32));
            let stream = Stream {
                tenant,
                text: prompt.iter().copied().chain(output).collect(),
                next_output: if scores_prompt { 0 } else { prompt.len() - 1 },
            };
            self.streams.insert(id, stream);
        }
    }
}

/// Counted from the page tables: a running total could hide a leak.
fn check_conservation(scheduler: &Scheduler) {
    let cache = &scheduler.cache;
    let prompts = scheduler.tenants.all().flat_map(|it| it.prompts.values());
    let mut references = vec![0; cache.total_pages()];
    for pages in scheduler
        .sequences
        .values()
        .map(|it| &it.pages)
        .chain(prompts)
    {
        let sources = pages.copies.iter().map(|copy| copy.from);
        let held = pages.tables().flat_map(|(_, table)| table).chain(sources);
        let held = held.chain(pages.states().flatten().copied());
        held.for_each(|page| references[page as usize] += 1);
    }
    assert!(
        (0..)
            .zip(&references)
            .all(|(page, &count)| cache.references(page) == count)
    );
    let held = references.iter().filter(|&&count| count > 0).count();
    assert_eq!(held + cache.free_pages(), cache.total_pages());
    assert_eq!(
        scheduler.tenants.all().map(|it| it.pages).sum::<usize>(),
        held
    );
}
