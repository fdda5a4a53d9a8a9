//! Experts and heads in steps that are replayed as graphs.

use loraloom_kernels::conformance::{Inputs, lease_now};
use loraloom_kernels::{
    AdapterWeights, Backend, Batch, GroupedLinear, LinearUpdate, NO_INPUT, Order, Precision,
    Reference, Router, RoutingShape, Scheme, Scoring, Segment, StackShape, StepLimits,
    WeightFormat,
};

use super::{assert_close, open_f16};

const EXPERTS: usize = 7;
/// Both the experts that a row takes, and its heads.
const SLOTS: usize = 3;
/// The inputs and outputs of every matrix, which leave slots unaligned.
const WIDTH: usize = 21;
const INT4: WeightFormat = WeightFormat::Quantized(Scheme::INT4);
const LIMITS: StepLimits = StepLimits {
    rows: 300,
    sequences: 48,
    output_rows: 48,
    context: 300,
    cache_groups: 0,
    state_pages: 0,
};

/// Updates the experts, which are stack 0, and the heads.
fn adapter(inputs: &mut Inputs, rank: usize) -> AdapterWeights {
    let mut update = |_| LinearUpdate {
        pairs: vec![inputs.lora(rank, WIDTH, 0..WIDTH)],
        ..LinearUpdate::default()
    };
    let stacks = [EXPERTS, SLOTS].map(|count| (0..count).map(&mut update).collect());
    AdapterWeights {
        stacks: stacks.into(),
        ..AdapterWeights::default()
    }
}

/// A quantised stack gets orders of differing lengths.
fn stack<B: Backend>(
    backend: &B,
    inputs: &mut Inputs,
    count: usize,
    format: WeightFormat,
) -> B::Stack {
    let shape = StackShape {
        count,
        outputs: WIDTH,
        inputs: WIDTH,
        has_bias: false,
    };
    let orders = match format {
        WeightFormat::Float => Vec::new(),
        _ => Vec::from_iter((0..count).map(|index| inputs.order(WIDTH, 5 * index))),
    };
    let mut stack = backend.new_stack(shape, format, &orders).unwrap();
    for index in 0..count {
        let columns = orders.get(index).map_or(WIDTH, |order| order.len());
        let weight = inputs.weight(format, WIDTH, columns);
        (backend.load_stacked(&mut stack, index, &weight, None)).unwrap();
    }
    stack
}

/// Decodes, or a prompt where there are too many rows. Runs of rows have any of `leases`, or none.
fn random_batch<L: Clone>(inputs: &mut Inputs, rows: usize, leases: &[L]) -> Batch<L> {
    let mut batch = Batch::default();
    let length = if rows <= LIMITS.sequences { 1 } else { rows };
    for _ in 0..rows / length {
        // No token is taken for padding, not even the highest.
        let rows = batch.push_sequence(vec![u32::MAX; length], 0, false, [(0, [0]); 0]);
        batch.output_rows.push(rows.end as u32 - 1);
    }
    let run = 1 + inputs.below(rows);
    for first in (0..rows).step_by(run) {
        let rows = first..rows.min(first + run);
        // A step with no adapter at all would have a graph of its own.
        let lease = leases.get(inputs.below(leases.len() + usize::from(first > 0)));
        batch.segments.extend(lease.map(|lease| Segment {
            outputs: rows.start / length..rows.end / length,
            rows,
            adapter: lease.clone(),
        }));
    }
    batch
}

/// Runs steps whose rows, routing and adapters keep changing. Returns each step's results, and how
/// many of the steps were not replayed.
fn changing_routes<B: Backend>(backend: &B) -> (Vec<Vec<f32>>, usize) {
    let inputs = &mut Inputs::seeded(0);
    let stacks = [(EXPERTS, INT4), (SLOTS, WeightFormat::Float)]
        .map(|(count, format)| stack(backend, inputs, count, format));
    let adapters = [
        AdapterWeights::default(),
        adapter(inputs, 1),
        adapter(inputs, 16),
        adapter(inputs, 40),
    ];
    let leases = adapters.map(|weights| lease_now(backend, &weights).unwrap());
    let experts = RoutingShape::Experts {
        experts: EXPERTS,
        top_k: SLOTS,
    };
    let [mut experts, mut heads] = [experts, RoutingShape::Heads(SLOTS)]
        .map(|shape| backend.new_routing(LIMITS.rows, shape).unwrap());
    let [mut logits, mut x, mut middle, mut last, mut out] = [
        (EXPERTS, Precision::Full),
        (WIDTH, Precision::Model),
        (SLOTS * WIDTH, Precision::Model),
        (SLOTS * WIDTH, Precision::Full),
        (WIDTH, Precision::Full),
    ]
    .map(|(width, precision)| backend.new_buffer(LIMITS.rows, width, precision).unwrap());
    let mut step = backend.new_step(LIMITS).unwrap();

    let (mut results, mut calls) = (Vec::new(), 0);
    for round in 0..25 {
        let rows = match round {
            12 => LIMITS.rows,
            _ => [5 + inputs.below(4), 41 + inputs.below(8), 1][round % 3],
        };
        // The first graphs are recorded while only the adapter that updates no stack is about.
        let batch = random_batch(inputs, rows, if round < 6 { &leases[..1] } else { &leases });
        for (buffer, width) in [(&mut logits, EXPERTS), (&mut x, WIDTH)] {
            // Padding rows hold NaN.
            let mut values = inputs.values(rows * width, 2.0);
            values.resize(LIMITS.rows * width, f32::NAN);
            backend.write_buffer(buffer, &values).unwrap();
        }
        let router = Router {
            scoring: Scoring::Softmax,
            choice_bias: None,
            groups: None,
            renormalize: true,
            scale: 1.0,
            expert_scales: None,
        };
        let linear = |id: usize, input_stride| GroupedLinear {
            stack: &stacks[id],
            id,
            input_stride,
        };
        let queued = backend.run(&mut step, &batch, |step| {
            calls += 1;
            backend.route(step, router, &logits, &mut experts)?;
            backend.grouped_linear(step, linear(0, 0), &mut experts, &x, &mut middle)?;
            backend.grouped_linear(step, linear(1, WIDTH), &mut heads, &middle, &mut last)?;
            backend.combine(step, &experts, &last, &mut out)
        });
        queued.unwrap();
        results.push(backend.read_buffer(&out, rows).unwrap());
    }
    (results, calls)
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_for_each_size_serves_every_routing() {
    let ((found, calls), (expected, _)) =
        (changing_routes(&open_f16()), changing_routes(&Reference));
    for (step, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_close(found, expected, &format!("step {step}"));
    }
    // Each of the three sizes is rehearsed once and recorded once, with updates of stacks and with
    // none, and there is one prompt.
    assert_eq!(calls, 3 * 2 * 2 + 1);
}

/// One row through nine heads whose orders are so long that the inputs of only eight tiles fit the
/// scratch space.
fn heads_with_long_orders<B: Backend>(backend: &B) -> Vec<f32> {
    const HEADS: usize = 9;
    const COLUMNS: usize = 120_000;
    let inputs = &mut Inputs::seeded(1);
    let shape = StackShape {
        count: HEADS,
        outputs: 2,
        inputs: WIDTH,
        has_bias: false,
    };
    let mut orders = Vec::from_iter((0..HEADS).map(|_| inputs.order(WIDTH, 0)));
    let idle = std::iter::repeat_n(NO_INPUT, COLUMNS - WIDTH);
    orders[1] = Order::from_iter(idle.chain(orders[1].iter().copied()));
    let mut stack = backend.new_stack(shape, INT4, &orders).unwrap();
    for (index, order) in orders.iter().enumerate() {
        let weight = inputs.weight(INT4, shape.outputs, order.len());
        (backend.load_stacked(&mut stack, index, &weight, None)).unwrap();
    }
    let mut heads = backend.new_routing(1, RoutingShape::Heads(HEADS)).unwrap();
    let [mut x, mut y] = [WIDTH, shape.outputs]
        .map(|width| (backend.new_buffer(1, HEADS * width, Precision::Model)).unwrap());
    (backend.write_buffer(&mut x, &inputs.values(HEADS * WIDTH, 1.0))).unwrap();
    let linear = GroupedLinear {
        stack: &stack,
        id: 0,
        input_stride: WIDTH,
    };
    let (mut step, mut batch) = (backend.new_step(LIMITS).unwrap(), Batch::default());
    batch.push_sequence([0], 0, false, [(0, [0]); 0]);
    let queued = backend.run(&mut step, &batch, |step| {
        backend.grouped_linear(step, linear, &mut heads, &x, &mut y)
    });
    queued.and_then(|()| backend.read_buffer(&y, 1)).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn ordered_inputs_of_many_tiles_go_in_parts() {
    let expected = heads_with_long_orders(&Reference);
    assert_close(
        &heads_with_long_orders(&open_f16()),
        &expected,
        "nine heads",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn experts_of_low_rank_share_their_padding() {
    let (cuda, inputs) = (open_f16(), &mut Inputs::seeded(0));
    let update = |_| LinearUpdate {
        pairs: vec![inputs.lora(1, 256, 0..256)],
        ..LinearUpdate::default()
    };
    let weights = AdapterWeights {
        stacks: vec![(0..64).map(update).collect()],
        ..AdapterWeights::default()
    };
    let bytes = cuda.adapter_bytes(&cuda.load_adapter(&weights).unwrap());
    let least = 64 * (256 + 256) * size_of::<u16>();
    assert!((least..least * 5 / 4).contains(&bytes), "{bytes}");
}
