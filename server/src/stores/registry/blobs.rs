//! The `blobs` table: which files the store should hold, and which versions use them.

use super::blob_gc::retire;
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

from_row!(Blob {
    digest,
    bytes,
    suffix,
    borrowed_from
});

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

from_row!(BlobReference {
    tenant,
    adapter,
    version,
    file
});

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
        let query = sqlx::query_as(select_used_blobs!("AND digest = $1")).bind(digest);
        Ok(query.fetch_optional(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn used_blobs(&self) -> Result<Vec<Blob>> {
        let query = sqlx::query_as(select_used_blobs!("ORDER BY digest"));
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn borrowed_blobs(&self) -> Result<Vec<Blob>> {
        let query = sqlx::query_as(select_used_blobs!("AND borrowed_from IS NOT NULL"));
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn note_blob_copied(&self, blob: &Blob) -> Result<()> {
        let mut transaction = self.transaction().await?;
        let query = "UPDATE blobs SET borrowed_from = NULL WHERE digest = $1 AND suffix = $2";
        let query = sqlx::query(query).bind(&blob.digest).bind(&blob.suffix);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            // It was retired meanwhile, and the copy may have landed after the delete.
            retire(&mut transaction, &blob.file_name()).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn blob_references(&self, digest: &str) -> Result<Vec<BlobReference>> {
        let query = sqlx::query_as(
            "SELECT t.name AS tenant, f.adapter, f.version, f.name AS file
             FROM version_files f JOIN tenants t ON t.id = f.tenant_id
             WHERE f.digest = $1 AND t.purged_at IS NULL ORDER BY 1, 2, 3, 4",
        );
        let query = query.bind(digest);
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }
}
