//! Cases for rotary embedding and paged attention.

use super::inputs::{Inputs, LIMITS, buffer, grouped_batch};
use super::{Outcome, Results, label_rows};
use crate::error::Result;
use crate::{
    Attention, Backend, Batch, KvLayer, KvShape, Norm, NormKind, PageLayout, Precision, Segment,
};

#[derive(Debug, Clone, Copy)]
struct Heads {
    queries: usize,
    kv: usize,
    size: usize,
    rotary: usize,
    window: Option<usize>,
    softcap: Option<f32>,
    normed: bool,
}

const GROUPED: Heads = Heads {
    queries: 6,
    kv: 2,
    size: 64,
    rotary: 64,
    window: None,
    softcap: None,
    normed: false,
};
const SEQUENCES: usize = 3;

/// A KV pool, and the buffers to run steps on it.
struct Harness<'a, B: Backend> {
    backend: &'a B,
    heads: Heads,
    step: B::Step,
    pool: B::KvPool,
    frequencies: B::Vector,
    norms: [Norm<B>; 2],
    /// The first sequence's adapter, which has a key norm of its own.
    adapter: B::Lease,
    angles: B::Buffer,
    qkv: B::Buffer,
    out: B::Buffer,
}

impl Heads {
    /// These heads use the second of its two cache groups.
    fn batch<L>(self, chunks: &[(usize, usize)]) -> Batch<L> {
        grouped_batch(chunks, SEQUENCES, &[None, self.window])
    }

    fn qkv_width(self) -> usize {
        (self.queries + 2 * self.kv) * self.size
    }
}

impl<'a, B: Backend> Harness<'a, B> {
    fn new(backend: &'a B, inputs: &mut Inputs, heads: Heads) -> Result<Self> {
        let frequencies: Vec<f32> = (0..heads.rotary / 2)
            .map(|i| 0.8f32.powi(i as i32))
            .collect();
        let shape = KvShape::Heads {
            kv_heads: heads.kv,
            head_size: heads.size,
        };
        let layout = PageLayout {
            layers: [0, 0, 1, 1].map(|group| KvLayer { group, shape }).into(),
            recurrent: None,
        };
        Ok(Self {
            backend,
            heads,
            step: backend.new_step(LIMITS)?,
            pool: backend.new_kv_pool(&layout, 2 * 40 * SEQUENCES)?,
            frequencies: backend.load_vector(&frequencies)?,
            norms: [
                inputs.norm(backend, NormKind::Rms, heads.size, 0)?,
                inputs.norm(backend, NormKind::Rms, heads.size, 1)?,
            ],
            adapter: inputs.norm_adapter(backend, NormKind::Rms, heads.size)?,
            angles: buffer(backend, &[], heads.rotary, Precision::Full)?,
            qkv: buffer(backend, &[], heads.qkv_width(), Precision::Full)?,
            out: buffer(backend, &[], heads.queries * heads.size, Precision::Model)?,
        })
    }

    /// One step over these `(first position, rows)` chunks, with inputs from `values`.
    fn run(
        &mut self,
        chunks: &[(usize, usize)],
        values: impl FnOnce(usize) -> Vec<f32>,
    ) -> Outcome {
        let (backend, heads) = (self.backend, self.heads);
        let mut batch = heads.batch(chunks);
        batch.segments.push(Segment {
            rows: 0..chunks[0].1,
            outputs: 0..1,
            adapter: self.adapter.clone(),
        });
        backend.write_buffer(
            &mut self.qkv,
            &values(batch.tokens.len() * heads.qkv_width()),
        )?;
        let scale = 3.0 / (heads.size as f32).sqrt();
        let attention = Attention {
            window: heads.window,
            softcap: heads.softcap,
            query_norm: heads.normed.then_some(&self.norms[0]),
            key_norm: heads.normed.then_some(&self.norms[1]),
            ..Attention::plain(3, heads.queries, scale)
        };
        backend.run(&mut self.step, &batch, |step| {
            backend.rotary_angles(step, [&self.frequencies; 2], 1.0, &mut self.angles)?;
            backend.attend(
                step,
                attention,
                Some(&self.angles),
                &mut self.qkv,
                &mut self.pool,
                &mut self.out,
            )
        })?;
        let out = backend.read_buffer(&self.out, batch.tokens.len())?;
        Ok(label_rows(
            &format!("{heads:?}, chunks {chunks:?}"),
            &out,
            heads.queries * heads.size,
        ))
    }
}

pub(super) fn attention<B: Backend>(backend: &B, inputs: &mut Inputs) -> Outcome {
    // Prefill, then a mixed step, then decodes that cross into a new page.
    let short: &[&[(usize, usize)]] = &[
        &[(0, 37), (0, 1), (0, 14)],
        &[(37, 35), (1, 2), (14, 1)],
        &[(72, 1), (3, 1), (15, 1)],
        &[(73, 1), (4, 1), (16, 1)],
    ];
    // Long enough for the keys to be split into blocks.
    let long: &[&[(usize, usize)]] = &[
        &[(0, 250)],
        &[(250, 250)],
        &[(500, 40), (0, 2)],
        &[(540, 1), (2, 1)],
    ];
    let mut results = Results::new();
    for (heads, steps) in [
        (GROUPED, short),
        (
            Heads {
                window: Some(21),
                ..GROUPED
            },
            short,
        ),
        (
            Heads {
                queries: 2,
                size: 80,
                rotary: 32,
                ..GROUPED
            },
            short,
        ),
        (
            Heads {
                queries: 7,
                kv: 1,
                size: 96,
                rotary: 96,
                ..GROUPED
            },
            short,
        ),
        (
            Heads {
                queries: 4,
                kv: 1,
                size: 128,
                rotary: 128,
                window: Some(32),
                softcap: None,
                normed: true,
            },
            short,
        ),
        (
            Heads {
                queries: 2,
                kv: 1,
                size: 256,
                rotary: 256,
                softcap: Some(1.5),
                ..GROUPED
            },
            short,
        ),
        (
            Heads {
                queries: 2,
                kv: 1,
                ..GROUPED
            },
            long,
        ),
        (
            Heads {
                queries: 1,
                kv: 1,
                window: Some(300),
                ..GROUPED
            },
            long,
        ),
    ] {
        let mut harness = Harness::new(backend, inputs, heads)?;
        for chunks in steps {
            results.extend(harness.run(chunks, |count| inputs.values(count, 1.0))?);
        }
    }
    Ok(results)
}

/// One tenant's adapter may overflow. What it leaves in the cache must not reach the next, whether
/// that one writes a page afresh or goes on from a copy of another.
pub(super) fn reused_pages<B: Backend>(backend: &B, inputs: &mut Inputs) -> Outcome {
    let mut harness = Harness::new(backend, inputs, GROUPED)?;
    harness.run(&[(0, 48), (0, 48), (0, 48)], |count| vec![f32::NAN; count])?;
    let mut results = Results::new();
    for chunks in [
        [(0, 1), (0, 5), (0, 16)],
        [(1, 1), (5, 14), (16, 1)],
        [(2, 1), (19, 1), (17, 1)],
    ] {
        results.extend(harness.run(&chunks, |count| inputs.values(count, 1.0))?);
    }
    let forked = [(3, 1), (3, 2)];
    let batch = GROUPED.batch::<()>(&forked);
    let [from, to] = [0, 1].map(|index| batch.pages_from(&batch.sequences[index], 1, 0)[0]);
    backend.copy_page(&mut harness.pool, from, to)?;
    results.extend(harness.run(&forked, |count| inputs.values(count, 1.0))?);
    Ok(results)
}
