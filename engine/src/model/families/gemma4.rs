//! Gemma 4: larger heads on its full-attention layers, later layers that share earlier ones' keys
//! and values, an embedding for each layer, and in one size experts beside the MLP.

use std::collections::BTreeMap;

use loraloom_kernels::KvSource;
use serde_json::{Map, Value, json};

use super::{gemma2, gemma3};
use crate::model::config::NormConfig;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::layers::{
    BlockConfig, BranchConfig, ExpertsConfig, Input, PerLayerEmbeddingConfig, RouterConfig,
};
use crate::model::standard::{FULL, SLIDING, Standard, check_heads};
use crate::model::{Architecture, AttentionConfig, ConfigError, ModelConfig, PartConfig, Wrapper};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture {
        reads_per_layer_config: true,
        ..Architecture::new("gemma4_text", "Gemma4ForCausalLM", read)
    },
    Architecture {
        reads_per_layer_config: true,
        ..Architecture::new("gemma4", "Gemma4ForConditionalGeneration", read).wrapped_in(Wrapper {
            tied_head: true,
            towers: &["vision_tower", "audio_tower", "embed_vision", "embed_audio"],
        })
    },
];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "vocab_size": 262_144, "num_hidden_layers": 30, "max_position_embeddings": 131_072,
        "sliding_window": 512, "hidden_size_per_layer_input": 256,
        "rope_parameters": {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
    }));
    let gemma = standard(config)?;
    let attention = attention_layers(&gemma, config)?;
    let experts = (config.flag("enable_moe_block")?)
        .then(|| experts(&gemma, config))
        .transpose()?;
    let has_wide_mlps = config.flag("use_double_wide_mlp")?;
    let mut model = gemma.finish_with(|gemma, index| {
        let mut mlp = gemma.mlp;
        if has_wide_mlps && attention[index].source == KvSource::Cached {
            mlp.intermediate_size *= 2;
        }
        let mixer = PartConfig::Attention(attention[index].clone());
        let mut layer = gemma.layer(mixer, [PartConfig::Mlp(mlp)]);
        if let Some(experts) = experts {
            let branches = &mut layer.blocks[1].branches;
            branches[0].output_norm = Some("post_feedforward_layernorm_1");
            branches.push(BranchConfig {
                input: Input::Norm("pre_feedforward_layernorm_2"),
                part: PartConfig::Experts(experts),
                output_norm: Some("post_feedforward_layernorm_2"),
            });
        }
        layer
            .blocks
            .extend(gemma.model.per_layer_embedding.map(|embedding| {
                let part = PartConfig::PerLayerInput(embedding);
                BlockConfig::new(Input::Residual, [part], Some("post_per_layer_input_norm"))
            }));
        layer.scalar = Some("layer_scalar");
        Ok(layer)
    })?;
    // Checkpoints keep these for the layers that share KV.
    for index in (0..attention.len()).filter(|&index| attention[index].source == KvSource::Cached) {
        let unused = ["k_proj", "v_proj", "k_norm", "v_norm"];
        (model.names.unused).extend(unused.map(|name| format!("layers.{index}.self_attn.{name}")));
    }
    Ok(model)
}

/// Its attention is that of the sliding layers.
fn standard(config: &Fields) -> Result<Standard> {
    let [_, sliding] = gemma3::ropes(config)?;
    let mut gemma = gemma2::standard(config, sliding)?;
    gemma.model.norm.weight_offset = 0.0;
    gemma.model.logit_softcap = config.softcap("final_logit_softcapping", None)?;
    gemma.model.names.renames = &[(".router.scale", ".router.norm.weight")];
    gemma.attention.scale = 1.0;
    gemma.attention.qk_norm = true;
    gemma.attention.value_norm = true;
    if config
        .get("hidden_size_per_layer_input")?
        .unwrap_or(0_usize)
        > 0
    {
        gemma.model.per_layer_embedding = Some(PerLayerEmbeddingConfig {
            vocab_size: config.size("vocab_size_per_layer_input", Some(262_144))?,
            width: config.size("hidden_size_per_layer_input", None)?,
            activation: gemma.mlp.activation,
        });
    }
    Ok(gemma)
}

fn attention_layers(gemma: &Standard, config: &Fields) -> Result<Vec<AttentionConfig>> {
    let count = gemma.layer_count;
    let is_full = (0..count).map(|index| {
        let default = if (index + 1).is_multiple_of(6) {
            FULL
        } else {
            SLIDING
        };
        // transformers makes the last layer a full one, whatever the config says.
        Ok(gemma.layer_type(index, &[FULL, SLIDING], default)? == FULL || index == count - 1)
    });
    let is_full = is_full.collect::<Result<Vec<_>>>()?;
    let full = full_attention(gemma, config, &is_full)?;
    let sliding = AttentionConfig {
        window: gemma.sliding_window,
        ..gemma.attention.clone()
    };
    ensure(sliding.window.is_some(), || {
        "`sliding_window` cannot be null".into()
    })?;

    let shared: usize = config.get("num_kv_shared_layers")?.unwrap_or(0);
    let (owners, sharers) = is_full.split_at(count.saturating_sub(shared));
    ensure(sharers.iter().all(|kind| owners.contains(kind)), || {
        format!(
            "`num_kv_shared_layers` is {shared}, so a layer has no earlier one of its type to share with"
        )
    })?;
    let layers = is_full.iter().enumerate().map(|(index, &is_full)| {
        let mut attention = if is_full { &full } else { &sliding }.clone();
        if index >= owners.len() {
            attention.source = KvSource::Cached;
        }
        attention
    });
    Ok(layers.collect())
}

fn full_attention(gemma: &Standard, config: &Fields, is_full: &[bool]) -> Result<AttentionConfig> {
    let mut full = gemma.attention.clone();
    let keys_are_values = config.flag("attention_k_eq_v")?;
    if keys_are_values {
        full.source = KvSource::KeysAsValues;
    }
    // transformers 5 saves these two for each layer, and the published configs state them once.
    if config.0.contains_key("per_layer_config") {
        let own = per_layer_fields(gemma, config, is_full)?;
        full.head_size = own.size("head_dim", Some(full.head_size))?;
        full.kv_heads = own.size("num_key_value_heads", Some(full.kv_heads))?;
    } else {
        full.head_size = config.size("global_head_dim", Some(512))?;
        if keys_are_values {
            full.kv_heads = config.size("num_global_key_value_heads", Some(full.kv_heads))?;
        }
    }
    check_heads(full.heads, full.kv_heads, full.head_size)?;
    let [rope, _] = gemma3::ropes(config)?;
    full.rope = Some(rope.build(full.head_size, gemma.max_position_embeddings)?);
    Ok(full)
}

/// What `per_layer_config` changes for the full-attention layers, which must be the same for each.
fn per_layer_fields(gemma: &Standard, config: &Fields, is_full: &[bool]) -> Result<Fields> {
    let by_layer: BTreeMap<String, Map<String, Value>> =
        config.get("per_layer_config")?.unwrap_or_default();
    let common = json!({"head_dim": gemma.attention.head_size, "num_key_value_heads": gemma.attention.kv_heads});
    let changes_of = |index: usize| {
        let own = by_layer.iter().find(|(key, _)| key.parse() == Ok(index));
        let mut own = own.map_or_else(Map::new, |(_, fields)| fields.clone());
        own.retain(|name, value| common.get(name) != Some(value));
        own
    };
    let changes = changes_of(is_full.len() - 1);
    let is_uniform = is_full
        .iter()
        .enumerate()
        .all(|(index, &is_full)| match is_full {
            true => changes_of(index) == changes,
            false => changes_of(index).is_empty(),
        });
    match is_uniform && changes.keys().all(|name| common.get(name).is_some()) {
        true => Ok(Fields(changes)),
        false => Err(ConfigError::Unsupported(
            "`per_layer_config` may only give all full-attention layers one `head_dim` and one `num_key_value_heads`".into(),
        )),
    }
}

fn experts(gemma: &Standard, config: &Fields) -> Result<ExpertsConfig> {
    let input_norm = NormConfig {
        weight_scale: 1.0 / (gemma.model.hidden_size as f32).sqrt(),
        ..gemma.model.norm
    };
    let experts = ExpertsConfig {
        module: "experts",
        router: RouterConfig {
            input_norm: Some(("router.norm", input_norm)),
            expert_scales: Some("router.per_expert_scale"),
            ..RouterConfig::softmax("router.proj")
        },
        ..gemma.experts(
            config.size("num_experts", None)?,
            config.size("top_k_experts", None)?,
            config.size("moe_intermediate_size", None)?,
        )
    };
    experts.checked()
}
