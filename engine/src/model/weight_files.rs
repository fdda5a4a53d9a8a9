//! Which files of a folder hold a base model's weights, and the checks that need no more of them
//! than an index or a header. Those refuse a model before its weights are downloaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use super::stored_weights::{StoredWeights, check_names};
use super::{CheckpointError, LoadError, ModelConfig};
use crate::files::{FileStart, TensorFile, read_tensor_list};

pub(super) const SINGLE: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

/// Each holds all of a model's weights, or is the index of the shards that do. As in transformers,
/// the first that a folder has is the one used.
pub const WEIGHT_FILES: [&str; 4] = [
    SINGLE,
    INDEX,
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// The same in Mistral's own format, which is not read.
pub const MISTRAL_FILES: [&str; 2] = [
    "consolidated.safetensors",
    "consolidated.safetensors.index.json",
];

#[derive(Deserialize)]
struct Index {
    /// Each tensor's shard.
    weight_map: BTreeMap<String, String>,
}

/// Whether one of [`WEIGHT_FILES`] is an index.
pub fn is_shard_index(file: &str) -> bool {
    file.ends_with(".index.json")
}

/// The names of the files that hold the tensors of the model in `folder`. A shard may be missing.
pub fn weight_files(folder: &Path) -> Result<BTreeSet<String>, LoadError> {
    let no_weights = CheckpointError::NoWeights {
        folder: folder.into(),
    };
    match (WEIGHT_FILES.into_iter()).find(|file| folder.join(file).exists()) {
        Some(index) if is_shard_index(index) => {
            Ok(read_index(folder, index)?.into_values().collect())
        }
        Some(single) => Ok([single.into()].into()),
        None => Err(unless_mistral_format(folder, no_weights.into())),
    }
}

/// `error` says that `folder` lacks a file of transformers' format.
pub(super) fn unless_mistral_format(folder: &Path, error: LoadError) -> LoadError {
    let has_any = |files: &[&str]| files.iter().any(|file| folder.join(file).exists());
    match has_any(&MISTRAL_FILES) && !has_any(&WEIGHT_FILES) {
        true => CheckpointError::MistralFormat.into(),
        false => error,
    }
}

fn read_index(folder: &Path, index: &str) -> Result<BTreeMap<String, String>, LoadError> {
    let no_weights = || CheckpointError::NoWeights {
        folder: folder.into(),
    };
    let index: Index = read_tensor_list(folder, index)?.ok_or_else(no_weights)?;
    Ok(index.weight_map)
}

/// Checks the tensors that the file `index` names against the config.json beside it.
pub fn check_shard_index(folder: &Path, index: &str) -> Result<(), LoadError> {
    let (model, index) = (ModelConfig::read(folder)?, read_index(folder, index)?);
    let checked = check_names(&model, index.keys().map(String::as_str));
    checked.map_err(|refusal| model.explain(folder, refusal))
}

/// Checks the tensors of a file that holds all weights against the config.json in `folder`, from
/// `start`, the file's first bytes. If those are too few, it says how many to come back with.
pub fn check_weights_start(
    folder: &Path,
    file: &str,
    start: &[u8],
) -> Result<Option<usize>, LoadError> {
    match TensorFile::read_start(file, start)? {
        FileStart::Needs(bytes) => return Ok(Some(bytes)),
        FileStart::Unknown => {}
        FileStart::Tensors(tensors) => {
            let model = ModelConfig::read(folder)?;
            StoredWeights::bind(&model, &tensors)
                .map_err(|refusal| model.explain(folder, refusal))?;
        }
    }
    Ok(None)
}
