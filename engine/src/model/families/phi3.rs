//! Phi-3 and Phi-4: fused `qkv_proj` and `gate_up_proj` modules, and often longrope.

use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("phi3", "Phi3ForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}));
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(1.0);
    rope.original_context.get_or_insert(4096);
    rope.aliases = &[("su", "longrope"), ("yarn", "longrope")];
    let mut phi = Standard::read(config, rope)?;
    phi.attention.fused_qkv = Some("self_attn.qkv_proj");
    phi.mlp.fused_input = Some("mlp.gate_up_proj");
    phi.sliding_window = config.get("sliding_window")?;
    // transformers gives all layers one mask, whatever `layer_types` says.
    phi.layer_types = None;
    phi.finish(|_| true)
}
