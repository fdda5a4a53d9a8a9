//! Merges of adapters on experts, on routers and on latent attention.

use loraloom_engine::{Elementwise, MergeMember, MergeMethod};
use serde_json::json;

use super::*;

fn merge(
    engine: &Engine,
    members: &[(&Files, f32)],
    method: MergeMethod,
) -> Result<Adapter, AdapterError> {
    let folders = Vec::from_iter(members.iter().map(|(files, _)| files.save()));
    let members = folders
        .iter()
        .zip(members)
        .map(|(folder, &(_, weight))| MergeMember {
            name: "member",
            folder: folder.path(),
            weight,
        });
    engine.merge_adapters(&Vec::from_iter(members), method, usize::MAX)
}

#[test]
fn concatenation_adds_the_updates_whatever_the_layouts() {
    for (model, kept, cancelled) in [
        ("qwen3_moe", "each_expert", "lora"),
        ("qwen3_moe", "patterns", "few_experts"),
        ("kimi_k2", "lora", "each_expert"),
        ("gpt_oss", "experts", "one_layers_down_proj"),
    ] {
        let engine = engine(model);
        let [kept, cancelled] = [kept, cancelled].map(|adapter| Files::of(model, adapter));
        let members = [
            (&cancelled, 0.5),
            (&kept, 0.25),
            (&cancelled, -0.5),
            (&kept, 0.75),
        ];
        let merged = merge(&engine, &members, MergeMethod::Concatenate).unwrap();
        let kept = kept.load(&engine).unwrap();
        assert!(merged.rank() > 2 * kept.rank());
        assert_logprobs_close(&engine, &logprobs(&engine, Some(kept)), merged);
    }
}

#[test]
fn the_linear_strategy_sums_the_matrices_as_they_are_stored() {
    let (engine, files) = (engine("kimi_k2"), Files::of("kimi_k2", "each_expert"));
    let (mut other, mut sum) = (files.clone(), files.clone());
    for (other, sum) in other.tensors.values_mut().zip(sum.tensors.values_mut()) {
        other.values.reverse();
        (sum.values.iter_mut().zip(&other.values)).for_each(|(sum, it)| *sum = 0.5 * *sum + it);
    }
    let linear = MergeMethod::Elementwise(Elementwise {
        pruning: None,
        election: None,
    });
    let merged = merge(&engine, &[(&files, 0.5), (&other, 1.0)], linear).unwrap();
    assert!(scores(&engine, merged) == scores(&engine, sum.load(&engine).unwrap()));
}

#[test]
fn only_plain_lora_is_merged() {
    let with_bias = Files::of("gpt_oss", "lora").configured(json!({"bias": "all"}));
    let name = "model.layers.0.mlp.experts.down_proj_bias";
    for (model, files, cause) in [
        ("kimi_k2", Files::of("kimi_k2", "kv_b_proj_dora"), "DoRA"),
        (
            "gpt_oss",
            Files::of("gpt_oss", "saved_router"),
            "replaces a router",
        ),
        (
            "gpt_oss",
            with_bias.with(name, Tensor::filled(&[5, 44], 1.0)),
            "changes a bias",
        ),
    ] {
        let refusal = merge(&engine(model), &[(&files, 1.0)], MergeMethod::Concatenate);
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
