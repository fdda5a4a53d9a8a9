//! Phi-1.5 and Phi-2: parallel blocks, layer norms, an MLP with no gate, and biases throughout.

use loraloom_kernels::NormKind;

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture::new("phi", "PhiForCausalLM", read);

const DEFAULTS: Defaults = Defaults {
    epsilon: ("layer_norm_eps", 1e-5),
    activation: ("hidden_act", "gelu_new"),
    ..Defaults::STANDARD
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(0.5);
    let mut phi = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    phi.norms.before_feed_forward = None;
    phi.set_attention_bias(true);
    phi.attention.output_module = "self_attn.dense";
    phi.mlp.input_modules = &["mlp.fc1"];
    phi.mlp.output_module = "mlp.fc2";
    phi.mlp.bias = true;
    phi.model.norm.kind = NormKind::Layer;
    phi.model.final_norm = "model.final_layernorm";
    phi.model.head_bias = true;
    phi.finish(|_| false)
}
