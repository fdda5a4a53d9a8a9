//! What cannot be read is refused by name.

use serde_json::json;

use super::*;
use crate::Engine;

#[track_caller]
fn assert_config_refused(mut files: Files, cause: &str) {
    files.tensors.clear();
    let refusal = Engine::check_config(files.save().path()).expect_err(cause);
    assert!(refusal.to_string().contains(cause), "{refusal}");
}

#[track_caller]
fn assert_refused_after(model: &str, cause: &str, change: impl FnOnce(&mut Files)) {
    let mut files = Files::of(model);
    change(&mut files);
    let refusal = files.try_unpack(O_PROJ).map(drop).expect_err(cause);
    assert!(refusal.to_string().contains(cause), "{refusal}");
}

#[test]
fn a_variant_that_is_not_read_is_refused_from_the_config_alone() {
    let weights =
        |weights| json!({"config_groups": {"0": {"targets": ["Linear"], "weights": weights}}});
    for (model, changes, cause) in [
        (
            "awq",
            json!({"quant_method": "hqq"}),
            "`quant_method: hqq` is not supported (only fp8,",
        ),
        (
            "awq",
            json!({"quant_method": null}),
            "`quant_method` is missing",
        ),
        ("awq", json!({"version": "GEMV"}), "`version: GEMV`"),
        (
            "awq",
            json!({"version": null, "format": "marlin"}),
            "`format: marlin`",
        ),
        ("awq", json!({"backend": "llm-awq"}), "`backend: llm-awq`"),
        ("awq", json!({"bits": 8}), "`bits: 8`"),
        ("awq", json!({"group_size": 0}), "`group_size` cannot be 0"),
        ("gptq_v2", json!({"group_size": -2}), "`group_size`"),
        ("gptq_v2", json!({"bits": 3}), "`bits: 3`"),
        (
            "gptq_v2",
            json!({"checkpoint_format": "bitblas"}),
            "`checkpoint_format: bitblas`",
        ),
        (
            "gptq_v2",
            json!({"is_marlin_format": true}),
            "`is_marlin_format`",
        ),
        (
            "gptq_v2",
            json!({"pack_dtype": "int16"}),
            "`pack_dtype: int16`",
        ),
        ("gptq_v2", json!({"rotation": "hadamard"}), "`rotation`"),
        ("gptq_v2", json!({"adapter": {"name": "lora"}}), "`adapter`"),
        (
            "gptq_v2",
            json!({"dynamic": {".*": {"bits": 2}}}),
            "`bits: 2`",
        ),
        (
            "gptq_v2",
            json!({"dynamic": {"(": {}}}),
            "which is no regex",
        ),
        (
            "fp8_tensors",
            json!({"weight_scale_method": "tensor", "weight_scale_semantics": "inverse"}),
            "`weight_scale_semantics`",
        ),
        (
            "fp8_tensors",
            json!({"quant_method": "modelopt", "quant_algo": "FP8"}),
            "`quant_method: modelopt`",
        ),
        (
            "fp8_tensors",
            json!({"quant_method": null, "quant_algo": "FP8"}),
            "ModelOpt's weights",
        ),
        ("fp8_blocks", json!({"fmt": "e5m2"}), "`fmt: e5m2`"),
        (
            "fp8_blocks",
            json!({"expert_dtype": "fp4"}),
            "`expert_dtype: fp4`",
        ),
        (
            "fp8_blocks",
            json!({"weight_block_size": [128, 0]}),
            "cannot hold 0",
        ),
        (
            "mxfp4",
            json!({"online_hadamard": true}),
            "`online_hadamard`",
        ),
        (
            "fp4",
            json!({"bnb_4bit_quant_type": "af4"}),
            "`bnb_4bit_quant_type: af4`",
        ),
        (
            "compressed_experts",
            json!({"format": "nvfp4-pack-quantized"}),
            "nvfp4-pack-quantized",
        ),
        (
            "compressed_experts",
            json!({"format": "marlin-24"}),
            "`format: marlin-24`",
        ),
        (
            "compressed_experts",
            json!({"format": "dense"}),
            "`format: dense`",
        ),
        (
            "compressed_experts",
            json!({"sparsity_config": {"format": "sparse-bitmask"}}),
            "`sparsity_config`",
        ),
        (
            "compressed_experts",
            json!({"transform_config": {"config_groups": {"u": {}}}}),
            "`transform_config`",
        ),
        (
            "compressed_experts",
            weights(json!({"num_bits": 3})),
            "`num_bits: 3`",
        ),
        (
            "compressed_experts",
            weights(json!({"strategy": "tensor_group"})),
            "`strategy: tensor_group`",
        ),
        (
            "compressed_experts",
            weights(json!({"strategy": "group"})),
            "`group_size` is missing",
        ),
        (
            "compressed_experts",
            weights(json!({"type": "codebook"})),
            "`type: codebook`",
        ),
        (
            "compressed_experts",
            weights(json!({"outliers": 0.1})),
            "`outliers`",
        ),
    ] {
        assert_config_refused(Files::of(model).with_settings(changes), cause);
    }

    let mut files = Files::of("awq");
    *files.settings() = json!({"bits": 4, "group_size": 64});
    files.config["quantization"] = files.settings().clone();
    assert_config_refused(files, "MLX's weights, which are not supported; find a copy");
}

#[test]
fn a_variant_in_a_file_of_its_own_is_refused_once_the_tensors_are_seen_to_be_packed() {
    assert_refused_after("awq", "quant_config.json: `version: Marlin`", |files| {
        files.settings().take();
        files.other = Some(("quant_config.json", json!({"version": "Marlin"})));
    });
}

#[test]
fn quantised_tensors_need_their_config() {
    for model in all_models() {
        assert_refused_after(
            &model,
            "config.json has no `quantization_config`",
            |files| {
                files.settings().take();
            },
        );
    }
    assert_refused_after("fp8_tensors", "is F8_E4M3, but has no scales", |files| {
        files.settings().take();
        files.tensors.retain(|name, _| !name.ends_with("_scale"));
    });
}

#[test]
fn a_config_that_contradicts_its_tensors_is_refused() {
    for (model, changes, cause) in [
        ("awq", json!({"group_size": 64}), ".scales` has shape"),
        (
            "awq",
            json!({"quant_method": "gptq", "format": null, "checkpoint_format": null}),
            ".qweight` has shape",
        ),
        ("gptq_v2", json!({"bits": 8}), ".qweight` has shape"),
        (
            "gptq_v2",
            json!({"sym": true}),
            ".qzeros` has zero points off the middle",
        ),
        (
            "fp8_blocks",
            json!({"weight_block_size": [64, 64]}),
            "_scale_inv` has shape",
        ),
        (
            "fp8_blocks",
            json!({"weight_block_size": null}),
            "_scale_inv` has shape",
        ),
        (
            "compressed_mixed",
            json!({"config_groups": {}}),
            "none of `config_groups` targets",
        ),
    ] {
        assert_refused_after(model, cause, |files| {
            *files = files.clone().with_settings(changes)
        });
    }
    assert_refused_after("compressed_g_idx", "off the middle", |files| {
        files.settings()["config_groups"]["group_0"]["weights"]["symmetric"] = json!(true);
    });
}

#[test]
fn tensors_that_are_missing_or_would_have_no_effect_are_named() {
    for (model, end, cause) in [
        (
            "fp8_blocks",
            "weight_scale_inv",
            "o_proj.weight` is F8_E4M3, but has no scales",
        ),
        ("fp8_blocks", "weight", "o_proj.weight` is missing"),
        ("gptq_desc_act", "g_idx", "o_proj.g_idx` is missing"),
        (
            "compressed_g_idx",
            "weight_g_idx",
            "o_proj.weight_g_idx` is missing",
        ),
        (
            "compressed_g_idx",
            "weight_zero_point",
            "o_proj.weight_zero_point` is missing",
        ),
        (
            "nf4_nested",
            "weight.nested_absmax",
            "o_proj.weight.nested_absmax` is missing",
        ),
    ] {
        assert_refused_after(model, cause, |files| {
            drop(files.take(&format!("{O_PROJ}.{end}")))
        });
    }
    let ones = Tensor::from_f32(&[128], &[1.0; 128]);
    for (model, name, cause) in [
        (
            "awq",
            "mlp.act.scales",
            "act.scales` rescales an activation's outputs",
        ),
        (
            "awq",
            "self_attn.o_proj.weight",
            "stand for the same weight",
        ),
        (
            "gptq_v2",
            "self_attn.o_proj.bias",
            "o_proj.bias`, which LlamaForCausalLM has no place",
        ),
        (
            "fp8_tensors",
            "self_attn.o_proj.pre_quant_scale",
            "pre_quant_scale`, which",
        ),
        (
            "fp4",
            "self_attn.o_proj.weight.nested_absmax",
            "does not go with",
        ),
    ] {
        assert_refused_after(model, cause, |files| {
            files
                .tensors
                .insert(format!("model.layers.0.{name}"), ones.clone());
        });
    }
    assert_refused_after("fp8_tensors", "is BF16, but needs to be F8_E4M3", |files| {
        files.set_o_proj("weight", Tensor::zeros(Dtype::BF16, &[128, 128]));
    });
}

#[test]
fn a_table_in_gptq_is_read_only_as_a_head() {
    let mut files = Files::of("gptq_desc_act");
    files.config["tie_word_embeddings"] = json!(true);
    files.take("model.embed_tokens.weight");
    assert!(files.unpack(O_PROJ) == Files::of("gptq_desc_act").unpack(O_PROJ));

    for end in ["qweight", "qzeros", "scales", "g_idx"] {
        let tensor = files.take(&format!("lm_head.{end}"));
        (files.tensors).insert(format!("model.embed_tokens.{end}"), tensor);
    }
    let refusal = files.try_unpack(O_PROJ).map(drop).unwrap_err().to_string();
    assert!(refusal.contains("is an embedding in GPTQ's"), "{refusal}");
}

#[test]
fn damaged_values_are_named() {
    for (model, end, bytes, cause) in [
        ("fp8_blocks", "weight", &[0xff][..], "weight` holds NaN"),
        (
            "fp8_blocks",
            "weight_scale_inv",
            &f32::NAN.to_le_bytes(),
            "_inv` holds a scale that is NaN",
        ),
        (
            "awq",
            "scales",
            &[0x00, 0x7c],
            "scales` holds a scale that is NaN or infinite",
        ),
        (
            "gptq_desc_act",
            "g_idx",
            &4i32.to_le_bytes(),
            "names group 4, but there are 4",
        ),
        (
            "compressed_g_idx",
            "weight_g_idx",
            &(-1i32).to_le_bytes(),
            "names group -1",
        ),
        (
            "compressed_g_idx",
            "weight_shape",
            &[127],
            "holds [127, 128], but needs [128, 128]",
        ),
        (
            "fp4",
            "weight.quant_map",
            &1f32.to_le_bytes(),
            "does not hold the values of fp4",
        ),
        (
            "nf4_nested",
            "weight.nested_absmax",
            &f32::NAN.to_le_bytes(),
            "absmax` holds a scale",
        ),
    ] {
        assert_refused_after(model, cause, |files| {
            files.o_proj(end).bytes[..bytes.len()].copy_from_slice(bytes);
        });
    }
    for (field, value, cause) in [
        ("blocksize", json!(0), "cannot be read: invalid value"),
        (
            "blocksize",
            json!(128),
            "absmax` has shape [256], but needs [128]",
        ),
        (
            "shape",
            json!([64, 256]),
            "has shape [64, 256], but needs [128, 128]",
        ),
        (
            "quant_type",
            json!("fp4"),
            "does not hold the values of fp4",
        ),
        (
            "nested_offset",
            json!(null),
            "disagrees on whether the scales are quantised",
        ),
        ("zero_point", json!(1), "unknown field `zero_point`"),
    ] {
        assert_refused_after("nf4_nested", cause, |files| {
            let tensor = files.o_proj("weight.quant_state.bitsandbytes__nf4");
            let mut state: Value = serde_json::from_slice(&tensor.bytes).unwrap();
            state[field] = value;
            let text = state.to_string();
            *tensor = Tensor::new(Dtype::U8, &[text.len()], text.into());
        });
    }
}

#[test]
fn a_part_of_another_shape_or_type_is_refused_by_its_name() {
    for model in [
        "awq",
        "gptq_desc_act",
        "compressed_g_idx",
        "fp8_blocks",
        "mxfp4",
        "nf4_nested",
    ] {
        let files = Files::of(model);
        let module = if model == "mxfp4" {
            "0.mlp.experts.down_proj_"
        } else {
            O_PROJ
        };
        let is_part = |name: &&String| name.contains(module) && !name.ends_with("bias");
        for name in files.tensors.keys().filter(is_part) {
            let Tensor { dtype, shape, .. } = &files.tensors[name];
            let longer = [&[shape[0] + 1], &shape[1..]].concat();
            for odd in [
                Tensor::zeros(*dtype, &longer),
                Tensor::zeros(*dtype, &[0]),
                Tensor::zeros(Dtype::F64, shape),
            ] {
                let mut files = files.clone();
                files.tensors.insert(name.clone(), odd);
                let refusal = files.try_unpack(module).map(drop).expect_err(name);
                assert!(
                    refusal.to_string().contains(&format!("`{name}`")),
                    "{refusal}"
                );
            }
        }
    }
}
