//! The format of `torch.save` before torch 1.6. Five pickles follow one another: a magic number, a
//! version, facts about the machine, the state dict, and a list of the storages' keys. Then comes
//! each storage: its number of elements in 8 bytes, and its elements, always little-endian.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::os::unix::fs::FileExt;

use super::pickle::Pickle;
use super::state_dict::{StateDict, storage_key};
use super::{Fault, Storages};

const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// `start` is the file's first [`START_BYTES`](super::START_BYTES).
pub(super) fn is_legacy(start: &[u8]) -> bool {
    start.windows(MAGIC.len()).any(|bytes| bytes == MAGIC)
}

pub(super) fn read(file: &File, size: u64) -> Result<(StateDict, Storages), Fault> {
    let mut reader = BufReader::new(file);
    reader.rewind()?;
    let state_dict = read_start(&mut reader)?;
    let (keys, _) = Pickle::read(&mut reader)?;
    let (mut storages, mut end) = (Storages::new(), reader.stream_position()?);
    for &key in &keys.items {
        let key = storage_key(&keys, key)?;
        let dtype = state_dict.dtypes.get(&key);
        let dtype = dtype.ok_or(Fault::Damaged("it lists a storage that no tensor uses"))?;
        let mut elements = [0; 8];
        file.read_exact_at(&mut elements, end)?;
        let bytes = u64::from_le_bytes(elements).saturating_mul(dtype.bitsize() as u64 / 8);
        let start = end + 8;
        end = start.saturating_add(bytes);
        if end > size {
            return Err(Fault::CutOff);
        }
        if storages.insert(key, start..end).is_some() {
            return Err(Fault::Damaged("it lists a storage twice"));
        }
    }
    Ok((state_dict, storages))
}

pub(super) fn read_start(mut source: impl BufRead) -> Result<StateDict, Fault> {
    for _ in 0..3 {
        Pickle::read(&mut source)?;
    }
    StateDict::read(source)
}
