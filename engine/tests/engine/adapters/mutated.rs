//! Seeded mutations of sound adapters: each is refused as the user's fault, or runs.
//!
//! `PROPTEST_CASES` raises the number of cases, for fuzzing.

use std::sync::LazyLock;

use loraloom_engine::{SampleError, TokenEvent};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::support::subfolders;

/// Every adapter of an untied model, a tied one, one whose head has a bias, and two with experts.
static SOUND: LazyLock<Vec<(Engine, Files)>> = LazyLock::new(|| {
    let adapters = ["qwen2", "qwen3", "phi", "gpt_oss", "kimi_k2"]
        .into_iter()
        .flat_map(|model| {
            let engine = engine(model);
            let folders = subfolders(&tiny(model).join("adapters")).into_iter();
            folders.map(move |folder| {
                (
                    engine.clone(),
                    Files::of(model, folder.file_name().unwrap().to_str().unwrap()),
                )
            })
        });
    adapters.collect()
});

fn assert_refused_or_runs(engine: &Engine, folder: &TempDir) {
    match engine.load_adapter(folder.path()) {
        Err(refusal) => assert!(!refusal.is_servers_fault(), "{refusal}"),
        Ok(adapter) => {
            let last = adapter.vocab_size() as u32 - 1;
            engine
                .untrained_tokens(Some(&adapter), &[0, last, last + 1])
                .unwrap();
            let request = Request {
                adapter: Some(adapter),
                ..greedy(vec![0, last, last / 2], 2)
            };
            let mut stream = engine.submit(request).unwrap();
            while let Some(event) = stream.blocking_next() {
                // A flipped exponent may overflow the logits, which fails that request alone.
                match event {
                    TokenEvent::Unsampleable(cause) => assert_eq!(cause, SampleError::NoToken),
                    TokenEvent::Failed(cause) => panic!("{cause}"),
                    _ => {}
                }
            }
            assert!(engine.is_healthy());
        }
    }
}

fn any_value() -> impl Strategy<Value = Value> {
    let key = || {
        prop_oneof![
            select(&["embed_tokens", "lm_head", "norm", "v_proj", ""]).prop_map(String::from),
            r"[a-c.*+?()|\\^$é{}\[\]1]{0,8}"
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        select(&[-1, 0, 1, 4, 306, 307, 320, 512, 65_000, 1_i64 << 32]).prop_map(Value::from),
        select(&[0.5, -1e30, 1e300]).prop_map(|number| json!(number)),
        key().prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 8, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((key(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

const FIELDS: [&str; 14] = [
    "r",
    "lora_alpha",
    "rank_pattern",
    "alpha_pattern",
    "use_dora",
    "use_rslora",
    "lora_bias",
    "modules_to_save",
    "trainable_token_indices",
    "ensure_weight_tying",
    "init_lora_weights",
    "lora_parameters",
    "target_parameters",
    "lora_B_layout",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn config_fields(which: Index, changes in prop::collection::vec((select(&FIELDS), any_value()), 1..3)) {
        let (engine, files) = which.get(&SOUND);
        assert_refused_or_runs(engine, &files.clone().configured(Value::from_iter(changes)).save());
    }

    #[test]
    fn tensors_dropped_reshaped_or_borrowed(
        which: Index,
        changes in prop::collection::vec(
            (0..4, any::<[Index; 2]>(), prop::collection::vec(select(&[0, 1, 4, 64, 160, 300, 307, 309]), 0..3)),
            1..4,
        ),
    ) {
        let (engine, files) = which.get(&SOUND);
        let mut files = files.clone();
        for (kind, [tensor, donor], shape) in changes {
            let from = if kind < 2 { &files } else { &donor.get(&SOUND).1 };
            // Most of the rules concern the embedding and the head.
            let is_outer = |name: &&String| !name.contains("layers");
            let names = from.tensors.keys().take(3).chain(from.tensors.keys().filter(is_outer));
            let names: Vec<_> = names.cloned().collect();
            if names.is_empty() {
                continue;
            }
            let name = tensor.get(&names);
            let borrowed = from.tensors[name].clone();
            match kind {
                0 => files.tensors.remove(name),
                1 => files.tensors.insert(name.clone(), Tensor::filled(&shape, 0.1)),
                _ => files.tensors.insert(name.clone(), borrowed),
            };
        }
        assert_refused_or_runs(engine, &files.save());
    }

    #[test]
    fn bytes_overwritten_or_cut(
        which: Index,
        name in select(&[CONFIG, WEIGHTS]),
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let (engine, files) = which.get(&SOUND);
        let folder = files.save();
        let mut bytes = std::fs::read(folder.path().join(name)).unwrap();
        let header_and_a_little = bytes.len().min(3000);
        for (at, byte) in edits {
            bytes[at.index(header_and_a_little)] = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        write(&folder, name, bytes);
        assert_refused_or_runs(engine, &folder);
    }
}
