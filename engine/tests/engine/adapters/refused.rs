//! Each refusal names its cause and its fix.

use serde_json::json;

use super::*;

const V_PROJ: &str = "model.layers.0.self_attn.v_proj";

#[test]
fn options_that_are_not_served() {
    let (engine, files) = (engine("qwen2"), Files::of("qwen2", "lora"));
    let refuses = |name: &str, value: Value, fix: &str| {
        let folder = files.clone().configured(json!({name: value})).save();
        assert_refused(&engine, &folder, &[CONFIG, &format!("`{name}`"), fix]);
    };
    for start in [
        "pissa",
        "pissa_niter_4",
        "astra",
        "OLoRA",
        "corda",
        "lora_ga",
    ] {
        refuses(
            "init_lora_weights",
            json!(start),
            "path_initial_model_for_weight_conversion",
        );
    }
    refuses("init_lora_weights", json!("loftq"), "merge_and_unload");
    refuses("init_lora_weights", json!("novel"), "set it to true");
    for (name, value) in [
        ("layer_replication", json!([[0, 2], [1, 2]])),
        ("use_qalora", json!(true)),
        ("alora_invocation_tokens", json!([1, 2])),
        ("arrow_config", json!({"top_k": 3})),
        ("use_bdlora", json!({"nblocks": 2})),
        ("kasa_config", json!({})),
    ] {
        refuses(name, value, "without it");
    }
    refuses("use_later_variant", json!(true), "remove it");
    refuses("lora_aplha", json!("x\n".repeat(10_000)), "remove it");
    refuses("peft_type", json!("IA3"), "LoraConfig");
    refuses("task_type", json!("SEQ_CLS"), "CAUSAL_LM");
    refuses("bias", json!("some"), "lora_only");
    refuses("r", json!(0), "from 1 to 512");
    refuses("r", json!(513), "from 1 to 512");
    refuses("r", json!("4"), "whole number");
    refuses("lora_alpha", json!(null), "a number");
    refuses("use_rslora", json!("false"), "boolean");
    refuses("rank_pattern", json!({"v_proj": 600}), "from 1 to 512");
    refuses("trainable_token_indices", json!([-1]), "token ids");
    refuses(
        "trainable_token_indices",
        json!({"v_proj": [1]}),
        "only embed_tokens and lm_head",
    );
}

#[test]
fn regexes_that_are_broken_or_would_run_for_ever() {
    let (engine, files) = (engine("qwen2"), Files::of("qwen2", "lora"));
    let many =
        |count, end: &str| Map::from_iter((0..count).map(|i| (format!("{i}{end}"), json!(1))));
    for (pattern, fix) in [
        (json!({"(": 1}), "simplify it"),
        (json!({"(?:(?=.)(?:.|..)+)+(?<=!)": 1}), "simplify it"),
        (json!({"((.{100}){100}){100}": 1}), "simplify it"),
        (json!({"a".repeat(2000): 1}), "1024 bytes"),
        (json!(many(129, ".*")), "128"),
        (json!(many(4097, "")), "4096"),
    ] {
        let folder = files
            .clone()
            .configured(json!({"alpha_pattern": pattern}))
            .save();
        assert_refused(&engine, &folder, &["`alpha_pattern`", fix]);
    }
}

#[test]
fn tensors_that_do_not_bind() {
    let engine = engine("qwen2");
    let of = |adapter| Files::of("qwen2", adapter);
    let plain_with =
        |name: &str, shape: &[usize], value| of("lora").with(name, Tensor::filled(shape, value));
    let (a, b) = (
        &*format!("{V_PROJ}.lora_A.weight"),
        &*format!("{V_PROJ}.lora_B.weight"),
    );
    let mut merged = of("lora");
    merged.tensors = read_tensors(&tiny("qwen2/model.safetensors"));
    let cases: &[(Files, &[&str])] = &[
        (of("lora").without("."), &["no tensors"]),
        (of("lora").without(b), &[V_PROJ, "no `lora_B`"]),
        (of("lora").without(a), &[V_PROJ, "no `lora_A`"]),
        (plain_with(a, &[4, 96], 1.0), &[a, "[4, 96]", "[4, 64]"]),
        (plain_with(a, &[0], 1.0), &[a, "DeepSpeed"]),
        (of("lora").configured(json!({"r": 8})), &["rank 8", "[4, 64]", "[8, 64]"]),
        (of("lora").configured(json!({"lora_alpha": 1e300})), &["overflows"]),
        (plain_with(b, &[32, 4], f32::NAN), &[b, "NaN"]),
        (plain_with("model.norm.weight", &[64], f32::INFINITY), &["model.norm.weight", "infinity"]),
        (plain_with("lm_head.weight", &[307, 64], f32::NAN), &["lm_head.weight", "NaN"]),
        (plain_with(&a.replace(".0.", ".2."), &[4, 64], 1.0), &["layers.2", "no place"]),
        (plain_with("score.weight", &[2, 64], 1.0), &["`score.weight`", "causal language"]),
        (plain_with(&format!("{V_PROJ}.lora_E"), &[4, 1], 1.0), &["lora_E", "no part of a LoRA"]),
        (plain_with(&format!("{PREFIX}{a}"), &[4, 64], 1.0), &[a, "the same weight"]),
        (plain_with("lm_head.bias", &[307], 1.0), &["lm_head.bias", "lacks"]),
        (plain_with(&format!("{V_PROJ}.weight"), &[32, 64], 1.0), &[V_PROJ, "whole linear layer"]),
        (merged.with(&format!("{V_PROJ}.weight"), Tensor::filled(&[32, 64], 1.0)), &["merged model"]),
        (of("dora").configured(json!({"use_dora": false})), &["magnitude", "`use_dora`"]),
        (of("dora").without("magnitude"), &["`use_dora` is on"]),
        (of("dora").configured(json!({"lora_bias": true})), &["both `use_dora` and `lora_bias`"]),
        (of("added_tokens_dora").zeroed("lm_head"), &["DoRA cannot normalise `lm_head`"]),
        (of("lora_bias").configured(json!({"lora_bias": false})), &["lora_B.bias", "`lora_bias`"]),
        (of("lora_bias").without(".bias"), &["`lora_bias` is on"]),
        (of("saved_norms").without("model.norm"), &["`model.norm`", "`modules_to_save`"]),
        (of("saved_embedding_and_head").without("lm_head"), &["`lm_head`", "`modules_to_save`"]),
        (of("trainable_tokens").without("delta"), &["rows were not saved"]),
        (of("trainable_tokens").configured(json!({"trainable_token_indices": null})), &["tokens_delta", "lacks"]),
        (of("trainable_tokens").configured(json!({"trainable_token_indices": [1]})), &["[5, 64]", "[1, 64]"]),
        (of("trainable_tokens").configured(json!({"trainable_token_indices": [1, 2, 3, 4, u32::MAX]})), &["at most 65536"]),
        (of("added_tokens_trainable").configured(json!({"trainable_token_indices": {"embed_tokens": [1, 2, 310], "lm_head": [1, 2, 3]}})), &["holds 310"]),
        (of("added_tokens_dora").without("base_layer"), &["save_embedding_layers=True"]),
        (of("fewer_tokens").with("lm_head.weight", Tensor::filled(&[300, 64], 1.0)), &["297 tokens", "has 300"]),
        (plain_with("lm_head.weight", &[307, 96], 1.0), &["[307, 96]", "[307, 64]"]),
        (
            of("embedding_and_head_lora")
                .configured(json!({"trainable_token_indices": [1]}))
                .with("model.embed_tokens.token_adapter.trainable_tokens_delta", Tensor::filled(&[1, 64], 1.0)),
            &["both LoRA and `trainable_token_indices`"],
        ),
    ];
    for (files, parts) in cases {
        assert_refused(&engine, &files.save(), parts);
    }
}

#[test]
fn damaged_and_oversized_files() {
    let (engine, files) = (engine("qwen2"), Files::of("qwen2", "lora"));
    let whole = std::fs::read(files.save().path().join(WEIGHTS)).unwrap();
    let header = |text: &str, data: usize| {
        [
            &(text.len() as u64).to_le_bytes(),
            text.as_bytes(),
            &vec![0; data],
        ]
        .concat()
    };
    let one_tensor = |dtype: &str, shape: &str, bytes| {
        header(
            &format!(
                r#"{{"model.norm.weight": {{"dtype": "{dtype}", "shape": [{shape}], "data_offsets": [0, {bytes}]}}}}"#
            ),
            bytes,
        )
    };
    let cases: [(_, Vec<u8>, _); 17] = [
        (WEIGHTS, whole[..whole.len() - 1].into(), "cut off"),
        (WEIGHTS, whole[..20].into(), "cut off"),
        (
            WEIGHTS,
            [&whole[..], b"more"].concat(),
            "past its last tensor",
        ),
        (WEIGHTS, "version 1\noid sha256:00\n".into(), "git lfs pull"),
        (WEIGHTS, u64::MAX.to_le_bytes().into(), "limit of 32 MiB"),
        (WEIGHTS, header("{]", 0), "damaged"),
        (
            WEIGHTS,
            one_tensor("F32", "4294967296, 4294967296", 0),
            "damaged",
        ),
        (
            WEIGHTS,
            one_tensor("F32", &format!("{}0", "0,".repeat(2_000_000)), 0),
            "2000000 values",
        ),
        (CONFIG, "".into(), "empty"),
        (CONFIG, "version 1\noid sha256:00\n".into(), "git lfs pull"),
        (CONFIG, "{\"r\": 4,\n}".into(), "trailing comma at line 2"),
        (
            CONFIG,
            b"{\"revision\": \"caf\xe9\"}".into(),
            "save it as UTF-8",
        ),
        (CONFIG, "[]".into(), "expected a map"),
        (CONFIG, "[".repeat(100_000).into(), "64 levels"),
        (CONFIG, " ".repeat(5 << 20).into(), "limit of 4 MiB"),
        (
            CONFIG,
            r#"{"fine_tune_type": "full"}"#.into(),
            "`fine_tune_type`",
        ),
        (
            CONFIG,
            r#"{"lora_parameters": {"rank": 4}}"#.into(),
            "`scale`",
        ),
    ];
    for (name, bytes, cause) in cases {
        let folder = files.save();
        write(&folder, name, bytes);
        assert_refused(&engine, &folder, &[name, cause]);
    }
    let folder = files.save();
    write(&folder, WEIGHTS, one_tensor("I8", "64", 64));
    assert_refused(&engine, &folder, &["I8", "bf16, f16 or f32"]);
}

#[test]
fn folders_that_hold_something_else() {
    let engine = engine("qwen2");
    let cases: [(&[&str], &[&str]); 5] = [
        (&[], &["no adapter_model.safetensors"]),
        (&[WEIGHTS], &["no adapter_config.json"]),
        (&["adapter_model.bin"], &["no adapter_config.json"]),
        (&["config.json", "model.safetensors"], &["merged model"]),
        (&[CONFIG, "pytorch_model.bin"], &["merged model"]),
    ];
    for (names, parts) in cases {
        let folder = TempDir::new().unwrap();
        names.iter().for_each(|name| write(&folder, name, ""));
        assert_refused(&engine, &folder, parts);
    }
}
