//! `loraloom adapter check`

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use loraloom_engine::turns::{self, BaseLayer, Profile, Report};
use loraloom_engine::{Engine, EngineOptions, Share};

use crate::adapters::folder_warnings;
use crate::cli::device::DeviceArgs;
use crate::cli::terminal;
use crate::hub;
use crate::startup::plain;

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// The adapter, as peft saved it
    folder: PathBuf,

    /// The base model: a Hugging Face id, or a folder
    #[arg(long, env = "LORALOOM_MODEL", value_name = "ID_OR_FOLDER")]
    model: String,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    device: DeviceArgs,
}

pub(super) async fn run(args: CheckArgs) -> anyhow::Result<()> {
    // What is quick to check comes before a download that may take minutes.
    ensure!(
        args.folder.is_dir(),
        "{} is not a folder",
        args.folder.display()
    );
    let profile = Profile::read(&args.folder)?.unwrap_or_default();
    let model = hub::locate(&hub::ModelSource::parse(&args.model)).await?;
    let json = args.json;
    let report = tokio::task::spawn_blocking(move || check(&args, &model, &profile)).await??;
    match json {
        true => terminal::print_json(&serde_json::to_string_pretty(&report)?),
        false => terminal::print_part(&report.to_string()),
    }
}

fn check(args: &CheckArgs, model: &Path, profile: &Profile) -> anyhow::Result<Report> {
    let cannot_load = || format!("cannot load the model {}", args.model);
    let options = EngineOptions {
        max_num_seqs: 4,
        ..args.device.engine_options()
    };
    let engine = Engine::load(model, &options)
        .map_err(plain)
        .with_context(cannot_load)?;
    let base = BaseLayer::load(model, Profile::default()).with_context(cannot_load)?;
    let adapter = engine.load_adapter(&args.folder).map_err(plain)?;
    let layer = base.read_adapter(&args.folder, adapter.vocab_size())?;
    let turns = base.resolve(&Profile::default(), Some((&layer, profile)))?;
    let mut report = turns::check(&engine, Share::default(), &adapter, &turns).map_err(plain)?;
    report.warnings.extend(folder_warnings(&args.folder));
    Ok(report)
}
