//! A base model's tensors on disk, in one file or several.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::{Band, HostMatrix, QuantizedMatrix};

use super::{CheckpointError, Layout, LoadError, ModelConfig, TensorSlice, weight_files};
use crate::files::TensorFile;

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
    files: Vec<TensorFile>,
    /// By the layout's name for a tensor: an index into `files`, and its name there.
    tensors: BTreeMap<String, (usize, String)>,
}

impl Checkpoint {
    /// Opens the weights of `model`, and refuses any tensor that the decoder would leave unused.
    /// A head that is stored and differs from the embedding unties `model`, as in transformers.
    pub(crate) fn open(folder: &Path, model: &mut ModelConfig) -> Result<Self, LoadError> {
        let names = weight_files(folder)?;
        let files = names.iter().map(|name| TensorFile::open(folder, name));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut file_of = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            file_of.extend(file.tensor_names().into_iter().map(|name| (name, index)));
        }
        let shapes = (file_of.iter()).map(|(stored, &index)| {
            (
                stored.as_str(),
                files[index].shape(stored).unwrap_or_default(),
            )
        });
        let names = check_shapes(model, &shapes.collect())?;
        let tensors = names
            .into_iter()
            .map(|(name, stored)| (name, (file_of[stored], stored.into())));
        let checkpoint = Self {
            tensors: tensors.collect(),
            files,
        };

        let [embedding, head] = table_names();
        if model.tied_head && checkpoint.contains(&head) {
            let shape = [model.vocab_size, model.hidden_size];
            model.tied_head = checkpoint
                .tensor(&embedding, &shape)?
                .same_values(&checkpoint.tensor(&head, &shape)?);
        }
        Ok(checkpoint)
    }

    /// The file that holds the tensor `name`, and its name there.
    fn find(&self, name: &str, shape: &[usize]) -> Result<(&TensorFile, &str), CheckpointError> {
        let Some((index, stored)) = self.tensors.get(name) else {
            let tensor = name.into();
            return Err(CheckpointError::MissingTensor { tensor });
        };
        let file = &self.files[*index];
        check_shape(stored, file.shape(stored).unwrap_or_default(), shape)?;
        Ok((file, stored))
    }
}

/// By the layout's name for a tensor, its name in the checkpoint.
type StoredNames<'a> = BTreeMap<String, &'a str>;

/// The embedding's tensor, and the head's.
fn table_names() -> [String; 2] {
    [Layout::EMBEDDING, Layout::HEAD].map(|module| format!("{module}.weight"))
}

/// Those of the `stored` tensors that can affect a text request.
fn stored_names<'a>(
    model: &ModelConfig,
    stored: impl Iterator<Item = &'a str>,
) -> Result<StoredNames<'a>, CheckpointError> {
    let mut names = BTreeMap::new();
    for stored in stored {
        if let Some(name) = model.names.translate(stored)
            && let Some(first) = names.insert(name, stored)
        {
            let tensors = [first, stored].map(String::from);
            return Err(CheckpointError::SameWeight { tensors });
        }
    }
    // As in transformers, a tied model may store its one table under either name.
    let [embedding, head] = table_names();
    if model.tied_head && !names.contains_key(&embedding) {
        let table = names.remove(&head);
        names.extend(table.map(|stored| (embedding, stored)));
    }
    Ok(names)
}

fn check_shape(stored: &str, found: &[usize], expected: &[usize]) -> Result<(), CheckpointError> {
    match found == expected {
        true => Ok(()),
        false => Err(CheckpointError::WrongShape {
            tensor: stored.into(),
            found: found.into(),
            expected: expected.into(),
        }),
    }
}

/// As [`check_names`], given each stored tensor's shape too.
pub(super) fn check_shapes<'a>(
    model: &ModelConfig,
    shapes: &BTreeMap<&'a str, &[usize]>,
) -> Result<StoredNames<'a>, CheckpointError> {
    let found = stored_names(model, shapes.keys().copied())?;
    let needed = needed_shapes(model, &found)?;
    for (name, stored) in &found {
        if let Some(expected) = needed.get(name) {
            check_shape(stored, shapes[stored], expected)?;
        }
    }
    Ok(found)
}

/// Checks that a checkpoint with these `stored` names has the tensors of `model`, and none that it
/// would leave unused.
pub(super) fn check_names<'a>(
    model: &ModelConfig,
    stored: impl Iterator<Item = &'a str>,
) -> Result<(), CheckpointError> {
    needed_shapes(model, &stored_names(model, stored)?).map(drop)
}

/// By the layout's name, the shape of each tensor of `model`. It fails unless those are the ones
/// that were `found`.
fn needed_shapes(
    model: &ModelConfig,
    found: &StoredNames,
) -> Result<BTreeMap<String, Vec<usize>>, CheckpointError> {
    let needed = Layout::new(model).tensors(model, |name| found.contains_key(name));
    // A tied head may be stored all the same.
    let [_, head] = table_names();
    if let Some((_, &stored)) = found
        .iter()
        .find(|(name, _)| !needed.contains_key(*name) && **name != head)
    {
        return Err(CheckpointError::UnusedTensor {
            tensor: stored.into(),
            architecture: model.class,
        });
    }
    match needed.keys().find(|name| !found.contains_key(*name)) {
        Some(name) => Err(CheckpointError::MissingTensor {
            tensor: name.clone(),
        }),
        None => Ok(needed),
    }
}

impl TensorSource for Checkpoint {
    fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let (file, stored) = self.find(name, shape)?;
        Ok(file.read_rows(stored, wanted)?)
    }
}
