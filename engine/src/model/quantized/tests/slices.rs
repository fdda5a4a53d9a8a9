//! Any rectangle of a weight reads as that part of the whole.

use loraloom_kernels::{NO_INPUT, WeightFormat};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::model::{Part, check_shard_index, check_weights_start};

/// `slice` as the kernels get it, unpacked, with its inputs back in their places.
fn through_codes(base: &BaseModel, slice: &TensorSlice) -> Vec<f32> {
    let band = base.tensors.stored_band(slice).unwrap().unwrap();
    let codes = base.tensors.codes(slice).unwrap().unwrap();
    let [outputs, inputs] = slice.size();
    assert_eq!(band.format, WeightFormat::Quantized(codes.scheme()));
    assert_eq!(
        [band.outputs, codes.rows(), codes.columns()],
        [outputs, outputs, band.columns(inputs)]
    );
    let order = band.order.unwrap_or_else(|| (0..inputs as u32).collect());
    let mut weights = vec![f32::NAN; outputs * inputs];
    for (row, weights) in weights.chunks_mut(inputs).enumerate() {
        for (&input, weight) in order
            .iter()
            .zip(codes.row(row))
            .filter(|it| *it.0 != NO_INPUT)
        {
            let before = std::mem::replace(&mut weights[input as usize], weight);
            assert!(before.is_nan(), "input {input} has two columns");
        }
    }
    weights
}

#[test]
fn any_rectangle_equals_that_part_of_the_unpacked_weight() {
    let mut random = StdRng::seed_from_u64(1);
    for model in all_models() {
        let base = open(&folder(&model)).unwrap();
        let packed = packed_slices(&base).unwrap();
        assert!(!packed.is_empty(), "{model}");
        for slice in packed {
            let (whole, [outputs, inputs]) = (base.tensors.floats(&slice).unwrap(), slice.size());
            let mut range = |length: usize, most: usize| {
                let start = random.random_range(0..length);
                start..random.random_range(start + 1..=length.min(start + most))
            };
            let by_shards = [
                0..inputs,
                inputs / 2..inputs,
                inputs / 4..inputs / 2,
                32..inputs,
            ];
            let anywhere = [0; 4].map(|_| range(inputs, inputs));
            for columns in by_shards.into_iter().chain(anywhere) {
                let rows = range(outputs, 24);
                let expected = (rows.clone())
                    .flat_map(|row| whole.row(row).skip(columns.start).take(columns.len()));
                let expected = Vec::from_iter(expected);
                let part = slice.part(rows, columns);
                assert!(through_codes(&base, &part) == expected, "{model}: {part:?}");
                let floats = base.tensors.floats(&part).unwrap();
                assert!(floats.to_f32() == expected, "{model}: {part:?}");
            }
        }
    }
}

#[test]
fn a_weight_reads_the_same_across_its_stored_rows() {
    // gpt-oss's experts are packed transposed, and these rows run from one expert into the next.
    let base = open(&folder("mxfp4")).unwrap();
    let stack = base.layout.stacks.last().unwrap();
    let [first, second] = [0, 1].map(|index| base.weights().stacked_slices(stack, index).remove(0));
    let by_input = |slice| base.tensors.floats(slice).unwrap().transposed().to_f32();
    let [outputs, inputs] = first.size();
    let both = [by_input(&first), by_input(&second)].concat();
    let rows = base
        .tensors
        .rows(&first.tensor, &first.shape, inputs - 3..inputs + 5);
    assert_eq!(
        rows.unwrap().to_f32(),
        both[(inputs - 3) * outputs..][..8 * outputs]
    );

    // Latent attention's absorbed keys are the only matrices of a quantised weight that are floats.
    let base = open(&folder("fp8_blocks")).unwrap();
    let keys = slices(&base)
        .into_iter()
        .rfind(|it| it.is_transposed)
        .unwrap();
    assert!(base.tensors.stored_band(&keys).unwrap().is_none());
    let as_stored = TensorSlice {
        is_transposed: false,
        ..keys.clone()
    };
    let floats = base.tensors.floats(&keys).unwrap();
    assert_eq!(
        floats.transposed().to_f32(),
        through_codes(&base, &as_stored)
    );
}

#[test]
fn packed_weights_take_within_a_tenth_of_their_size_on_disk() {
    for model in all_models() {
        let base = open(&folder(&model)).unwrap();
        let (mut on_disk, mut in_floats) = (0, 0);
        for slice in slices(&base) {
            let weights: usize = slice.size().iter().product();
            if base.tensors.stored_band(&slice).unwrap().is_none() {
                in_floats += 2 * weights;
                continue;
            }
            let parts = [Part::Codes, Part::Scales, Part::Zeros, Part::NestedScales];
            let parts = parts.map(|part| base.tensors.packed_part(&slice.tensor, part));
            let bytes = parts
                .iter()
                .flatten()
                .map(|(file, it)| file.info(it).unwrap().bytes());
            on_disk += bytes.sum::<usize>() * weights / slice.shape.iter().product::<usize>();
        }
        let held = base.weights().footprint(&base.layout).unwrap().bytes - in_floats;
        let ratio = held as f64 / on_disk as f64;
        assert!(
            (0.9..=1.1).contains(&ratio),
            "{model}: {held} bytes for {on_disk}"
        );
    }
}

#[test]
fn an_index_or_a_header_shows_whether_a_checkpoint_is_whole() {
    const INDEX: &str = "model.safetensors.index.json";
    let check = |mut files: Files| {
        let shards = files.tensors.keys().map(|name| (name.clone(), WEIGHTS));
        files.other = Some((
            INDEX,
            serde_json::json!({"weight_map": Value::from_iter(shards)}),
        ));
        let saved = files.save();
        let start = std::fs::read(saved.path().join(WEIGHTS)).unwrap();
        [
            check_shard_index(saved.path(), INDEX),
            check_weights_start(saved.path(), WEIGHTS, &start).map(|needs| assert_eq!(needs, None)),
        ]
    };
    for model in all_models() {
        check(Files::of(&model))
            .into_iter()
            .for_each(Result::unwrap);
    }
    let mut files = Files::of("awq");
    files.take(&format!("{O_PROJ}.scales"));
    for refusal in check(files).map(|it| it.unwrap_err().to_string()) {
        assert!(refusal.contains("o_proj.scales` is missing"), "{refusal}");
    }
}
