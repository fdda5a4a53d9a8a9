//! The standard decoder, which a family reads and then adjusts: pre-norm layers of rotary attention
//! and a gated MLP, with RMS norms and no biases.

use std::sync::Arc;

use loraloom_kernels::{Activation, KvSource};

use super::config::NormConfig;
use super::fields::{Fields, Result, ensure};
use super::layers::{BlockConfig, ExpertsConfig, Input, LayerConfig, RouterConfig};
use super::names::TensorNames;
use super::rope::{Rope, RopeConfig};
use super::{AttentionConfig, ConfigError, MlpConfig, ModelConfig, PartConfig};

pub(super) const FULL: &str = "full_attention";
pub(super) const SLIDING: &str = "sliding_attention";
const MAX_LAYERS: usize = 1024;

/// The fields whose names differ between families.
pub(super) struct FieldNames {
    pub(super) epsilon: &'static str,
    pub(super) activation: &'static str,
}

impl FieldNames {
    pub(super) const STANDARD: Self = Self {
        epsilon: "rms_norm_eps",
        activation: "hidden_act",
    };
}

/// The module names of a layer's norms.
#[derive(Clone, Copy)]
pub(super) struct LayerNorms {
    pub(super) before_mixer: &'static str,
    pub(super) after_mixer: Option<&'static str>,
    pub(super) before_feed_forward: &'static str,
    pub(super) after_feed_forward: Option<&'static str>,
}

/// A model with no layers yet, and the templates that they are made from.
pub(super) struct Standard {
    pub(super) model: ModelConfig,
    pub(super) attention: AttentionConfig,
    pub(super) mlp: MlpConfig,
    pub(super) norms: LayerNorms,
    /// The window of the sliding-attention layers.
    pub(super) sliding_window: Option<usize>,
    /// Their rope, if it is not the other layers'.
    pub(super) sliding_rope: Option<Arc<Rope>>,
    pub(super) layer_types: Option<Vec<String>>,
    pub(super) max_position_embeddings: usize,
    pub(super) layer_count: usize,
}

impl Standard {
    pub(super) fn read(config: &Fields, rope: RopeConfig) -> Result<Self> {
        Self::read_named(config, rope, FieldNames::STANDARD)
    }

    pub(super) fn read_named(config: &Fields, rope: RopeConfig, names: FieldNames) -> Result<Self> {
        let hidden_size = config.size("hidden_size", None)?;
        let heads = config.size("num_attention_heads", None)?;
        let kv_heads = config.size("num_key_value_heads", Some(heads))?;
        let head_size = config.size("head_dim", Some(hidden_size / heads))?;
        check_heads(heads, kv_heads, head_size)?;
        let context = config.size("max_position_embeddings", Some(2048))?;
        let rope = rope.build(head_size, context)?;
        let layer_count = config.size("num_hidden_layers", None)?;
        ensure(layer_count <= MAX_LAYERS, || {
            format!("`num_hidden_layers` cannot be {layer_count}")
        })?;
        Ok(Self {
            model: ModelConfig {
                class: "",
                vocab_size: config.size("vocab_size", None)?,
                hidden_size,
                context: context.max(rope.extended_context),
                embedding_scale: 1.0,
                per_layer_embedding: None,
                layers: Vec::new(),
                branch_scale: 1.0,
                norm: NormConfig::rms(config.get(names.epsilon)?.unwrap_or(1e-6)),
                final_norm: "model.norm",
                tied_head: config.flag("tie_word_embeddings")?,
                head_bias: false,
                logit_scale: 1.0,
                logit_softcap: None,
                names: TensorNames::default(),
                quantization: None,
                overflows_f16: false,
                torchtune_interleaves_rope: false,
            },
            attention: AttentionConfig {
                heads,
                kv_heads,
                head_size,
                source: KvSource::KeysAndValues,
                scale: 1.0 / (head_size as f32).sqrt(),
                position_scale: None,
                softcap: None,
                window: None,
                rope: Some(rope),
                qk_norm: false,
                value_norm: false,
                has_sinks: false,
                is_gated: false,
                qkv_bias: false,
                output_bias: false,
                qkv_modules: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
                fused_qkv: None,
                output_module: "self_attn.o_proj",
            },
            mlp: MlpConfig {
                intermediate_size: config.size("intermediate_size", None)?,
                activation: activation(config, names.activation)?,
                bias: false,
                input_modules: &MlpConfig::GATE_UP,
                fused_input: None,
                output_module: "mlp.down_proj",
                output_gate: None,
            },
            norms: LayerNorms {
                before_mixer: "input_layernorm",
                after_mixer: None,
                before_feed_forward: "post_attention_layernorm",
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

    /// The entry of `layer_types` for the layer `index`, which must be one of `known`. Without that
    /// list it is `default`.
    pub(super) fn layer_type<'a>(
        &self,
        index: usize,
        known: &[&'a str],
        default: &'a str,
    ) -> Result<&'a str> {
        let Some(types) = &self.layer_types else {
            return Ok(default);
        };
        ensure(types.len() == self.layer_count, || {
            format!("`layer_types` must have {} entries", self.layer_count)
        })?;
        let found = known.iter().copied().find(|&known| known == types[index]);
        found.ok_or_else(|| {
            ConfigError::Unsupported(format!(
                "`layer_types` holds `{}`, which is not supported",
                types[index]
            ))
        })
    }

    /// The attention of the layer `index`. `is_sliding` holds where there are no `layer_types`.
    pub(super) fn attention_of(&self, index: usize, is_sliding: bool) -> Result<AttentionConfig> {
        let mut attention = self.attention.clone();
        let default = if is_sliding { SLIDING } else { FULL };
        if self.layer_type(index, &[FULL, SLIDING], default)? == SLIDING {
            attention.window = self.sliding_window;
            attention.rope = self.sliding_rope.clone().or(attention.rope);
        }
        Ok(attention)
    }

    /// Gated experts under `mlp`, with the MLP's activation and a softmax router.
    pub(super) fn experts(
        &self,
        count: usize,
        top_k: usize,
        intermediate_size: usize,
    ) -> ExpertsConfig {
        ExpertsConfig {
            module: "mlp.experts",
            count,
            top_k,
            intermediate_size,
            activation: self.mlp.activation,
            is_gated: true,
            is_transposed_with_bias: false,
            latent: None,
            router: RouterConfig::softmax("mlp.gate"),
        }
    }

    /// `mixer`, and then one or two feed-forward parts on one input.
    pub(super) fn layer(
        &self,
        mixer: PartConfig,
        feed_forward: impl IntoIterator<Item = PartConfig>,
    ) -> LayerConfig {
        let norms = self.norms;
        LayerConfig::new([
            BlockConfig::new(Input::Norm(norms.before_mixer), [mixer], norms.after_mixer),
            BlockConfig::new(
                Input::Norm(norms.before_feed_forward),
                feed_forward,
                norms.after_feed_forward,
            ),
        ])
    }

    /// Gives every layer attention and the MLP. Without `layer_types`, `is_sliding` says by its index
    /// whether a layer has sliding attention.
    pub(super) fn finish(self, is_sliding: impl Fn(usize) -> bool) -> Result<ModelConfig> {
        self.finish_with(|model, index| {
            let attention = model.attention_of(index, is_sliding(index))?;
            Ok(model.layer(
                PartConfig::Attention(attention),
                [PartConfig::Mlp(model.mlp)],
            ))
        })
    }

    pub(super) fn finish_with(
        mut self,
        layer: impl Fn(&Self, usize) -> Result<LayerConfig>,
    ) -> Result<ModelConfig> {
        ensure(self.sliding_window != Some(0), || {
            "`sliding_window` cannot be 0; use null for none".into()
        })?;
        let layers = (0..self.layer_count).map(|index| layer(&self, index));
        self.model.layers = layers.collect::<Result<_>>()?;
        ensure(self.model.parts().any(PartConfig::is_mixer), || {
            "no layer attends or is recurrent".into()
        })?;
        let ropes = self.model.parts().filter_map(PartConfig::rope);
        let original = self.model.original_context();
        ensure(
            ropes
                .filter_map(Rope::original_context)
                .all(|it| Some(it) == original),
            || "all longrope settings must have one `original_max_position_embeddings`".into(),
        )?;
        Ok(self.model)
    }
}

pub(super) fn check_heads(heads: usize, kv_heads: usize, head_size: usize) -> Result<()> {
    ensure(heads.is_multiple_of(kv_heads), || {
        format!("{heads} attention heads cannot share {kv_heads} key-value heads")
    })?;
    ensure(head_size.is_multiple_of(2), || {
        format!("the head size must be even, but is {head_size}")
    })
}

/// The activation that `field` names, by default SiLU.
pub(super) fn activation(config: &Fields, field: &str) -> Result<Activation> {
    match config.get::<String>(field)?.as_deref().unwrap_or("silu") {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_fast" | "gelu_accurate" => {
            Ok(Activation::GeluTanh)
        }
        "relu2" => Ok(Activation::ReluSquared),
        other => Err(ConfigError::Unsupported(format!(
            "`{field}` is `{other}`, but only silu, relu2 and the tanh form of gelu are supported"
        ))),
    }
}

/// The recurrent layers' convolution is always followed by SiLU.
pub(super) fn require_silu(config: &Fields, field: &str) -> Result<()> {
    match activation(config, field)? {
        Activation::Silu => Ok(()),
        _ => Err(ConfigError::Unsupported(format!(
            "`{field}` must be silu in a model with recurrent layers"
        ))),
    }
}
