//! The format of `torch.save` since torch 1.6: a zip whose entries are not compressed. One folder
//! holds the pickle as `data.pkl`, and each storage as `data/KEY`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::state_dict::{MAX_KEY_BYTES, StateDict};
use super::{Fault, Storages};

const PICKLE: &[u8] = b"data.pkl";
const STORAGES: &[u8] = b"data/";
const MAX_ENTRIES: usize = 250_000;

pub(super) fn is_archive(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
}

pub(super) fn read(file: &File, size: u64) -> Result<(StateDict, Storages), Fault> {
    let entries = list(file, size)?;
    let open = |bytes: &Range<u64>| {
        let mut reader = BufReader::new(file);
        let found = reader.seek(SeekFrom::Start(bytes.start));
        found.map(|_| reader.take(bytes.end - bytes.start))
    };
    let pickle = entries.get(PICKLE).ok_or(Fault::OtherFormat)?;
    let state_dict = StateDict::read(open(pickle)?)?;
    if let Some(entry) = entries.get(&b"byteorder"[..]) {
        let mut order = Vec::new();
        open(entry)?.take(8).read_to_end(&mut order)?;
        if order != b"little" {
            return Err(Fault::BigEndian);
        }
    }
    let storages = (entries.into_iter())
        .filter_map(|(name, bytes)| Some((name.strip_prefix(STORAGES)?.into(), bytes)));
    Ok((state_dict, storages.collect()))
}

/// Where each entry's bytes lie, by its name within the folder.
fn list(file: &File, size: u64) -> Result<HashMap<Vec<u8>, Range<u64>>, Fault> {
    const BAD_LIST: Fault = Fault::Damaged("its list of entries is malformed");
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    // A zip's list of entries is at its end.
    let archive = ZipArchive::from_file(file.try_clone()?, &mut buffer);
    let archive = archive.map_err(|_| Fault::CutOff)?;
    let (mut listed, mut entries) = (archive.entries(&mut buffer), HashMap::new());
    for _ in 0..=MAX_ENTRIES {
        let Some(header) = listed.next_entry().map_err(|_| BAD_LIST)? else {
            return Ok(entries);
        };
        if header.compression_method() != CompressionMethod::STORE || header.flags().is_encrypted()
        {
            return Err(Fault::Compressed);
        }
        let entry = archive.get_entry(header.wayfinder());
        let (start, end) = entry.map_err(|_| BAD_LIST)?.compressed_data_range();
        if start > end || end > size {
            return Err(BAD_LIST);
        }
        let name = within_folder(header.file_path().as_bytes());
        if name.len() <= STORAGES.len() + MAX_KEY_BYTES {
            entries.insert(name.into(), start..end);
        }
    }
    Err(Fault::OverLimit(format!("{MAX_ENTRIES} storages")))
}

fn within_folder(path: &[u8]) -> &[u8] {
    let mut parts = path.splitn(2, |&byte| byte == b'/');
    parts.nth(1).unwrap_or_default()
}

/// The pickle, from the first bytes of an archive. `None` unless it is the first entry, as torch
/// writes it.
pub(super) fn read_start(start: &[u8]) -> Result<Option<StateDict>, Fault> {
    // An entry begins with this header, its name, and padding.
    let (header, rest) = start.split_first_chunk::<30>().ok_or(Fault::CutOff)?;
    let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let (compression, name_bytes, padding) = (field(8), field(26), field(28));
    let pickle = rest.get(name_bytes + padding..).ok_or(Fault::CutOff)?;
    let is_pickle = compression == 0 && within_folder(&rest[..name_bytes]) == PICKLE;
    is_pickle.then(|| StateDict::read(pickle)).transpose()
}
