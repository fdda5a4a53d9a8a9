//! Both ways of multiplying by int8 weights, at the edges that the shared check does not reach.

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{
    Backend, Batch, Dtype, HostMatrix, HostWeight, Int8Matrix, Linear, Precision, Reference, Rows,
    StepLimits,
};

use super::{assert_close, open, open_f16};

struct Layer {
    weights: HostMatrix,
    bias: Option<Vec<f32>>,
}

impl Layer {
    /// Runs a decode step on each of `xs`. The second of a size is recorded, and later ones replay.
    fn run<B: Backend>(&self, backend: &B, xs: &[Vec<f32>]) -> Vec<Vec<f32>> {
        const ROWS: usize = 80;
        let limits = StepLimits {
            rows: ROWS,
            sequences: ROWS,
            output_rows: ROWS,
            context: 1,
            cache_groups: 1,
            state_pages: 0,
        };
        let (outputs, inputs) = (self.weights.rows(), self.weights.columns());
        let weights = Int8Matrix::quantize(std::slice::from_ref(&self.weights));
        let matrix = &backend
            .load_matrix(&HostWeight::Int8(weights), self.bias.as_deref())
            .unwrap();
        let mut x = backend.new_buffer(ROWS, inputs, Precision::Model).unwrap();
        let mut y = backend.new_buffer(ROWS, outputs, Precision::Model).unwrap();
        let mut step = backend.new_step(limits).unwrap();
        let run = |values: &Vec<f32>| {
            let (count, id, rows) = (values.len() / inputs, 0, Rows::All);
            backend.write_buffer(&mut x, values).unwrap();
            let queued = backend.run(&mut step, &decodes(count), |step| {
                backend.linear(step, Linear { matrix, id, rows }, &x, &mut y)
            });
            queued
                .and_then(|()| backend.read_buffer(&y, count))
                .unwrap()
        };
        xs.iter().map(run).collect()
    }

    #[track_caller]
    fn assert_matches_reference(&self, backend: &impl Backend, xs: &[Vec<f32>]) {
        let (found, expected) = (self.run(backend, xs), self.run(&Reference, xs));
        for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_close(found, expected, &format!("step {step}"));
        }
    }
}

fn decodes<L>(count: usize) -> Batch<L> {
    let mut batch = Batch::default();
    for row in 0..count as u32 {
        batch.push_sequence([0], 0, false, [(0, [0])]);
        batch.output_rows.push(row);
    }
    batch
}

#[test]
#[ignore = "needs a GPU"]
fn every_size_of_step_is_right_as_launches_and_as_a_graph() {
    let cuda = open_f16();
    let mut random = Inputs::seeded(1);
    // Deep enough for some warps to take a second turn, which ends in half a load.
    let (outputs, inputs) = (45, 600);
    let layer = Layer {
        weights: random.matrix(Dtype::F32, outputs, inputs),
        bias: Some(random.values(outputs, 1.0)),
    };
    let rows = [24, 32, 33, 40, 35, 64, 65, 72, 70];
    let xs = rows.map(|rows| random.values(rows * inputs, 1.0));
    layer.assert_matches_reference(&cuda, &xs);
}

#[test]
#[ignore = "needs a GPU"]
fn a_tall_matrix_goes_in_slices() {
    let cuda = open_f16();
    let mut random = Inputs::seeded(2);
    let (outputs, inputs) = (8_301, 5);
    let layer = Layer {
        weights: random.matrix(Dtype::F32, outputs, inputs),
        bias: Some(random.values(outputs, 1.0)),
    };
    layer.assert_matches_reference(&cuda, &[random.values(65 * inputs, 1.0)]);
}

#[test]
#[ignore = "needs a GPU"]
fn every_level_is_read_exactly_in_every_byte_of_a_word() {
    // The last input makes each row's scale 1.
    let level = |output: usize, input: usize| match input {
        4 => 127.0,
        _ => ((output + 64 * input) % 255) as f32 - 127.0,
    };
    let values: Vec<f32> = (0..255 * 5).map(|at| level(at / 5, at % 5)).collect();
    let layer = Layer {
        weights: HostMatrix::from_f32(255, 5, &values),
        bias: None,
    };
    // Row `r` picks out input `r % 5`.
    let pick = |at: usize| f32::from(at / 5 % 5 == at % 5);
    let xs = [5, 65].map(|rows| (0..5 * rows).map(pick).collect());
    for dtype in [Some(Dtype::F16), None] {
        let cuda = open(dtype);
        for y in layer.run(&cuda, &xs) {
            let expected = (0..y.len()).map(|at| level(at % 255, at / 255 % 5));
            assert_eq!(y, expected.collect::<Vec<_>>(), "{dtype:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sums_of_levels_may_outgrow_float16() {
    let cuda = open_f16();
    // Before it is scaled, each sum is 64 · 127 · 1,024.
    let layer = Layer {
        weights: HostMatrix::from_f32(1, 64, &[0.001; 64]),
        bias: None,
    };
    layer.assert_matches_reference(&cuda, &[1, 65].map(|rows| vec![1024.0; 64 * rows]));
}
