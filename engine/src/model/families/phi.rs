//! Phi-1.5 and Phi-2: parallel blocks, layer norms, an MLP with no gate, and biases throughout.

use loraloom_kernels::NormKind;
use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::layers::{BlockConfig, Input, LayerConfig};
use crate::model::rope::RopeConfig;
use crate::model::standard::{FieldNames, Standard};
use crate::model::{Architecture, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("phi", "PhiForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({"layer_norm_eps": 1e-5, "hidden_act": "gelu_new"}));
    let mut rope = RopeConfig::for_all_layers(config)?;
    rope.default_partial_factor = Some(0.5);
    let names = FieldNames {
        epsilon: "layer_norm_eps",
        ..FieldNames::STANDARD
    };
    let mut phi = Standard::read_named(config, rope, names)?;
    phi.set_attention_bias(true);
    phi.attention.output_module = "self_attn.dense";
    phi.mlp.input_modules = &["mlp.fc1"];
    phi.mlp.output_module = "mlp.fc2";
    phi.mlp.bias = true;
    phi.model.norm.kind = NormKind::Layer;
    phi.model.final_norm = "model.final_layernorm";
    phi.model.head_bias = true;
    phi.finish_with(|phi, index| {
        let parts = [
            PartConfig::Attention(phi.attention_of(index, false)?),
            PartConfig::Mlp(phi.mlp),
        ];
        let input = Input::Norm(phi.norms.before_mixer);
        Ok(LayerConfig::new([BlockConfig::new(input, parts, None)]))
    })
}
