//! Finds the tensors in a safetensors file: 8 bytes of length, a JSON header, and then the data.

use std::fs::File;
use std::os::unix::fs::FileExt;

use safetensors::tensor::Metadata;

use super::json::{TENSOR_LIST, check_limits};
use super::stored_tensor::{StoredTensor, Tensors};
use super::{FileStart, LFS_POINTER, MAX_TENSOR_NAME_BYTES, TensorInfo, excerpt, is_lfs_pointer};

pub(super) fn read(file: &File, size: u64) -> Result<Tensors, String> {
    let cut_off = |needed| {
        format!("it is cut off: it has {size} bytes of {needed}; copy or download it again")
    };
    let mut length = [0; 8];
    file.read_exact_at(&mut length, 0)
        .map_err(|_| cut_off("at least 8".into()))?;
    let length = header_length(length)?;
    let data_start = 8 + length as u64;
    if size < data_start {
        return Err(cut_off(format!("at least {data_start}")));
    }
    let mut text = vec![0; length];
    file.read_exact_at(&mut text, 8)
        .map_err(|cause| cause.to_string())?;
    let header = parse(&text)?;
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
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (shape, start) = (info.shape.clone(), data_start + info.data_offsets.0 as u64);
        (name, StoredTensor::contiguous(info.dtype, shape, start))
    });
    Ok(tensors.collect())
}

/// What the first bytes of a file say of its tensors.
pub(super) fn read_start(start: &[u8]) -> Result<FileStart, String> {
    let Some((&length, rest)) = start.split_first_chunk() else {
        return Ok(FileStart::Needs(8));
    };
    let length = header_length(length)?;
    let Some(text) = rest.get(..length) else {
        return Ok(FileStart::Needs(8 + length));
    };
    let header = parse(text)?;
    let tensors = header.tensors().into_iter().map(|(name, info)| TensorInfo {
        name,
        dtype: info.dtype,
        shape: info.shape.clone(),
    });
    Ok(FileStart::Tensors(tensors.collect()))
}

fn header_length(bytes: [u8; 8]) -> Result<usize, String> {
    match u64::from_le_bytes(bytes) {
        _ if is_lfs_pointer(&bytes) => Err(LFS_POINTER.into()),
        length if length <= TENSOR_LIST.mib << 20 => Ok(length as usize),
        _ => Err(format!(
            "it is not a safetensors file, or its header is over the limit of {} MiB; save it \
             again with `save_pretrained`",
            TENSOR_LIST.mib
        )),
    }
}

fn parse(text: &[u8]) -> Result<Metadata, String> {
    check_limits(text, TENSOR_LIST, drop)
        .map_err(|cause| format!("its header is too complex: {cause}"))?;
    let header: Metadata = serde_json::from_slice(text).map_err(|cause| {
        format!(
            "its header is damaged ({}); save it again with `save_pretrained`",
            excerpt(cause)
        )
    })?;
    match header
        .tensors()
        .keys()
        .find(|name| name.len() > MAX_TENSOR_NAME_BYTES)
    {
        Some(name) => Err(format!(
            "the name of tensor `{}` is over the limit of {MAX_TENSOR_NAME_BYTES} bytes; save it again with `save_pretrained`",
            excerpt(name)
        )),
        None => Ok(header),
    }
}
