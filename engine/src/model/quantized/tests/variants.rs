//! Other ways to store the same weights.

use serde_json::json;

use super::*;
use crate::{QuantMethod, read_quant_method};

#[track_caller]
fn assert_same_after(model: &str, change: impl FnOnce(&mut Files)) {
    let mut files = Files::of(model);
    let before = files.unpack("layers.0.");
    change(&mut files);
    assert!(files.unpack("layers.0.") == before);
}

#[test]
fn settings_are_found_wherever_tools_put_them() {
    assert_same_after("gptq_desc_act", |files| {
        files.settings().take();
        let settings = json!({"bits": 4, "group_size": 32, "desc_act": true, "damp_percent": 0.1});
        files.other = Some(("quantize_config.json", settings));
    });
    assert_same_after("awq_fused", |files| {
        files.settings().take();
        let settings =
            json!({"w_bit": 4, "q_group_size": 32, "version": "GEMM", "zero_point": true});
        files.other = Some(("quant_config.json", settings));
        let method = read_quant_method(files.save().path()).unwrap();
        assert_eq!(method, Some(QuantMethod::Awq));
    });
    assert_same_after("compressed_mixed", |files| {
        let sparsity = json!({"format": "dense", "sparsity_structure": "2:4"});
        files.config["compression_config"] =
            json!({"quantization_config": files.settings().take(), "sparsity_config": sparsity});
    });
    assert_same_after("fp8_wrapper", |files| {
        files.config["text_config"]["quantization_config"] = files.settings().take();
    });
    assert_same_after("fp4", |files| {
        *files.settings() = json!({"load_in_4bit": true})
    });
}

#[test]
fn floats_beside_a_stale_config_are_not_quantised() {
    let mut files = Files::of("../tiny/llama");
    *files.settings() = Files::of("awq").settings().take();
    let base = open(files.save().path()).unwrap();
    assert_eq!(base.config.quant_method(), None);
}

#[test]
fn a_file_of_unsupported_settings_is_blamed_only_for_packed_weights() {
    let method = |model| {
        let mut files = Files::of(model);
        *files.settings() = json!(false);
        files.other = Some(("quantize_config.json", json!({"bits": 3, "group_size": 32})));
        open(files.save().path()).map(|base| base.config.quant_method())
    };
    assert_eq!(method("../tiny/llama").unwrap(), None);
    let refusal = method("gptq_v2").unwrap_err().to_string();
    assert!(
        refusal.starts_with("quantize_config.json") && refusal.contains("bits"),
        "{refusal}"
    );
}

#[test]
fn fp8_scales_of_any_name_and_shape() {
    let scale = format!("{O_PROJ}.weight_scale");
    assert_same_after("fp8_tensors", |files| {
        let mut moved = files.take(&scale);
        moved.shape = vec![1];
        files.set_o_proj("qscale_weight", moved);
        files.set_o_proj("qscale_act", Tensor::from_f32(&[], &[0.1]));
    });
    assert_same_after("fp8_tensors", |files| {
        *files.settings() = json!({"quant_method": "fbgemm_fp8", "activation_scale_ub": 1200.0});
        let by_row = Tensor::joined(&[128, 1], vec![files.take(&scale); 128]);
        files.set_o_proj("weight_scale", by_row);
    });

    let mut floats = Files::of("fp8_blocks").with_settings(json!({"scale_fmt": "ue8m0"}));
    let powers = [1.0 / 1024.0, f32::MIN_POSITIVE / 2.0];
    floats.set_o_proj("weight_scale_inv", Tensor::from_f32(&[2, 1], &powers));
    for dtype in [Dtype::F8_E8M0, Dtype::U8] {
        let mut exponents = floats.clone();
        exponents.set_o_proj(
            "weight_scale_inv",
            Tensor::new(dtype, &[2, 1], vec![117, 0]),
        );
        assert!(exponents.unpack(O_PROJ) == floats.unpack(O_PROJ));
    }
}

#[test]
fn fused_fp8_projections_keep_their_own_scales() {
    assert_same_after("fp8_tensors", |files| {
        let changes = json!({"model_type": "phi3", "architectures": [], "rope_scaling": null});
        let config = files.config.as_object_mut().unwrap();
        config.extend(changes.as_object().unwrap().clone());
        for (module, fused, parts, outputs) in [
            (
                ATTENTION,
                "qkv_proj",
                &["q_proj", "k_proj", "v_proj"][..],
                256,
            ),
            (
                "model.layers.0.mlp",
                "gate_up_proj",
                &["gate_proj", "up_proj"],
                512,
            ),
        ] {
            for (end, shape) in [
                ("weight", &[outputs, 128][..]),
                ("weight_scale", &[parts.len()]),
            ] {
                let parts = parts
                    .iter()
                    .map(|it| files.take(&format!("{module}.{it}.{end}")));
                let joined = Tensor::joined(shape, parts);
                files
                    .tensors
                    .insert(format!("{module}.{fused}.{end}"), joined);
            }
        }
    });
}

#[test]
fn fp8_experts_may_be_fused() {
    const EXPERTS: &str = "model.layers.1.mlp.experts";
    let mut files = Files::of("fp8_blocks");
    let one_by_one = files.unpack(EXPERTS);
    for (fused, parts) in [
        ("gate_up_proj", &["gate_proj", "up_proj"][..]),
        ("down_proj", &["down_proj"]),
    ] {
        for end in ["", "_scale_inv"] {
            let name = |expert, part| format!("{EXPERTS}.{expert}.{part}.weight{end}");
            let names = (0..4).flat_map(|expert| parts.iter().map(move |part| name(expert, part)));
            let all = Vec::from_iter(names.map(|name| files.take(&name)));
            let shape = [4, parts.len() * all[0].shape[0], all[0].shape[1]];
            (files.tensors).insert(
                format!("{EXPERTS}.{fused}{end}"),
                Tensor::joined(&shape, all),
            );
        }
    }
    assert!(files.unpack(EXPERTS) == one_by_one);
}

#[test]
fn compressed_tensors_of_older_versions() {
    assert_same_after("compressed_g_idx", |files| {
        let words = files.o_proj("weight_zero_point").bytes.clone();
        let signed = (0..128 * 2).map(|at| {
            let (output, group) = (at / 2, at % 2);
            let word = u32::from_le_bytes(words.as_chunks().0[output / 8 * 2 + group]);
            ((word >> (4 * (output % 8))) as u8 & 0xf).wrapping_sub(8)
        });
        files.set_o_proj(
            "weight_zero_point",
            Tensor::new(Dtype::I8, &[128, 2], signed.collect()),
        );
    });
    assert_same_after("compressed_experts", |files| {
        files.set_o_proj("weight_zero_point", Tensor::zeros(Dtype::I8, &[128, 4]));
        files.set_o_proj(
            "weight_g_idx",
            Tensor::new(Dtype::I32, &[128], vec![0xff; 512]),
        );
    });
}

#[test]
fn a_module_takes_the_group_that_names_it_most_closely() {
    assert_same_after("compressed_mixed", |files| {
        let groups = &mut files.settings()["config_groups"];
        groups["group_0"]["targets"] = json!(["Linear"]);
        groups["group_1"]["targets"] = json!([O_PROJ]);
        groups["group_4"]["targets"] = json!([r"re:model\.layers\.\d+\..*(o|down)_proj"]);
    });
}

#[test]
fn compressed_tensors_holds_mxfp4_as_gpt_oss_does() {
    const EXPERTS: &str = "model.layers.0.mlp.experts.down_proj";
    let (mut gpt_oss, mut files) = (Files::of("mxfp4"), Files::of("compressed_mixed"));
    let expected = gpt_oss.unpack(EXPERTS);
    let group = &mut files.settings()["config_groups"]["group_1"];
    group["format"] = json!("mxfp4-pack-quantized");
    group["weights"] =
        json!({"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32});
    files.take(&format!("{O_PROJ}.weight"));
    for (end, stacked, width) in [
        ("weight_packed", "_blocks", 64),
        ("weight_scale", "_scales", 4),
    ] {
        let first_expert = &gpt_oss.take(&format!("{EXPERTS}{stacked}")).bytes[..128 * width];
        files.set_o_proj(
            end,
            Tensor::new(Dtype::U8, &[128, width], first_expert.into()),
        );
    }
    assert!(files.unpack(O_PROJ) == expected[..128 * 128]);
}

#[test]
fn mxfp8_has_a_power_of_two_for_each_32_inputs() {
    let mut files = Files::of("compressed_mixed");
    let group = &mut files.settings()["config_groups"]["group_1"];
    group["format"] = json!("mxfp8-quantized");
    group["weights"] = json!({
        "num_bits": 8, "type": "float", "strategy": "group", "group_size": 32,
        "scale_dtype": "torch.uint8",
    });
    let values = [(0x38, 1.0), (0xc4, -3.0), (0x7e, 448.0)];
    let codes = (0..128 * 128).map(|at| values[at % 3].0).collect();
    let exponents = Vec::from_iter((0..128 * 4).map(|at| 120 + (at % 11) as u8));
    let expected =
        (0..128 * 128).map(|at| values[at % 3].1 * 2f32.powi(i32::from(exponents[at / 32]) - 127));
    let expected = Vec::from_iter(expected);
    files.set_o_proj("weight", Tensor::new(Dtype::F8_E4M3, &[128, 128], codes));
    files.set_o_proj("weight_scale", Tensor::new(Dtype::U8, &[128, 4], exponents));
    assert!(files.unpack(O_PROJ) == expected);
}

#[test]
fn gptq_of_other_tools() {
    assert_same_after("gptq_v2", |files| {
        files.set_o_proj("bias", Tensor::zeros(Dtype::F16, &[128]));
        files.take(&format!("{O_PROJ}.g_idx"));
    });
    assert_same_after("gptq_desc_act", |files| {
        files.o_proj("qzeros").bytes.fill(0x88);
    });

    let (mut wide, mut files) = (Files::of("gptq_8_bits"), Files::of("gptq_v2"));
    let expected = wide.unpack(O_PROJ);
    for end in ["qweight", "qzeros", "scales", "g_idx"] {
        files.set_o_proj(end, wide.o_proj(end).clone());
    }
    files.settings()["dynamic"] = json!({
        "-:.*lm_head": {},
        r"+:.*\.o_proj": {"bits": 8, "group_size": -1, "checkpoint_format": "gptq"},
        r".*\.self_attn\.": {"group_size": 64},
    });
    assert!(files.unpack(O_PROJ) == expected);
}

#[test]
fn bitsandbytes_in_any_storage_and_in_8_bits() {
    assert_same_after("nf4_nested", |files| {
        let weight = files.o_proj("weight");
        (weight.dtype, weight.shape) = (Dtype::BF16, vec![weight.bytes.len() / 2, 1]);
    });

    let (mut int8, mut files) = (Files::of("compressed_mixed"), Files::of("fp4"));
    files.tensors.retain(|name, _| !name.starts_with(O_PROJ));
    let largest = int8
        .o_proj("weight_scale")
        .values()
        .into_iter()
        .map(|scale| 127.0 * scale);
    files.set_o_proj("SCB", Tensor::from_f32(&[128], &Vec::from_iter(largest)));
    files.set_o_proj("weight", int8.o_proj("weight").clone());
    files.set_o_proj("weight_format", Tensor::zeros(Dtype::U8, &[]));
    for (found, expected) in files.unpack(O_PROJ).into_iter().zip(int8.unpack(O_PROJ)) {
        assert!((found - expected).abs() <= 4.0 * f32::EPSILON * expected.abs());
    }
    files.o_proj("weight_format").bytes[0] = 2;
    let refusal = files.try_unpack(O_PROJ).unwrap_err().to_string();
    assert!(refusal.contains("weight_format` holds [2]"), "{refusal}");
}
