//! The flags of the commands that go straight to the registry, beside any running server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::serve::storage::{data_dir_path, open_postgres};
use crate::stores::registry::Registry;
use crate::stores::storage::SQLITE_FILE;

#[derive(clap::Args)]
pub(super) struct RegistryArgs {
    /// The server's data folder [default: ~/.local/share/loraloom]
    #[arg(long, env = "LORALOOM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The server's postgres:// URL, if it has one
    #[arg(long, env = "LORALOOM_DATABASE_URL", value_name = "URL")]
    database_url: Option<String>,
}

impl RegistryArgs {
    pub(super) fn data_dir(&self) -> anyhow::Result<PathBuf> {
        data_dir_path(self.data_dir.as_deref())
    }

    pub(super) async fn open(&self) -> anyhow::Result<Registry> {
        if let Some(url) = &self.database_url {
            return open_postgres(url, Duration::ZERO).await;
        }
        let file = self.data_dir()?.join(SQLITE_FILE);
        ensure!(
            file.exists(),
            "there is no registry at {}; pass the server's --data-dir or --database-url",
            file.display()
        );
        Registry::open_sqlite(&file).await
    }
}
