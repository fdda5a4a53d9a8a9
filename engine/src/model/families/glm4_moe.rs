//! GLM 4.5 to 4.7: DeepSeek V3's experts, with ordinary attention that rotates half of each head.

use serde_json::json;

use super::deepseek_v3;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("glm4_moe", "Glm4MoeForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "n_routed_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1408,
    }));
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(0.5);
    let mut glm = Standard::read(config, rope)?;
    glm.attention.qkv_bias = config.flag("attention_bias")?;
    glm.attention.qk_norm = config.flag("use_qk_norm")?;
    let attention = PartConfig::Attention(glm.attention.clone());
    let dense_layers = config.get("first_k_dense_replace")?.unwrap_or(1);
    deepseek_v3::finish(glm, config, attention, |index| index < dense_layers)
}
