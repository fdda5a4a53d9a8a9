//! `loraloom reset-admin-key` and `loraloom verify`. They open the registry themselves, and work
//! whether or not a server is running.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::exit::Exit;
use super::serve::storage::{BlobUrl, data_dir_path, open_blobs, open_postgres};
use super::terminal;
use crate::services::auth;
use crate::stores::digest;
use crate::stores::registry::{Editor, Registry};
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
    fn data_dir(&self) -> anyhow::Result<PathBuf> {
        data_dir_path(self.data_dir.as_deref())
    }

    async fn open(&self) -> anyhow::Result<Registry> {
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

pub(super) async fn reset_admin_key(args: RegistryArgs) -> anyhow::Result<()> {
    let registry = args.open().await?;
    let editor = Editor::command_line(registry.default_tenant().await?);
    let key = auth::new_key();
    let digest = digest::of_bytes(&key);
    registry.replace_admin_key(&editor, &digest).await?;
    terminal::print(key)?;
    terminal::remark(
        "Keep it: it is shown only this once. A server that has --admin-key ignores it.",
    );
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct VerifyArgs {
    #[command(flatten)]
    registry: RegistryArgs,

    /// The server's s3://BUCKET/PREFIX or file:///FOLDER, if it has one
    #[arg(long, env = "LORALOOM_BLOB_URL", value_name = "URL")]
    blob_url: Option<BlobUrl>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Checks the blob store against the registry.
pub(super) async fn verify(args: VerifyArgs) -> anyhow::Result<()> {
    let (registry, data_dir) = (args.registry.open().await?, args.registry.data_dir()?);
    ensure!(
        !registry.is_new().await?,
        "no server has used this registry; pass the server's --data-dir or --database-url"
    );
    let blobs = open_blobs(args.blob_url.as_ref(), &data_dir, &registry).await?;
    let report = blobs.verify().await?;
    if args.json {
        terminal::print_json(&serde_json::to_string_pretty(&report)?)?;
    } else if !report.faults.is_empty() {
        let rows = report.faults.iter().flat_map(|fault| {
            fault.users.iter().map(|user| {
                let version = format!("{}/{}", user.adapter, user.version);
                [fault.state, &user.tenant, &version, &user.file, &fault.path].map(String::from)
            })
        });
        let header = ["STATE", "TENANT", "VERSION", "FILE", "BLOB"];
        terminal::print(terminal::table(header, rows))?;
    }
    let (lost, all) = (report.faults.len(), report.checked);
    if lost > 0 {
        return Err(Exit::Damaged.because(format!(
            "{lost} of {all} blobs are missing or damaged; restore them from a backup, or upload \
             the same files again"
        )));
    }
    terminal::remark(format!("All {all} blobs are whole."));
    Ok(())
}
