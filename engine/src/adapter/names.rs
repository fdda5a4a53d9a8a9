//! Parses a tensor's name into the module that it belongs to, and its role there.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// `[rank, inputs]`, where an embedding's inputs are its tokens.
    A,
    /// `[outputs, rank]`
    B,
    LoraBias,
    /// DoRA's.
    Magnitude,
    /// The rows of `trainable_token_indices`.
    Tokens,
    Weight(Owner),
    Bias(Owner),
    /// A tensor that is neither a `weight` nor a `bias`, such as `A_log`. Its module is its whole name.
    Parameter,
}

impl Role {
    /// Whether it is part of a low-rank update.
    pub(super) fn is_lora(self) -> bool {
        matches!(self, Self::A | Self::B | Self::LoraBias | Self::Magnitude)
    }
}

/// Which of peft's copies of a module a saved weight or bias belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// Named as in the base model. If the module is in `modules_to_save`, this is the trained copy.
    Module,
    /// The trained copy, named `….modules_to_save.weight`.
    ModulesToSave,
    /// The original, named `….base_layer.weight` or `….original_module.weight`.
    BaseLayer,
}

impl Owner {
    /// Where several are saved, peft computes with the earliest of these.
    pub(super) const BY_PRECEDENCE: [Self; 3] =
        [Self::Module, Self::ModulesToSave, Self::BaseLayer];
}

/// The first suffix that matches is used, so longer ones come first.
const PEFT_SUFFIXES: [(&str, Role); 18] = [
    (".lora_A.weight", Role::A),
    (".lora_B.weight", Role::B),
    (".lora_B.bias", Role::LoraBias),
    (".lora_embedding_A", Role::A),
    (".lora_embedding_B", Role::B),
    (".lora_magnitude_vector", Role::Magnitude),
    (".lora_magnitude_vector.weight", Role::Magnitude),
    (".token_adapter.trainable_tokens_delta", Role::Tokens),
    (
        ".token_adapter.base_layer.weight",
        Role::Weight(Owner::BaseLayer),
    ),
    (
        ".token_adapter.base_layer.bias",
        Role::Bias(Owner::BaseLayer),
    ),
    (".base_layer.weight", Role::Weight(Owner::BaseLayer)),
    (".base_layer.bias", Role::Bias(Owner::BaseLayer)),
    (".original_module.weight", Role::Weight(Owner::BaseLayer)),
    (".original_module.bias", Role::Bias(Owner::BaseLayer)),
    (
        ".modules_to_save.weight",
        Role::Weight(Owner::ModulesToSave),
    ),
    (".modules_to_save.bias", Role::Bias(Owner::ModulesToSave)),
    (".weight", Role::Weight(Owner::Module)),
    (".bias", Role::Bias(Owner::Module)),
];

const MLX_SUFFIXES: [(&str, Role); 3] = [
    (".lora_a", Role::A),
    (".lora_b", Role::B),
    (".m", Role::Magnitude),
];

/// torchtune's, NeMo Automodel's and Megatron's, and peft's without `.weight`.
const OTHER_SUFFIXES: [(&str, Role); 9] = [
    (".lora_a.weight", Role::A),
    (".lora_b.weight", Role::B),
    (".magnitude", Role::Magnitude),
    (".lora_magnitude", Role::Magnitude),
    (".linear_in.weight", Role::A),
    (".linear_out.weight", Role::B),
    (".weight_magnitude", Role::Magnitude),
    (".lora_A", Role::A),
    (".lora_B", Role::B),
];

/// Name parts to drop: peft's default adapter name, and those that Megatron, `torch.compile`, FSDP
/// and activation checkpointing insert.
const DROPPED_PARTS: [&str; 5] = [
    "default",
    "adapter",
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
];

/// In a whole model's state dict, the adapter's name comes next: `lora_A.my_adapter.weight`.
const BEFORE_ADAPTER_NAME: [&str; 7] = [
    "lora_A",
    "lora_B",
    "lora_embedding_A",
    "lora_embedding_B",
    "lora_magnitude_vector",
    "modules_to_save",
    "trainable_tokens_delta",
];

pub(super) struct TensorName {
    /// As the trainer named it.
    pub(super) module: String,
    pub(super) role: Role,
    /// How many of peft's wrappers lie around the one that holds the tensor.
    pub(super) depth: usize,
    /// MLX stores A and B transposed.
    pub(super) is_mlx: bool,
    /// The adapter's name, if the tensor's name holds one.
    pub(super) adapter: Option<String>,
}

impl TensorName {
    pub(super) fn parse(tensor: &str) -> Self {
        let (mut kept, mut adapter, mut previous) = (Vec::new(), None, "");
        for part in tensor.split('.') {
            let is_wrapper = part.starts_with('_') && DROPPED_PARTS.contains(&part);
            if BEFORE_ADAPTER_NAME.contains(&previous)
                && !is_wrapper
                && !["weight", "bias"].contains(&part)
            {
                adapter = Some(part.to_owned());
            } else if !DROPPED_PARTS.contains(&part) {
                kept.push(part);
            }
            previous = part;
        }
        let name = kept.join(".");
        let name = name.trim_start_matches("base_model.model.");
        let find = |suffixes: &[(&str, Role)]| {
            (suffixes.iter()).find_map(|&(suffix, role)| Some((name.strip_suffix(suffix)?, role)))
        };
        let torch = find(&OTHER_SUFFIXES).or_else(|| find(&PEFT_SUFFIXES));
        let mlx = find(&MLX_SUFFIXES);
        let (module, role) = torch.or(mlx).unwrap_or((name, Role::Parameter));
        let (wrappers, path): (Vec<_>, Vec<_>) =
            module.split('.').partition(|&part| part == "base_layer");
        Self {
            module: path.join("."),
            role,
            depth: wrappers.len(),
            is_mlx: torch.is_none() && mlx.is_some(),
            adapter,
        }
    }
}
