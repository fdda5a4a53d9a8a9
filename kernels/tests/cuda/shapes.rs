//! Shapes at which the CUDA kernels take a path that the shared checks do not reach.

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{
    Attention, Backend, Batch, Choice, Draw, KvLayer, KvShape, LatentAttention, LatentInputs, Norm,
    NormKind, PAGE_TOKENS, PageLayout, Precision, Reference, SampleRow, Sampled, StepLimits,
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
        // Cut into slices, of which the last is mostly padding.
        Heads {
            size: 266,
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

/// Each layer needs more scratch space than the one before, and the decodes are long enough to split.
#[test]
#[ignore = "needs a GPU"]
fn layers_of_growing_sizes_replay_in_one_graph() {
    const PROMPT: usize = 130;
    const HEADS: usize = 2;
    const HEAD_SIZES: [usize; 2] = [64, 512];
    const RANK: usize = 512;
    const ROPE: usize = 64;
    /// Each step's outputs of each layer, and how many steps were not replayed.
    fn steps<B: Backend>(backend: &B) -> (Vec<Vec<f32>>, usize) {
        let limits = StepLimits {
            rows: PROMPT,
            sequences: 1,
            output_rows: 1,
            context: 2 * PROMPT,
            cache_groups: 1,
            state_pages: 0,
        };
        let heads = HEAD_SIZES.map(|head_size| KvShape::Heads {
            kv_heads: 1,
            head_size,
        });
        let shapes = heads.into_iter().chain([KvShape::Latent {
            rank: RANK,
            rope: ROPE,
        }]);
        let layout = PageLayout {
            layers: shapes.map(|shape| KvLayer { group: 0, shape }).collect(),
            ..PageLayout::default()
        };
        let pages = limits.context / PAGE_TOKENS;
        let mut pool = backend.new_kv_pool(&layout, pages).unwrap();
        let mut step = backend.new_step(limits).unwrap();
        let mut random = Inputs::seeded(0);
        let norm = Norm {
            kind: NormKind::Rms,
            epsilon: 1e-6,
            id: 0,
            weight: backend.load_vector(&random.values(RANK, 1.0)).unwrap(),
            bias: None,
        };
        let buffer = |width, precision| backend.new_buffer(PROMPT, width, precision).unwrap();
        let qkv_widths = HEAD_SIZES.map(|size| (HEADS + 2) * size);
        let mut qkv = qkv_widths.map(|width| buffer(width, Precision::Full));
        let latent_widths = [ROPE, RANK + ROPE, HEADS * ROPE, HEADS * RANK];
        let [mut angles, mut kv] = [0, 1].map(|i| buffer(latent_widths[i], Precision::Full));
        let [mut queries, mut absorbed] =
            [2, 3].map(|i| buffer(latent_widths[i], Precision::Model));
        let mut outs =
            [HEAD_SIZES[0], HEAD_SIZES[1], RANK].map(|size| buffer(HEADS * size, Precision::Model));

        let (mut results, mut calls, mut position) = (Vec::new(), 0, 0);
        for rows in [PROMPT, 1, 1, 1, 1] {
            let inputs = qkv
                .iter_mut()
                .chain([&mut angles, &mut kv, &mut queries, &mut absorbed]);
            for (input, width) in inputs.zip(qkv_widths.into_iter().chain(latent_widths)) {
                backend
                    .write_buffer(input, &random.values(rows * width, 1.0))
                    .unwrap();
            }
            let mut batch = Batch::default();
            batch.push_sequence(vec![0; rows], position, false, [(0, 0..pages as u32)]);
            batch.output_rows.push(rows as u32 - 1);
            position += rows;
            let ran = backend.run(&mut step, &batch, |step| {
                calls += 1;
                for (layer, (qkv, out)) in qkv.iter_mut().zip(&mut outs).enumerate() {
                    let attention = Attention::plain(layer, HEADS, 0.2);
                    backend.attend(step, attention, None, qkv, &mut pool, out)?;
                }
                let attention = LatentAttention {
                    layer: 2,
                    heads: HEADS,
                    scale: 0.2,
                    norm: &norm,
                    interleaves_rope: true,
                };
                let inputs = LatentInputs {
                    angles: &angles,
                    queries: &queries,
                    absorbed: &absorbed,
                    kv: &mut kv,
                };
                backend.attend_latent(step, attention, inputs, &mut pool, &mut outs[2])
            });
            ran.unwrap();
            results.extend(
                outs.iter()
                    .map(|out| backend.read_buffer(out, rows).unwrap()),
            );
        }
        (results, calls)
    }
    let ((found, calls), (expected, _)) = (steps(&open_f16()), steps(&Reference));
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_close(
            found,
            expected,
            &format!("step {}, layer {}", index / 3, index % 3),
        );
    }
    assert_eq!(calls, 3, "the last two steps are replayed");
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
