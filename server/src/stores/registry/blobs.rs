//! The `blobs` table: which files the store should hold, and which versions use them.

use super::blob_gc::retire;
use super::query::execute;
use super::{Registry, Result};
use crate::stores::digest::hex_part;

#[derive(PartialEq)]
pub(crate) struct Blob {
    pub(crate) digest: String,
    pub(crate) bytes: i64,
    /// Random if an earlier file with this digest was retired, since its name is never reused.
    /// Otherwise empty.
    suffix: String,
    /// In a copy of a registry: the original's folder, which holds the file until it has been
    /// copied.
    pub(crate) borrowed_from: Option<String>,
}

from_row! { Blob: digest, bytes, suffix, borrowed_from }

impl Blob {
    pub(crate) fn file_name(&self) -> String {
        file_name(&self.digest, &self.suffix)
    }
}

pub(super) fn file_name(digest: &str, suffix: &str) -> String {
    format!("{}{suffix}", hex_part(digest))
}

/// A version's file that is stored in some blob.
#[derive(serde::Serialize)]
pub(crate) struct BlobReference {
    pub(crate) tenant: String,
    pub(crate) adapter: String,
    pub(crate) version: i64,
    pub(crate) file: String,
}

from_row! { BlobReference: tenant, adapter, version, file }

macro_rules! select_used_blobs {
    ($rest:literal) => {
        concat!(
            "SELECT digest, bytes, suffix, borrowed_from FROM blobs
             WHERE EXISTS (SELECT 1 FROM version_files f WHERE f.digest = blobs.digest) ",
            $rest
        )
    };
}

impl Registry {
    /// `None` if no version uses it.
    pub(crate) async fn used_blob(&self, digest: &str) -> Result<Option<Blob>> {
        let sql = select_used_blobs!("AND digest = $1");
        self.fetch_optional(sql, &[&digest]).await
    }

    pub(crate) async fn used_blobs(&self) -> Result<Vec<Blob>> {
        let sql = select_used_blobs!("ORDER BY digest");
        self.fetch_all(sql, &[]).await
    }

    pub(crate) async fn borrowed_blobs(&self) -> Result<Vec<Blob>> {
        let sql = select_used_blobs!("AND borrowed_from IS NOT NULL");
        self.fetch_all(sql, &[]).await
    }

    pub(crate) async fn note_blob_copied(&self, blob: &Blob) -> Result<()> {
        let mut transaction = self.transaction().await?;
        let sql = "UPDATE blobs SET borrowed_from = NULL WHERE digest = $1 AND suffix = $2";
        if execute(&mut transaction, sql, &[&blob.digest, &blob.suffix]).await? == 0 {
            // It was retired meanwhile, and the copy may have landed after the delete.
            retire(&mut transaction, &blob.file_name()).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn blob_references(&self, digest: &str) -> Result<Vec<BlobReference>> {
        let sql = "SELECT t.name AS tenant, f.adapter, f.version, f.name AS file
            FROM version_files f JOIN tenants t ON t.id = f.tenant_id
            WHERE f.digest = $1 AND t.purged_at IS NULL ORDER BY 1, 2, 3, 4";
        self.fetch_all(sql, &[&digest]).await
    }
}
