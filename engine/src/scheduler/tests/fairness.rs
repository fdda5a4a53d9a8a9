//! What one tenant's load does to another's.

use super::*;

/// A scheduler whose sequences end once they have their tokens.
struct Load {
    scheduler: Scheduler,
    /// The final length of each sequence that has not ended.
    unfinished: BTreeMap<SequenceId, usize>,
}

impl Load {
    fn new(pages: usize) -> Self {
        let (scheduler, unfinished) = (scheduler(CONFIG, pages), BTreeMap::new());
        Self {
            scheduler,
            unfinished,
        }
    }

    /// Queues `count` requests, each with a prompt of `prompt` tokens and `output` tokens to make.
    fn flood(&mut self, share: Share, count: usize, prompt: usize, output: usize) {
        for _ in 0..count {
            let id = add(&mut self.scheduler, share, prompt);
            self.unfinished.insert(id, prompt + output);
        }
    }

    fn steps(&mut self, count: usize) {
        for _ in 0..count {
            for (id, positions) in step(&mut self.scheduler) {
                if positions.end + 1 == self.unfinished[&id] {
                    self.unfinished.remove(&id);
                    self.scheduler.remove(id);
                }
            }
        }
    }
}

#[test]
fn a_flood_of_any_shape_delays_another_tenant_by_two_steps_at_most() {
    // These fill the batch slots, the pages, and every step's rows.
    for (prompt, output, pages) in [(2, 100, 200), (30, 18, PAGES), (100, 1, 200)] {
        let mut load = Load::new(pages);
        load.flood(share(1, 1), 200, prompt, output);
        for id in 200..220 {
            load.steps(7);
            load.flood(share(2, 1), 1, 10, 1);
            load.steps(2);
            assert!(
                !load.unfinished.contains_key(&id),
                "behind prompts of {prompt}"
            );
        }
        assert!(
            (100..200).contains(&load.unfinished.len()),
            "the flood is served too, and lasts"
        );
    }
}

#[test]
fn busy_tenants_get_tokens_in_proportion_to_their_weights() {
    for (prompt, output) in [(60, 2), (3, 20)] {
        let mut load = Load::new(200);
        load.flood(share(1, 1), 1000, prompt, output);
        load.flood(share(2, 3), 1000, prompt, output);
        load.steps(1000);
        let finished = |ids| (1000 - load.unfinished.range(ids).count()) as f64;
        let ratio = finished(1000..2000) / finished(0..1000);
        assert!(
            (2.7..3.3).contains(&ratio),
            "{ratio} with prompts of {prompt}"
        );
    }
}

#[test]
fn a_missing_adapter_holds_up_as_little_as_it_can() {
    for (readiness, planned) in [
        (Readiness::Loading, vec![3, 2]),
        (Readiness::NoRoom, vec![3]),
    ] {
        let mut scheduler = scheduler(CONFIG, PAGES);
        for (tenant, adapter) in [(1, Some(1)), (1, None), (2, Some(2)), (3, None)] {
            let adapter = adapter.map(AdapterId);
            scheduler.add(
                NewRequest {
                    adapter,
                    ..request(share(tenant, 1), &[0; 3])
                },
                1,
            );
        }
        let plan = scheduler.plan(|id, _| if id == 0 { readiness } else { Readiness::Ready });
        assert_eq!(Vec::from_iter(plan.iter().map(|chunk| chunk.id)), planned);
    }
}

#[test]
fn a_tenant_that_waits_for_its_own_pages_holds_up_nobody() {
    let mut load = Load::new(PAGES);
    load.flood(share(1, 1), 1, 2, 100);
    load.flood(share(1, 1), 1, 130, 1);
    load.flood(share(2, 1), 20, 20, 1);
    load.steps(25);
    assert_eq!(Vec::from_iter(load.unfinished.keys()), [&0, &1]);
}

#[test]
fn a_prompt_that_many_choices_share_gives_way_to_another_tenant() {
    let mut load = Load::new(PAGES);
    let choices = load.scheduler.add(request(share(1, 1), &[0; 100]), 50);
    load.unfinished.extend(choices.map(|id| (id, 110)));
    load.steps(20);
    load.flood(share(2, 1), 1, 20, 1);
    load.steps(15);
    assert!(!load.unfinished.contains_key(&50) && load.unfinished.len() > 40);
}
