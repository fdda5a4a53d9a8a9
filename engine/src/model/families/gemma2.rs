//! Gemma 2: a norm before and after each branch, soft caps, and a sliding window on every other layer.

use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::{FieldNames, LayerNorms, Standard};
use crate::model::{Architecture, ModelConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("gemma2", "Gemma2ForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({"max_position_embeddings": 8192}));
    let mut gemma = standard(config, RopeConfig::for_all_layers(config)?)?;
    gemma.attention.softcap = config.softcap("attn_logit_softcapping", Some(50.0))?;
    gemma.model.logit_softcap = config.softcap("final_logit_softcapping", Some(30.0))?;
    gemma.model.torchtune_interleaves_rope = true;
    gemma.finish(|layer| layer.is_multiple_of(2))
}

/// The standard decoder, with the changes that later Gemmas keep.
pub(super) fn standard(config: &Fields, rope: RopeConfig) -> Result<Standard> {
    let config = &config.or(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
        "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
        "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh",
    }));
    let names = FieldNames {
        activation: "hidden_activation",
        ..FieldNames::STANDARD
    };
    let mut gemma = Standard::read_named(config, rope, names)?;
    gemma.norms = LayerNorms {
        before_mixer: "input_layernorm",
        after_mixer: Some("post_attention_layernorm"),
        before_feed_forward: "pre_feedforward_layernorm",
        after_feed_forward: Some("post_feedforward_layernorm"),
    };
    gemma.model.norm.weight_offset = 1.0;
    gemma.model.embedding_scale = (gemma.model.hidden_size as f32).sqrt();
    gemma.model.overflows_f16 = true;
    gemma.set_attention_bias(config.flag("attention_bias")?);
    let scalar = config.size("query_pre_attn_scalar", Some(256))?;
    gemma.attention.scale = 1.0 / (scalar as f32).sqrt();
    gemma.sliding_window = config.get("sliding_window")?;
    Ok(gemma)
}
