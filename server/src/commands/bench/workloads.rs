//! The workloads over HTTP, against any OpenAI-compatible server.

use std::str::FromStr;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use loraloom_engine::diagnostics::{self, ADAPTERS};

use super::figures::{self, Figures, Report};
use super::target::Target;
use super::{latency, prose, throughput};
use crate::commands::client::ServerArgs;
use crate::commands::terminal;

#[derive(clap::Args)]
pub(super) struct WorkloadArgs {
    /// Any of single, base, identical, skewed, distinct, zipf, cold, long, edit and write
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    #[arg(default_value = "single,base,identical,skewed,distinct")]
    workloads: Vec<Workload>,

    /// Run each workload this many times, and report the medians
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,

    /// How many adapters `zipf` calls
    #[arg(long, value_name = "COUNT", default_value_t = ADAPTERS as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    adapters: u32,

    /// The base model's name [default: the first that the server lists]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,

    /// Select adapters with the `lora` field of llama.cpp's server
    #[arg(long)]
    llama_cpp: bool,

    /// Print one JSON object a workload
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Reference(diagnostics::Workload),
    Zipf,
    Cold,
    Long,
    Edit,
    Write,
}

impl Workload {
    fn name(self) -> &'static str {
        match self {
            Self::Reference(workload) => workload.name(),
            Self::Zipf => "zipf",
            Self::Cold => "cold",
            Self::Long => "long",
            Self::Edit => "edit",
            Self::Write => "write",
        }
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let others = [Self::Zipf, Self::Cold, Self::Long, Self::Edit, Self::Write];
        let reference = diagnostics::Workload::ALL.map(Self::Reference);
        let all = reference.into_iter().chain(others);
        let found = all.clone().find(|workload| workload.name() == name);
        let names = Vec::from_iter(all.map(Self::name)).join(", ");
        found.ok_or(format!("use any of {names}"))
    }
}

pub(super) async fn run(args: WorkloadArgs) -> anyhow::Result<()> {
    let mut target = Target::new(args.server.client()?, args.model.clone()).await?;
    target.is_llama_cpp = args.llama_cpp;
    // The workloads take turns, so that a machine's drift does not pass for a difference between
    // them. All of `cold` goes first, since the others would warm its adapters.
    let runs = usize::from(args.runs);
    let mut turns: Vec<_> = (0..runs)
        .flat_map(|_| args.workloads.iter().enumerate())
        .collect();
    turns.sort_by_key(|(_, workload)| **workload != Workload::Cold);

    let mut measured: Vec<Vec<Figures>> = args.workloads.iter().map(|_| Vec::new()).collect();
    let mut reports = Vec::new();
    for (index, &workload) in turns {
        let (name, done) = (workload.name(), &mut measured[index]);
        let figures = measure(&target, workload, done.len(), &args).await;
        done.push(figures.with_context(|| format!("cannot run `{name}`"))?);
        if done.len() == runs {
            let report = Report::new(name, std::mem::take(done))?;
            if args.json {
                terminal::print_json(&serde_json::to_string(&report)?)?;
            }
            reports.push(report);
        }
    }
    if !args.json {
        terminal::print(figures::table(&reports))?;
    }
    Ok(())
}

async fn measure(
    target: &Target,
    workload: Workload,
    run: usize,
    args: &WorkloadArgs,
) -> anyhow::Result<Figures> {
    let label = format!("{}, run {} of {}", workload.name(), run + 1, args.runs);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")?;
    let progress = ProgressBar::no_length()
        .with_style(style)
        .with_message(label);
    let progress = &progress.with_finish(ProgressFinish::AndClear);
    match workload {
        Workload::Reference(workload) => throughput::reference(target, workload, progress).await,
        Workload::Zipf => throughput::zipf(target, args.adapters as usize, run, progress).await,
        Workload::Cold => latency::cold(target, run, progress).await,
        Workload::Long => latency::long(target, progress).await,
        Workload::Edit => prose::chat(target, &prose::EDIT, progress).await,
        Workload::Write => prose::chat(target, &prose::WRITE, progress).await,
    }
}
