//! Granite with experts. Four multipliers scale its embedding, its attention scores, its branches and
//! its logits.

use crate::model::fields::{Fields, Result};
use crate::model::layers::{ExpertsConfig, RouterConfig};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[Architecture::new(
    "granitemoe",
    "GraniteMoeForCausalLM",
    read,
)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut granite = Standard::read(config, RopeConfig::for_all_layers(config)?)?;
    granite.set_attention_bias(config.flag("attention_bias")?);
    granite.attention.scale = config.factor("attention_multiplier", 1.0)?;
    granite.model.embedding_scale = config.factor("embedding_multiplier", 1.0)?;
    granite.model.branch_scale = config.factor("residual_multiplier", 1.0)?;
    granite.model.logit_scale = 1.0 / config.factor("logits_scaling", 1.0)?;
    granite.model.names.renames = &[
        (".input_linear.weight", ".experts.gate_up_proj"),
        (".output_linear.weight", ".experts.down_proj"),
        (".router.layer.", ".router."),
    ];
    let experts = ExpertsConfig {
        module: "block_sparse_moe.experts",
        router: RouterConfig::softmax("block_sparse_moe.router"),
        ..granite.experts(
            config.size("num_local_experts", Some(8))?,
            config.size("num_experts_per_tok", Some(2))?,
            granite.mlp.intermediate_size,
        )
    };
    let experts = experts.checked()?;
    granite.finish_with(|granite, _| {
        let attention = PartConfig::Attention(granite.attention.clone());
        Ok(granite.layer(attention, [PartConfig::Experts(experts)]))
    })
}
