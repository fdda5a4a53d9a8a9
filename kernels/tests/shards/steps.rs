//! Steps that are only collectives, for the shards of any back end.

use std::thread;

use loraloom_kernels::{Backend, Batch, KernelError, Precision, StepLimits};

pub(super) const LIMITS: StepLimits = StepLimits {
    rows: 300,
    sequences: 8,
    output_rows: 8,
    context: 304,
    cache_groups: 0,
    state_pages: 0,
};
const HIDDEN: usize = 67;
/// By shard. One has no part of the vocabulary, and another more than a block's threads.
const WIDTHS: [usize; 4] = [21, 301, 0, 5];
/// Columns past the gathered ones, which must stay as they are.
const SPARE: usize = 3;

/// Runs `work` for each shard, on a thread of its own.
pub(super) fn on_each<B: Sync, T: Send>(
    shards: &[B],
    work: impl Fn(usize, &B) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let (work, shards) = (&work, shards.iter().enumerate());
        let threads = shards.map(|(rank, shard)| scope.spawn(move || work(rank, shard)));
        let threads = Vec::from_iter(threads);
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// Sequences of `length` rows each. With `outputs`, the last row of each is an output.
pub(super) fn batch<L>(sequences: usize, length: usize, outputs: bool) -> Batch<L> {
    let mut batch = Batch::default();
    for _ in 0..sequences {
        let no_tables: [(usize, [u32; 0]); 0] = [];
        let rows = batch.push_sequence(vec![0; length], 0, false, no_tables);
        (batch.output_rows).extend(outputs.then_some(rows.end as u32 - 1));
    }
    batch
}

/// A whole number so small that 16 bits hold any sum of four.
fn value(round: usize, rank: usize, row: usize, column: usize) -> f32 {
    ((7 * round + 13 * rank + (rank + 3) * row + 5 * column) % 61) as f32 - 30.0
}

fn table(rows: usize, width: usize, value: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    Vec::from_iter((0..rows * width).map(|at| value(at / width, at % width)))
}

pub(super) struct Shard<'a, B: Backend> {
    backend: &'a B,
    rank: usize,
    widths: &'static [usize],
    step: B::Step,
    sums: [B::Buffer; 2],
    logits: B::Buffer,
    logits_width: usize,
    round: usize,
    /// How often the back end has asked for the operations, and not replayed them.
    pub calls: usize,
}

impl<'a, B: Backend> Shard<'a, B> {
    pub(super) fn new(backend: &'a B, rank: usize, count: usize) -> Result<Self, KernelError> {
        let widths = &WIDTHS[..count];
        let held = if rank == 0 {
            widths
        } else {
            &widths[rank..=rank]
        };
        let logits_width = held.iter().sum::<usize>() + SPARE;
        let sums = |precision| backend.new_buffer(LIMITS.rows, HIDDEN, precision);
        Ok(Self {
            backend,
            rank,
            widths,
            step: backend.new_step(LIMITS)?,
            sums: [sums(Precision::Full)?, sums(Precision::Model)?],
            logits: backend.new_buffer(LIMITS.output_rows, logits_width, Precision::Full)?,
            logits_width,
            round: 0,
            calls: 0,
        })
    }

    /// Runs a step on fresh values, and checks them. `meddle` is called between its collectives.
    pub(super) fn step(
        &mut self,
        batch: &Batch<B::Lease>,
        meddle: impl Fn() -> Result<(), KernelError>,
    ) -> Result<(), KernelError> {
        self.round += 1;
        let (backend, rank, round, widths) = (self.backend, self.rank, self.round, self.widths);
        let (rows, outputs) = (batch.tokens.len(), batch.output_rows.len());
        let own = |row, column| value(round, rank, row, column);
        for buffer in &mut self.sums {
            backend.write_buffer(buffer, &table(rows, HIDDEN, own))?;
        }
        backend.write_buffer(&mut self.logits, &table(outputs, self.logits_width, own))?;
        backend.run(&mut self.step, batch, |step| {
            self.calls += 1;
            for buffer in &mut self.sums {
                backend.all_reduce(step, buffer)?;
                meddle()?;
            }
            backend.gather(step, widths, &mut self.logits)
        })?;

        let ranks = 0..widths.len();
        let sum = |row, column| ranks.clone().map(|it| value(round, it, row, column)).sum();
        for buffer in &self.sums {
            let found = backend.read_buffer(buffer, rows)?;
            assert_eq!(
                found,
                table(rows, HIDDEN, sum),
                "shard {rank}, step {round}"
            );
        }
        let sources = ranks
            .clone()
            .flat_map(|it| (0..widths[it]).map(move |at| (it, at)));
        let sources = Vec::from_iter(sources.filter(|_| rank == 0));
        let gathered = |row, column: usize| {
            let (source, at) = sources.get(column).copied().unwrap_or((rank, column));
            value(round, source, row, at)
        };
        let expected = table(outputs, self.logits_width, gathered);
        let found = backend.read_buffer(&self.logits, outputs)?;
        assert_eq!(found, expected, "shard {rank}, step {round}");
        Ok(())
    }

    /// Twelve steps: four each of prompts, of single decodes and of decodes that are padded alike.
    pub(super) fn mixed_steps(&mut self) -> Result<(), KernelError> {
        for round in 0..4 {
            self.step(&batch(2, 49 * round + 1, round % 2 == 1), || Ok(()))?;
            self.step(&batch(1, 1, true), || Ok(()))?;
            self.step(&batch(8 - round, 1, true), || Ok(()))?;
        }
        Ok(())
    }
}
