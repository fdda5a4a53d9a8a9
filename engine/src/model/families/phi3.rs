//! Phi-3 and Phi-4: fused `qkv_proj` and `gate_up_proj` modules, and often longrope.

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture::new("phi3", "Phi3ForCausalLM", read);

const DEFAULTS: Defaults = Defaults {
    context: 4096,
    epsilon: ("rms_norm_eps", 1e-5),
    ..Defaults::STANDARD
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(1.0);
    rope.original_context.get_or_insert(4096);
    rope.longrope_aliases = &["su", "yarn"];
    let mut phi = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    phi.attention.fused_qkv = Some("self_attn.qkv_proj");
    phi.mlp.fused_input = Some("mlp.gate_up_proj");
    phi.sliding_window = config.get("sliding_window")?;
    // transformers gives all layers one mask, whatever `layer_types` says.
    phi.layer_types = None;
    phi.finish(|_| true)
}
