//! Why an archive is refused, in words that say what to do. The readers' own errors do not.

use std::io;

use zip::result::ZipError;

use super::{FREE_BYTES, MAX_RATIO, MAX_ZIP_DIRECTORY_BYTES};
use crate::api::error::ApiError;
use crate::services::adapters::MAX_UPLOAD_BYTES;
use crate::services::adapters::staging::MAX_ENTRIES;

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(super) enum Fault {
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

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(fault) => fault,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::CutOff,
            Err(_) => Self::Damaged,
        }
    }
}

impl From<ZipError> for Fault {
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

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::TooLarge | Fault::TooDense => Self::too_large(fault.to_string()),
            _ => Self::unprocessable(format!("the archive cannot be read: {fault}")),
        }
    }
}
