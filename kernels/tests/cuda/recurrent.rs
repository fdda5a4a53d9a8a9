//! The recurrent layers in graphs, at extremes, and past their limits.

use loraloom_kernels::conformance::{Inputs, RecurrentRun, RecurrentStack};
use loraloom_kernels::{Backend, PageLayout, RecurrentLayers, Reference, Rule, StateShape};

use super::{assert_close, open_f16};

const SHAPE: StateShape = StateShape {
    key_heads: 2,
    value_heads: 4,
    key_size: 13,
    value_size: 20,
    conv_width: 3,
};
const RULES: [Rule; 2] = [
    Rule::GatedDelta,
    Rule::Mamba2 {
        time_step_limit: [0.0, f32::INFINITY],
    },
];

/// For each sequence, the state that it starts from, and after how many rows it saves which.
type Step<'a> = &'a [(Option<usize>, &'a [(usize, usize)])];

/// Compares each row with the reference's, and returns how many of the steps were replayed.
fn compare(
    rule: Rule,
    shape: StateShape,
    steps: &[Step],
    mut x: impl FnMut(usize) -> Vec<f32>,
) -> usize {
    let cuda = open_f16();
    let mut found = RecurrentStack::new(&cuda, &mut Inputs::seeded(0), rule, shape).unwrap();
    let mut expected =
        RecurrentStack::new(&Reference, &mut Inputs::seeded(0), rule, shape).unwrap();
    for (step, runs) in steps.iter().enumerate() {
        let runs =
            Vec::from_iter(
                runs.iter()
                    .enumerate()
                    .map(|(index, &(from, saves))| RecurrentRun {
                        from,
                        saves,
                        adapted: index == step % runs.len(),
                    }),
            );
        let x = x(found.inputs(&runs));
        let [found, expected] =
            [found.run(&runs, &x), expected.run(&runs, &x)].map(|layers| layers.unwrap().concat());
        let rows = found
            .chunks(shape.values())
            .zip(expected.chunks(shape.values()));
        for (row, (found, expected)) in rows.enumerate() {
            assert_close(
                found,
                expected,
                &format!("{rule:?}, step {step}, row {row}"),
            );
        }
    }
    steps.len() - found.issued_steps
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_serves_decodes_drafts_and_padding() {
    // After the prompts, each step has 5 to 8 rows, and is padded to 8.
    let steps: &[Step] = &[
        &[(None, &[(20, 0), (21, 1)]), (None, &[(2, 2)])],
        &[
            (Some(0), &[(1, 0), (2, 3), (3, 4)]),
            (Some(1), &[(1, 1)]),
            (Some(2), &[(1, 2)]),
        ],
        &[(Some(3), &[(1, 3), (2, 0), (3, 4), (4, 5), (5, 6), (6, 7)])],
        &[
            (Some(0), &[(1, 0)]),
            (Some(1), &[(1, 1)]),
            (Some(2), &[(1, 2)]),
            (Some(3), &[(1, 3)]),
            (Some(4), &[(1, 4)]),
            (Some(5), &[(1, 5)]),
            (Some(6), &[(1, 6)]),
            (Some(7), &[(1, 7)]),
        ],
        // The rows that are now padding must leave states 5 to 7 alone.
        &[
            (Some(0), &[(1, 1), (2, 2)]),
            (Some(0), &[(1, 3)]),
            (None, &[(2, 4)]),
        ],
        &[
            (Some(1), &[(1, 1)]),
            (Some(2), &[(1, 2)]),
            (Some(3), &[(1, 3)]),
            (Some(4), &[(1, 4)]),
            (Some(5), &[(1, 5)]),
            (Some(6), &[(1, 6)]),
            (Some(7), &[(1, 0)]),
        ],
    ];
    let mut random = Inputs::seeded(1);
    for rule in RULES {
        assert_eq!(
            compare(rule, SHAPE, steps, |count| random.values(count, 2.0)),
            3
        );
    }
}

const PROMPT: &[Step] = &[
    &[(None, &[(40, 0)])],
    &[(Some(0), &[(33, 0)])],
    &[(Some(0), &[(1, 0)])],
];

/// Each chunk then has decays that are exactly 0, and values and states far beyond f16.
#[test]
#[ignore = "needs a GPU"]
fn chunks_survive_instant_decays_and_huge_values() {
    let mut random = Inputs::seeded(2);
    // `z` stays small, because it multiplies a result that must itself fit f16. So does the delta
    // rule's `b`, or many rows would write nothing, and have only zeros to compare.
    let z_and_b = SHAPE.channels()..SHAPE.channels() + SHAPE.values() + SHAPE.value_heads;
    for (rule, scale, gates) in [(RULES[0], 1e6, z_and_b), (RULES[1], 1e3, 0..SHAPE.values())] {
        compare(rule, SHAPE, PROMPT, |count| {
            let mut x = random.values(count, 2.0);
            for (index, x) in x.iter_mut().enumerate() {
                if !gates.contains(&(index % rule.inputs(SHAPE))) {
                    *x *= scale;
                }
            }
            x
        });
    }
}

/// Equal keys are the hardest case for the triangular solve.
#[test]
#[ignore = "needs a GPU"]
fn chunks_survive_a_token_that_repeats() {
    for rule in RULES {
        let token = Inputs::seeded(3).values(rule.inputs(SHAPE), 4.0);
        compare(rule, SHAPE, PROMPT, |count| {
            token.repeat(count / token.len())
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_largest_key_size_runs_and_a_larger_one_is_refused() {
    // More value heads share the key than a block prepares at once.
    let mut shape = StateShape {
        key_heads: 1,
        value_heads: 17,
        key_size: 256,
        value_size: 3,
        conv_width: 2,
    };
    let mut random = Inputs::seeded(4);
    let steps: &[Step] = &[&[(None, &[(17, 0)])], &[(Some(0), &[(1, 0)])]];
    compare(Rule::GatedDelta, shape, steps, |count| {
        random.values(count, 2.0)
    });

    shape.key_size += 1;
    let layout = PageLayout {
        recurrent: Some(RecurrentLayers { count: 1, shape }),
        ..PageLayout::default()
    };
    let error = open_f16()
        .new_kv_pool(&layout, 1)
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("key or state size is 257") && error.contains("--device cpu"),
        "{error}"
    );
}
