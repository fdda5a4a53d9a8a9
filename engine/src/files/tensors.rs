//! Reads tensors one at a time, so that loading never holds a whole file in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use loraloom_kernels::{Dtype, HostMatrix};
use safetensors::tensor::Metadata;

use super::json::check_limits;
use super::{FileError, LFS_POINTER, excerpt, is_lfs_pointer};

/// An adapter of a 405B model, with DoRA, has a header of under 1 MiB.
const MAX_HEADER_BYTES: u64 = 4 << 20;

pub(crate) struct TensorFile {
    name: String,
    file: File,
    data_start: u64,
    header: Metadata,
}

impl TensorFile {
    pub(crate) fn open(folder: &Path, name: &str) -> Result<Self, FileError> {
        Self::read_header(folder, name).map_err(|cause| FileError::new(name, cause))
    }

    fn read_header(folder: &Path, name: &str) -> Result<Self, String> {
        let file = File::open(folder.join(name)).map_err(|cause| cause.to_string())?;
        let size = file.metadata().map_err(|cause| cause.to_string())?.len();
        let cut_off = |needed| {
            format!("it is cut off: it has {size} bytes of {needed}; copy or download it again")
        };
        let mut length = [0; 8];
        file.read_exact_at(&mut length, 0)
            .map_err(|_| cut_off("at least 8".into()))?;
        if is_lfs_pointer(&length) {
            return Err(LFS_POINTER.into());
        }
        let length = u64::from_le_bytes(length);
        if length > MAX_HEADER_BYTES {
            return Err(format!(
                "it is not a safetensors file, or its header is over the limit of {} MiB; \
                 save it again with `save_pretrained`",
                MAX_HEADER_BYTES >> 20
            ));
        }
        let data_start = 8 + length;
        let mut text = vec![0; length as usize];
        file.read_exact_at(&mut text, 8)
            .map_err(|_| cut_off(format!("at least {data_start}")))?;
        check_limits(&text, drop).map_err(|cause| format!("its header is too complex: {cause}"))?;
        let header: Metadata = serde_json::from_slice(&text).map_err(|cause| {
            format!(
                "its header is damaged ({}); save it again with `save_pretrained`",
                excerpt(cause)
            )
        })?;
        let needed = data_start.saturating_add(header.data_len() as u64);
        if size < needed {
            return Err(cut_off(needed.to_string()));
        }
        if size > needed {
            return Err(format!(
                "it has {} bytes past its last tensor; save it again",
                size - needed
            ));
        }
        Ok(Self {
            name: name.into(),
            file,
            data_start,
            header,
        })
    }

    pub(crate) fn tensor_names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub(crate) fn shape(&self, tensor: &str) -> Option<&[usize]> {
        self.header.info(tensor).map(|info| info.shape.as_slice())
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
        let info = self.header.info(tensor);
        let info = info.ok_or_else(|| error("is missing".into()))?;
        let dtype = match info.dtype {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            safetensors::Dtype::F32 => Dtype::F32,
            other => return Err(error(format!("is {other}; save it as bf16, f16 or f32"))),
        };
        let (columns, rows) = match info.shape.split_last() {
            Some((&columns, others)) => (columns, others.iter().product()),
            None => (1, 1),
        };
        let wanted = wanted.start.min(rows)..wanted.end.min(rows);
        let (rows, stride) = (wanted.len(), columns.saturating_mul(dtype.bytes()));
        let start = info.data_offsets.0 + wanted.start * stride;
        let mut bytes = vec![0; rows * stride];
        self.file
            .read_exact_at(&mut bytes, self.data_start + start as u64)
            .map_err(|cause| error(format!("cannot be read: {cause}")))?;
        Ok(HostMatrix::new(dtype, rows, columns, bytes))
    }
}
