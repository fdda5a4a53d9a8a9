//! Why an archive is refused, and what to do about it. The zip and tar crates' errors do not say.

use std::io;

use zip::result::ZipError;

use super::{FREE_BYTES, MAX_RATIO, MAX_ZIP_DIRECTORY_BYTES};
use crate::services::publishing::staging::{MAX_ENTRIES, MAX_UPLOAD_BYTES};

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(crate) enum ArchiveError {
    #[error("it is cut off, as by a copy or a download that did not finish; copy or pack it again")]
    CutOff,
    #[error(
        "it is damaged, since its contents do not match its headers or checksums; pack it again"
    )]
    Damaged,
    #[error("it is compressed with gzip, but holds no tar; pack the folder with `tar -czf`")]
    NoTar,
    #[error("it has a password; pack it without one")]
    Encrypted,
    #[error(
        "it is split into parts, or compressed with another method than deflate; pack it with \
         `zip -r` or `tar -czf`"
    )]
    Unsupported,
    #[error("a header is too long; pack the adapter's folder alone")]
    LongHeader,
    #[error(
        "its list of files is over {} MiB; pack the adapter's folder alone",
        MAX_ZIP_DIRECTORY_BYTES >> 20
    )]
    LongDirectory,
    #[error("it lists over {MAX_ENTRIES} files; pack the adapter's folder alone")]
    ManyFiles,
    #[error(
        "an archive may unpack to at most {} GiB; leave out checkpoints and optimiser state",
        MAX_UPLOAD_BYTES >> 30
    )]
    TooLarge,
    #[error(
        "an archive may unpack to at most {} MiB plus {MAX_RATIO} times its own size, and this \
         one claims more; unless it is cut off, send the adapter's files as they are",
        FREE_BYTES >> 20
    )]
    TooDense,
}

impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(own) => own,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::CutOff,
            Err(_) => Self::Damaged,
        }
    }
}

impl From<ZipError> for ArchiveError {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) => Self::Encrypted,
            ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
                Self::Unsupported
            }
            _ => Self::Damaged,
        }
    }
}
