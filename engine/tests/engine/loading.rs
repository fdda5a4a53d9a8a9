//! Base models and options that cannot be served are refused by name.

use loraloom_engine::{Engine, EngineOptions, Request, read_json};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{greedy, load, on_cpu, prompt, run, subfolders, tiny};

/// The tiny Llama, with `changes` made to its config.
fn changed_model(changes: Value) -> TempDir {
    changed("llama", changes)
}

/// A tiny model, with `changes` made to its text model's config.
fn changed(model: &str, changes: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut config: Value = read_json(&tiny(model), "config.json").unwrap().unwrap();
    let text = if config.get("text_config").is_some() {
        "/text_config"
    } else {
        ""
    };
    let text = config.pointer_mut(text).unwrap().as_object_mut().unwrap();
    text.extend(changes.as_object().unwrap().clone());
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    for file in tiny(model).read_dir().unwrap().map(Result::unwrap) {
        if file.file_name().to_str().unwrap().starts_with("model") {
            std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
    }
    folder
}

fn assert_refused(folder: &TempDir, options: &EngineOptions, cause: &str) {
    let refusal = Engine::load(folder.path(), options)
        .err()
        .expect(cause)
        .to_string();
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn unsupported_or_mismatched_configs_name_the_cause() {
    for (changes, cause) in [
        (
            json!({"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}),
            "MixtralForCausalLM",
        ),
        (
            json!({"architectures": ["LlamaForSequenceClassification"]}),
            "LlamaForSequenceClassification",
        ),
        (
            json!({"quantization_config": {"quant_method": "aqlm"}}),
            "`quant_method: aqlm`",
        ),
        (
            json!({"rope_scaling": {"type": "spiral", "factor": 2.0}}),
            "`spiral`",
        ),
        (json!({"is_causal": false}), "`is_causal: false`"),
        (json!({"is_causal": 0}), "`is_causal`"),
        (
            json!({"per_layer_config": {"1": {"rms_norm_eps": 1.0}}}),
            "`per_layer_config`",
        ),
        (json!({"attention_chunk_size": 8}), "`attention_chunk_size`"),
        (
            json!({"kv_sharing_modes": ["own", "reuse"]}),
            "`kv_sharing_modes`",
        ),
        (
            json!({"transformers_weights": "other.safetensors"}),
            "`transformers_weights`",
        ),
        (
            json!({"configuration_files": ["config.4.0.0.json"]}),
            "`configuration_files`",
        ),
        (
            json!({"partial_rotary_factor": 0.5}),
            "`partial_rotary_factor`",
        ),
        (
            json!({"rope_scaling": {"full_attention": {"rope_theta": 5.0}}}),
            "`full_attention`",
        ),
        (
            json!({"model_type": "gemma2", "architectures": [], "final_logit_softcapping": 0}),
            "`final_logit_softcapping`",
        ),
        (
            json!({"rope_scaling": {"type": "linear", "factor": 0.0}}),
            "above 0",
        ),
        (json!({"hidden_act": "relu"}), "`relu`"),
        (json!({"hidden_size": "wide"}), "`hidden_size`"),
        (json!({"num_attention_heads": 0}), "`num_attention_heads`"),
        (json!({"num_key_value_heads": 3}), "3 key-value heads"),
        (json!({"num_hidden_layers": 1}), "`model.layers.1."),
        (json!({"attention_bias": true}), ".bias` is missing"),
        (json!({"intermediate_size": 99}), "99"),
        (
            json!({"tie_word_embeddings": false}),
            "`lm_head.weight` is missing",
        ),
    ] {
        assert_refused(&changed_model(changes), &on_cpu(), cause);
    }
}

#[test]
fn what_a_family_cannot_run_is_named() {
    for (model, changes, cause) in [
        (
            "qwen3_5",
            json!({"linear_num_key_heads": 97}),
            "97 groups of keys",
        ),
        ("qwen3_5", json!({"linear_conv_kernel_dim": 9}), "at most 8"),
        (
            "qwen3_5",
            json!({"hidden_act": "relu2"}),
            "`hidden_act` must be silu",
        ),
        (
            "qwen3_5",
            json!({"quantization_config": {"bits": 4}}),
            "`quantization_config`",
        ),
        (
            "qwen3_moe",
            json!({"num_experts_per_tok": 31}),
            "31 experts out of",
        ),
        ("gpt_oss", json!({"num_local_experts": 2000}), "of 1024"),
        ("gpt_oss", json!({"swiglu_limit": -1}), "`swiglu_limit`"),
        (
            "gemma4",
            json!({"num_kv_shared_layers": 99}),
            "`num_kv_shared_layers`",
        ),
        (
            "gemma4",
            json!({"per_layer_config": {"0": {"skip": ["mlp"]}}}),
            "`per_layer_config`",
        ),
        (
            "gemma4",
            json!({"use_bidirectional_attention": "all"}),
            "encoder",
        ),
        ("mistral3", json!({"model_type": "mistral4"}), "`mistral4`"),
        (
            "deepseek_v3",
            json!({"scoring_func": "softmax"}),
            "`scoring_func`",
        ),
        ("deepseek_v3", json!({"n_group": 97}), "`n_group`"),
        (
            "nemotron_h",
            json!({"layers_block_type": ["mlp"]}),
            "no layer attends",
        ),
        (
            "nemotron_h",
            json!({"layers_block_type": ["conv"]}),
            "`conv`",
        ),
        (
            "nemotron_h",
            json!({"time_step_limit": [2, 1]}),
            "`time_step_limit`",
        ),
    ] {
        assert_refused(&changed(model, changes), &on_cpu(), cause);
    }
}

#[test]
fn fields_that_change_nothing_within_the_context_are_served() {
    let reply = |mut changes: Value| {
        changes["max_position_embeddings"] = json!(40);
        let engine = Engine::load(changed_model(changes).path(), &on_cpu()).unwrap();
        let request = Request {
            logprobs: Some(1),
            ..greedy(prompt(1, 30), 100)
        };
        run(&engine, request)
    };
    let plain = reply(json!({"rope_scaling": null}));
    assert_eq!(plain.tokens.len(), 10);
    let neutral = json!({
        "rope_scaling": {"type": "dynamic", "factor": 2.0}, "is_causal": true,
        "per_layer_config": {}, "transformers_weights": "model.safetensors",
    });
    assert!(reply(neutral) == plain);
}

/// The tiny Llama, whose head is tied, with each tensor under the names that `rename` gives it.
fn renamed_model(rename: impl Fn(&str) -> Vec<String>) -> TempDir {
    let (folder, bytes) = (
        changed_model(json!({})),
        std::fs::read(tiny("llama/model.safetensors")).unwrap(),
    );
    let tensors = safetensors::SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors();
    let renamed = (tensors.iter())
        .flat_map(|(name, tensor)| rename(name).into_iter().map(move |name| (name, tensor)));
    let renamed = safetensors::serialize(renamed, None).unwrap();
    std::fs::write(folder.path().join("model.safetensors"), renamed).unwrap();
    folder
}

#[test]
fn a_weight_may_have_any_of_its_names_but_only_one() {
    let reply = |folder: TempDir| {
        let request = Request {
            logprobs: Some(1),
            ..greedy(prompt(1, 30), 3)
        };
        run(&Engine::load(folder.path(), &on_cpu()).unwrap(), request)
    };
    let plain = reply(changed_model(json!({})));
    let wrapped = |name: &str| name.replace("model.", "model.language_model.language_model.");
    assert!(reply(renamed_model(|name| vec![wrapped(name)])) == plain);
    let as_head = |name: &str| vec![name.replace("model.embed_tokens", "lm_head")];
    assert!(reply(renamed_model(as_head)) == plain);
    let twice = renamed_model(|name| vec![name.into(), wrapped(name)]);
    assert_refused(&twice, &on_cpu(), "stand for the same weight");
}

#[test]
fn damaged_weights_name_the_cause() {
    let whole = std::fs::read(tiny("llama/model.safetensors")).unwrap();
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "cut off"),
        (&whole[..100], "cut off"),
        (&[][..], "cut off"),
        (b"version 1\noid sha256:00\n", "Git LFS"),
        (b"<html>Not found</html>", "not a safetensors file"),
    ] {
        let folder = changed_model(json!({}));
        std::fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
        assert_refused(&folder, &on_cpu(), cause);
    }
}

#[test]
fn a_small_pool_shortens_the_context_unless_a_length_was_asked_for() {
    let kv_memory = Some(100 * load("llama", &on_cpu()).info().kv_token_bytes);
    assert_eq!(
        load(
            "llama",
            &EngineOptions {
                kv_memory,
                ..on_cpu()
            }
        )
        .info()
        .max_model_len,
        96
    );
    let model = changed_model(json!({}));
    assert_refused(
        &model,
        &EngineOptions {
            kv_memory,
            max_model_len: Some(200),
            ..on_cpu()
        },
        "one sequence of 200 tokens needs",
    );
    assert_refused(
        &model,
        &EngineOptions {
            max_model_len: Some(1 << 20),
            ..on_cpu()
        },
        "`max_model_len`",
    );
    assert_refused(
        &model,
        &EngineOptions {
            max_num_seqs: 0,
            ..on_cpu()
        },
        "`max_num_seqs`",
    );
}

const FIELDS: &str = "model_type vocab_size hidden_size intermediate_size num_hidden_layers \
    num_attention_heads num_key_value_heads head_dim max_position_embeddings rms_norm_eps \
    rope_theta rope_scaling rope_parameters partial_rotary_factor sliding_window layer_types \
    original_max_position_embeddings use_sliding_window max_window_layers sliding_window_pattern";
const ROPE_FIELDS: &str = "factor low_freq_factor high_freq_factor beta_fast beta_slow mscale \
    attention_factor rope_theta original_max_position_embeddings short_factor full_attention";

fn odd_fields(
    names: &'static str,
    nested: impl Strategy<Value = Value>,
) -> impl Strategy<Value = Value> {
    let values = json!([
        null,
        true,
        -1,
        0,
        1,
        2,
        3,
        64,
        0.5,
        1e300,
        u64::MAX,
        "",
        [],
        {},
        [1.0],
        ["sliding_attention", "full_attention"]
    ]);
    let value = prop_oneof![3 => select(values.as_array().unwrap().clone()), 1 => nested];
    let field = (select(names.split(' ').collect::<Vec<_>>()), value);
    prop::collection::vec(field, 0..3).prop_map(Value::from_iter)
}

fn odd_rope() -> impl Strategy<Value = Value> {
    let kind = select(&["default", "linear", "llama3", "yarn", "longrope"]);
    (kind, odd_fields(ROPE_FIELDS, Just(json!(4)))).prop_map(|(kind, odd)| {
        let mut rope =
            json!({"rope_type": kind, "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4});
        (rope["short_factor"], rope["long_factor"]) = (json!(vec![1.5; 32]), json!(vec![3; 32]));
        rope.as_object_mut()
            .unwrap()
            .extend(odd.as_object().unwrap().clone());
        rope
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mutated_config_is_refused_or_runs(
        model_type in select(&["llama", "llama", "mistral", "qwen2", "phi", "phi3", "gemma3_text"]),
        rope in odd_rope(),
        odd in odd_fields(FIELDS, odd_rope()),
    ) {
        let mut changes = json!({"model_type": model_type, "architectures": [], "rope_scaling": rope});
        changes.as_object_mut().unwrap().extend(odd.as_object().unwrap().clone());
        assert_refused_or_runs(&changed_model(changes));
    }

    #[test]
    fn any_family_with_one_odd_field_is_refused_or_runs(
        model in select(subfolders(&tiny(""))),
        field: prop::sample::Index,
        value in select(vec![json!(null), json!(0), json!(1), json!(2), json!(true), json!([]), json!(1e300)]),
    ) {
        let config: Value = read_json(&model, "config.json").unwrap().unwrap();
        let fields = Vec::from_iter(config.get("text_config").unwrap_or(&config).as_object().unwrap().keys());
        let name = model.file_name().unwrap().to_str().unwrap();
        assert_refused_or_runs(&changed(name, json!({*field.get(&fields): value})));
    }
}

fn assert_refused_or_runs(model: &TempDir) {
    let options = EngineOptions {
        threads: Some(1),
        kv_memory: Some(1 << 20),
        max_num_seqs: 1,
        ..on_cpu()
    };
    if let Ok(engine) = Engine::load(model.path(), &options) {
        if let Ok(mut stream) = engine.submit(greedy(vec![1, 2, 3], 2)) {
            while stream.blocking_next().is_some() {}
        }
        assert!(engine.is_healthy());
    }
}
