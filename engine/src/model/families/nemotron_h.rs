//! Nemotron-H and Nemotron 3: each layer is only one of Mamba-2, attention with no rope, an MLP or
//! experts. MLPs and experts have no gate, and square a ReLU.

use loraloom_kernels::{Rule, StateShape};
use serde_json::{Value, json};

use super::deepseek_v3;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::layers::{
    BlockConfig, ExpertsConfig, Input, LatentProjections, LayerConfig, RecurrentConfig,
};
use crate::model::rope::RopeConfig;
use crate::model::standard::{FieldNames, Standard, require_silu};
use crate::model::{Architecture, ConfigError, MlpConfig, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] = &[Architecture::new(
    "nemotron_h",
    "NemotronHForCausalLM",
    read,
)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut config = config.or(json!({
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096,
        "layer_norm_epsilon": 1e-5, "mlp_hidden_act": "relu2", "intermediate_size": 21_504,
        "n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
        "n_groups": 8, "conv_kernel": 4,
    }));
    let kinds = layer_kinds(&config)?;
    config
        .0
        .insert("num_hidden_layers".into(), kinds.len().into());
    let config = &config;
    let names = FieldNames {
        epsilon: "layer_norm_epsilon",
        activation: "mlp_hidden_act",
    };
    let mut model = Standard::read_named(
        config,
        RopeConfig::for_all_layers(&Fields::default())?,
        names,
    )?;
    model.attention.rope = None;
    model.attention.qkv_modules = ["mixer.q_proj", "mixer.k_proj", "mixer.v_proj"];
    model.attention.output_module = "mixer.o_proj";
    model.mlp.input_modules = &["mixer.up_proj"];
    model.mlp.output_module = "mixer.down_proj";
    model.mlp.bias = config.flag("mlp_bias")?;
    model.model.final_norm = "model.norm_f";
    model.model.names.renames = &[
        ("backbone.", "model."),
        ("model.embeddings.", "model.embed_tokens."),
    ];
    model.model.names.unused.push("mtp".into());
    model.finish_with(|model, index| {
        let parts = match kinds[index].as_str() {
            "M" | "mamba" | "linear_attention" => vec![PartConfig::Recurrent(mamba(config)?)],
            "*" | "attention" | "full_attention" => {
                vec![PartConfig::Attention(model.attention.clone())]
            }
            "-" | "mlp" => vec![PartConfig::Mlp(model.mlp)],
            "E" | "moe" => experts(model, config)?.into(),
            other => {
                return Err(ConfigError::Unsupported(format!(
                    "layer {index} is of the kind `{other}`, which is not supported"
                )));
            }
        };
        Ok(LayerConfig::new([BlockConfig::new(
            Input::Norm("norm"),
            parts,
            None,
        )]))
    })
}

/// A word for each layer, or in older configs a character.
fn layer_kinds(config: &Fields) -> Result<Vec<String>> {
    if let Some(kinds) = config
        .get("layers_block_type")?
        .or(config.get("layer_types")?)
    {
        return Ok(kinds);
    }
    let pattern: String = config.require("hybrid_override_pattern")?;
    Ok(pattern.chars().map(String::from).collect())
}

fn mamba(config: &Fields) -> Result<RecurrentConfig> {
    require_silu(config, "mamba_hidden_act")?;
    let conv_bias = config
        .get("mamba_conv_bias")?
        .or(config.get("use_conv_bias")?);
    let mamba = RecurrentConfig {
        module: "mixer",
        rule: Rule::Mamba2 {
            time_step_limit: time_step_limit(config)?,
        },
        shape: StateShape {
            key_heads: config.size_of_any(["mamba_n_groups", "n_groups"])?,
            value_heads: config.size("mamba_num_heads", Some(128))?,
            key_size: config.size("ssm_state_size", Some(128))?,
            value_size: config.size("mamba_head_dim", Some(64))?,
            conv_width: config.size_of_any(["mamba_d_conv", "conv_kernel"])?,
        },
        conv_bias: conv_bias.unwrap_or(true),
        projection_bias: config.flag("use_bias")?,
    };
    mamba.checked()
}

fn time_step_limit(config: &Fields) -> Result<[f32; 2]> {
    let limit: Option<[Value; 2]> = config
        .get("mamba_dt_limit")?
        .or(config.get("time_step_limit")?);
    // transformers 4 writes Python's `Infinity`, which is read as a string, and 5 wraps that.
    let number = |value: Value| match value.get("__float__").unwrap_or(&value) {
        Value::String(text) if text == "Infinity" => f32::INFINITY,
        other => other.as_f64().map_or(f32::NAN, |number| number as f32),
    };
    let [shortest, longest] = limit.map_or([0.0, f32::INFINITY], |limit| limit.map(number));
    ensure(shortest <= longest, || {
        "`time_step_limit` must be two numbers, the smaller first".into()
    })?;
    Ok([shortest, longest])
}

/// The routed experts, and the shared one.
fn experts(model: &Standard, config: &Fields) -> Result<[PartConfig; 2]> {
    let routed = ExpertsConfig {
        module: "mixer.experts",
        is_gated: false,
        latent: config
            .optional_size("moe_latent_size")?
            .map(|size| LatentProjections {
                modules: ["mixer.fc1_latent_proj", "mixer.fc2_latent_proj"],
                size,
                bias: model.mlp.bias,
            }),
        router: deepseek_v3::router(config, "mixer.gate", "mixer.gate.e_score_correction_bias")?,
        ..deepseek_v3::experts(model, config)?
    };
    const SHARED_SIZE: &str = "moe_shared_expert_intermediate_size";
    let shared = MlpConfig {
        intermediate_size: match config.nullable(SHARED_SIZE, Some(7688))? {
            None | Some(0) => model.mlp.intermediate_size,
            Some(size) => config.size(SHARED_SIZE, Some(size))?,
        },
        input_modules: &["mixer.shared_experts.up_proj"],
        output_module: "mixer.shared_experts.down_proj",
        ..model.mlp
    };
    Ok([
        PartConfig::Experts(routed.checked()?),
        PartConfig::Mlp(shared),
    ])
}
