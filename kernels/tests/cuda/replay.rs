//! Decode steps replayed as graphs.

use std::thread;

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{Backend, PATCH_ONLY, Reference};

use super::decoder::{Decoder, HEADS, HIDDEN, lease, load};
use super::{assert_close, open_f16};

/// Runs decode steps whose size, adapters, patches and lengths all keep changing. Returns each
/// step's logits, and how many of the steps were replayed.
fn changing_mixes<B: Backend>(backend: &B) -> (Vec<Vec<f32>>, usize) {
    let adapters = [
        HEADS.adapter(1, 1),
        HEADS.adapter(2, 16),
        HEADS.adapter(3, 100),
        HEADS.elaborate_adapter(4),
    ];
    let leases = adapters.map(|weights| lease(backend, &load(backend, &weights)));
    let (mut decoder, mut random) = (Decoder::new(backend, HEADS), Inputs::seeded(9));
    // The first of these passes the length at which its keys are split.
    let mut logits = vec![decoder.step(&[(0, 120, None), (1, 170, None)])];
    for round in 0..45 {
        let rows = [5 + random.below(4), 17 + random.below(4), 1][round % 3];
        // Graphs are recorded while only the plainest adapter is about.
        let choices = if round < 6 { 1 } else { leases.len() + 1 };
        let run = 1 + random.below(rows);
        let mut adapter = leases.first();
        let shares: Vec<_> = (0..rows)
            .map(|sequence| {
                if sequence % run == 0 {
                    adapter = leases.get(random.below(if sequence == 0 {
                        choices.min(4)
                    } else {
                        choices
                    }));
                }
                (sequence, 1, adapter)
            })
            .collect();
        let mut batch = decoder.batch(&shares);
        if round >= 6 && round % 2 == 0 {
            batch.tokens[rows - 1] |= PATCH_ONLY;
            batch.patched_rows = (rows / 2..rows).map(|row| row as u32).collect();
            batch.patches = random.values(batch.patched_rows.len() * HIDDEN, 0.25);
        }
        decoder.queue(&batch);
        logits.push(decoder.logits(rows));
    }
    let replayed = logits.len() - decoder.calls;
    (logits, replayed)
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_for_each_size_serves_every_mix() {
    let cuda = open_f16();
    let ((found, replayed), (expected, _)) = (changing_mixes(&cuda), changing_mixes(&Reference));
    for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_close(found, expected, &format!("step {step}"));
    }
    // Each of the three sizes is rehearsed once and recorded once.
    assert_eq!(replayed, 45 - 3 * 2);
}

#[test]
#[ignore = "needs a GPU"]
fn drafts_replay_the_graph_of_as_many_decodes() {
    fn steps<B: Backend>(backend: &B) -> (Vec<Vec<f32>>, usize) {
        let leases = [HEADS.adapter(1, 8), HEADS.elaborate_adapter(2)]
            .map(|weights| lease(backend, &load(backend, &weights)));
        let adapter = |sequence: usize| leases.get(sequence % 3);
        let shares = |rows: &[usize]| -> Vec<_> {
            let rows = rows.iter().enumerate();
            rows.map(|(sequence, &rows)| (sequence, rows, adapter(sequence)))
                .collect()
        };
        let mut decoder = Decoder::new(backend, HEADS);
        // The drafts of the second will cross a page, and the keys of the third will be split.
        let mut logits = vec![decoder.step(&shares(&[3, 12, 280]))];
        logits.extend([(); 2].map(|()| decoder.step(&shares(&[1; 13]))));
        // The last is too large for a graph.
        for rows in [&[1, 3, 9][..], &[9, 5, 1], &[16], &[2, 2, 5], &[16, 1, 9]] {
            logits.push(decoder.step_with_drafts(&shares(rows)));
        }
        logits.push(decoder.step(&shares(&[1; 13])));
        (logits, decoder.calls)
    }
    let cuda = open_f16();
    let ((found, calls), (expected, _)) = (steps(&cuda), steps(&Reference));
    for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_close(found, expected, &format!("step {step}"));
    }
    // The prompts, the rehearsal, the recording, and the step that was too large.
    assert_eq!(calls, 4);
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_recorded_without_adapters_is_not_used_with_them() {
    fn steps<B: Backend>(backend: &B) -> Vec<f32> {
        let adapter = lease(backend, &load(backend, &HEADS.adapter(1, 8)));
        let mut decoder = Decoder::new(backend, HEADS);
        let adapters = (0..8).map(|step| (step % 4 == 3).then_some(&adapter));
        adapters
            .flat_map(|adapter| decoder.step(&[(0, 1, None), (1, 1, adapter)]))
            .collect()
    }
    let cuda = open_f16();
    assert_close(&steps(&cuda), &steps(&Reference), "eight steps");
}

#[test]
#[ignore = "needs a GPU"]
fn results_repeat_bit_for_bit_while_other_threads_record_and_load() {
    let cuda = open_f16();
    let run = || {
        let adapter = lease(&cuda, &load(&cuda, &HEADS.adapter(1, 16)));
        let mut decoder = Decoder::new(&cuda, HEADS);
        let steps = [150, 1, 1, 1].map(|rows| decoder.step(&[(0, rows, Some(&adapter))]));
        steps.concat()
    };
    let alone = run();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..3).for_each(|_| assert_eq!(run(), alone)));
        }
    });
}
