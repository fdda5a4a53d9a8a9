//! `loraloom verify`, which checks the blob store against the registry.

use super::exit::Exit;
use super::registry::RegistryArgs;
use super::serve::storage::{BlobUrl, open_blobs};
use super::terminal;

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

pub(super) async fn run(args: VerifyArgs) -> anyhow::Result<()> {
    let (registry, data_dir) = (args.registry.open().await?, args.registry.data_dir()?);
    anyhow::ensure!(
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
    match (report.faults.len(), report.checked) {
        (0, all) => terminal::remark(format!("All {all} blobs are whole.")),
        (lost, all) => {
            return Err(Exit::Damaged.because(format!(
                "{lost} of {all} blobs are missing or damaged; restore them from a backup, or \
                 upload the same files again"
            )));
        }
    }
    Ok(())
}
