//! Why an upload's or an import's files are refused before any of them is loaded.

use std::io;

use super::archive::ArchiveError;
use super::{MAX_ENTRIES, MAX_UPLOAD_BYTES};
use crate::services::adapters::{CONFIG_FILE, WEIGHTS_FILES};
use crate::services::publishing::files::PROFILE_FILE;
use crate::stores::disk::DiskError;
use crate::stores::names::Quoted;

pub(super) type Result<T, E = StagingError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StagingError {
    #[error(
        "the upload holds no adapter: it needs {CONFIG_FILE} and {}, under those file names",
        WEIGHTS_FILES[0]
    )]
    NoAdapter,
    #[error("the upload holds several adapters, such as {} and {}; upload one", Quoted(.0), Quoted(.1))]
    SeveralAdapters(String, String),
    #[error("{PROFILE_FILE} must be in the same folder as {CONFIG_FILE}")]
    MisplacedProfile,
    #[error("the upload holds {} twice", Quoted(.0))]
    DuplicateFile(String),
    #[error("the path {} {fault}", Quoted(.path))]
    BadPath { path: String, fault: &'static str },
    #[error(
        "{0} is a link in the archive; pack the file itself, as `tar --dereference \
         --hard-dereference` does"
    )]
    Link(&'static str),
    #[error("send either the adapter's files or one archive that holds them all")]
    ArchiveAmongFiles,
    #[error(
        "the file, of {bytes} bytes, is not a zip, tar or tar.gz; send one of those, or the \
         adapter's files under their own names"
    )]
    NotAnArchive { bytes: u64 },
    #[error("the archive cannot be read: {0}")]
    BadArchive(ArchiveError),
    #[error("{0}")]
    ArchiveTooLarge(ArchiveError),
    #[error("{name} may hold at most {} MiB", .limit >> 20)]
    FileTooLarge { name: &'static str, limit: u64 },
    #[error("an upload may hold at most {MAX_ENTRIES} files")]
    TooManyFiles,
    #[error("an import may hold at most {} GiB", MAX_UPLOAD_BYTES >> 30)]
    ImportTooLarge,
    #[error(transparent)]
    Disk(DiskError),
}

impl From<ArchiveError> for StagingError {
    fn from(error: ArchiveError) -> Self {
        match error {
            ArchiveError::TooLarge | ArchiveError::TooDense => Self::ArchiveTooLarge(error),
            _ => Self::BadArchive(error),
        }
    }
}

/// For the files in the scratch folder. An error in reading an archive is an [`ArchiveError`].
impl From<io::Error> for StagingError {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.into())
    }
}
