//! Reads tensors one at a time, so that loading never holds a whole file in memory.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::{Dtype, HostMatrix};

use super::stored_tensor::{Block, StoredTensor, Tensors};
use super::{FileError, FileStart, excerpt, safetensors_header, torch};

/// What a file's header says of a tensor.
#[derive(Debug, Clone)]
pub(crate) struct TensorInfo {
    pub(crate) name: String,
    pub(crate) dtype: safetensors::Dtype,
    pub(crate) shape: Vec<usize>,
}

impl TensorInfo {
    pub(crate) fn float_dtype(&self) -> Option<Dtype> {
        float_dtype(self.dtype)
    }

    pub(crate) fn elements(&self) -> usize {
        (self.shape.iter()).fold(1, |count, &length| count.saturating_mul(length))
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.dtype.bitsize() / 8
    }

    pub(crate) fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.element_bytes())
    }
}

/// A safetensors file, or a `.bin` file that `torch.save` wrote.
pub(crate) struct TensorFile {
    name: String,
    file: File,
    tensors: Tensors,
}

impl TensorFile {
    pub(crate) fn open(folder: &Path, name: &str) -> Result<Self, FileError> {
        Self::read_header(folder, name).map_err(|cause| FileError::new(name, cause))
    }

    fn read_header(folder: &Path, name: &str) -> Result<Self, String> {
        let file = File::open(folder.join(name)).map_err(|cause| cause.to_string())?;
        let size = file.metadata().map_err(|cause| cause.to_string())?.len();
        let tensors = match is_torch(name) {
            true => torch::read(&file, size).map_err(|fault| fault.to_string())?,
            false => safetensors_header::read(&file, size)?,
        };
        Ok(Self {
            name: name.into(),
            file,
            tensors,
        })
    }

    /// What `start`, the first bytes of the file `name`, says of its tensors.
    pub(crate) fn read_start(name: &str, start: &[u8]) -> Result<FileStart, FileError> {
        let found = match is_torch(name) {
            true => torch::read_start(start).map_err(|fault| fault.to_string()),
            false => safetensors_header::read_start(start),
        };
        found.map_err(|cause| FileError::new(name, cause))
    }

    /// In the order of their data.
    pub(crate) fn tensor_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.tensors.iter().map(|(name, it)| (it.start, name)));
        names.sort_unstable();
        names.into_iter().map(|(_, name)| name.clone()).collect()
    }

    pub(crate) fn shape(&self, tensor: &str) -> Option<&[usize]> {
        self.tensors.get(tensor).map(|it| it.shape.as_slice())
    }

    pub(crate) fn info(&self, tensor: &str) -> Option<TensorInfo> {
        self.tensors.get(tensor).map(|stored| TensorInfo {
            name: tensor.into(),
            dtype: stored.dtype,
            shape: stored.shape.clone(),
        })
    }

    /// Reads the rows in `wanted`, as far as the tensor has them. All dimensions but the last count as
    /// rows, so a vector is a matrix of one row.
    pub(crate) fn read_rows(
        &self,
        tensor: &str,
        wanted: Range<usize>,
    ) -> Result<HostMatrix, FileError> {
        let (rows, columns) = self.find(tensor)?.as_matrix();
        let wanted = wanted.start.min(rows)..wanted.end.min(rows);
        self.read_floats(tensor, wanted, 0..columns)
    }

    /// The tensor must have all of `rows` and `columns`.
    pub(crate) fn read_floats(
        &self,
        tensor: &str,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<HostMatrix, FileError> {
        let stored = self.find(tensor)?;
        let dtype = float_dtype(stored.dtype).ok_or_else(|| {
            let cause = format!("is {}; save it as bf16, f16 or f32", stored.dtype);
            self.error(tensor, cause)
        })?;
        let bytes = |elements: usize| elements.saturating_mul(dtype.bytes());
        let block = Block {
            stride: bytes(stored.as_matrix().1),
            rows: rows.clone(),
            bytes: bytes(columns.start)..bytes(columns.end),
        };
        let bytes = self.read_block(tensor, &block)?;
        Ok(HostMatrix::new(dtype, rows.len(), columns.len(), bytes))
    }

    /// Reads bytes, whatever the tensor's type.
    pub(crate) fn read_block(&self, tensor: &str, block: &Block) -> Result<Vec<u8>, FileError> {
        let bytes = self.find(tensor)?.read(&self.file, block);
        bytes.map_err(|cause| self.error(tensor, format!("cannot be read: {cause}")))
    }

    fn find(&self, tensor: &str) -> Result<&StoredTensor, FileError> {
        let stored = self.tensors.get(tensor);
        stored.ok_or_else(|| self.error(tensor, "is missing".into()))
    }

    fn error(&self, tensor: &str, cause: String) -> FileError {
        let cause = format!("tensor `{}` {}", excerpt(tensor), excerpt(cause));
        FileError::new(&self.name, cause)
    }
}

/// `None` for a type that is not read as floats.
fn float_dtype(dtype: safetensors::Dtype) -> Option<Dtype> {
    match dtype {
        safetensors::Dtype::BF16 => Some(Dtype::Bf16),
        safetensors::Dtype::F16 => Some(Dtype::F16),
        safetensors::Dtype::F32 => Some(Dtype::F32),
        _ => None,
    }
}

fn is_torch(name: &str) -> bool {
    name.ends_with(".bin")
}
