//! What adapters of wrappers and hybrids save beside their LoRA on linear layers.

use serde_json::json;

use super::*;

#[test]
fn a_wrappers_prefix_does_not_matter() {
    for (model, adapter) in [
        ("gemma4", "trainable_tokens"),
        ("gemma4", "per_layer"),
        ("qwen3_5", "delta_net"),
    ] {
        let (engine, files) = (engine(model), Files::of(model, adapter));
        for prefix in ["model.", "language_model.model."] {
            let mut moved =
                (files.clone()).renamed(|it| it.replace("model.language_model.", prefix));
            if let Some(ids) = moved.config.get_mut("trainable_token_indices")
                && ids.is_array()
            {
                *ids = json!({format!("{prefix}embed_tokens"): ids.take()});
            }
            assert_same(&engine, &files, &moved);
        }
    }
}

#[test]
fn modules_to_save_needs_only_what_peft_would_have_saved() {
    // A wrapper has `language_model.norm`, and Nemotron has `embeddings`.
    for (model, adapter, listed) in [
        ("qwen3_5", "delta_net", "model.norm"),
        ("nemotron_h", "lora", "embed_tokens"),
        ("gemma4_moe", "lora", "router.norm"),
    ] {
        let files = Files::of(model, adapter);
        let listing = files
            .clone()
            .configured(json!({"modules_to_save": [listed]}));
        assert_same(&engine(model), &files, &listing);
    }
    let listed = json!({"modules_to_save": ["language_model.norm"]});
    let unsaved = Files::of("qwen3_5", "delta_net").configured(listed).save();
    assert_refused(&engine("qwen3_5"), &unsaved, &["`model.norm`", "not saved"]);
}

#[test]
fn tensors_on_towers_are_reported_and_do_not_suffice() {
    let engine = engine("qwen3_5");
    let files = Files::of("qwen3_5", "lora")
        .with("model.visual.pos_embed", Tensor::filled(&[2, 3, 4], 1.0))
        .with("mtp.fc.lora_A.weight", Tensor::filled(&[900, 1], 1.0));
    let text_only = files.clone().without("visual").without("mtp");
    assert_same(&engine, &files, &text_only);
    let count = files.tensors.len() - text_only.tensors.len();
    let adapter = files.load(&engine).unwrap();
    let words = format!("{count} tensors cannot affect a text request");
    assert!(matches!(adapter.warnings(), [only] if only.starts_with(&words)));
    let towers = files.without("language_model").save();
    assert_refused(&engine, &towers, &["no tensor can affect", "tower"]);
}

#[test]
fn a_whole_checkpoint_beside_the_adapter_is_accepted_only_unchanged() {
    for (model, changed) in [
        ("qwen3_5", &["A_log", "dt_bias", "conv1d.weight"][..]),
        ("nemotron_h", &["conv1d.bias", "mixer.D", "correction_bias"]),
        ("gpt_oss", &["sinks"]),
        ("gemma4", &["layer_scalar", "embed_tokens_per_layer"]),
        ("gemma4_moe", &["per_expert_scale", "experts.down_proj"]),
        ("granitemoe", &["input_linear"]),
        ("deepseek_v3", &["kv_b_proj.weight"]),
    ] {
        let (engine, files) = (engine(model), Files::of(model, "lora"));
        let mut beside = files.clone();
        beside.tensors.extend(base_weights(model));
        let [plain, loaded] = [&files, &beside].map(|files| files.load(&engine).unwrap());
        assert_eq!(loaded.changes(), plain.changes(), "{model}");
        for part in changed {
            let folder = beside.clone().zeroed(part).save();
            assert_refused(&engine, &folder, &[part, "merge_and_unload"]);
        }
    }
}

#[test]
fn lora_where_it_is_not_served() {
    for (model, name) in [
        ("qwen3_5", "model.layers.0.linear_attn.conv1d.lora_A.weight"),
        ("gemma4", "model.embed_tokens_per_layer.lora_embedding_A"),
    ] {
        let files = Files::of(model, "lora").with(name, Tensor::filled(&[4, 4], 1.0));
        assert_refused(&engine(model), &files.save(), &[name, "not served"]);
    }
    let added = json!({"trainable_token_indices": [7, 40, 41, 150, 400]});
    let added = Files::of("gemma4", "trainable_tokens").configured(added);
    assert_refused(
        &engine("gemma4"),
        &added.save(),
        &["401 tokens", "embed_tokens_per_layer"],
    );
}

#[test]
fn tinker_adapts_a_delta_nets_queries_keys_and_values_apart() {
    let (engine, files) = (engine("qwen3_5"), Files::of("qwen3_5", "delta_net"));
    let config: Value = read_json(&tiny("qwen3_5"), "config.json").unwrap().unwrap();
    let size = |field: &str| config["text_config"][field].as_u64().unwrap() as usize;
    let keys = size("linear_num_key_heads") * size("linear_key_head_dim");
    let mut apart = files.clone().without("in_proj_qkv");
    for (name, tensor) in files.tensors.iter().filter(|(it, _)| it.contains("qkv")) {
        let all = tensor.shape[0];
        for (piece, rows) in [("q", 0..keys), ("k", keys..2 * keys), ("v", 2 * keys..all)] {
            let rows = if name.contains("lora_B") {
                rows
            } else {
                0..all
            };
            apart = apart.with(&name.replace("qkv", piece), tensor.rows(rows));
        }
    }
    assert_close(&engine, &files, &apart);
    apart.tensors.extend(files.tensors);
    assert_refused(&engine, &apart.save(), &["both on", "in_proj_q`"]);
}

#[test]
fn a_text_only_model_takes_its_wrappers_adapter() {
    let files = Files::of("gemma3", "lora");
    let tower = "model.vision_tower.encoder.layers.0.self_attn.q_proj.lora_A.weight";
    let from_wrapper = files.clone().with(tower, Tensor::filled(&[4, 8], 1.0));
    let engine = engine("gemma3");
    assert_same(&engine, &from_wrapper, &files);
    assert_eq!(from_wrapper.load(&engine).unwrap().warnings().len(), 1);
}
