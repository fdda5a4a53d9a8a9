//! From flags to the stores: the data folder, the registry, the blobs and the import prefixes.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use etcetera::BaseStrategy;

use crate::stores::registry::{Postgres, Registry};
use crate::stores::storage::{Backend, Blobs, DataDir, ImportPrefix, ImportPrefixes, S3Url};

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

impl StorageArgs {
    /// Refuses prefixes through which one tenant could read another's files.
    pub(super) fn import_prefixes(&self) -> anyhow::Result<ImportPrefixes> {
        let prefixes = Vec::from_iter(self.import_prefix.iter().cloned().map(ImportPrefix));
        for (index, prefix) in prefixes.iter().enumerate() {
            let url = &prefix.0;
            ensure!(
                prefix.has_valid_placeholders(),
                "--import-prefix {url}: {{tenant}} must be a whole part of the path, and is the \
                 only placeholder"
            );
            if let Some(BlobUrl::Bucket(blobs)) = &self.blob_url
                && prefix.may_overlap(blobs)
            {
                bail!(
                    "--import-prefix {url} overlaps --blob-url {blobs}, which holds every \
                     tenant's files; keep the two apart"
                );
            }
            for other in &prefixes[..index] {
                ensure!(
                    !(prefix.may_overlap(&other.0)
                        && (prefix.is_per_tenant() || other.is_per_tenant())),
                    "--import-prefix {url} overlaps {}, so one tenant could import another's \
                     files; keep the two apart",
                    other.0
                );
            }
        }
        ImportPrefixes::open(prefixes).context("cannot use --import-prefix")
    }
}

/// `--data-dir` as a full path, or its default.
pub(crate) fn data_dir_path(flag: Option<&Path>) -> anyhow::Result<PathBuf> {
    if let Some(path) = flag {
        return std::path::absolute(path).context("cannot use --data-dir");
    }
    let home = etcetera::choose_base_strategy();
    let home = home.context("this user has no home folder; pass --data-dir")?;
    Ok(home.data_dir().join("loraloom"))
}

pub(super) async fn open_data_dir(flag: Option<&Path>) -> anyhow::Result<DataDir> {
    let path = data_dir_path(flag)?;
    let context = format!("cannot use the data folder {}", path.display());
    let opened = tokio::task::spawn_blocking(move || DataDir::open(&path)).await?;
    opened.context(context)
}

/// Errors leave the URL out, since it may hold a password.
pub(crate) async fn open_postgres(url: &str, outage_grace: Duration) -> anyhow::Result<Registry> {
    let postgres = Postgres::new(url).await;
    let postgres = postgres.context("cannot use --database-url")?;
    let registry = Registry::open_postgres(postgres, outage_grace).await;
    registry.context("cannot open the registry at --database-url")
}

pub(crate) async fn open_blobs(
    url: Option<&BlobUrl>,
    data_dir: &Path,
    registry: &Registry,
) -> anyhow::Result<Blobs> {
    let backend = match url {
        Some(BlobUrl::Bucket(url)) => {
            let bucket = Backend::bucket(url, &registry.id().await?).await;
            bucket.with_context(|| format!("cannot use --blob-url {url}"))?
        }
        Some(BlobUrl::Folder(root)) => Backend::folder(root)?,
        None => Backend::in_data_dir(data_dir)?,
    };
    Ok(Blobs::open(backend, registry).await?)
}
