//! Trainers' own names for a model's modules, and the orders in which they keep a module's outputs.

use crate::model::{AttentionConfig, LayerConfig, Layout, MlpConfig, ModelConfig, PartConfig};

/// Name prefixes from models that wrap the decoder: peft's, multimodal ones, DDP, TRL's value head
/// and Megatron's.
const WRAPPERS: [&str; 6] = [
    "base_model",
    "model",
    "language_model",
    "module",
    "pretrained_model",
    "decoder",
];

/// The head's name: transformers', Tinker's, torchtune's and Megatron's.
const HEADS: [&str; 4] = [Layout::HEAD, "unembed_tokens", "output", "output_layer"];

/// Which rows of a saved tensor hold the outputs of one of transformers' modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RowOrder {
    Same,
    /// torchtune keeps the two elements that rotate together side by side, not half a head apart.
    Interleaved {
        head_size: usize,
    },
    /// One part of a fused matrix that has `groups` equal runs of `group_width` rows. The part's
    /// rows start at `first` within each run.
    Fused {
        groups: usize,
        group_width: usize,
        first: usize,
    },
}

impl RowOrder {
    /// How many rows the saved tensor has, and the one that holds each of the module's `outputs`.
    pub(super) fn rows(self, outputs: usize) -> (usize, Vec<usize>) {
        let all = 0..outputs;
        match self {
            Self::Same => (outputs, all.collect()),
            Self::Interleaved { head_size: head } => {
                let row =
                    |at: usize| at / head * head + at % (head / 2) * 2 + at % head / (head / 2);
                (outputs, all.map(row).collect())
            }
            Self::Fused {
                groups,
                group_width,
                first,
            } => {
                let width = outputs / groups;
                let row = |at: usize| at / width * group_width + first + at % width;
                (groups * group_width, all.map(row).collect())
            }
        }
    }
}

/// Modules by their names within a layer.
type Modules<'a> = Vec<(&'a str, RowOrder)>;

pub(super) fn without_wrappers(mut name: &str) -> &str {
    while let Some((first, rest)) = name.split_once('.')
        && WRAPPERS.contains(&first)
    {
        name = rest;
    }
    name
}

/// The modules that `name` stands for, as transformers names them. They may not exist.
pub(super) fn modules(name: &str, model: &ModelConfig) -> Vec<(String, RowOrder)> {
    let path: Vec<&str> = without_wrappers(name).split('.').collect();
    match path[..] {
        [head] if HEADS.contains(&head) => vec![(Layout::HEAD.into(), RowOrder::Same)],
        ["layers", index, ..] => {
            let name = path[2..].join(".");
            let layer = index
                .parse()
                .ok()
                .and_then(|index: usize| model.layers.get(index));
            let name = layer
                .and_then(|layer| among_experts(&name, layer))
                .unwrap_or(name);
            let modules = layer.and_then(|layer| in_layer(&name, layer, model));
            let modules = modules.unwrap_or_else(|| same(&name));
            let in_full = |(name, order)| (format!("{}{index}.{name}", Layout::LAYERS), order);
            modules.into_iter().map(in_full).collect()
        }
        _ => vec![(format!("model.{}", path.join(".")), RowOrder::Same)],
    }
}

/// `None` unless `name` is Tinker's or Unsloth's name for experts or a router of `layer`.
fn among_experts(name: &str, layer: &LayerConfig) -> Option<String> {
    let experts = layer.parts().find_map(|part| match part {
        PartConfig::Experts(experts) => Some(experts),
        _ => None,
    })?;
    if name.strip_suffix(".linear") == Some(experts.router.module) {
        return Some(experts.router.module.into());
    }
    let path = name.strip_prefix(experts.module)?.strip_prefix('.')?;
    let projection = match Vec::from_iter(path.split('.'))[..] {
        ["w1"] if !experts.is_gated => "up_proj".into(),
        ["w1"] => "gate_proj".into(),
        ["w2"] => "down_proj".into(),
        ["w3"] if experts.is_gated => "up_proj".into(),
        ["gate_up_projs", expert] => format!("{expert}.gate_up_proj"),
        ["down_projs", expert] => format!("{expert}.down_proj"),
        _ => return None,
    };
    Some(format!("{}.{projection}", experts.module))
}

/// `None` unless `name` is torchtune's or Megatron's name for a module of `layer`.
fn in_layer(name: &str, layer: &LayerConfig, model: &ModelConfig) -> Option<Modules<'static>> {
    let is_interleaved = model.torchtune_interleaves_rope;
    layer.parts().find_map(|part| match part {
        PartConfig::Attention(attention) => in_attention(name, attention, is_interleaved),
        PartConfig::Mlp(mlp) => in_mlp(name, mlp),
        _ => None,
    })
}

fn in_attention(
    name: &str,
    attention: &AttentionConfig,
    is_interleaved: bool,
) -> Option<Modules<'static>> {
    let ([q, k, v], head_size) = (attention.qkv_modules, attention.head_size);
    let rotated = match is_interleaved {
        true => RowOrder::Interleaved { head_size },
        false => RowOrder::Same,
    };
    Some(match name {
        "attn.q_proj" => vec![(q, rotated)],
        "attn.k_proj" => vec![(k, rotated)],
        // Megatron stores, for each KV head, its query heads, then its key head and its value head.
        "self_attention.linear_qkv" if !attention.is_gated => {
            let groups = attention.kv_heads;
            let queries = attention.heads / groups * head_size;
            let from = |first| RowOrder::Fused {
                groups,
                group_width: queries + 2 * head_size,
                first,
            };
            vec![
                (q, from(0)),
                (k, from(queries)),
                (v, from(queries + head_size)),
            ]
        }
        "self_attention.linear_qkv.adapter_q" => same(q),
        "self_attention.linear_qkv.adapter_k" => same(k),
        "attn.v_proj" | "self_attention.linear_qkv.adapter_v" => same(v),
        "attn.output_proj" | "attn.o_proj" | "self_attention.linear_proj" => {
            same(attention.output_module)
        }
        _ => return None,
    })
}

fn in_mlp(name: &str, mlp: &MlpConfig) -> Option<Modules<'static>> {
    let ([gate, up], width) = (MlpConfig::GATE_UP, mlp.intermediate_size);
    let from = |first| RowOrder::Fused {
        groups: 1,
        group_width: 2 * width,
        first,
    };
    Some(match name {
        "mlp.linear_fc1" => match (mlp.fused_input, mlp.input_modules) {
            (Some(whole), _) | (None, &[whole]) => same(whole),
            _ => vec![(gate, from(0)), (up, from(width))],
        },
        "mlp.w1" | "mlp.linear_fc1.adapter_gate" => same(gate),
        "mlp.w3" | "mlp.linear_fc1.adapter_up" => same(up),
        "mlp.w2" | "mlp.linear_fc2" => same(mlp.output_module),
        _ => return None,
    })
}

fn same(name: &str) -> Modules<'_> {
    vec![(name, RowOrder::Same)]
}
