//! `loraloom adapter check`

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use loraloom_chat::{
    BaseChatFiles, CheckReport, Profile, Stop, StopReason, StopTarget, check_adapter,
};
use loraloom_engine::{Engine, EngineOptions, Share};

use crate::commands::device::DeviceArgs;
use crate::commands::engine_errors::TEMPLATE_ADVICE;
use crate::commands::hub::locate_model;
use crate::commands::terminal;
use crate::services::publishing::folder_warnings;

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
    let folder = args.folder.display();
    ensure!(args.folder.is_dir(), "{folder} is not a folder");
    let profile = Profile::read(&args.folder)?.unwrap_or_default();
    let model = locate_model(&args.model).await?;
    let json = args.json;
    let report = tokio::task::spawn_blocking(move || check(&args, &model, &profile)).await??;
    match json {
        true => terminal::print_json(&serde_json::to_string_pretty(&report)?),
        false => terminal::print_part(&describe(&report)?),
    }
}

fn check(args: &CheckArgs, model: &Path, profile: &Profile) -> anyhow::Result<CheckReport> {
    let cannot_load = || format!("cannot load the model {}", args.model);
    let options = EngineOptions {
        max_num_seqs: 4,
        ..args.device.engine_options()
    };
    let engine = Engine::load(model, &options).with_context(cannot_load)?;
    let base = BaseChatFiles::load(model, Profile::default(), TEMPLATE_ADVICE)
        .with_context(cannot_load)?;
    let adapter = engine.load_new_adapter(&args.folder)?;
    let chat_files = base.read_adapter(&args.folder, adapter.vocab_size())?;
    let processor = base
        .resolve(&Profile::default(), Some((&chat_files, profile)))?
        .if_compiled()?;
    let mut report = check_adapter(&engine, Share::default(), &adapter, &processor)?;
    report.warnings.extend(folder_warnings(&args.folder));
    Ok(report)
}

/// For a terminal. Texts are quoted, so that white space shows and control characters stay text.
fn describe(report: &CheckReport) -> Result<String, fmt::Error> {
    let mut out = String::from("Changes\n");
    for change in &report.changes {
        writeln!(out, "  {change}")?;
    }
    writeln!(out, "Prompt\n  {:?}\nStops", report.prompt)?;
    for Stop { target, source } in &report.stops {
        match target {
            StopTarget::Text(text) => writeln!(out, "  {text:?}, from {source}")?,
            StopTarget::TokenId(id) => writeln!(out, "  token {id}, from {source}")?,
        }
    }
    writeln!(out, "Replies")?;
    for sample in &report.samples {
        let ending = match &sample.stop_reason {
            Some(StopReason::Text(text)) => format!("stopped at {text:?}"),
            Some(StopReason::Token(id)) => format!("stopped at token {id}"),
            None if sample.finish_reason == "stop" => "stopped at EOS".into(),
            None => "did not stop".into(),
        };
        let (question, reply) = (&sample.question, &sample.reply);
        writeln!(out, "  {question}\n    {reply:?} ({ending})")?;
    }
    for warning in &report.warnings {
        writeln!(out, "Warning: {warning}")?;
    }
    match report.differs_from_base {
        true => writeln!(out, "The adapter differs from the base model.")?,
        false => writeln!(out, "The adapter does NOT differ from the base model.")?,
    }
    let verdict = match &report.suggested_stop {
        _ if report.ends_its_turns => "It ends its turns.".into(),
        Some(stop) => {
            let profile = serde_json::json!({"stop": [stop]});
            format!("It runs on. Add this to its profile, or save it as loraloom.json: {profile}")
        }
        None => {
            let lengths = report.samples.iter().map(|sample| sample.tokens);
            let most = lengths.max().unwrap_or(0);
            format!("It did not end a turn within {most} tokens, and wrote no marker to stop at.")
        }
    };
    Ok(format!("{out}{verdict}\n"))
}
