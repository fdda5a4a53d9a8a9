//! How long drafts are.

use super::*;

/// The draft of each of a step's streams, whose guesses have these chances, beside a new `prompt`.
fn drafts(free_rows: usize, chances: &[f32], prompt: Option<usize>) -> Vec<usize> {
    let limits = StepLimits {
        rows: 512,
        sequences: 64,
        output_rows: 128,
        context: 512,
    };
    let mut scheduler = Scheduler::new(limits, 200, 0);
    let streams = chances.len() as u64;
    (0..streams).for_each(|id| scheduler.add(id, Share::default(), None, 3, false));
    let plan = scheduler.plan(|_| Readiness::Ready);
    plan.iter().for_each(|chunk| scheduler.commit(chunk, 0));
    if let Some(prompt) = prompt {
        scheduler.add(streams, Share::default(), None, prompt, false);
    }
    let mut plan = scheduler.plan(|_| Readiness::Ready);
    let chance = |id, _| chances.get(id as usize).copied().unwrap_or(0.0);
    scheduler.draft(&mut plan, free_rows, chance);
    Vec::from_iter(plan[..chances.len()].iter().map(|chunk| chunk.drafted))
}

#[test]
fn drafts_shrink_with_their_chances_and_as_the_step_fills() {
    let alone = [1.0, 0.9, 0.5, 0.2, 0.05].map(|chance| drafts(6, &[chance], None)[0]);
    assert_eq!(alone, [15, 7, 2, 1, 0]);
    let together = [4, 32].map(|streams| drafts(6, &vec![0.9; streams], None)[0]);
    assert_eq!(together, [2, 0]);
    assert_eq!(drafts(6, &[0.2, 0.9, 0.0], None), [0, 5, 0]);
    assert_eq!(drafts(6, &[0.9], Some(100)), [0]);
    // With rows to spare, the limit on output rows is what ends them.
    assert_eq!(drafts(64, &[0.99; 32], None), [3; 32]);
}
