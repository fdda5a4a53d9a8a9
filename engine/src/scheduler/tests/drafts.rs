//! How long drafts are.

use super::*;

/// The draft length of each of a step's streams, whose draft tokens have these chances, beside a
/// new `prompt`.
fn drafts(memory_bound_rows: usize, chances: &[f32], prompt: Option<usize>) -> Vec<usize> {
    let mut config = SchedulerConfig {
        prompt_rows: 512,
        ..CONFIG
    };
    (
        config.limits.rows,
        config.limits.sequences,
        config.limits.output_rows,
    ) = (512, 64, 128);
    let mut scheduler = scheduler(config, 200);
    (0..chances.len()).for_each(|_| _ = add(&mut scheduler, Share::default(), 3));
    step(&mut scheduler);
    if let Some(prompt) = prompt {
        add(&mut scheduler, Share::default(), prompt);
    }
    let mut plan = scheduler.plan(|_, _| Readiness::Ready);
    let chance = |id, _| chances.get(id as usize).copied().unwrap_or(0.0);
    scheduler.add_drafts(&mut plan, memory_bound_rows, chance);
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
