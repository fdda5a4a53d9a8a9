//! Why a base model cannot be loaded.

use std::path::PathBuf;

use loraloom_kernels::KernelError;

use super::WEIGHT_FILES;
use crate::{FileError, excerpt};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{} has no config.json, so it is not a model's folder", folder.display())]
    NoConfig { folder: PathBuf },
    #[error("config.json: {0}")]
    Config(ConfigError),
    #[error("{file}: {cause}")]
    QuantConfig {
        file: &'static str,
        cause: ConfigError,
    },
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Device(#[from] KernelError),
    #[error("cannot start the threads that load the weights: {0}")]
    Threads(rayon::ThreadPoolBuildError),
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("`{field}` is missing")]
    Missing { field: String },
    #[error("`{field}`: {cause}")]
    WrongType {
        field: String,
        cause: serde_json::Error,
    },
    /// A value is out of range, or contradicts another. The text names the fields.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the architecture {class} (model_type `{model_type}`) is not supported; these model types are: {}",
        supported.join(", ")
    )]
    UnknownArchitecture {
        class: String,
        model_type: String,
        supported: Vec<&'static str>,
    },
    /// The weights are quantised in a way that is not read, which the text names.
    #[error("{0}; {SERVE_ANOTHER}")]
    Quantized(String),
    /// transformers runs this config, but the engine lacks a feature of it, which the text names.
    #[error("{0}")]
    Unsupported(String),
}

const SERVE_ANOTHER: &str =
    "find a copy in a format that is supported, or serve the model's bf16 or f16 weights instead";
const CHECK_WEIGHTS: &str = "check that the weights are whole and belong to this config.json";

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("`{}` and `{}` are quantised in different ways, but a layer's experts must share one format, and an expert's gate and up projection one order; quantise them alike", excerpt(&tensors[0]), excerpt(&tensors[1]))]
    MixedExperts { tensors: [String; 2] },
    #[error(
        "{} has no weights: it needs one of {}",
        folder.display(),
        WEIGHT_FILES.join(", ")
    )]
    NoWeights { folder: PathBuf },
    #[error(
        "the model is only in Mistral's own format (consolidated.safetensors); convert it with \
         convert_mistral_weights_to_hf.py from transformers' source (for a model with vision, \
         convert_mistral3_weights_to_hf.py), or serve a copy in transformers' format"
    )]
    MistralFormat,
    #[error(
        "the weights hold `{tensor}`, which {architecture} has no place for with this config.json; \
         check that the two belong together"
    )]
    UnusedTensor {
        tensor: String,
        architecture: &'static str,
    },
    #[error("tensors `{}` and `{}` stand for the same weight; keep only one", tensors[0], tensors[1])]
    SameWeight { tensors: [String; 2] },
    #[error("tensor `{tensor}` is missing; {CHECK_WEIGHTS}")]
    MissingTensor { tensor: String },
    #[error(
        "tensor `{}` belongs to a quantised weight, but config.json has no `quantization_config` that reads it; restore the config.json that came with these weights, or if they are ModelOpt's (with a hf_quant_config.json), serve a copy in a format that is supported",
        excerpt(tensor)
    )]
    NoQuantConfig { tensor: String },
    /// A quantised tensor contradicts its config, its format or another tensor.
    #[error("tensor `{}` {fault}; {CHECK_WEIGHTS}", excerpt(tensor))]
    Damaged { tensor: String, fault: String },
    #[error(
        "tensor `{}` {feature}, which is not supported; {SERVE_ANOTHER}",
        excerpt(tensor)
    )]
    Unsupported {
        tensor: String,
        feature: &'static str,
    },
    #[error("tensor `{tensor}` has shape {found:?}, but needs {expected:?}; {CHECK_WEIGHTS}")]
    WrongShape {
        tensor: String,
        found: Vec<usize>,
        expected: Vec<usize>,
    },
}
