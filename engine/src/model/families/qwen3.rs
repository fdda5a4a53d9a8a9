//! Qwen3: Qwen2 with a norm on each query and key head, and no biases by default. It also comes with
//! experts, and within the wrapper Qwen3-VL.

use serde_json::json;

use super::qwen2;
use crate::model::fields::{Fields, Result};
use crate::model::layers::ExpertsConfig;
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("qwen3", "Qwen3ForCausalLM", read),
    Architecture::new("qwen3_moe", "Qwen3MoeForCausalLM", read_moe),
    Architecture::new("qwen3_vl", "Qwen3VLForConditionalGeneration", read_vl)
        .wrapped_in(qwen2::VISION),
];

fn standard(config: &Fields) -> Result<Standard> {
    let config = &config.or(json!({"num_key_value_heads": 32, "max_position_embeddings": 32_768}));
    let mut qwen = Standard::read(config, RopeConfig::for_all_layers(config)?)?;
    qwen.attention.qk_norm = true;
    qwen.set_attention_bias(config.flag("attention_bias")?);
    Ok(qwen)
}

fn read(config: &Fields) -> Result<ModelConfig> {
    qwen2::finish_with_window(standard(&config.or(json!({"head_dim": 128})))?, config)
}

fn read_vl(config: &Fields) -> Result<ModelConfig> {
    let defaults = json!({"head_dim": 128, "rope_theta": 5e5, "max_position_embeddings": 128_000});
    standard(&config.or(defaults))?.finish(|_| false)
}

fn read_moe(config: &Fields) -> Result<ModelConfig> {
    let mut qwen =
        standard(&config.or(json!({"num_key_value_heads": 4, "intermediate_size": 6144})))?;
    qwen.sliding_window = qwen2::window(config)?;
    // transformers gives all layers one mask, whatever `layer_types` says.
    qwen.layer_types = None;
    let config = &config.or(json!({"num_experts": 128, "moe_intermediate_size": 768}));
    let has_experts = config
        .get("num_local_experts")?
        .or(config.get("num_experts")?)
        != Some(0);
    let period = config.size("decoder_sparse_step", Some(1))?;
    let dense_layers: Vec<usize> = config.get("mlp_only_layers")?.unwrap_or_default();
    qwen.finish_with(|qwen, index| {
        let is_sparse =
            has_experts && (index + 1).is_multiple_of(period) && !dense_layers.contains(&index);
        let feed_forward = if is_sparse {
            let mut experts = experts(qwen, config)?;
            experts.router.renormalize = config.flag("norm_topk_prob")?;
            PartConfig::Experts(experts)
        } else {
            PartConfig::Mlp(qwen.mlp)
        };
        let attention = PartConfig::Attention(qwen.attention_of(index, true)?);
        Ok(qwen.layer(attention, [feed_forward]))
    })
}

pub(super) fn experts(qwen: &Standard, config: &Fields) -> Result<ExpertsConfig> {
    let count = config.size_of_any(["num_local_experts", "num_experts"])?;
    let top_k = config.size("num_experts_per_tok", Some(8))?;
    let width = config.size("moe_intermediate_size", None)?;
    qwen.experts(count, top_k, width).checked()
}
