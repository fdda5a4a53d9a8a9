//! Gemma 3: Gemma 2 with a norm on each query and key head, and a second rope for its sliding layers.
//! From 4B up it is within a wrapper.

use serde_json::json;

use super::gemma2;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::{FULL, SLIDING};
use crate::model::{Architecture, ModelConfig, Wrapper};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("gemma3_text", "Gemma3ForCausalLM", read),
    Architecture::new("gemma3", "Gemma3ForConditionalGeneration", read_wrapped).wrapped_in(
        Wrapper {
            tied_head: true,
            towers: &["vision_tower", "multi_modal_projector"],
        },
    ),
];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "vocab_size": 262_208, "num_hidden_layers": 26, "max_position_embeddings": 131_072,
    }));
    let [full, sliding] = ropes(config)?;
    let mut gemma = gemma2::standard(config, full)?;
    gemma.attention.qk_norm = true;
    // The config has `attn_logit_softcapping` too, but transformers never applies it.
    gemma.model.logit_softcap = config.softcap("final_logit_softcapping", None)?;
    gemma.sliding_rope =
        Some(sliding.build(gemma.attention.head_size, gemma.max_position_embeddings)?);
    let period = config.size("sliding_window_pattern", Some(6))?;
    gemma.finish(|layer| !(layer + 1).is_multiple_of(period))
}

/// transformers' wrapper does not cap its logits.
fn read_wrapped(config: &Fields) -> Result<ModelConfig> {
    Ok(ModelConfig {
        logit_softcap: None,
        ..read(config)?
    })
}

/// The ropes of the full-attention layers and of the sliding ones.
pub(super) fn ropes(config: &Fields) -> Result<[RopeConfig; 2]> {
    let parameters = config.object("rope_parameters")?.unwrap_or_default();
    let mut full = parameters.object(FULL)?.unwrap_or_default();
    (full.0).extend(config.object("rope_scaling")?.unwrap_or_default().0);
    let sliding = parameters.object(SLIDING)?.unwrap_or_default();
    let rope = |mut parameters: Fields, theta_field, theta| {
        // transformers reads YaRN's `truncate` only where all layers share one rope.
        parameters.0.remove("truncate");
        RopeConfig::new(parameters, config, theta_field, theta)
    };
    Ok([
        rope(full, "rope_theta", 1e6),
        rope(sliding, "rope_local_base_freq", 1e4),
    ])
}
