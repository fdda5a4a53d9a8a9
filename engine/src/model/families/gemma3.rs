//! Gemma 3's text model: Gemma 2 with a norm on each query and key head, and a second rope for its
//! sliding layers.

use super::Architecture;
use super::gemma2;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture {
    overflows_f16: true,
    ..Architecture::new("gemma3_text", "Gemma3ForCausalLM", read)
};

const DEFAULTS: Defaults = Defaults {
    context: 131_072,
    ..gemma2::DEFAULTS
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let [full, sliding] = ropes(config)?;
    let mut gemma = Standard::read(&ARCHITECTURE, config, DEFAULTS, full)?;
    gemma2::make_gemma(&mut gemma, config)?;
    gemma.attention.qk_norm = true;
    // The config has `attn_logit_softcapping` too, but transformers never applies it.
    gemma.model.logit_softcap = config.softcap("final_logit_softcapping", None)?;

    let sliding = sliding.build(gemma.attention.head_size, gemma.max_position_embeddings)?;
    let contexts = (gemma.attention.rope.original_context()).zip(sliding.original_context());
    ensure(
        contexts.is_none_or(|(full, sliding)| full == sliding),
        || "both longrope settings must have one `original_max_position_embeddings`".into(),
    )?;
    gemma.sliding_rope = Some(sliding);
    let period = config.size("sliding_window_pattern", Some(6))?;
    gemma.finish(|layer| !(layer + 1).is_multiple_of(period))
}

/// The ropes of the full-attention layers and of the sliding ones.
fn ropes(config: &Fields) -> Result<[RopeConfig; 2]> {
    let parameters = config.object("rope_parameters")?.unwrap_or_default();
    let mut full = parameters.object("full_attention")?.unwrap_or_default();
    (full.0).extend(config.object("rope_scaling")?.unwrap_or_default().0);
    let sliding = parameters.object("sliding_attention")?.unwrap_or_default();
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
