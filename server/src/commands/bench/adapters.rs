//! `loraloom bench adapters`: folders of random adapters, in PEFT's format.

use std::path::PathBuf;

use anyhow::Context;
use indicatif::ProgressIterator;
use loraloom_engine::diagnostics::{ADAPTERS, RandomAdapters};

use crate::commands::hub::locate_model;

#[derive(clap::Args)]
pub(super) struct AdaptersArgs {
    /// Where to write the adapters a0, a1 and so on
    folder: PathBuf,

    /// The base model: a Hugging Face id, or a folder
    #[arg(long, value_name = "ID_OR_FOLDER")]
    model: String,

    #[arg(long, default_value_t = ADAPTERS)]
    count: usize,

    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=512))]
    rank: u16,

    /// Such as q_proj,v_proj [default: every linear layer but the head]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    modules: Vec<String>,
}

pub(super) async fn run(args: AdaptersArgs) -> anyhow::Result<()> {
    let model = locate_model(&args.model).await?;
    let adapters = RandomAdapters::new(&model, args.rank.into(), &args.modules)?;
    for index in (0..args.count).progress() {
        let folder = args.folder.join(format!("a{index}"));
        adapters
            .write(&folder, index as u64)
            .with_context(|| format!("cannot write {}", folder.display()))?;
    }
    Ok(())
}
