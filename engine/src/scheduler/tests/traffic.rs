//! Seeded traffic on small pools, with every page and every KV slot accounted for.

use std::collections::{BTreeSet, HashMap};

use loraloom_kernels::PAGE_TOKENS;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::cache::CacheSpec::{Full, SlidingWindow};

/// Groups, and a pool that holds little more than one sequence of the longest context.
const POOLS: [(&[CacheSpec], usize); 3] = [
    (&[Full], PAGES),
    (&[SlidingWindow(20)], 6),
    (&[Full, SlidingWindow(17), SlidingWindow(33)], 19),
];

struct Stream {
    tenant: u64,
    /// All the tokens that it will ever have.
    text: Vec<u32>,
    next_output: usize,
}

/// What a KV slot holds: a tenant, a group, a position, its token and whether the long factors
/// rotated it.
type Content = (u64, usize, usize, u32, bool);

/// Stands in for the worker and the device.
#[derive(Default)]
struct Simulation {
    specs: &'static [CacheSpec],
    speculates: bool,
    streams: BTreeMap<SequenceId, Stream>,
    pages: HashMap<u32, [Option<Content>; PAGE_TOKENS]>,
    started: BTreeSet<SequenceId>,
    reused_tokens: usize,
    copies: usize,
    drafted: usize,
    accepted: usize,
}

impl Simulation {
    fn step(&mut self, scheduler: &mut Scheduler) {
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
        for chunk in &plan {
            self.run(scheduler, chunk);
        }
        check_conservation(scheduler);
    }

    fn run(&mut self, scheduler: &mut Scheduler, chunk: &Chunk) {
        let rejected = (chunk.positions.start + self.drafted) % (chunk.drafted + 1);
        let computed = chunk.positions.end - rejected;
        self.drafted += chunk.drafted;
        self.accepted += chunk.drafted - rejected;
        if self.started.insert(chunk.id) {
            self.reused_tokens += chunk.positions.start;
        }
        let (stream, sequence) = (&self.streams[&chunk.id], &scheduler.sequences[&chunk.id]);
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

    fn remove(&mut self, scheduler: &mut Scheduler, id: SequenceId) {
        self.streams.remove(&id);
        scheduler.remove(id);
    }

    /// A prompt starts with some of its tenant's common tokens, so prefixes often match.
    fn submit(&mut self, scheduler: &mut Scheduler, random: &mut SmallRng, tenant: u64) {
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

#[test]
fn random_traffic_finishes_with_its_cache_intact_and_every_page_free() {
    for (specs, pages) in POOLS {
        let mut preemptions = 0;
        let mut simulation = Simulation {
            specs,
            ..Simulation::default()
        };
        for seed in 0..24 {
            let mut random = SmallRng::seed_from_u64(seed);
            let long_rope_after = [usize::MAX, 30 + seed as usize][seed as usize % 2];
            let cache = KvCache::new(
                specs,
                CONFIG.limits.rows,
                pages,
                [0, 2, pages][seed as usize % 3],
            );
            let mut scheduler = Scheduler::new(
                SchedulerConfig {
                    long_rope_after,
                    ..CONFIG
                },
                cache,
            );
            simulation.speculates = seed >= 12;
            simulation.started.clear();
            let mut paused = BTreeSet::new();
            for _ in 0..15 {
                let tenant = random.random_range(0..=seed % 4);
                simulation.submit(&mut scheduler, &mut random, tenant);
                (0..random.random_range(0..30)).for_each(|_| simulation.step(&mut scheduler));
                let other = random.random_range(0..scheduler.next_id);
                if !simulation.streams.contains_key(&other) {
                    continue;
                } else if random.random_bool(0.3) {
                    simulation.remove(&mut scheduler, other);
                } else if random.random_bool(0.4) {
                    scheduler.pause(other);
                    paused.insert(other);
                }
            }
            paused.retain(|id| simulation.streams.contains_key(id));
            paused.into_iter().for_each(|id| scheduler.resume(id));
            let finishes = (0..20_000).any(|_| {
                simulation.step(&mut scheduler);
                simulation.streams.is_empty()
            });
            assert!(finishes, "{specs:?}, seed {seed}");
            assert_eq!(
                (scheduler.running(), scheduler.cache.free_pages()),
                (0, pages)
            );
            preemptions += scheduler.preemptions();
        }
        let Simulation {
            drafted,
            accepted,
            reused_tokens,
            copies,
            ..
        } = simulation;
        assert!(
            accepted > 1000 && drafted - accepted > 1000,
            "drafts are routine, right and wrong"
        );
        assert!(
            reused_tokens > 1000 && copies > 100,
            "hits and forks are routine"
        );
        assert!(
            preemptions > 100,
            "{specs:?}: the pool is small enough for preemption to be routine"
        );
    }
}
