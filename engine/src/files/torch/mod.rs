//! Finds the tensors in a file that `torch.save` wrote, with no Python and no code from the file.

mod archive;
mod globals;
mod legacy;
mod opcodes;
mod pickle;
mod state_dict;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use super::stored_tensor::{StoredTensor, Tensors};
use super::{FileStart, LFS_POINTER, TensorInfo, excerpt, is_lfs_pointer};
use state_dict::{Key, View};

/// Enough to tell the formats apart.
const START_BYTES: usize = 32;
/// The pickle of a model with no experts is about this long.
const USUAL_PICKLE_BYTES: usize = 64 << 10;

/// Views may overlap, as a tied head and its embedding do, and may repeat one element without end.
/// So all tensors together may come to this, plus `MAX_RATIO` times the file's size.
const FREE_BYTES: u64 = 16 << 20;
const MAX_RATIO: u64 = 8;

const SAVE_AGAIN: &str = "save it again with `save_pretrained`";

/// Where each storage's bytes lie in the file.
type Storages = HashMap<Key, Range<u64>>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{LFS_POINTER}")]
    LfsPointer,
    #[error("it is not a file that `torch.save` wrote; {SAVE_AGAIN}")]
    OtherFormat,
    #[error("it is cut off; copy or download it again")]
    CutOff,
    #[error("it is damaged: {0}; {SAVE_AGAIN}")]
    Damaged(&'static str),
    #[error(
        "its pickle names `{0}`, which is no part of a plain state dict, and code in a pickle is \
         never run; {SAVE_AGAIN}"
    )]
    Global(String),
    #[error("its pickle has the instruction {0:#04x}, which no state dict needs; {SAVE_AGAIN}")]
    Instruction(u8),
    #[error("it holds something other than a dict of tensors by name; {SAVE_AGAIN}")]
    NotAStateDict,
    #[error("it is a zip that is compressed or encrypted, which torch never writes; {SAVE_AGAIN}")]
    Compressed,
    #[error("it was written on a big-endian machine; {SAVE_AGAIN}")]
    BigEndian,
    #[error("tensor `{0}` is a negated or conjugated view; {SAVE_AGAIN}")]
    Negated(String),
    #[error("tensor `{0}` reaches outside its storage; {SAVE_AGAIN}")]
    OutsideStorage(String),
    #[error("it is over the limit of {0}; {SAVE_AGAIN}")]
    OverLimit(String),
    #[error(
        "its tensors are views that cover more than {MAX_RATIO} times the file; save each as \
         `tensor.contiguous().clone()`"
    )]
    TooManyViews,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutOff,
            _ => Self::Io(error),
        }
    }
}

pub(super) fn read(file: &File, size: u64) -> Result<Tensors, Fault> {
    let mut start = Vec::new();
    file.take(START_BYTES as u64).read_to_end(&mut start)?;
    let (state_dict, storages) = match format(&start)? {
        Format::Archive => archive::read(file, size)?,
        Format::Legacy => legacy::read(file, size)?,
    };
    let (mut tensors, mut covered) = (Tensors::new(), 0u64);
    for (name, view) in state_dict.tensors {
        let tensor = locate(view, &storages);
        let tensor = tensor.ok_or_else(|| Fault::OutsideStorage(excerpt(&name)))?;
        covered = covered.saturating_add(tensor.covered_bytes());
        tensors.insert(name, tensor);
    }
    match covered <= FREE_BYTES + MAX_RATIO * size {
        true => Ok(tensors),
        false => Err(Fault::TooManyViews),
    }
}

/// What the first bytes of a file say of its tensors.
pub(super) fn read_start(start: &[u8]) -> Result<FileStart, Fault> {
    let read = || match format(start.get(..START_BYTES).ok_or(Fault::CutOff)?)? {
        Format::Archive => archive::read_start(start),
        Format::Legacy => legacy::read_start(start).map(Some),
    };
    match read() {
        Ok(Some(found)) => {
            let tensors = found.tensors.into_iter().map(|(name, view)| TensorInfo {
                name,
                dtype: view.dtype,
                shape: view.shape,
            });
            Ok(FileStart::Tensors(tensors.collect()))
        }
        Ok(None) => Ok(FileStart::Unknown),
        Err(Fault::CutOff) => Ok(FileStart::Needs(USUAL_PICKLE_BYTES.max(2 * start.len()))),
        Err(fault) => Err(fault),
    }
}

enum Format {
    Archive,
    Legacy,
}

fn format(start: &[u8]) -> Result<Format, Fault> {
    match start {
        _ if archive::is_archive(start) => Ok(Format::Archive),
        _ if legacy::is_legacy(start) => Ok(Format::Legacy),
        _ if is_lfs_pointer(start) => Err(Fault::LfsPointer),
        [] => Err(Fault::CutOff),
        _ => Err(Fault::OtherFormat),
    }
}

/// `None` unless all of `view` lies within its storage.
fn locate(view: View, storages: &Storages) -> Option<StoredTensor> {
    let storage = storages.get(&view.storage)?;
    let size = view.dtype.bitsize() / 8;
    if view.shape.contains(&0) {
        // Its other dimensions can be anything, yet readers multiply them.
        let mut lengths = view.shape.iter().map(|&length| length.max(1));
        lengths.try_fold(size, usize::checked_mul)?;
        return Some(StoredTensor::contiguous(view.dtype, view.shape, 0));
    }
    let mut last = view.offset;
    for (length, stride) in view.shape.iter().zip(&view.strides) {
        last = last.checked_add((length - 1).checked_mul(*stride)?)?;
    }
    let end = last.checked_add(1)?.checked_mul(size)?;
    (end as u64 <= storage.end - storage.start).then(|| {
        let start = storage.start + (view.offset * size) as u64;
        StoredTensor::strided(view.dtype, view.shape, view.strides, start)
    })
}
