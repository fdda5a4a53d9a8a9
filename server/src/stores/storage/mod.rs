//! The files that the server keeps: the data folder and the blob store. Also the buckets that
//! tenants import from.
//!
//! In the blob store, a registry has one *folder* of its own, named like its id:
//!
//! ```text
//! FOLDER/sha256/HEX[.SUFFIX]          a blob
//! FOLDER/keeper.json                  which database owns the folder, if the registry cannot tell
//! revoked/REGISTRY_ID/FOLDER/NAME     a revocation
//! ```

mod aws;
mod backend;
mod blobs;
mod data_dir;
mod error;
mod gc;
mod import_bucket;
mod import_prefixes;
mod ownership;
mod revocations;
mod s3;
mod scratch;
mod verify;

pub(crate) use backend::Backend;
pub(crate) use blobs::Blobs;
pub(crate) use data_dir::{DataDir, DataDirError, SQLITE_FILE};
use error::Result;
pub(crate) use error::StorageError;
pub(crate) use import_bucket::{BucketError, ImportBucket};
pub(crate) use import_prefixes::{ImportPrefix, ImportPrefixes};
pub(crate) use s3::S3Url;
pub(crate) use scratch::Scratch;

/// The path of `name` in `folder`. If `name` has a subfolder, this creates it.
pub(crate) fn with_parent(
    folder: &std::path::Path,
    name: &str,
) -> std::io::Result<std::path::PathBuf> {
    if let Some((parent, _)) = name.rsplit_once('/') {
        std::fs::create_dir_all(folder.join(parent))?;
    }
    Ok(folder.join(name))
}
