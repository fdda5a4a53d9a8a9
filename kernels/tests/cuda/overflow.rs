//! Activations beyond float16's range.

use loraloom_kernels::{
    Activation, Backend, Batch, HostMatrix, Linear, Precision, Rows, StepLimits,
};

use super::open_f16;

#[test]
#[ignore = "needs a GPU"]
fn an_mlp_that_overflows_float16_saturates_and_nan_stays() {
    let cuda = open_f16();
    // Gates, then ups: the product overflows, a gate in either direction, an up, and nothing.
    let gates = [3.0, 1e3, -1e3, 0.0, 3.0, f32::NAN];
    let ups = [-3.0, 0.005, 1.0, 1e3, 0.5, 1.0];
    let weights = HostMatrix::from_f32(12, 1, &[gates, ups].concat());
    let matrix = cuda.load_matrix(&weights.into(), None).unwrap();
    let [mut x, mut gate_up, mut out] =
        [1, 12, 6].map(|width| cuda.new_buffer(1, width, Precision::Model).unwrap());
    cuda.write_buffer(&mut x, &[100.0]).unwrap();
    let mut batch = Batch::default();
    batch.push_sequence([0], 0, false, [(0, [0])]);
    let limits = StepLimits {
        rows: 1,
        sequences: 1,
        output_rows: 1,
        context: 1,
        cache_groups: 1,
        state_pages: 0,
    };
    let linear = Linear {
        matrix: &matrix,
        id: 0,
        rows: Rows::All,
    };
    cuda.run(&mut cuda.new_step(limits).unwrap(), &batch, |step| {
        cuda.linear(step, linear, &x, &mut gate_up)?;
        cuda.activate(step, Activation::Silu, 1, &gate_up, &mut out)
    })
    .unwrap();
    let found = cuda.read_buffer(&out, 1).unwrap();
    assert_eq!(found[..5], [-65_504.0, 32_752.0, 0.0, 0.0, 15_000.0]);
    assert!(found[5].is_nan());
}
