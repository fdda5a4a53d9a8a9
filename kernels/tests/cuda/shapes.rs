//! Shapes at which the CUDA kernels take a path that the shared checks do not reach.

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{
    Backend, Choice, Draw, Precision, Reference, SampleRow, Sampled, StepLimits,
};

use super::decoder::{Decoder, HEADS, Heads};
use super::{assert_close, open_f16};

#[test]
#[ignore = "needs a GPU"]
fn attention_with_unusual_heads() {
    fn steps<B: Backend>(backend: &B, heads: Heads) -> Vec<f32> {
        let mut decoder = Decoder::new(backend, heads);
        let steps = [(5, 270), (65, 1), (1, 1), (1, 1), (1, 1)];
        steps
            .map(|(first, second)| decoder.step(&[(0, first, None), (1, second, None)]))
            .concat()
    }
    let cuda = open_f16();
    for heads in [
        // More queries to a KV head than one warp takes, and a rotary width that fits no vector.
        Heads {
            queries: 19,
            kv: 1,
            size: 16,
            rotary_pairs: 5,
            window: None,
        },
        // A window so short that most splits of a long sequence see no key.
        Heads {
            window: Some(3),
            ..HEADS
        },
        Heads {
            size: 256,
            window: Some(200),
            ..HEADS
        },
    ] {
        assert_close(
            &steps(&cuda, heads),
            &steps(&Reference, heads),
            &format!("{heads:?}"),
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sampling_from_a_large_vocabulary() {
    const VOCABULARY: usize = 50_257;
    fn sample<B: Backend>(backend: &B, logits: &[f32], rows: &[SampleRow]) -> Vec<Sampled> {
        let count = rows.len();
        let limits = StepLimits {
            rows: count,
            sequences: count,
            output_rows: count,
            context: 1,
            cache_groups: 1,
            state_pages: 0,
        };
        let mut buffer = backend
            .new_buffer(count, VOCABULARY, Precision::Full)
            .unwrap();
        backend.write_buffer(&mut buffer, logits).unwrap();
        backend
            .sample(
                &mut backend.new_step(limits).unwrap(),
                &mut buffer,
                None,
                rows,
            )
            .unwrap()
    }
    let cuda = open_f16();
    let mut rows = Vec::new();
    for (temperature, min_p, top_k, top_p, typical_p) in [
        (1.0, 0.0, 0, 1.0, 1.0),
        // Most weights are too small for f32, but not for the reference's f64.
        (0.03, 0.0, 0, 1.0, 1.0),
        (1.0, 0.0, 40, 1.0, 1.0),
        (1.0, 0.0, 0, 0.9, 1.0),
        (1.0, 0.0, 0, 1.0, 0.6),
        (1.7, 0.01, 3_000, 0.5, 0.8),
    ] {
        rows.extend([0.0, 0.42, 0.97].map(|uniform| SampleRow {
            vocabulary: VOCABULARY,
            choice: Choice::Draw(Draw {
                temperature,
                min_p,
                top_k,
                top_p,
                typical_p,
                uniform,
            }),
            allowed: (uniform > 0.9).then(|| vec![0x9e37_79b9; 1_000]),
            logprobs: Some(2),
            ..SampleRow::default()
        }));
    }
    // Unlike those of the shared checks, these differ down to their last bits.
    let mut inputs = Inputs::seeded(3);
    let mut logit = || (0..4).map(|_| inputs.below(1 << 22) as f32).sum::<f32>() / 699_051.0 - 14.0;
    let logits: Vec<f32> = (0..rows.len() * VOCABULARY).map(|_| logit()).collect();

    let (found, expected) = (
        sample(&cuda, &logits, &rows),
        sample(&Reference, &logits, &rows),
    );
    for ((found, expected), row) in found.iter().zip(&expected).zip(&rows) {
        let ids = |sampled: &Sampled| {
            (
                sampled.token,
                sampled.rank,
                sampled.top[0].0,
                sampled.top[1].0,
            )
        };
        assert_eq!(ids(found), ids(expected), "{:?}", row.choice);
        assert!(
            (found.logprob - expected.logprob).abs() < 1e-5,
            "{found:?}, {expected:?}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_bandwidth_probe_runs() {
    let cuda = open_f16();
    let bandwidth = cuda.measure_peak().unwrap().bytes_per_second;
    assert!(bandwidth.is_finite() && bandwidth > 0.0, "{bandwidth}");
}
