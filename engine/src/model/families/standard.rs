//! The standard decoder, which a family reads and then adjusts: pre-norm layers of rotary attention
//! and a gated MLP, with RMS norms and no biases.

use std::sync::Arc;

use loraloom_kernels::{Activation, NormKind};

use super::Architecture;
use crate::model::config::NormConfig;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::layers::{LayerConfig, LayerNorms};
use crate::model::rope::{Rope, RopeConfig};
use crate::model::{
    AttentionConfig, ConfigError, FeedForwardConfig, MixerConfig, MlpConfig, ModelConfig,
};

/// A family's values for the fields that a config leaves out.
pub(super) struct Defaults {
    /// `None` means as many as the query heads.
    pub(super) kv_heads: Option<usize>,
    /// `None` means the hidden size divided by the heads.
    pub(super) head_size: Option<usize>,
    pub(super) context: usize,
    pub(super) tied_head: bool,
    /// The field's name, and its default.
    pub(super) epsilon: (&'static str, f32),
    /// The field's name, and its default.
    pub(super) activation: (&'static str, &'static str),
}

impl Defaults {
    pub(super) const STANDARD: Self = Self {
        kv_heads: None,
        head_size: None,
        context: 2048,
        tied_head: false,
        epsilon: ("rms_norm_eps", 1e-6),
        activation: ("hidden_act", "silu"),
    };
}

/// A model whose layers are still one template. [`Self::finish`] repeats it.
pub(super) struct Standard {
    pub(super) model: ModelConfig,
    pub(super) attention: AttentionConfig,
    pub(super) mlp: MlpConfig,
    pub(super) norms: LayerNorms<&'static str>,
    /// The window of the sliding-attention layers.
    pub(super) sliding_window: Option<usize>,
    /// Their rope, if it is not the other layers'.
    pub(super) sliding_rope: Option<Arc<Rope>>,
    pub(super) layer_types: Option<Vec<String>>,
    pub(super) max_position_embeddings: usize,
    layer_count: usize,
}

impl Standard {
    pub(super) fn read(
        architecture: &'static Architecture,
        config: &Fields,
        defaults: Defaults,
        rope: RopeConfig,
    ) -> Result<Self> {
        let hidden_size = config.size("hidden_size", None)?;
        let heads = config.size("num_attention_heads", None)?;
        let kv_heads = config.nullable("num_key_value_heads", defaults.kv_heads)?;
        let kv_heads = kv_heads.unwrap_or(heads);
        ensure(kv_heads > 0 && heads.is_multiple_of(kv_heads), || {
            format!("{heads} attention heads cannot share {kv_heads} key-value heads")
        })?;
        let head_size = defaults.head_size.unwrap_or(hidden_size / heads);
        let head_size = config.size("head_dim", Some(head_size))?;
        ensure(head_size.is_multiple_of(2), || {
            format!("the head size must be even, but is {head_size}")
        })?;
        let context = config.size("max_position_embeddings", Some(defaults.context))?;
        let rope = rope.build(head_size, context)?;
        let layer_count = config.size("num_hidden_layers", None)?;
        ensure(layer_count <= 1024, || {
            format!("`num_hidden_layers` cannot be {layer_count}")
        })?;
        Ok(Self {
            model: ModelConfig {
                architecture,
                vocab_size: config.size("vocab_size", None)?,
                hidden_size,
                context: context.max(rope.extended_context),
                embedding_scale: 1.0,
                layers: Vec::new(),
                norm: NormConfig {
                    kind: NormKind::Rms,
                    epsilon: config
                        .get(defaults.epsilon.0)?
                        .unwrap_or(defaults.epsilon.1),
                    weight_offset: 0.0,
                },
                final_norm: "model.norm",
                tied_head: (config.get("tie_word_embeddings")?).unwrap_or(defaults.tied_head),
                head_bias: false,
                logit_softcap: None,
            },
            attention: AttentionConfig {
                heads,
                kv_heads,
                head_size,
                scale: 1.0 / (head_size as f32).sqrt(),
                softcap: None,
                window: None,
                rope,
                qk_norm: false,
                qkv_bias: false,
                output_bias: false,
                fused_qkv: None,
                output_module: "self_attn.o_proj",
            },
            mlp: MlpConfig {
                intermediate_size: config.size("intermediate_size", None)?,
                activation: activation(config, defaults.activation)?,
                bias: false,
                input_modules: &MlpConfig::GATE_UP,
                fused_input: None,
                output_module: "mlp.down_proj",
            },
            norms: LayerNorms {
                before_mixer: "input_layernorm",
                after_mixer: None,
                before_feed_forward: Some("post_attention_layernorm"),
                after_feed_forward: None,
            },
            sliding_window: None,
            sliding_rope: None,
            layer_types: config.get("layer_types")?,
            max_position_embeddings: context,
            layer_count,
        })
    }

    pub(super) fn set_attention_bias(&mut self, bias: bool) {
        (self.attention.qkv_bias, self.attention.output_bias) = (bias, bias);
    }

    /// Without `layer_types`, `is_sliding` says by its index whether a layer has sliding attention.
    pub(super) fn finish(mut self, is_sliding: impl Fn(usize) -> bool) -> Result<ModelConfig> {
        let (count, types) = (self.layer_count, self.layer_types.as_ref());
        ensure(self.sliding_window != Some(0), || {
            "`sliding_window` cannot be 0; use null for none".into()
        })?;
        ensure(types.is_none_or(|types| types.len() == count), || {
            format!("`layer_types` must have {count} entries")
        })?;
        let sliding = AttentionConfig {
            window: self.sliding_window,
            rope: (self.sliding_rope).unwrap_or_else(|| Arc::clone(&self.attention.rope)),
            ..self.attention
        };
        for index in 0..count {
            let attention = match types.map(|types| types[index].as_str()) {
                Some("sliding_attention") => &sliding,
                None if is_sliding(index) => &sliding,
                Some("full_attention") | None => &self.attention,
                Some(other) => {
                    return Err(ConfigError::Unsupported(format!(
                        "`layer_types` holds `{other}`, which is not supported"
                    )));
                }
            };
            self.model.layers.push(LayerConfig {
                mixer: MixerConfig::Attention(attention.clone()),
                feed_forward: FeedForwardConfig::Dense(self.mlp),
                norms: self.norms,
            });
        }
        Ok(self.model)
    }
}

fn activation(config: &Fields, (field, default): (&str, &str)) -> Result<Activation> {
    match config.get::<String>(field)?.as_deref().unwrap_or(default) {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_fast" | "gelu_accurate" => {
            Ok(Activation::GeluTanh)
        }
        other => Err(ConfigError::Unsupported(format!(
            "`{field}` is `{other}`, but only silu and the tanh form of gelu are supported"
        ))),
    }
}
