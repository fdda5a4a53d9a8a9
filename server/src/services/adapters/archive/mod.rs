//! Reads a zip, a tar or a tar.gz into staging.

mod faults;
mod readers;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use self::faults::Fault;
use self::readers::{Endless, Rationed, ZipCountGuard};
use super::{MAX_UPLOAD_BYTES, Slot, Staging};
use crate::api::error::ApiError;

/// What a tar may hold between two files' contents. The reader keeps long names in memory.
const MAX_TAR_HEADER_BYTES: u64 = 1 << 20;
/// What may be read to find and list a zip's files. The reader keeps the list in memory.
const MAX_ZIP_DIRECTORY_BYTES: u64 = 4 << 20;
/// A zip's last record has 22 bytes and a comment.
const MAX_ZIP_END_BYTES: u64 = 22 + u16::MAX as u64;
const TAR_BLOCK_BYTES: u64 = 512;
/// An archive may unpack to this, plus `MAX_RATIO` times its size, so that its cost follows from
/// what was sent. Weights hardly compress and tokenisers about fivefold; deflate can reach 1,000.
const FREE_BYTES: u64 = 128 << 20;
const MAX_RATIO: u64 = 20;

pub(crate) fn has_archive_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [".zip", ".tar", ".tar.gz", ".tgz"]
        .iter()
        .any(|end| name.ends_with(end))
}

/// Blocks. The format is told by the contents.
pub(crate) fn unpack(archive: &Path, staging: &mut Staging) -> Result<(), ApiError> {
    let length = archive.metadata()?.len();
    let mut file = BufReader::new(File::open(archive)?);
    let mut start = Vec::new();
    (file.by_ref().take(TAR_BLOCK_BYTES)).read_to_end(&mut start)?;
    file.rewind()?;
    let mut unpacker = Unpacker {
        staging,
        length,
        claimed: 0,
        buffer: vec![0; 1 << 16],
    };
    if start.starts_with(b"PK") {
        unpacker.zip(file)
    } else if start.starts_with(b"\x1f\x8b") {
        unpacker.tar(MultiGzDecoder::new(file))
    } else if has_tar_mark(&start) {
        unpacker.tar(file)
    } else {
        Err(ApiError::unprocessable(format!(
            "the file, of {length} bytes, is not a zip, tar or tar.gz; send one of those, or the \
             adapter's files under their own names"
        )))
    }
}

fn has_tar_mark(header: &[u8]) -> bool {
    header.get(257..262) == Some(b"ustar")
}

struct Unpacker<'a> {
    staging: &'a mut Staging,
    /// The archive's own, in bytes.
    length: u64,
    /// The sizes of the files so far, as their headers give them.
    claimed: u64,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    fn zip(&mut self, mut file: BufReader<File>) -> Result<(), ApiError> {
        let mut end = Vec::new();
        file.seek(SeekFrom::Start(
            self.length.saturating_sub(MAX_ZIP_END_BYTES),
        ))?;
        file.read_to_end(&mut end)?;
        if !end
            .windows(22)
            .any(|record| record.starts_with(b"PK\x05\x06"))
        {
            return Err(Fault::CutOff.into());
        }
        let allowance = Cell::new(MAX_ZIP_DIRECTORY_BYTES);
        let listed = zip::ZipArchive::new(Rationed {
            stream: ZipCountGuard(file),
            allowance: &allowance,
            refusal: Fault::LongDirectory,
        });
        let mut archive = listed.map_err(Fault::from)?;
        allowance.set(u64::MAX);
        // What it found is then a zip within the zip, such as a trainer's `training_args.bin`.
        if archive.offset() > 0 {
            return Err(Fault::CutOff.into());
        }
        let (mut wanted, mut packed) = (Vec::new(), 0u64);
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(Fault::from)?;
            if entry.is_symlink() {
                self.staging.link(entry.name())?;
            } else if let Some(slot) = self.staging.slot(entry.name())? {
                self.claim(entry.size())?;
                packed = packed.saturating_add(entry.compressed_size());
                wanted.push((index, entry.size(), slot));
            }
        }
        // Files that share their bytes would each have them inflated again.
        if packed > self.length {
            return Err(Fault::Damaged.into());
        }
        for (index, size, slot) in wanted {
            let entry = archive.by_index(index).map_err(Fault::from)?;
            self.copy(entry, size, Some(slot))?;
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<(), ApiError> {
        // Headers count here too, since each may hold a MiB.
        let left = Cell::new(self.most_bytes());
        let mut stream = Rationed {
            stream,
            allowance: &left,
            refusal: Fault::TooDense,
        };
        let mut first = [0; TAR_BLOCK_BYTES as usize];
        let read = Endless(&mut stream).read_exact(&mut first);
        read.map_err(Fault::from)?;
        let allowance = Cell::new(MAX_TAR_HEADER_BYTES);
        let mut stream = Rationed {
            stream: first.chain(stream),
            allowance: &allowance,
            refusal: Fault::LongHeader,
        };
        let mut archive = tar::Archive::new(Endless(&mut stream));
        for entry in archive.entries().map_err(Fault::from)? {
            let entry = entry.map_err(|error| match Fault::from(error) {
                Fault::Damaged if !has_tar_mark(&first) => Fault::NoTar,
                fault => fault,
            })?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let slot = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.staging.slot(&path)?
                }
                EntryType::Symlink | EntryType::Link => self.staging.link(&path).map(|()| None)?,
                _ => self.staging.count_entry().map(|()| None)?,
            };
            let size = entry.size();
            self.claim(size)?;
            allowance.set(size);
            self.copy(entry, size, slot)?;
            allowance.set(MAX_TAR_HEADER_BYTES);
        }
        // gzip checks its sum only at the very end.
        io::copy(&mut stream, &mut io::sink()).map_err(Fault::from)?;
        Ok(())
    }

    fn most_bytes(&self) -> u64 {
        FREE_BYTES + self.length * MAX_RATIO
    }

    /// Refuses a file from its header, before any of it is unpacked.
    fn claim(&mut self, size: u64) -> Result<(), Fault> {
        self.claimed = self.claimed.saturating_add(size);
        if self.claimed > MAX_UPLOAD_BYTES {
            Err(Fault::TooLarge)
        } else if self.claimed > self.most_bytes() {
            Err(Fault::TooDense)
        } else {
            Ok(())
        }
    }

    /// Reads an entry that claims `size` bytes to its end, into `slot` if it has one.
    fn copy(&mut self, entry: impl Read, size: u64, slot: Option<Slot>) -> Result<(), ApiError> {
        let mut file = match slot {
            Some(slot) => {
                slot.check_size(size)?;
                Some(File::create(slot.path)?)
            }
            None => None,
        };
        // One byte more than claimed is enough to show a false claim.
        let (mut entry, mut copied) = (entry.take(size + 1), 0);
        loop {
            let read = entry.read(&mut self.buffer).map_err(Fault::from)?;
            if read == 0 {
                break;
            }
            copied += read as u64;
            if let Some(file) = &mut file {
                file.write_all(&self.buffer[..read])?;
            }
        }
        if copied != size {
            return Err(Fault::Damaged.into());
        }
        Ok(())
    }
}
