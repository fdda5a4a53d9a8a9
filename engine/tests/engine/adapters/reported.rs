//! What an adapter says about itself: its changes and its warnings.

use serde_json::json;

use super::*;
use crate::support::subfolders;

#[test]
fn sound_adapters_have_changes_and_warn_only_of_towers() {
    for model in subfolders(&tiny("")) {
        let engine = Engine::load(&model, &on_cpu()).unwrap();
        for folder in subfolders(&model.join("adapters")) {
            let adapter = engine.load_adapter(&folder).unwrap();
            let names = read_tensors(&folder.join(WEIGHTS)).into_keys();
            let towers = ["vis", "audio", "multi_modal"];
            let on_towers = names.filter(|name| towers.iter().any(|part| name.contains(part)));
            match (on_towers.count(), adapter.warnings()) {
                (0, warnings) => assert_eq!(warnings, [""; 0], "{folder:?}"),
                (count, [only]) => assert!(only.starts_with(&format!("{count} tensors cannot"))),
                (_, warnings) => panic!("{folder:?}: {warnings:?}"),
            }
            assert!(!adapter.changes().is_empty(), "{folder:?}");
        }
    }
}

#[test]
fn changes_count_only_what_differs_from_the_base() {
    let engine = engine("qwen2");
    let changes = |adapter| {
        Files::of("qwen2", adapter)
            .load(&engine)
            .unwrap()
            .changes()
            .join("; ")
    };
    assert_eq!(
        changes("dora_with_biases"),
        "applies DoRA to 4 modules (up_proj, v_proj), at rank 4 and scale 2; replaces the bias of 6 modules (k_proj, q_proj, v_proj)"
    );
    for (adapter, end) in [
        (
            "saved_norms",
            "; replaces the norm in 3 modules (input_layernorm, norm)",
        ),
        (
            "embedding_and_head_lora",
            "(embed_tokens, lm_head), at rank 4 and scale 2",
        ),
        // Saved in f16, which rounds the bf16 base's smallest values.
        (
            "saved_embedding_and_head",
            "scale 2; has 5 rows of its own in the embedding; has 5 rows of its own in the head",
        ),
        (
            "added_tokens_saved",
            "; adds 5 tokens, for a vocabulary of 312; has 10 rows of its own in the embedding; has 10 rows of its own in the head",
        ),
    ] {
        assert!(changes(adapter).ends_with(end), "{}", changes(adapter));
    }
}

#[test]
fn adapters_that_load_but_look_wrong() {
    let engine = engine("qwen2");
    let of = |adapter| Files::of("qwen2", adapter);
    let mut no_alpha = of("lora");
    no_alpha.config.remove("lora_alpha");
    let mut base = of("lora");
    base.tensors = read_tensors(&tiny("qwen2/model.safetensors"));
    let mut early_mlx = of("lora");
    early_mlx.config.clear();
    for (files, warning) in [
        (of("lora").zeroed("lora_B"), "untrained"),
        (of("embedding_and_head_lora").zeroed("lora_B").zeroed("embedding_A"), "untrained"),
        (of("lora").configured(json!({"lora_alpha": 0})), "no effect"),
        (no_alpha, "default of 8"),
        (base, "changes nothing"),
        (of("saved_norms").without("lora_"), "no LoRA matrices"),
        (of("added_tokens_trainable").without("base_layer").configured(json!({"trainable_token_indices": {"embed_tokens": [1, 2, 307], "lm_head": [1, 2, 3]}})), "never generated"),
        (early_mlx.configured(json!({"lora_parameters": {"rank": 4, "scale": 10, "alpha": 16}})), "16 / 4"),
    ] {
        let adapter = files.load(&engine).unwrap();
        assert!(matches!(adapter.warnings(), [only] if only.contains(warning)), "{:?}", adapter.warnings());
    }
}

#[test]
fn matrices_that_a_sharded_run_saved_in_part() {
    let engine = engine("llama");
    // Says from the row, the column and the number of rows whether an element was lost.
    type Lost = fn(usize, usize, usize) -> bool;
    let warnings = |part: &str, is_lost: Lost| {
        let mut files = Files::of("llama", "all");
        for (_, tensor) in (files.tensors.iter_mut()).filter(|(name, _)| name.contains(part)) {
            let (rows, columns) = (tensor.shape[0], tensor.shape[1]);
            for (at, value) in tensor.values.iter_mut().enumerate() {
                *value *= f32::from(!is_lost(at / columns, at % columns, rows));
            }
        }
        files.load(&engine).unwrap().warnings().to_vec()
    };
    let cases: [(&str, Lost, &str); 9] = [
        (
            "lora_B",
            |row, _, rows| row >= rows / 8,
            "224 of the 256 rows of B",
        ),
        ("lora_B", |row, _, _| row % 8 != 3, "14 of the 14 adapted"),
        (
            "lora_B",
            |row, _, rows| row < rows / 2,
            "128 of the 256 rows of B",
        ),
        (
            "lora_B",
            |row, _, rows| row < rows / 8,
            "32 of the 256 rows of B",
        ),
        ("lora_B", |_, column, _| column > 0, "columns of B"),
        ("lora_A", |row, _, _| row > 0, "rows of A"),
        (
            "o_proj.lora_A",
            |_, column, _| column >= 64,
            "192 of the 256 columns of A",
        ),
        ("lora_", |row, _, rows| row >= rows / 4, "rows of B"),
        ("layers.1.", |_, _, _| true, "7 of the 14 adapted"),
    ];
    for (part, is_lost, words) in cases {
        let found = warnings(part, is_lost);
        assert!(
            matches!(&found[..], [only] if only.contains(words) && only.contains("sharded")),
            "{found:?}"
        );
    }
    // A dead neuron, and a rank that only pads.
    assert_eq!(warnings("up_proj.lora_B", |row, _, _| row == 5), [""; 0]);
    let pads: Lost = |row, column, rows| if rows < 64 { row > 1 } else { column > 1 };
    assert_eq!(warnings("lora_", pads), [""; 0]);
}
