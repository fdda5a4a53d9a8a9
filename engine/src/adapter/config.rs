//! adapter_config.json, as peft or MLX writes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::error::MERGE_INTO_BASE;
use super::experts::Packing;
use super::fields::Fields;
use super::patterns::Patterns;
use super::{AdapterError, Result};
use crate::files::excerpt;

pub(super) const CONFIG_FILE: &str = "adapter_config.json";
pub(super) const MAX_RANK: usize = 512;

/// Fields that do not change what an adapter computes. So too any field that starts with `_`, `$` or
/// `unsloth_`, or that ends in `_version`.
#[rustfmt::skip]
const IGNORED_FIELDS: &[&str] = &[
    // The saved tensors say what was targeted.
    "exclude_modules", "layers_pattern", "layers_to_transform", "target_modules",
    "modules_to_tie", "target_modules_to_tie",
    // Settings of an initialisation or a variant, which another field turns on.
    "astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config",
    "qalora_group_size",
    // These concern kinds of layer that no served architecture has.
    "fan_in_fan_out", "megatron_config", "megatron_core",
    // How it was trained or loaded, from peft and from the trainers around it.
    "inference_mode", "lora_dropout", "lora_dtype", "lorap_emb_lr",
    "lorap_lr_ratio", "loraplus_lr_embedding", "loraplus_lr_ratio", "lr_ratio", "max_seq_length",
    "merge_weights", "model_key_mapping", "model_type", "random_state", "revision",
    "runtime_config", "use_gradient_checkpointing",
];

/// Initialisations that only choose A's and B's first values.
const PLAIN_INITIALISATIONS: [&str; 5] = ["eva", "gaussian", "mica", "nora", "orthogonal"];
/// Those that also change the base weights, in a way that peft can fold into the adapter.
const CONVERTIBLE_INITIALISATIONS: [&str; 5] = ["astra", "corda", "lora_ga", "olora", "pissa"];

#[derive(Default)]
pub(super) struct AdapterConfig {
    pub(super) rank: usize,
    pub(super) rank_pattern: Patterns<usize>,
    pub(super) alpha: f64,
    pub(super) alpha_pattern: Patterns<f64>,
    pub(super) use_rslora: bool,
    pub(super) use_dora: bool,
    pub(super) lora_bias: bool,
    pub(super) ensure_weight_tying: bool,
    pub(super) packing: Packing,
    /// Each is the end of a module's name.
    pub(super) modules_to_save: Vec<String>,
    /// The base model's modules that `modules_to_save` names, once it is resolved.
    pub(super) saved_modules: BTreeSet<String>,
    /// `trainable_token_indices`, by the end of a module's name, and once it is resolved by the whole.
    pub(super) trainable_tokens: BTreeMap<String, Vec<u32>>,
    pub(super) warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of token ids, or such lists by module"
)]
enum TokenIndices {
    OfEmbedding(Vec<u32>),
    ByModule(BTreeMap<String, Vec<u32>>),
}

impl AdapterConfig {
    pub(super) fn parse(fields: Map<String, Value>) -> Result<Self> {
        let is_mlx = ["lora_parameters", "fine_tune_type"]
            .iter()
            .any(|name| fields.contains_key(*name));
        if is_mlx && !fields.contains_key("peft_type") {
            Self::from_mlx(Fields(fields))
        } else {
            Self::from_peft(Fields(fields))
        }
    }

    fn from_peft(mut fields: Fields) -> Result<Self> {
        fields.take_choice(
            "peft_type",
            &["LORA"],
            &format!("only LoRA is served, so train with `LoraConfig`, or {MERGE_INTO_BASE}"),
            AdapterError::OnlyAsBaseModel,
        )?;
        fields.take_choice(
            "swift_type",
            &["LORA"],
            "only ms-swift's LoRA is served",
            AdapterError::Unsupported,
        )?;
        fields.take_choice(
            "task_type",
            &["CAUSAL_LM"],
            "only text generation is served, so train with task_type=\"CAUSAL_LM\"",
            AdapterError::Unsupported,
        )?;
        fields.take_choice(
            "bias",
            &["none", "all", "lora_only"],
            "restore the value used in training",
            AdapterError::Config,
        )?;
        check_initialisation(fields.0.shift_remove("init_lora_weights"))?;
        let mut warnings = Vec::new();
        if !fields.0.contains_key("lora_alpha") {
            warnings.push(format!(
                "{CONFIG_FILE} has no `lora_alpha`, so peft's default of 8 sets the adapter's strength"
            ));
        }
        let ranks: Vec<(String, usize)> = fields.take_entries("rank_pattern")?;
        for (_, rank) in &ranks {
            check_rank("rank_pattern", *rank)?;
        }
        // Often a local path, so it decides nothing here.
        fields.take::<String>("base_model_name_or_path")?;
        let config = Self {
            rank: check_rank("r", fields.take_or("r", 8)?)?,
            rank_pattern: Patterns::new("rank_pattern", ranks)?,
            alpha: fields.take_or("lora_alpha", 8.0)?,
            alpha_pattern: Patterns::new("alpha_pattern", fields.take_entries("alpha_pattern")?)?,
            use_rslora: fields.take_flag("use_rslora")?,
            use_dora: fields.take_flag("use_dora")?,
            lora_bias: fields.take_flag("lora_bias")?,
            ensure_weight_tying: fields.take_flag("ensure_weight_tying")?,
            packing: Packing::take(&mut fields)?,
            modules_to_save: fields.take("modules_to_save")?.unwrap_or_default(),
            saved_modules: BTreeSet::new(),
            trainable_tokens: match fields.take("trainable_token_indices")? {
                Some(TokenIndices::OfEmbedding(ids)) => [("embed_tokens".into(), ids)].into(),
                Some(TokenIndices::ByModule(lists)) => lists,
                None => BTreeMap::new(),
            },
            warnings,
        };
        if config.use_dora && config.lora_bias {
            return Err(AdapterError::Config(format!(
                "{CONFIG_FILE} sets both `use_dora` and `lora_bias`, which peft cannot load; restore the file that training saved"
            )));
        }
        fields.refuse_the_rest(IGNORED_FIELDS)?;
        Ok(config)
    }

    /// MLX saves all of its trainer's arguments, and reads back only these.
    fn from_mlx(mut fields: Fields) -> Result<Self> {
        let kind = fields.take_choice(
            "fine_tune_type",
            &["lora", "dora"],
            "only lora and dora make adapters, so fuse the model and serve it",
            AdapterError::OnlyAsBaseModel,
        )?;
        let mut lora = Fields(fields.take("lora_parameters")?.unwrap_or_default());
        let (Some(rank), Some(scale)) = (lora.take("rank")?, lora.take::<f64>("scale")?) else {
            return Err(AdapterError::Config(format!(
                "{CONFIG_FILE}: `lora_parameters` needs `rank` and `scale`; restore the file that MLX saved"
            )));
        };
        let warning = lora.take::<f64>("alpha")?.map(|alpha| format!(
            "{CONFIG_FILE}: `lora_parameters.alpha` is ignored, as in MLX; if an early MLX trained this adapter, multiply `scale` by {alpha} / {rank}"
        ));
        lora.refuse_the_rest(&["dropout", "keys"])?;
        fields.take::<String>("model")?;
        Ok(Self {
            rank: check_rank("lora_parameters.rank", rank)?,
            alpha: scale * rank as f64,
            use_dora: kind.as_deref() == Some("dora"),
            // MLX runs a tied head through the adapted embedding.
            ensure_weight_tying: true,
            warnings: Vec::from_iter(warning),
            ..Self::default()
        })
    }

    /// Whether `module` is one of `modules_to_save`.
    pub(super) fn saves(&self, module: &str) -> bool {
        self.saved_modules.contains(module)
    }

    /// What `rank_pattern` and `alpha_pattern` are matched against: a module's name, or its weight's
    /// where `target_parameters` chose that.
    pub(super) fn pattern_name(&self, trainer_name: &str) -> String {
        let weight = format!("{trainer_name}.weight");
        match self.packing.targets(&weight) {
            true => weight,
            false => trainer_name.into(),
        }
    }
}

fn check_rank(field: &str, rank: usize) -> Result<usize> {
    if (1..=MAX_RANK).contains(&rank) {
        return Ok(rank);
    }
    Err(AdapterError::Config(format!(
        "{CONFIG_FILE}: `{field}` gives the rank {rank}, but a rank must be from 1 to {MAX_RANK}"
    )))
}

fn check_initialisation(value: Option<Value>) -> Result<()> {
    let value = value.unwrap_or_default();
    let name = value.as_str().unwrap_or_default().to_lowercase();
    if value.is_null() || value.is_boolean() || PLAIN_INITIALISATIONS.contains(&name.as_str()) {
        return Ok(());
    }
    let field = format!("{CONFIG_FILE}: `init_lora_weights` is {}", excerpt(value));
    let is_convertible = (CONVERTIBLE_INITIALISATIONS.iter()).any(|start| name.starts_with(start));
    Err(if is_convertible {
        AdapterError::Unsupported(format!(
            "{field}, which changed the base model's weights; convert it to plain LoRA by passing `path_initial_model_for_weight_conversion` to `save_pretrained`"
        ))
    } else if name == "loftq" {
        AdapterError::OnlyAsBaseModel(format!(
            "{field}, which changed the base model's weights; {MERGE_INTO_BASE}"
        ))
    } else {
        AdapterError::Unsupported(format!(
            "{field}, which is not known here; if it left the base model's weights alone, set it to true"
        ))
    })
}
