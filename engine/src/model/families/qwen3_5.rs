//! Qwen3.5 and 3.6: a gated delta net on most layers, and gated attention on the rest. The larger
//! sizes have experts, with a gated shared one.

use loraloom_kernels::{Rule, StateShape};
use serde_json::json;

use super::{qwen2, qwen3};
use crate::model::fields::{Fields, Result};
use crate::model::layers::RecurrentConfig;
use crate::model::rope::RopeConfig;
use crate::model::standard::{FULL, Standard, require_silu};
use crate::model::{Architecture, MlpConfig, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("qwen3_5", "Qwen3_5ForConditionalGeneration", read).wrapped_in(qwen2::VISION),
    Architecture::new("qwen3_5_text", "Qwen3_5ForCausalLM", read),
    Architecture::new(
        "qwen3_5_moe",
        "Qwen3_5MoeForConditionalGeneration",
        read_moe,
    )
    .wrapped_in(qwen2::VISION),
    Architecture::new("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", read_moe),
];

const LINEAR: &str = "linear_attention";

fn read(config: &Fields) -> Result<ModelConfig> {
    let qwen = standard(&config.or(json!({"num_key_value_heads": 4})))?;
    let mlp = PartConfig::Mlp(qwen.mlp);
    finish(qwen, config, &[mlp])
}

fn read_moe(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "num_key_value_heads": 2, "num_experts": 256, "moe_intermediate_size": 512,
        // No layer has a dense MLP.
        "intermediate_size": 1,
    }));
    let qwen = standard(config)?;
    let shared = MlpConfig {
        intermediate_size: config.size("shared_expert_intermediate_size", Some(512))?,
        input_modules: &["mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"],
        output_module: "mlp.shared_expert.down_proj",
        output_gate: Some("mlp.shared_expert_gate"),
        ..qwen.mlp
    };
    let experts = PartConfig::Experts(qwen3::experts(&qwen, config)?);
    finish(qwen, config, &[experts, PartConfig::Mlp(shared)])
}

fn standard(config: &Fields) -> Result<Standard> {
    let config = &config.or(json!({"head_dim": 256, "max_position_embeddings": 32_768}));
    // Its multimodal rope has three positions for each token, which for text are all the same.
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(0.25);
    let mut qwen = Standard::read(config, rope)?;
    qwen.attention.qk_norm = true;
    qwen.attention.is_gated = true;
    qwen.set_attention_bias(config.flag("attention_bias")?);
    qwen.model.norm.weight_offset = 1.0;
    qwen.model.names.unused.push("mtp".into());
    Ok(qwen)
}

fn finish(qwen: Standard, config: &Fields, feed_forward: &[PartConfig]) -> Result<ModelConfig> {
    require_silu(config, "hidden_act")?;
    let delta_net = RecurrentConfig {
        module: "linear_attn",
        rule: Rule::GatedDelta,
        shape: StateShape {
            key_heads: config.size("linear_num_key_heads", Some(16))?,
            value_heads: config.size("linear_num_value_heads", Some(32))?,
            key_size: config.size("linear_key_head_dim", Some(128))?,
            value_size: config.size("linear_value_head_dim", Some(128))?,
            conv_width: config.size("linear_conv_kernel_dim", Some(4))?,
        },
        conv_bias: false,
        projection_bias: false,
    };
    let delta_net = delta_net.checked()?;
    let period = config.size("full_attention_interval", Some(4))?;
    qwen.finish_with(|qwen, index| {
        let default = if (index + 1).is_multiple_of(period) {
            FULL
        } else {
            LINEAR
        };
        let mixer = match qwen.layer_type(index, &[FULL, LINEAR], default)? {
            FULL => PartConfig::Attention(qwen.attention.clone()),
            _ => PartConfig::Recurrent(delta_net),
        };
        Ok(qwen.layer(mixer, feed_forward.iter().cloned()))
    })
}
