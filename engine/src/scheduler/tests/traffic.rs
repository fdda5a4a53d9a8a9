//! Seeded traffic on small pools.

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::simulation::Simulation;
use super::*;
use crate::cache::CacheSpec::{Full, SlidingWindow};

#[test]
fn random_traffic_finishes_with_its_cache_intact_and_every_page_free() {
    // Each pool holds little more than one sequence of the longest context.
    check_traffic(&[Full], 0, PAGES);
    check_traffic(&[SlidingWindow(20)], 0, 6);
    check_traffic(&[Full, SlidingWindow(17), SlidingWindow(33)], 0, 19);
}

#[test]
fn random_traffic_finishes_with_recurrent_states_too() {
    check_traffic(&[Full], 2, PAGES + 2);
    check_traffic(&[Full], 3, 24);
    check_traffic(&[Full, SlidingWindow(17)], 2, 24);
    check_traffic(&[], 3, 13);
}

fn check_traffic(specs: &'static [CacheSpec], state_pages: usize, pages: usize) {
    let limits = StepLimits {
        state_pages,
        ..CONFIG.limits
    };
    let mut preemptions = 0;
    let mut simulation = Simulation::new(specs);
    for seed in 0..24 {
        let mut random = SmallRng::seed_from_u64(seed);
        let long_rope_after = [usize::MAX, 30 + seed as usize][seed as usize % 2];
        let cache = KvCache::new(specs, limits, pages, [0, 2, pages][seed as usize % 3]);
        let mut scheduler = Scheduler::new(
            SchedulerConfig {
                limits,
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
            if random.random_bool(0.2) {
                simulation.fail_step(&mut scheduler);
            }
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
    let counts = [accepted, drafted - accepted, reused_tokens];
    assert!(
        counts.iter().all(|&count| count > 1000),
        "{specs:?}: hits and drafts are routine, right and wrong: {counts:?}"
    );
    // With no attention layer, a fork copies nothing and a sequence never grows.
    assert!(
        specs.is_empty() || (copies > 100 && preemptions > 100),
        "{specs:?}: forks and preemptions are routine: {copies}, {preemptions}"
    );
}
