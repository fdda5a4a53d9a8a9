//! Gemma 2: a norm before and after each branch, soft caps, and a sliding window on every other layer.

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::layers::LayerNorms;
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture {
    overflows_f16: true,
    torchtune_interleaves_rope: true,
    ..Architecture::new("gemma2", "Gemma2ForCausalLM", read)
};

pub(super) const DEFAULTS: Defaults = Defaults {
    kv_heads: Some(4),
    head_size: Some(256),
    context: 8192,
    tied_head: true,
    activation: ("hidden_activation", "gelu_pytorch_tanh"),
    ..Defaults::STANDARD
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let rope = RopeConfig::for_all_layers(config)?;
    let mut gemma = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    make_gemma(&mut gemma, config)?;
    gemma.attention.softcap = config.softcap("attn_logit_softcapping", Some(50.0))?;
    gemma.model.logit_softcap = config.softcap("final_logit_softcapping", Some(30.0))?;
    gemma.finish(|layer| layer.is_multiple_of(2))
}

/// The changes to the standard decoder that later Gemmas keep.
pub(super) fn make_gemma(gemma: &mut Standard, config: &Fields) -> Result<()> {
    gemma.norms = LayerNorms {
        before_mixer: "input_layernorm",
        after_mixer: Some("post_attention_layernorm"),
        before_feed_forward: Some("pre_feedforward_layernorm"),
        after_feed_forward: Some("post_feedforward_layernorm"),
    };
    gemma.model.norm.weight_offset = 1.0;
    gemma.model.embedding_scale = (gemma.model.hidden_size as f32).sqrt();
    gemma.set_attention_bias(config.flag("attention_bias")?);
    let scalar = config.size("query_pre_attn_scalar", Some(256))?;
    gemma.attention.scale = 1.0 / (scalar as f32).sqrt();
    gemma.sliding_window = config.nullable("sliding_window", Some(4096))?;
    Ok(())
}
