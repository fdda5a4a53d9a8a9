//! Finds the file that holds an adapter's tensors.

use std::path::Path;

use super::{AdapterError, Result};
use crate::model::WEIGHT_FILES;

/// As peft, MLX and old versions of peft name it. The first that a folder has is the one used.
pub const ADAPTER_WEIGHT_FILES: [&str; 3] = [
    "adapter_model.safetensors",
    "adapters.safetensors",
    "adapter_model.bin",
];

/// The name of the tensor file in `folder`.
pub(super) fn locate(folder: &Path) -> Result<&'static str> {
    let exists = |name: &str| folder.join(name).exists();
    match ADAPTER_WEIGHT_FILES.into_iter().find(|name| exists(name)) {
        Some(name) => Ok(name),
        None if WEIGHT_FILES.into_iter().any(exists) => Err(AdapterError::WholeModel),
        None => Err(AdapterError::Folder(format!(
            "there is no {}; upload the folder that peft's `save_pretrained` wrote",
            ADAPTER_WEIGHT_FILES[0]
        ))),
    }
}
