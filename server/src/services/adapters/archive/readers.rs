//! Readers that bound what the zip and tar crates may take from an archive.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::faults::Fault;
use crate::services::adapters::staging::MAX_ENTRIES;

/// Fails at its end, where a tar's reader would stop quietly or blame a header.
pub(super) struct Endless<R>(pub(super) R);

impl<R: Read> Read for Endless<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other(Fault::CutOff)),
            read => Ok(read),
        }
    }
}

/// Fails once it has given `allowance` bytes.
pub(super) struct Rationed<'a, R> {
    pub(super) stream: R,
    pub(super) allowance: &'a Cell<u64>,
    pub(super) refusal: Fault,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance
            .set(left.ok_or_else(|| io::Error::other(self.refusal))?);
        Ok(read)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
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
        if ahead.starts_with(b"PK\x06\x06")
            && let Some(counts) = ahead.get(24..40)
            && counts
                .as_chunks()
                .0
                .iter()
                .any(|&n| u64::from_le_bytes(n) > MAX_ENTRIES as u64)
        {
            return Err(io::Error::other(Fault::ManyFiles));
        }
        Ok(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.0.stream_position()
    }
}
