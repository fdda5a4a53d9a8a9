//! Reads tensors one at a time, so that loading never holds a whole file in memory.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use loraloom_kernels::{Dtype, HostMatrix};

use super::stored_tensor::Tensors;
use super::{FileError, FileStart, excerpt, safetensors_header, torch};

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

    /// Reads the rows in `wanted`, as far as the tensor has them. All dimensions but the last count as
    /// rows, so a vector is a matrix of one row.
    pub(crate) fn read_rows(
        &self,
        tensor: &str,
        wanted: Range<usize>,
    ) -> Result<HostMatrix, FileError> {
        let error = |cause: String| {
            let cause = format!("tensor `{}` {}", excerpt(tensor), excerpt(cause));
            FileError::new(&self.name, cause)
        };
        let stored = self.tensors.get(tensor);
        let stored = stored.ok_or_else(|| error("is missing".into()))?;
        let dtype = match stored.dtype {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::F32 => Dtype::F32,
            other => return Err(error(format!("is {other}; save it as bf16, f16 or f32"))),
        };
        let (rows, columns) = stored.as_matrix();
        let wanted = wanted.start.min(rows)..wanted.end.min(rows);
        let bytes = stored.read(&self.file, wanted.clone());
        let bytes = bytes.map_err(|cause| error(format!("cannot be read: {cause}")))?;
        Ok(HostMatrix::new(dtype, wanted.len(), columns, bytes))
    }
}

fn is_torch(name: &str) -> bool {
    name.ends_with(".bin")
}
