//! Reads a zip, a tar or a tar.gz into staging.

mod error;
mod readers;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use tar::EntryType;

pub(super) use self::error::ArchiveError;
use self::readers::{FailsAtEof, Limited, ZipCountGuard};
use super::{MAX_UPLOAD_BYTES, Result, Slot, Staging, StagingError};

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

/// Blocks. The format is detected from the contents, not the name.
pub(super) fn unpack(archive: &Path, staging: &mut Staging) -> Result<()> {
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
        Err(StagingError::NotAnArchive { bytes: length })
    }
}

fn has_tar_mark(header: &[u8]) -> bool {
    header.get(257..262) == Some(b"ustar")
}

struct Unpacker<'a> {
    staging: &'a mut Staging,
    /// The size of the archive itself, in bytes.
    length: u64,
    /// The sizes of the files so far, as their headers give them.
    claimed: u64,
    buffer: Vec<u8>,
}

impl Unpacker<'_> {
    fn zip(&mut self, mut file: BufReader<File>) -> Result<()> {
        let mut end = Vec::new();
        let start = self.length.saturating_sub(MAX_ZIP_END_BYTES);
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut end)?;
        let is_end_record = |record: &[u8]| record.starts_with(b"PK\x05\x06");
        if !end.windows(22).any(is_end_record) {
            return Err(ArchiveError::CutOff.into());
        }
        let budget = Cell::new(MAX_ZIP_DIRECTORY_BYTES);
        let listed = zip::ZipArchive::new(Limited {
            stream: ZipCountGuard(file),
            budget: &budget,
            refusal: ArchiveError::LongDirectory,
        });
        let mut archive = listed.map_err(ArchiveError::from)?;
        budget.set(u64::MAX);
        // The zip crate has then found a zip inside this one, such as a trainer's
        // `training_args.bin`, because the outer one has lost its end.
        if archive.offset() > 0 {
            return Err(ArchiveError::CutOff.into());
        }
        let (mut wanted, mut packed) = (Vec::new(), 0u64);
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(ArchiveError::from)?;
            if entry.is_symlink() {
                self.staging.note_link(entry.name())?;
            } else if let Some(slot) = self.staging.slot(entry.name())? {
                self.claim(entry.size())?;
                packed = packed.saturating_add(entry.compressed_size());
                wanted.push((index, entry.size(), slot));
            }
        }
        // Entries that overlap would have the same bytes inflated many times.
        if packed > self.length {
            return Err(ArchiveError::Damaged.into());
        }
        for (index, size, slot) in wanted {
            let entry = archive.by_index(index).map_err(ArchiveError::from)?;
            self.copy(entry, size, Some(slot))?;
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        // Headers count here too, since each may hold a MiB.
        let left = Cell::new(self.max_unpacked_bytes());
        let mut stream = Limited {
            stream,
            budget: &left,
            refusal: ArchiveError::TooDense,
        };
        let mut first = [0; TAR_BLOCK_BYTES as usize];
        let read = FailsAtEof(&mut stream).read_exact(&mut first);
        read.map_err(ArchiveError::from)?;
        let budget = Cell::new(MAX_TAR_HEADER_BYTES);
        let mut stream = Limited {
            stream: first.chain(stream),
            budget: &budget,
            refusal: ArchiveError::LongHeader,
        };
        let mut archive = tar::Archive::new(FailsAtEof(&mut stream));
        for entry in archive.entries().map_err(ArchiveError::from)? {
            let entry = entry.map_err(|error| match ArchiveError::from(error) {
                ArchiveError::Damaged if !has_tar_mark(&first) => ArchiveError::NoTar,
                refusal => refusal,
            })?;
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let slot = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.staging.slot(&path)?
                }
                EntryType::Symlink | EntryType::Link => {
                    self.staging.note_link(&path).map(|()| None)?
                }
                _ => self.staging.count_entry().map(|()| None)?,
            };
            let size = entry.size();
            self.claim(size)?;
            budget.set(size);
            self.copy(entry, size, slot)?;
            budget.set(MAX_TAR_HEADER_BYTES);
        }
        // gzip checks its sum only at the very end.
        io::copy(&mut stream, &mut io::sink()).map_err(ArchiveError::from)?;
        Ok(())
    }

    fn max_unpacked_bytes(&self) -> u64 {
        FREE_BYTES + self.length * MAX_RATIO
    }

    /// Refuses a file from its header, before any of it is unpacked.
    fn claim(&mut self, size: u64) -> Result<(), ArchiveError> {
        self.claimed = self.claimed.saturating_add(size);
        if self.claimed > MAX_UPLOAD_BYTES {
            Err(ArchiveError::TooLarge)
        } else if self.claimed > self.max_unpacked_bytes() {
            Err(ArchiveError::TooDense)
        } else {
            Ok(())
        }
    }

    /// Reads an entry that claims `size` bytes to its end, into `slot` if it has one.
    fn copy(&mut self, entry: impl Read, size: u64, slot: Option<Slot>) -> Result<()> {
        let mut file = match slot {
            Some(slot) => {
                slot.check_size(size)?;
                Some(File::create(slot.path)?)
            }
            None => None,
        };
        // One byte more than claimed is enough to show a false claim.
        let (mut entry, mut copied) = (entry.take(size + 1), 0);
        while let read @ 1.. = entry.read(&mut self.buffer).map_err(ArchiveError::from)? {
            copied += read as u64;
            if let Some(file) = &mut file {
                file.write_all(&self.buffer[..read])?;
            }
        }
        if copied != size {
            return Err(ArchiveError::Damaged.into());
        }
        Ok(())
    }
}
