//! The files that the server keeps.

mod aws;
mod blobs;
mod copies;
mod data_dir;
mod flags;
mod import_bucket;
mod revocations;
mod s3;
mod scratch;
mod upkeep;
mod verify;

pub(crate) use blobs::Blobs;
pub(crate) use data_dir::DataDir;
use data_dir::Runs;
pub(crate) use flags::{BlobUrl, ImportPrefixes, StorageArgs};
pub(crate) use import_bucket::ImportBucket;
pub(crate) use s3::S3Url;
pub(crate) use scratch::Scratch;

/// Where to write an adapter's file, which may lie in a subfolder of its own.
pub(crate) fn with_parent(
    folder: &std::path::Path,
    name: &str,
) -> std::io::Result<std::path::PathBuf> {
    if let Some((parent, _)) = name.rsplit_once('/') {
        std::fs::create_dir_all(folder.join(parent))?;
    }
    Ok(folder.join(name))
}
