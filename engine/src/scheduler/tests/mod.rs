//! The scheduler alone. The worker's tests drive it through a scripted runner.

mod drafts;
mod fairness;
mod simulation;
mod snapshots;
mod traffic;

use super::*;
use crate::cache::CacheSpec;
use crate::runner::Readiness;

const PAGES: usize = 9;
const CONFIG: SchedulerConfig = SchedulerConfig {
    limits: StepLimits {
        rows: 24,
        sequences: 5,
        output_rows: 7,
        context: 144,
        cache_groups: 1,
        state_pages: 0,
    },
    prompt_rows: 24,
    long_rope_after: usize::MAX,
};

fn scheduler(config: SchedulerConfig, pages: usize) -> Scheduler {
    let cache = KvCache::new(&[CacheSpec::Full], config.limits, pages, 0);
    Scheduler::new(config, cache)
}

fn share(tenant: u64, weight: u32) -> Share {
    Share { tenant, weight }
}

fn request(share: Share, prompt: &[u32]) -> NewRequest<'_> {
    NewRequest {
        share,
        adapter: None,
        prompt,
        cache_scope: PageHashes::new(&[&share.tenant.to_le_bytes()]),
        scores_prompt: false,
    }
}

fn add(scheduler: &mut Scheduler, share: Share, prompt_len: usize) -> SequenceId {
    scheduler.add(request(share, &vec![0; prompt_len]), 1).start
}

/// Plans a step and commits it, and returns each chunk's sequence and positions.
fn step(scheduler: &mut Scheduler) -> Vec<(SequenceId, Range<usize>)> {
    let plan = scheduler.plan(|_, _| Readiness::Ready);
    for chunk in &plan {
        let tokens = scheduler.sequences[&chunk.id].tokens;
        scheduler.commit(chunk, &vec![0; tokens.max(chunk.positions.end + 1)]);
    }
    Vec::from_iter(plan.into_iter().map(|chunk| (chunk.id, chunk.positions)))
}

#[test]
fn a_held_sequence_sits_out_and_goes_on_where_it_was() {
    let mut scheduler = scheduler(CONFIG, PAGES);
    (0..2).for_each(|_| _ = add(&mut scheduler, Share::default(), 3));
    let mut step = |is_held| {
        scheduler.hold(0, is_held);
        step(&mut scheduler)
    };
    assert_eq!(step(false), [(0, 0..3), (1, 0..3)]);
    assert_eq!(step(true), [(1, 3..4)]);
    assert_eq!(step(false), [(0, 3..4), (1, 4..5)]);
}

#[test]
fn prompts_are_limited_only_beside_streams() {
    let mut scheduler = scheduler(
        SchedulerConfig {
            prompt_rows: 4,
            ..CONFIG
        },
        PAGES,
    );
    add(&mut scheduler, Share::default(), 3);
    add(&mut scheduler, Share::default(), 40);
    assert_eq!(step(&mut scheduler), [(0, 0..3), (1, 0..21)]);
    assert_eq!(step(&mut scheduler), [(0, 3..4), (1, 21..25)]);
}

#[test]
fn a_stream_decodes_in_every_step_of_a_long_prompt() {
    let mut scheduler = scheduler(CONFIG, PAGES);
    add(&mut scheduler, Share::default(), 3);
    step(&mut scheduler);
    add(&mut scheduler, Share::default(), 92);
    for count in 0..4 {
        let expected = [(0, 3 + count..4 + count), (1, 23 * count..23 * (count + 1))];
        assert_eq!(step(&mut scheduler), expected);
    }
}

#[test]
fn the_pages_of_a_sequence_that_overflowed_are_not_reused() {
    for (overflows, start) in [(false, 16), (true, 0)] {
        let cache = KvCache::new(&[CacheSpec::Full], CONFIG.limits, PAGES, PAGES);
        let mut scheduler = Scheduler::new(CONFIG, cache);
        let mut read = || {
            let id = add(&mut scheduler, Share::default(), 30);
            let start = step(&mut scheduler)[0].1.start;
            let plan = scheduler.plan(|_, _| Readiness::Ready);
            if overflows {
                scheduler.discard(&plan[0]);
            }
            scheduler.remove(id);
            start
        };
        assert_eq!([read(), read()], [0, start]);
        assert_eq!(scheduler.cache.free_pages(), PAGES);
    }
}
