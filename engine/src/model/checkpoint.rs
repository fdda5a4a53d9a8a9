//! A base model's tensors on disk, in one file or several.
//!
//! They go by the layout's names. The tensors that hold one quantised weight appear as that weight,
//! with its shape as floats.

use std::ops::Range;
use std::path::Path;

use loraloom_kernels::{Band, HostMatrix, QuantizedMatrix};

use super::stored_weights::{StoredWeights, Weight, check_shape, table_names};
use super::{CheckpointError, LoadError, ModelConfig, Part, TensorSlice, weight_files};
use crate::files::{TensorFile, TensorFiles};

/// The embedding and the head are compared in pieces of about this many weights.
const COMPARED_WEIGHTS: usize = 1 << 18;

/// Where a base model's weights come from.
pub(crate) trait TensorSource: Send + Sync {
    /// The tensor called `name`, which must have `shape`. All its dimensions but the last count as
    /// rows, so a vector is a matrix of one row.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<HostMatrix, LoadError> {
        self.rows(name, shape, 0..usize::MAX)
    }

    fn contains(&self, name: &str) -> bool;

    /// The `weight` or the `bias` of `module`, where that is a vector.
    fn vector(&self, module: &str, parameter: &str, width: usize) -> Result<Vec<f32>, LoadError> {
        let name = format!("{module}.{parameter}");
        Ok(self.tensor(&name, &[width])?.to_f32())
    }

    /// How `slice` is held if it is stored quantised. Its outputs change nothing but their count.
    fn stored_band(&self, _slice: &TensorSlice) -> Result<Option<Band>, LoadError> {
        Ok(None)
    }

    /// `slice` in the format and the order of its [`Self::stored_band`], if it has one.
    fn codes(&self, _slice: &TensorSlice) -> Result<Option<QuantizedMatrix>, LoadError> {
        Ok(None)
    }

    /// Where the weight `name` is stored quantised: the file that holds this `part` of it, and the
    /// part's name there.
    fn packed_part(&self, _name: &str, _part: Part) -> Option<(&TensorFile, &str)> {
        None
    }

    /// `slice` as `[outputs, inputs]`.
    fn floats(&self, slice: &TensorSlice) -> Result<HostMatrix, LoadError> {
        let rows = self.rows(&slice.tensor, &slice.shape, slice.rows.clone())?;
        let stored = rows.into_columns(slice.columns.clone());
        Ok(if slice.is_transposed {
            stored.transposed()
        } else {
            stored
        })
    }

    /// The rows `wanted` of a tensor, unpacked if they are stored quantised. The range may reach past
    /// its last row.
    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError>;
}

pub(crate) struct Checkpoint {
    files: TensorFiles,
    stored: StoredWeights,
}

impl Checkpoint {
    /// Opens the weights of `model`, and refuses any tensor that the decoder would leave unused.
    /// A head that is stored and differs from the embedding unties `model`, as in transformers.
    pub(crate) fn open(folder: &Path, model: &mut ModelConfig) -> Result<Self, LoadError> {
        let files = TensorFiles::open(folder, &weight_files(folder)?)?;
        let stored = StoredWeights::bind(model, &files.infos());
        let stored = stored.map_err(|refusal| model.explain(folder, refusal))?;
        for bias in &stored.spare_biases {
            if !files.of(bias).read_rows(bias, 0..usize::MAX)?.is_zero() {
                let (tensor, architecture) = (bias.clone(), model.class);
                return Err(CheckpointError::UnusedTensor {
                    tensor,
                    architecture,
                }
                .into());
            }
        }
        // A copy that was unpacked often keeps its original's config.
        if !stored.has_quantized() {
            model.quantization = None;
        }
        let checkpoint = Self { files, stored };
        model.tied_head = model.tied_head && !checkpoint.has_own_head(model)?;
        Ok(checkpoint)
    }

    fn has_own_head(&self, model: &ModelConfig) -> Result<bool, LoadError> {
        let [embedding, head] = table_names();
        if !self.contains(&head) {
            return Ok(false);
        }
        let shape = [model.vocab_size, model.hidden_size];
        let height = COMPARED_WEIGHTS.div_ceil(model.hidden_size);
        for first in (0..model.vocab_size).step_by(height) {
            let rows = |table| self.rows(table, &shape, first..first + height);
            if !rows(&embedding)?.same_values(&rows(&head)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn find(&self, name: &str, shape: &[usize]) -> Result<&Weight, CheckpointError> {
        let Some(weight) = self.stored.weights.get(name) else {
            let tensor = name.into();
            return Err(CheckpointError::MissingTensor { tensor });
        };
        check_shape(name, weight.shape(), shape)?;
        Ok(weight)
    }
}

impl TensorSource for Checkpoint {
    fn contains(&self, name: &str) -> bool {
        self.stored.weights.contains_key(name)
    }

    fn stored_band(&self, slice: &TensorSlice) -> Result<Option<Band>, LoadError> {
        match self.find(&slice.tensor, &slice.shape)? {
            Weight::Floats(_) => Ok(None),
            Weight::Quantized(weight) => weight.band(&self.files, slice),
        }
    }

    fn codes(&self, slice: &TensorSlice) -> Result<Option<QuantizedMatrix>, LoadError> {
        match self.find(&slice.tensor, &slice.shape)? {
            Weight::Floats(_) => Ok(None),
            Weight::Quantized(weight) => weight.codes(&self.files, slice),
        }
    }

    fn packed_part(&self, name: &str, part: Part) -> Option<(&TensorFile, &str)> {
        let Weight::Quantized(weight) = self.stored.weights.get(name)? else {
            return None;
        };
        let tensor = weight.tensor_of(part)?;
        Some((self.files.of(tensor), tensor))
    }

    fn floats(&self, slice: &TensorSlice) -> Result<HostMatrix, LoadError> {
        let tensor = match self.find(&slice.tensor, &slice.shape)? {
            Weight::Floats(tensor) => &tensor.name,
            Weight::Quantized(weight) => return weight.floats(&self.files, slice),
        };
        let (rows, columns) = (slice.rows.clone(), slice.columns.clone());
        let stored = self.files.of(tensor).read_floats(tensor, rows, columns)?;
        Ok(match slice.is_transposed {
            true => stored.transposed(),
            false => stored,
        })
    }

    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let count = shape.iter().rev().skip(1).product();
        let rows = wanted.start.min(count)..wanted.end.min(count);
        self.floats(&TensorSlice::of_rows(name.into(), shape.into(), rows))
    }
}
