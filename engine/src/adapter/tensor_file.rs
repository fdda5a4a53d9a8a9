//! Finds the file that holds an adapter's tensors.

use std::path::Path;

use super::{AdapterError, Result};

/// peft's name, and MLX's.
const FILES: [&str; 2] = ["adapter_model.safetensors", "adapters.safetensors"];
const PICKLE: &str = "adapter_model.bin";
const CONVERT_PICKLE: &str = "python -c \"import torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() for k, v in torch.load('adapter_model.bin', 'cpu', weights_only=True).items()}, 'adapter_model.safetensors')\"";
const WHOLE_MODEL_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// The name of the tensor file in `folder`.
pub(super) fn locate(folder: &Path) -> Result<&'static str> {
    let exists = |name: &str| folder.join(name).exists();
    match FILES.into_iter().find(|name| exists(name)) {
        Some(name) => Ok(name),
        None if exists(PICKLE) => Err(AdapterError::Unsupported(format!(
            "{PICKLE} is a pickle, which is not read; convert it by running this in its folder: {CONVERT_PICKLE}"
        ))),
        None if WHOLE_MODEL_FILES.into_iter().any(exists) => Err(AdapterError::WholeModel),
        None => Err(AdapterError::Folder(format!(
            "there is no {}; upload the folder that peft's `save_pretrained` wrote",
            FILES[0]
        ))),
    }
}
