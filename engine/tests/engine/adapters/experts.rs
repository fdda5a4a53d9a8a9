//! What adapters on experts may change, and what is refused or reported.

use serde_json::json;

use super::*;

#[test]
fn dora_on_each_expert_equals_the_weights_that_it_stands_for() {
    let mut files = Files::of("qwen3_moe", "few_experts").configured(json!({"use_dora": true}));
    let mut weights = base_weights("qwen3_moe");
    let modules = files.tensors.keys().filter_map(|name| name.strip_suffix(A));
    for module in Vec::from_iter(modules.map(String::from)) {
        let weight = weights.get_mut(&format!("{module}.weight")).unwrap();
        let [a, b] = [A, B].map(|end| &files.tensors[&format!("{module}{end}")]);
        let mut magnitudes = Tensor::filled(&[b.shape[0]], 0.0);
        for (output, row) in weight.values.chunks_mut(a.shape[1]).enumerate() {
            for (a_row, b) in a.values.chunks(row.len()).zip(b.rows([output]).values) {
                (row.iter_mut().zip(a_row)).for_each(|(value, a)| *value += 2.0 * b * a);
            }
            let gain = [0.3, 1.0, 2.0][output % 3];
            row.iter_mut().for_each(|value| *value *= gain);
            magnitudes.values[output] = row.iter().map(|value| value * value).sum::<f32>().sqrt();
        }
        files = files.with(&format!("{module}.lora_magnitude_vector"), magnitudes);
    }
    assert_equals_weights("qwen3_moe", &files, weights);
}

#[test]
fn saved_biases_of_experts_equal_a_base_model_that_has_them() {
    let mut weights = base_weights("gpt_oss");
    let mut files = Files::of("gpt_oss", "lora").zeroed("lora_B");
    for (name, tensor) in weights.iter_mut().filter(|(it, _)| it.contains("experts")) {
        if name.ends_with("_bias") {
            tensor.values.reverse();
        }
        files = files.with(name, tensor.clone());
    }
    assert_equals_weights("gpt_oss", &files, weights);
}

#[test]
fn experts_that_training_never_chose_are_no_gap() {
    let engine = engine("qwen3_moe");
    let warnings = |files: Files| files.load(&engine).unwrap().warnings().to_vec();
    let files = Files::of("qwen3_moe", "each_expert");
    let unchosen = (0..5).fold(files.clone(), |files, expert| {
        files.zeroed(&format!("experts.{expert}.down_proj.lora_B"))
    });
    assert_eq!(warnings(unchosen), [""; 0]);
    let lost = warnings(files.zeroed("experts.3."));
    assert!(
        lost[0].contains("1 of the 9 experts' parts of A"),
        "{lost:?}"
    );
}

#[test]
fn experts_that_do_not_bind() {
    let engine = engine("qwen3_moe");
    let fused = || Files::of("qwen3_moe", "lora");
    let each = || Files::of("qwen3_moe", "each_expert");
    let renamed = |old, new| each().renamed(|name| name.replace(old, new));
    let mut both = fused();
    let pairs = each().tensors.into_iter();
    both.tensors
        .extend(pairs.filter(|(name, _)| name.contains("experts.0.up_proj")));
    let mut changed = each();
    let weights = base_weights("qwen3_moe").into_iter();
    changed
        .tensors
        .extend(weights.filter(|(name, _)| name.contains("experts.2.up_proj")));
    changed.load(&engine).unwrap();
    let cases: &[(Files, &[&str])] = &[
        (
            renamed("experts.8.", "experts.9."),
            &["experts.9.", "has 9 experts", "trained on"],
        ),
        (
            renamed("experts.8.", "experts.08."),
            &["experts.08.", "mlp.gate, mlp.experts"],
        ),
        (renamed("8.up_proj", "8.w9"), &["8.w9", "no place"]),
        (
            each().without("4.up_proj.lora_B"),
            &["experts.4.up_proj", "no `lora_B`"],
        ),
        (
            changed.zeroed("up_proj.weight"),
            &["experts.2.up_proj.weight", "whole linear layer"],
        ),
        (
            both.configured(
                json!({"rank_pattern": {".*\\.gate_up_proj": 8, "experts.0.up_proj": 3}}),
            ),
            &["both on"],
        ),
        (
            fused().without("experts.lora_B"),
            &["experts.down_proj", "no `lora_B`"],
        ),
        (
            fused().configured(json!({"rank_pattern": {}})),
            &["9 experts", "rank 4", "[72, 40]", "[36, 40]"],
        ),
        (
            Files::of("qwen3_moe", "gate_up_proj").configured(json!({"use_dora": true})),
            &["`use_dora`", "gate_up_proj"],
        ),
        (
            fused().configured(json!({"target_parameters": ["down_proj_bias"]})),
            &["down_proj_bias", "not served"],
        ),
    ];
    for (files, parts) in cases {
        assert_refused(&engine, &files.save(), parts);
    }
}
