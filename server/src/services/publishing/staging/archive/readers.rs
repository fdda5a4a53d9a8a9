//! Readers that bound what the zip and tar crates may take from an archive.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::error::ArchiveError;
use crate::services::publishing::staging::MAX_ENTRIES;

/// Makes the end of the stream an error. The tar crate would take a cut-off archive for a whole
/// one, or blame a header.
pub(super) struct FailsAtEof<R>(pub(super) R);

impl<R: Read> Read for FailsAtEof<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other(ArchiveError::CutOff)),
            read => Ok(read),
        }
    }
}

/// Fails with `refusal` once `budget` is used up. The owner can change the budget while a parser
/// holds this reader.
pub(super) struct Limited<'a, R> {
    pub(super) stream: R,
    pub(super) budget: &'a Cell<u64>,
    pub(super) refusal: ArchiveError,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        let left = self.budget.get().checked_sub(read as u64);
        self.budget
            .set(left.ok_or_else(|| io::Error::other(self.refusal))?);
        Ok(read)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.stream.stream_position()
    }
}

/// Refuses to seek to a zip64 end record that claims too many files. The zip reader reserves memory
/// for that many before it reads any, and a failed reservation would abort the server.
pub(super) struct ZipCountGuard(pub(super) BufReader<File>);

impl Read for ZipCountGuard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Seek for ZipCountGuard {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = self.0.seek(to)?;
        let ahead = self.0.fill_buf()?;
        let is_too_many = |count: &[u8; 8]| u64::from_le_bytes(*count) > MAX_ENTRIES as u64;
        if ahead.starts_with(b"PK\x06\x06")
            && let Some(counts) = ahead.get(24..40)
            && counts.as_chunks().0.iter().any(is_too_many)
        {
            return Err(io::Error::other(ArchiveError::ManyFiles));
        }
        Ok(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }
}
