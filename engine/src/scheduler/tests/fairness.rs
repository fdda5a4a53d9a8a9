//! What one tenant's load does to another's.

use std::ops::Range;

use super::*;

/// Queues `ids` for one tenant, each with a prompt of `prompt` tokens and `output` tokens to make.
fn flood(
    scheduler: &mut Scheduler,
    device: &mut Device,
    share: Share,
    ids: Range<u64>,
    prompt: usize,
    output: usize,
) {
    for id in ids {
        scheduler.add(id, share, None, prompt, false);
        device.wanted.insert(id, (prompt - 1, prompt + output - 2));
    }
}

#[test]
fn a_flood_of_any_shape_delays_another_tenant_by_two_steps_at_most() {
    // These fill the places, the pages, and every step's rows.
    for (prompt, output, pages) in [(2, 100, 200), (30, 18, PAGES), (100, 1, 200)] {
        let (mut scheduler, mut device) = (Scheduler::new(LIMITS, pages, 0), Device::default());
        flood(
            &mut scheduler,
            &mut device,
            share(1, 1),
            0..200,
            prompt,
            output,
        );
        for id in 200..220 {
            (0..7).for_each(|_| device.run(&mut scheduler));
            flood(&mut scheduler, &mut device, share(2, 1), id..id + 1, 10, 1);
            (0..2).for_each(|_| device.run(&mut scheduler));
            assert!(
                !device.wanted.contains_key(&id),
                "behind prompts of {prompt}"
            );
        }
        assert!(
            (100..200).contains(&device.wanted.len()),
            "the flood is served too, and lasts"
        );
    }
}

#[test]
fn busy_tenants_get_tokens_in_proportion_to_their_weights() {
    for (prompt, output) in [(60, 2), (3, 20)] {
        let (mut scheduler, mut device) = (Scheduler::new(LIMITS, 200, 0), Device::default());
        flood(
            &mut scheduler,
            &mut device,
            share(1, 1),
            0..1000,
            prompt,
            output,
        );
        flood(
            &mut scheduler,
            &mut device,
            share(2, 3),
            1000..2000,
            prompt,
            output,
        );
        (0..1000).for_each(|_| device.run(&mut scheduler));
        let finished = |ids| (1000 - device.wanted.range(ids).count()) as f64;
        let ratio = finished(1000..2000) / finished(0..1000);
        assert!(
            (2.7..3.3).contains(&ratio),
            "{ratio} with prompts of {prompt}"
        );
    }
}

#[test]
fn a_missing_adapter_holds_up_as_little_as_it_can() {
    for (readiness, planned) in [(Readiness::Soon, vec![3, 2]), (Readiness::NoRoom, vec![3])] {
        let mut scheduler = Scheduler::new(LIMITS, PAGES, 0);
        for (id, tenant, adapter) in [(0, 1, Some(1)), (1, 1, None), (2, 2, Some(2)), (3, 3, None)]
        {
            scheduler.add(id, share(tenant, 1), adapter, 3, false);
        }
        let plan = scheduler.plan(|id| if id == 0 { readiness } else { Readiness::Ready });
        assert_eq!(
            plan.iter().map(|chunk| chunk.id).collect::<Vec<_>>(),
            planned
        );
    }
}

#[test]
fn a_tenant_that_waits_for_its_own_pages_holds_up_nobody() {
    let (mut scheduler, mut device) = (Scheduler::new(LIMITS, PAGES, 0), Device::default());
    flood(&mut scheduler, &mut device, share(1, 1), 0..1, 2, 100);
    flood(&mut scheduler, &mut device, share(1, 1), 1..2, 130, 1);
    flood(&mut scheduler, &mut device, share(2, 1), 2..22, 20, 1);
    (0..25).for_each(|_| device.step(&mut scheduler));
    assert_eq!(device.wanted.keys().collect::<Vec<_>>(), [&0, &1]);
}
