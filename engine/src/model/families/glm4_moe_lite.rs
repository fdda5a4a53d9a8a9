//! GLM-4.7-Flash: DeepSeek V3's decoder, with a list of which layers are dense.

use serde_json::json;

use super::deepseek_v3;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::{Architecture, ModelConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[Architecture::new(
    "glm4_moe_lite",
    "Glm4MoeLiteForCausalLM",
    read,
)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "max_position_embeddings": 202_752, "rms_norm_eps": 1e-5, "q_lora_rank": 768,
        "qk_nope_head_dim": 192, "v_head_dim": 256, "n_routed_experts": 64,
        "num_experts_per_tok": 4, "moe_intermediate_size": 1536, "routed_scaling_factor": 1.8,
    }));
    let (glm, attention) = deepseek_v3::with_latent_attention(config)?;
    let Some(kinds) = config.get::<Vec<String>>("mlp_layer_types")? else {
        return deepseek_v3::finish(glm, config, attention, |index| index == 0);
    };
    ensure(kinds.len() == glm.layer_count, || {
        format!("`mlp_layer_types` must have {} entries", glm.layer_count)
    })?;
    deepseek_v3::finish(glm, config, attention, |index| kinds[index] != "sparse")
}
