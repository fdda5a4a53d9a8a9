//! Times SGMV at the shapes of the Punica paper (Chen et al., 2023).

use std::time::{Duration, Instant};

use loraloom_kernels::conformance::{Inputs, Mix, lease_now};
use loraloom_kernels::{
    AdapterWeights, Backend, Batch, Dtype, KernelError, Linear, LinearUpdate, Peak, Precision,
    Rows, StepLimits,
};

use super::random_model;

const HIDDEN: usize = 4096;
const RANK: usize = 16;
const BATCHES: [usize; 4] = [1, 8, 32, 64];
const MAX_ROWS: usize = 64;
/// Every layer has weights of its own, and this many overflow any device's cache.
const MAX_LAYERS: usize = 12;
const MEASURE_FOR: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct SgmvTiming {
    pub mix: String,
    pub batch: usize,
    /// One shrink and expand: what the adapters add to the time of a tiny base product.
    pub microseconds: f64,
    /// The adapter weights read in that time, as a share of what memory can deliver.
    pub share_of_bandwidth: f64,
}

pub(super) fn time_all<B: Backend>(
    backend: &B,
    layers: usize,
    peak: Peak,
    mut report: impl FnMut(SgmvTiming),
) -> Result<(), KernelError> {
    let (inputs, layers) = (&mut Inputs::seeded(0), layers.min(MAX_LAYERS));
    let update = LinearUpdate {
        pairs: vec![random_model::pair(inputs, RANK, HIDDEN, HIDDEN, 0)],
        ..LinearUpdate::default()
    };
    let weights = AdapterWeights {
        linears: vec![update; layers],
        ..AdapterWeights::default()
    };
    let adapters = (0..MAX_ROWS)
        .map(|_| lease_now(backend, &weights))
        .collect::<Result<Vec<_>, _>>()?;
    let matrix = backend.load_matrix(&inputs.matrix(Dtype::Bf16, 16, HIDDEN).into(), None)?;
    let mut x = backend.new_buffer(MAX_ROWS, HIDDEN, Precision::Model)?;
    backend.write_buffer(&mut x, &inputs.values(MAX_ROWS * HIDDEN, 1.0))?;
    let mut y = backend.new_buffer(MAX_ROWS, HIDDEN, Precision::Model)?;
    let limits = StepLimits {
        rows: MAX_ROWS,
        sequences: MAX_ROWS,
        output_rows: MAX_ROWS,
        context: 16,
        cache_groups: 1,
        state_pages: 0,
    };
    let mut step = backend.new_step(limits)?;

    for (mix, rows) in Mix::ALL
        .into_iter()
        .flat_map(|mix| BATCHES.map(|rows| (mix, rows)))
    {
        let mut unused = adapters.iter();
        let mut batch = mix.batch(rows, || {
            Ok(unused
                .next()
                .expect("there is an adapter for each row")
                .clone())
        })?;
        let mut seconds_per_layer = |batch: &Batch<B::Lease>| {
            let mut time = |steps: u32| {
                let start = Instant::now();
                for _ in 0..steps {
                    backend.run(&mut step, batch, |step| {
                        (0..layers).try_for_each(|id| {
                            backend.linear(
                                step,
                                Linear {
                                    matrix: &matrix,
                                    id,
                                    rows: Rows::All,
                                },
                                &x,
                                &mut y,
                            )
                        })
                    })?;
                }
                // Reading waits for the device.
                backend.read_buffer(&y, 1)?;
                Ok::<_, KernelError>(start.elapsed() / steps)
            };
            // The first steps warm up, and let a GPU record its graph.
            time(2)?;
            let steps = MEASURE_FOR.div_duration_f64(time(1)?).clamp(1.0, 2000.0);
            Ok::<_, KernelError>(time(steps as u32)?.as_secs_f64() / layers as f64)
        };
        let with_adapters = seconds_per_layer(&batch)?;
        let bytes = batch.segments.len() * 2 * RANK * HIDDEN * 2;
        batch.segments.clear();
        let seconds = (with_adapters - seconds_per_layer(&batch)?).max(f64::MIN_POSITIVE);
        report(SgmvTiming {
            mix: format!("{mix:?}").to_lowercase(),
            batch: rows,
            microseconds: seconds * 1e6,
            share_of_bandwidth: bytes as f64 / seconds / peak.bytes_per_second,
        });
    }
    Ok(())
}
