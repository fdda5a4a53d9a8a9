//! An adapter under a trainer's own names gives the numbers that it gives under peft's.

use loraloom_engine::{MergeMember, MergeMethod};
use serde_json::json;

use super::*;

fn replaced(name: &str, pairs: &[(&str, &str)]) -> String {
    (pairs.iter()).fold(name.into(), |name: String, (old, new)| {
        name.replace(old, new)
    })
}

#[test]
fn wrappers_and_other_names_for_the_head() {
    let engine = engine("qwen2");
    let renamings: [&[(&str, &str)]; 7] = [
        &[("lm_head", "model.unembed_tokens")],
        &[("lm_head", "model.lm_head")],
        &[("model.", "model.language_model.")],
        &[
            ("model.", "language_model.model."),
            ("lm_head", "language_model.lm_head"),
        ],
        &[("model.", "module.base_model.model.model.")],
        &[
            ("model.", ""),
            ("lora_A.weight", "lora_A"),
            ("lora_B.weight", "lora_B"),
        ],
        &[
            ("A.weight", "A.sft.weight"),
            ("B.weight", "B.sft.weight"),
            ("embedding_A", "embedding_A.sft"),
            ("magnitude_vector", "magnitude"),
        ],
    ];
    for adapter in [
        "embedding_and_head_lora",
        "dora",
        "saved_embedding_and_head",
        "saved_norms",
    ] {
        let files = Files::of("qwen2", adapter);
        for pairs in renamings {
            assert_same(
                &engine,
                &files,
                &files.clone().renamed(|name| replaced(name, pairs)),
            );
        }
    }
    let files = Files::of("qwen2", "lora");
    let swift = json!({"swift_type": "LORA", "use_qa_lora": false, "lr_ratio": 16.0});
    assert_same(&engine, &files, &files.clone().configured(swift));
}

#[test]
fn the_config_speaks_of_modules_by_the_trainers_names() {
    let files = Files::of("qwen2", "embedding_and_head_lora");
    let tinker = files
        .clone()
        .renamed(|name| name.replace("lm_head", "model.unembed_tokens"));
    assert_same(
        &engine("qwen2"),
        &files.configured(json!({"alpha_pattern": {"lm_head": 3}})),
        &tinker.configured(json!({"alpha_pattern": {"unembed_tokens": 3}})),
    );

    let engine = engine("qwen3");
    let wrapped = |files: &Files| {
        (files.clone()).renamed(|name| name.replace("model.", "model.language_model."))
    };
    let files = Files::of("qwen3", "saved_embedding");
    let listed = json!({"modules_to_save": ["language_model.embed_tokens"]});
    assert_same(&engine, &files, &wrapped(&files).configured(listed));
    let files = Files::of("qwen3", "trainable_tokens");
    let ids = &files.config["trainable_token_indices"];
    let listed = json!({"trainable_token_indices": {"model.language_model.embed_tokens": ids}});
    assert_same(&engine, &files, &wrapped(&files).configured(listed));
}

fn in_torchtunes_names(name: &str) -> String {
    let pairs = [
        ("model.layers", "layers"),
        ("self_attn", "attn"),
        ("o_proj", "output_proj"),
        ("gate_proj", "w1"),
        ("down_proj", "w2"),
        ("up_proj", "w3"),
        ("lora_A", "lora_a"),
        ("lora_B", "lora_b"),
        ("lora_magnitude_vector", "magnitude"),
    ];
    replaced(name, &pairs)
}

#[test]
fn torchtune_pairs_the_rotated_elements_of_llama_and_not_of_qwen() {
    let files = Files::of("qwen2", "dora");
    assert_same(
        &engine("qwen2"),
        &files,
        &files.clone().renamed(in_torchtunes_names),
    );

    let files = Files::of("llama", "all");
    let mut paired = files.clone();
    for (name, tensor) in &mut paired.tensors {
        if name.contains("q_proj.lora_B") || name.contains("k_proj.lora_B") {
            let heads = (0..tensor.shape[0]).step_by(64);
            *tensor = tensor
                .rows(heads.flat_map(|head| (head..head + 32).flat_map(|row| [row, row + 32])));
        }
    }
    assert_same(
        &engine("llama"),
        &files,
        &paired.renamed(in_torchtunes_names),
    );
}

#[test]
fn phi3s_fused_modules_may_be_adapted_piece_by_piece() {
    let engine = engine("phi3_short");
    for adapter in ["lora", "fused_dora"] {
        let files = Files::of("phi3_short", adapter);
        let mut split = files.clone();
        for (name, tensor) in &files.tensors {
            for (whole, piece, rows) in [
                ("qkv_proj", "q_proj", 0..64),
                ("qkv_proj", "k_proj", 64..96),
                ("qkv_proj", "v_proj", 96..128),
                ("gate_up_proj", "gate_proj", 0..80),
                ("gate_up_proj", "up_proj", 80..160),
            ] {
                if name.contains(whole) {
                    let is_a = name.contains("lora_A");
                    let part = if is_a {
                        tensor.clone()
                    } else {
                        tensor.rows(rows)
                    };
                    split.tensors.remove(name);
                    split.tensors.insert(name.replace(whole, piece), part);
                }
            }
        }
        assert_same(&engine, &files, &split.clone().renamed(in_torchtunes_names));
        if adapter == "lora" {
            let folders = [files.save(), split.save()];
            let members = folders.each_ref().map(|folder| MergeMember {
                name: "a",
                folder: folder.path(),
                weight: 1.0,
            });
            let merged = engine.merge_adapters(&members, MergeMethod::Concatenate, usize::MAX);
            assert!(merged.unwrap_err().to_string().contains("piece by piece"));
        }
        split.tensors.extend(files.tensors);
        let refusal = split.load(&engine).unwrap_err().to_string();
        assert!(refusal.contains("both on"), "{refusal}");
    }
}

#[test]
fn megatron_fuses_queries_keys_and_values_by_group() {
    let mut files = Files::of("llama", "all");
    let mut fused = files.clone();
    fused.tensors.clear();
    for layer in 0..2 {
        let name =
            |module: &str, matrix| format!("model.layers.{layer}.{module}.lora_{matrix}.weight");
        let [q, k, v] = ["q", "k", "v"].map(|letter| format!("self_attn.{letter}_proj"));
        for (target, modules, groups) in [
            ("self_attention.linear_qkv", &[&*q, &*k, &*v][..], 2),
            ("self_attention.linear_proj", &["self_attn.o_proj"], 1),
            ("mlp.linear_fc1", &["mlp.gate_proj", "mlp.up_proj"], 1),
            ("mlp.linear_fc2", &["mlp.down_proj"], 1),
        ] {
            let a = files.tensors[&name(modules[0], 'A')].clone();
            let mut parts = Vec::new();
            for group in 0..groups {
                for module in modules {
                    files.tensors.insert(name(module, 'A'), a.clone());
                    let b = &files.tensors[&name(module, 'B')];
                    let rows = b.shape[0] / groups;
                    parts.push(b.rows(group * rows..(group + 1) * rows));
                }
            }
            let name =
                |side| format!("decoder.layers.{layer}.{target}.adapter.linear_{side}.weight");
            fused = fused
                .with(&name("in"), a)
                .with(&name("out"), Tensor::stacked(&parts));
        }
    }
    assert_same(&engine("llama"), &files, &fused);
}

#[test]
fn a_refusal_blames_the_base_model_only_for_a_layer_that_it_lacks() {
    let engine = engine("qwen2");
    for (old, new, cause, blames) in [
        ("layers.1", "layers.7", "has 2 layers", true),
        (
            "self_attn.q_proj",
            "attention.wq",
            "self_attn.q_proj, self_attn.k_proj",
            false,
        ),
        ("q_proj", "qkv_proj", "fused", false),
        ("self_attn.q_proj", "input_layernorm", "cannot take", false),
    ] {
        let files = Files::of("qwen2", "lora").renamed(|name| name.replace(old, new));
        let refusal = files.load(&engine).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(refusal.contains("trained on"), blames, "{refusal}");
    }
    let two = Files::of("qwen2", "lora").renamed(|name| {
        let adapter = if name.contains("mlp") { "one" } else { "other" };
        name.replace(".weight", &format!(".{adapter}.weight"))
    });
    let refusal = two.load(&engine).unwrap_err().to_string();
    assert!(refusal.contains("`one` and `other`"), "{refusal}");
}
