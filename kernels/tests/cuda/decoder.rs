//! One seeded decoder layer that runs on any back end, with every operation that reads the batch.

use std::sync::Arc;

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{
    AdapterWeights, Affine, Attention, Backend, Batch, Dtype, KvLayer, KvShape, Linear,
    LinearUpdate, Norm, NormKind, NormWeights, PAGE_TOKENS, PageLayout, Precision, ReplacedOutputs,
    Residual, Rows, Segment, StepLimits,
};

pub(super) const HIDDEN: usize = 72;
const VOCABULARY: usize = 83;
const SEQUENCES: usize = 20;
const SEQUENCE_PAGES: usize = 20;
const LIMITS: StepLimits = StepLimits {
    rows: 320,
    sequences: SEQUENCES,
    output_rows: 2 * SEQUENCES,
    context: SEQUENCE_PAGES * PAGE_TOKENS,
    cache_groups: 1,
    state_pages: 0,
};

#[derive(Debug, Clone, Copy)]
pub(super) struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub size: usize,
    pub rotary_pairs: usize,
    pub window: Option<usize>,
}

pub(super) const HEADS: Heads = Heads {
    queries: 2,
    kv: 1,
    size: 64,
    rotary_pairs: 32,
    window: None,
};

impl Heads {
    fn qkv_width(self) -> usize {
        (self.queries + 2 * self.kv) * self.size
    }

    /// Changes q and v.
    pub(super) fn adapter(self, seed: u64, rank: usize) -> AdapterWeights {
        let (mut inputs, width) = (Inputs::seeded(seed), self.qkv_width());
        let parts = [
            0..self.queries * self.size,
            width - self.kv * self.size..width,
        ];
        let pairs = parts
            .map(|outputs| inputs.lora(rank, HIDDEN, outputs))
            .into();
        AdapterWeights {
            linears: vec![LinearUpdate {
                pairs,
                ..LinearUpdate::default()
            }],
            ..AdapterWeights::default()
        }
    }

    /// Also changes the head in all three ways, and brings a norm.
    pub(super) fn elaborate_adapter(self, seed: u64) -> AdapterWeights {
        let (mut adapter, mut inputs) = (self.adapter(seed, 5), Inputs::seeded(seed + 1));
        adapter.linears.push(LinearUpdate {
            replaced: Some(ReplacedOutputs {
                outputs: vec![4, 82],
                weights: inputs.matrix(Dtype::F16, 2, self.queries * self.size),
            }),
            affine: Some(Affine {
                gain: inputs.values(VOCABULARY, 2.0),
                shift: inputs.values(VOCABULARY, 0.25),
            }),
            pairs: vec![inputs.lora(3, self.queries * self.size, 0..VOCABULARY)],
        });
        let weight = inputs.values(HIDDEN, 2.0);
        adapter.norms.push(Some(NormWeights { weight, bias: None }));
        adapter
    }
}

/// One sequence's part in a step: its number, how many rows it adds, and its adapter.
pub(super) type Share<'a, L> = (usize, usize, Option<&'a L>);

pub(super) struct Decoder<'a, B: Backend> {
    backend: &'a B,
    heads: Heads,
    matrices: [B::Matrix; 3],
    norms: [Norm<B>; 2],
    frequencies: B::Vector,
    buffers: [B::Buffer; 7],
    pool: B::KvPool,
    step: B::Step,
    lengths: [usize; SEQUENCES],
    /// How often the back end has asked for the operations, and not replayed them.
    pub calls: usize,
}

impl<'a, B: Backend> Decoder<'a, B> {
    pub(super) fn new(backend: &'a B, heads: Heads) -> Self {
        let mut inputs = Inputs::seeded(0);
        let (qkv, attended) = (heads.qkv_width(), heads.queries * heads.size);
        let matrices = [(VOCABULARY, HIDDEN), (qkv, HIDDEN), (VOCABULARY, attended)];
        let matrices = matrices.map(|(rows, columns)| {
            backend
                .load_matrix(&inputs.matrix(Dtype::F16, rows, columns).into(), None)
                .unwrap()
        });
        let norms = [(0, HIDDEN), (1, attended)].map(|(id, width)| Norm {
            kind: NormKind::Rms,
            epsilon: 1e-5,
            id,
            weight: backend.load_vector(&inputs.values(width, 2.0)).unwrap(),
            bias: None,
        });
        let frequencies: Vec<f32> = (0..heads.rotary_pairs)
            .map(|i| 0.8f32.powi(i as i32))
            .collect();
        let buffers = [
            (HIDDEN, Precision::Model),
            (HIDDEN, Precision::Model),
            (2 * heads.rotary_pairs, Precision::Full),
            (qkv, Precision::Full),
            (attended, Precision::Model),
            (attended, Precision::Model),
            (VOCABULARY, Precision::Full),
        ];
        let shape = KvShape::Heads {
            kv_heads: heads.kv,
            head_size: heads.size,
        };
        let layout = PageLayout {
            layers: vec![KvLayer { group: 0, shape }],
            ..PageLayout::default()
        };
        Self {
            backend,
            heads,
            matrices,
            norms,
            frequencies: backend.load_vector(&frequencies).unwrap(),
            buffers: buffers.map(|(width, precision)| {
                backend.new_buffer(LIMITS.rows, width, precision).unwrap()
            }),
            pool: backend
                .new_kv_pool(&layout, SEQUENCES * SEQUENCE_PAGES)
                .unwrap(),
            step: backend.new_step(LIMITS).unwrap(),
            lengths: [0; SEQUENCES],
            calls: 0,
        }
    }

    /// Neighbours that borrow the same lease make one segment.
    pub(super) fn batch(&mut self, shares: &[Share<B::Lease>]) -> Batch<B::Lease> {
        let mut batch = Batch::default();
        let mut previous = None;
        for (index, &(sequence, count, adapter)) in shares.iter().enumerate() {
            let first = self.lengths[sequence];
            self.lengths[sequence] += count;
            let tokens =
                (first..first + count).map(|at| ((at * at + 7 * sequence) % VOCABULARY) as u32);
            let window = self.heads.window.unwrap_or(usize::MAX);
            let skipped = (first + 1).saturating_sub(window) / PAGE_TOKENS;
            let pages = skipped..(first + count).div_ceil(PAGE_TOKENS);
            let pages = pages.map(|page| (page * SEQUENCES + sequence) as u32);
            let rows = batch.push_sequence(tokens, first, false, [(skipped, pages)]);
            batch.output_rows.push(rows.end as u32 - 1);
            let same =
                std::mem::replace(&mut previous, adapter.map(std::ptr::from_ref)) == previous;
            match (adapter, batch.segments.last_mut()) {
                (Some(_), Some(last)) if same => {
                    (last.rows.end, last.outputs.end) = (rows.end, index + 1)
                }
                (Some(adapter), _) => batch.segments.push(Segment {
                    rows,
                    outputs: index..index + 1,
                    adapter: adapter.clone(),
                }),
                (None, _) => {}
            }
        }
        batch
    }

    /// Like [`Self::step`], but every row is an output. Each sequence's rows after its first are
    /// rejected drafts, so its next step writes their positions again.
    pub(super) fn step_with_drafts(&mut self, shares: &[Share<B::Lease>]) -> Vec<f32> {
        let mut batch = self.batch(shares);
        batch.output_rows = (0..batch.tokens.len() as u32).collect();
        for segment in &mut batch.segments {
            segment.outputs = segment.rows.clone();
        }
        for (&(number, count, _), sequence) in shares.iter().zip(&batch.sequences) {
            self.lengths[number] -= count - 1;
            for token in &mut batch.tokens[sequence.rows.clone()][1..] {
                *token = VOCABULARY as u32 - 1 - *token;
            }
        }
        self.queue(&batch);
        self.logits(batch.tokens.len())
    }

    /// Queues a step, and does not wait for it.
    pub(super) fn queue(&mut self, batch: &Batch<B::Lease>) {
        let (backend, [table, projection, head]) = (self.backend, &self.matrices);
        let [x, normed, angles, qkv, attended, last, logits] = &mut self.buffers;
        let scale = (self.heads.size as f32).sqrt().recip();
        let attention = Attention {
            window: self.heads.window,
            ..Attention::plain(0, self.heads.queries, scale)
        };
        let queued = backend.run(&mut self.step, batch, |step| {
            self.calls += 1;
            let linear = |matrix, id, rows| Linear { matrix, id, rows };
            backend.embed(step, table, 1.0, x)?;
            backend.rotary_angles(step, [&self.frequencies; 2], 1.0, angles)?;
            backend.norm(
                step,
                Some(&self.norms[0]),
                Rows::All,
                Residual::sum(&[]),
                x,
                normed,
            )?;
            backend.linear(step, linear(projection, 0, Rows::All), normed, qkv)?;
            backend.attend(step, attention, Some(angles), qkv, &mut self.pool, attended)?;
            backend.norm(
                step,
                Some(&self.norms[1]),
                Rows::Outputs,
                Residual::sum(&[]),
                attended,
                last,
            )?;
            backend.linear(step, linear(head, 1, Rows::Outputs), last, logits)
        });
        queued.unwrap();
    }

    pub(super) fn logits(&self, rows: usize) -> Vec<f32> {
        self.backend.read_buffer(&self.buffers[6], rows).unwrap()
    }

    pub(super) fn step(&mut self, shares: &[Share<B::Lease>]) -> Vec<f32> {
        let batch = self.batch(shares);
        self.queue(&batch);
        self.logits(shares.len())
    }
}

pub(super) fn load<B: Backend>(backend: &B, weights: &AdapterWeights) -> Arc<B::Adapter> {
    Arc::new(backend.load_adapter(weights).unwrap())
}

/// Does not wait for the copy.
pub(super) fn lease<B: Backend>(backend: &B, adapter: &Arc<B::Adapter>) -> B::Lease {
    backend.lease(adapter).unwrap().expect("there is room")
}
