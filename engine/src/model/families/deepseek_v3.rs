//! DeepSeek V3 and Kimi K2: latent attention, a few dense layers, and then experts with sigmoid
//! routing in groups, beside shared ones.

use loraloom_kernels::{ExpertGroups, Scoring};
use serde_json::json;

use crate::model::fields::{Fields, Result, ensure};
use crate::model::layers::{ExpertsConfig, LatentAttentionConfig, RouterConfig};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ConfigError, MlpConfig, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("deepseek_v3", "DeepseekV3ForCausalLM", read),
    Architecture::new("kimi_k2", "DeepseekV3ForCausalLM", read),
];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "max_position_embeddings": 4096, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
        "v_head_dim": 128, "n_routed_experts": 256, "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
    }));
    let (deepseek, attention) = with_latent_attention(config)?;
    let dense_layers = config.get("first_k_dense_replace")?.unwrap_or(3);
    finish(deepseek, config, attention, |index| index < dense_layers)
}

pub(super) fn with_latent_attention(config: &Fields) -> Result<(Standard, PartConfig)> {
    // The rope is built for `head_dim`, which here means only the part of a head that rotates.
    let mut config = config.or(json!({"rope_interleave": true}));
    let rotated = config.size("qk_rope_head_dim", Some(64))?;
    config.0.insert("head_dim".into(), rotated.into());
    // All heads share the latent, whatever this says.
    config.0.remove("num_key_value_heads");
    let rope = RopeConfig::for_all_layers(&config)?;
    let growth = rope.score_growth()?;
    let model = Standard::read(&config, rope)?;
    let key_size = config.size("qk_nope_head_dim", None)?;
    let attention = LatentAttentionConfig {
        heads: model.attention.heads,
        query_rank: config.optional_size("q_lora_rank")?,
        kv_rank: config.size("kv_lora_rank", Some(512))?,
        key_size,
        value_size: config.size("v_head_dim", None)?,
        rope: model
            .attention
            .rope
            .clone()
            .expect("the standard decoder has one"),
        interleaves_rope: config.flag("rope_interleave")?,
        scale: growth / ((key_size + rotated) as f32).sqrt(),
        bias: config.flag("attention_bias")?,
    };
    Ok((model, PartConfig::LatentAttention(attention)))
}

/// Gives every layer `mixer`, and then an MLP or experts.
pub(super) fn finish(
    mut model: Standard,
    config: &Fields,
    mixer: PartConfig,
    is_dense: impl Fn(usize) -> bool,
) -> Result<ModelConfig> {
    let unused = &mut model.model.names.unused;
    if config.count("n_shared_experts", 1)? == 0 {
        // transformers saves empty tensors for them.
        unused.extend((0..model.layer_count).map(|it| format!("layers.{it}.mlp.shared_experts")));
    }
    // The layers that predict further tokens follow the last one.
    let predictors = config.count(
        "num_nextn_predict_layers",
        config.count("num_mtp_layers", 1)?,
    )?;
    unused.extend(
        (model.layer_count..)
            .take(predictors)
            .map(|index| format!("layers.{index}")),
    );
    model.finish_with(|model, index| {
        Ok(match is_dense(index) {
            true => model.layer(mixer.clone(), [PartConfig::Mlp(model.mlp)]),
            false => model.layer(mixer.clone(), routed_and_shared(model, config)?),
        })
    })
}

fn routed_and_shared(model: &Standard, config: &Fields) -> Result<Vec<PartConfig>> {
    let routed = ExpertsConfig {
        router: router(config, "mlp.gate", "mlp.gate.e_score_correction_bias")?,
        ..experts(model, config)?
    };
    let shared = MlpConfig {
        intermediate_size: config.count("n_shared_experts", 1)? * routed.intermediate_size,
        input_modules: &["mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"],
        output_module: "mlp.shared_experts.down_proj",
        ..model.mlp
    };
    let mut parts = vec![PartConfig::Experts(routed.checked()?)];
    parts.extend((shared.intermediate_size > 0).then_some(PartConfig::Mlp(shared)));
    Ok(parts)
}

pub(super) fn experts(model: &Standard, config: &Fields) -> Result<ExpertsConfig> {
    Ok(model.experts(
        config.size_of_any(["num_local_experts", "n_routed_experts"])?,
        config.size("num_experts_per_tok", None)?,
        config.size("moe_intermediate_size", None)?,
    ))
}

/// Sigmoid routing in groups, with a correction bias.
pub(super) fn router(
    config: &Fields,
    module: &'static str,
    choice_bias: &'static str,
) -> Result<RouterConfig> {
    // transformers does not read these, but the code that comes with some checkpoints does.
    for (field, supported) in [("scoring_func", "sigmoid"), ("topk_method", "noaux_tc")] {
        if let Some(other) = config.get::<String>(field)?.filter(|it| it != supported) {
            return Err(ConfigError::Unsupported(format!(
                "`{field}` is `{other}`, but only {supported} is supported"
            )));
        }
    }
    let (count, kept) = (
        config.size("n_group", Some(1))?,
        config.size("topk_group", Some(1))?,
    );
    ensure(kept <= count, || {
        format!("`topk_group` cannot be {kept}, of {count} groups")
    })?;
    Ok(RouterConfig {
        scoring: Scoring::Sigmoid,
        choice_bias: Some(choice_bias),
        groups: (kept < count).then_some(ExpertGroups { count, kept }),
        renormalize: config.nullable("norm_topk_prob", Some(true))? == Some(true),
        scale: config.factor("routed_scaling_factor", 1.0)?,
        ..RouterConfig::softmax(module)
    })
}
