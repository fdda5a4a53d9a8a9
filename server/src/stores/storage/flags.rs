//! The flags that say where blobs go, and which prefixes tenants may import from.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};

use super::{ImportBucket, S3Url};

const TENANT: &str = "{tenant}";

#[derive(clap::Args)]
pub(crate) struct StorageArgs {
    /// Keep adapters' files at s3://BUCKET/PREFIX or file:///FOLDER [default: in --data-dir]
    #[arg(long, env = "LORALOOM_BLOB_URL", value_name = "URL")]
    pub(super) blob_url: Option<BlobUrl>,

    /// Let tenants import from under this s3:// URL, in which {tenant} stands for their name;
    /// repeat the flag for more
    #[arg(long, env = "LORALOOM_IMPORT_PREFIX", value_name = "URL")]
    #[arg(value_delimiter = ',')]
    import_prefix: Vec<S3Url>,
}

#[derive(Clone)]
pub(crate) enum BlobUrl {
    Folder(PathBuf),
    Bucket(S3Url),
}

impl FromStr for BlobUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.starts_with("s3://") {
            return text.parse().map(Self::Bucket);
        }
        let url = reqwest::Url::parse(text).ok();
        let url = url.filter(|url| url.scheme() == "file");
        let folder = url.and_then(|url| url.to_file_path().ok());
        folder
            .map(Self::Folder)
            .ok_or("use s3://BUCKET/PREFIX, or file:// with a full path")
    }
}

/// The prefixes of `--import-prefix`, each with a client for its bucket.
pub(crate) struct ImportPrefixes(Vec<(S3Url, ImportBucket)>);

impl StorageArgs {
    pub(crate) fn import_prefixes(&self) -> anyhow::Result<ImportPrefixes> {
        self.check_prefixes()?;
        let open = |prefix: &S3Url| {
            let client = ImportBucket::new(prefix).context("cannot use --import-prefix")?;
            anyhow::Ok((prefix.clone(), client))
        };
        let opened = self.import_prefix.iter().map(open);
        Ok(ImportPrefixes(opened.collect::<Result<_, _>>()?))
    }

    fn check_prefixes(&self) -> anyhow::Result<()> {
        let is_private = |prefix: &S3Url| prefix.parts.iter().any(|part| part == TENANT);
        for (index, prefix) in self.import_prefix.iter().enumerate() {
            let is_plain = |part: &String| part == TENANT || !part.contains(['{', '}']);
            ensure!(
                prefix.parts.iter().all(is_plain),
                "--import-prefix {prefix}: {TENANT} must be a whole part of the path, and is the \
                 only placeholder"
            );
            if let Some(BlobUrl::Bucket(blobs)) = &self.blob_url
                && may_overlap(prefix, blobs)
            {
                bail!(
                    "--import-prefix {prefix} overlaps --blob-url {blobs}, which holds every \
                     tenant's files; keep the two apart"
                );
            }
            for other in &self.import_prefix[..index] {
                ensure!(
                    !(may_overlap(prefix, other) && (is_private(prefix) || is_private(other))),
                    "--import-prefix {prefix} overlaps {other}, so one tenant could import \
                     another's files; keep the two apart"
                );
            }
        }
        Ok(())
    }
}

/// Whether one lies under the other for any tenants' names.
fn may_overlap(a: &S3Url, b: &S3Url) -> bool {
    let mut pairs = a.parts.iter().zip(&b.parts);
    a.bucket == b.bucket && pairs.all(|(a, b)| a == b || a == TENANT || b == TENANT)
}

impl ImportPrefixes {
    /// The client through which `tenant` may read `url`, if it may.
    pub(crate) fn client(&self, tenant: &str, url: &S3Url) -> Option<&ImportBucket> {
        let covers = |prefix: &S3Url| {
            let mut pairs = prefix.parts.iter().zip(&url.parts);
            prefix.bucket == url.bucket
                && prefix.parts.len() <= url.parts.len()
                && pairs.all(|(ours, part)| part == if ours == TENANT { tenant } else { ours })
        };
        let found = self.0.iter().find(|(prefix, _)| covers(prefix));
        found.map(|(_, client)| client)
    }

    /// Whether every tenant may read `url`, whatever its name.
    pub(crate) fn is_common(&self, url: &S3Url) -> bool {
        // No part of a path is empty.
        self.client("", url).is_some()
    }

    /// As they apply to `tenant`.
    pub(crate) fn list(&self, tenant: &str) -> Vec<String> {
        let show = |(prefix, _): &(S3Url, _)| format!("{prefix}/").replace(TENANT, tenant);
        self.0.iter().map(show).collect()
    }
}
