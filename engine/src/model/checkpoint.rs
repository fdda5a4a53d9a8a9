//! A base model's tensors on disk, in one safetensors file or several.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::HostMatrix;
use serde::Deserialize;

use super::{CheckpointError, Layout, LoadError, ModelConfig};
use crate::files::{SafetensorsFile, read_json};

pub(super) const SINGLE: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

/// Where a base model's weights come from.
pub(crate) trait TensorSource: Send + Sync {
    /// The tensor called `name`, which must have `shape`. A vector is a matrix of one row.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<HostMatrix, LoadError>;

    /// The `weight` or the `bias` of `module`, where that is a vector.
    fn vector(&self, module: &str, parameter: &str, width: usize) -> Result<Vec<f32>, LoadError> {
        let name = format!("{module}.{parameter}");
        Ok(self.tensor(&name, &[width])?.to_f32())
    }

    /// The rows `wanted` of a matrix. The range may reach past its last row.
    fn rows(
        &self,
        name: &str,
        shape: [usize; 2],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let whole = self.tensor(name, &shape)?;
        if wanted == (0..shape[0]) {
            return Ok(whole);
        }
        let rows = wanted.take_while(|&row| row < shape[0]);
        let rows: Vec<_> = rows.map(|row| (&whole, row)).collect();
        Ok(HostMatrix::gather(&rows, shape[1]))
    }
}

pub(crate) struct Checkpoint {
    files: Vec<SafetensorsFile>,
    /// By tensor name, an index into `files`.
    file_of: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Opens the weights of `model`, and refuses any tensor that the decoder would leave unused.
    /// A head that is stored and differs from the embedding unties `model`, as in transformers.
    pub(crate) fn open(folder: &Path, model: &mut ModelConfig) -> Result<Self, LoadError> {
        let names: BTreeSet<String> = if folder.join(SINGLE).exists() {
            [SINGLE.into()].into()
        } else if let Some(index) = read_json::<Index>(folder, INDEX)? {
            index.weight_map.into_values().collect()
        } else {
            let folder = folder.into();
            return Err(CheckpointError::NoWeights { folder }.into());
        };
        let files = names.iter().map(|name| SafetensorsFile::open(folder, name));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut file_of = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            file_of.extend(file.tensor_names().into_iter().map(|name| (name, index)));
        }
        let checkpoint = Self { files, file_of };
        checkpoint.refuse_unused(model)?;

        let [embedding, head] =
            [Layout::EMBEDDING, Layout::HEAD].map(|module| format!("{module}.weight"));
        if model.tied_head && checkpoint.file_of.contains_key(&head) {
            let shape = [model.vocab_size, model.hidden_size];
            model.tied_head = checkpoint
                .tensor(&embedding, &shape)?
                .same_values(&checkpoint.tensor(&head, &shape)?);
        }
        Ok(checkpoint)
    }

    fn refuse_unused(&self, model: &ModelConfig) -> Result<(), CheckpointError> {
        let layout = Layout::new(model, None);
        let mut has_bias = BTreeMap::from([(Layout::EMBEDDING, false)]);
        for linear in &layout.linears {
            has_bias.extend(linear.modules.iter().map(|m| (&*m.name, linear.has_bias)));
        }
        has_bias.extend(layout.norms.iter().map(|norm| (&*norm.name, norm.has_bias)));
        let is_used = |name: &str| match name.rsplit_once('.') {
            Some((module, "weight")) => has_bias.contains_key(module),
            Some((module, "bias")) => has_bias.get(module) == Some(&true),
            // Old checkpoints store the rotary frequencies, which follow from the config.
            other => matches!(other, Some((_, "inv_freq"))),
        };
        match self.file_of.keys().find(|name| !is_used(name)) {
            None => Ok(()),
            Some(name) => Err(CheckpointError::UnusedTensor {
                tensor: name.clone(),
                architecture: model.architecture.class,
            }),
        }
    }

    fn file_with(&self, name: &str, shape: &[usize]) -> Result<&SafetensorsFile, CheckpointError> {
        let Some(file) = self.file_of.get(name).map(|&index| &self.files[index]) else {
            let tensor = name.into();
            return Err(CheckpointError::MissingTensor { tensor });
        };
        match file.shape(name).unwrap_or_default() {
            found if found == shape => Ok(file),
            found => Err(CheckpointError::WrongShape {
                tensor: name.into(),
                found: found.into(),
                expected: shape.into(),
            }),
        }
    }
}

impl TensorSource for Checkpoint {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<HostMatrix, LoadError> {
        Ok(self.file_with(name, shape)?.read(name)?)
    }

    fn rows(
        &self,
        name: &str,
        shape: [usize; 2],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        Ok(self.file_with(name, &shape)?.read_rows(name, wanted)?)
    }
}
