//! The top floor: flags, start-up, the command-line client and the benchmarks.

mod adapter;
mod api;
mod audit;
mod batch;
mod bench;
mod chat;
mod client;
mod deployment;
mod device;
mod engine_errors;
mod escape;
mod exit;
mod hub;
mod key;
mod logging;
mod peers;
mod profile;
mod registry;
mod secrets;
mod selftest;
pub(crate) mod serve;
mod size;
mod start_errors;
mod tenant;
mod terminal;
mod usage;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use exit::Exit;
use logging::LogFormat;

pub use serve::ServeArgs;
pub use serve::startup::Server;

/// The whole program. The runtime starts here and not in `main`: a future is compiled in each
/// crate that polls it, so the binary would compile most of this library again.
#[inline(never)]
#[tokio::main]
pub async fn run() -> ExitCode {
    Cli::from_command_line().run().await
}

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// To log: one for each flag of vLLM's or LoRAX's that was accepted and has no effect.
    #[arg(skip)]
    notes: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a base model and its adapters over HTTP
    #[command(after_help = peers::HELP)]
    Serve(Box<ServeArgs>),
    /// Show how a model would fit a GPU, or which flags it needs, with no GPU and no weights
    Size(size::SizeArgs),
    /// Upload, change and release adapters
    #[command(subcommand)]
    Adapter(adapter::AdapterCommand),
    /// Talk to an adapter or a base model
    Chat(chat::ChatArgs),
    /// Manage named endpoints
    #[command(subcommand)]
    Deployment(deployment::DeploymentCommand),
    /// Make and revoke keys
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Manage tenants and their limits, with the admin key
    #[command(subcommand)]
    Tenant(tenant::TenantCommand),
    /// Show requests and tokens, by day and adapter
    Usage(usage::UsageArgs),
    /// Show who changed what, and when
    Audit(audit::AuditArgs),
    /// Show the tenant, role, scope and limits of the key in use
    Whoami(api::ApiArgs),
    /// Measure a server's throughput and latency, or a bare device's
    Bench(bench::BenchArgs),
    /// Check every kernel on this machine's device, with no files and no network
    Selftest(device::DeviceArgs),
    /// Replace a lost admin key, straight in the registry, and print the new one
    ResetAdminKey(registry::RegistryArgs),
    /// Read every stored file of every adapter, and list those that are missing or damaged
    Verify(registry::VerifyArgs),
    /// Print the script that lets a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    /// Exits if the command line is wrong.
    fn from_command_line() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        let mut command = match words.get(1).and_then(|word| word.to_str()) {
            Some("serve") => ServeArgs::command().name("loraloom serve"),
            Some("size") => size::SizeArgs::command().name("loraloom size"),
            _ => return Self::from_words(words),
        };
        command.build();
        let translation = peers::translate(&command, words.split_off(2));
        let mut translation = translation.unwrap_or_else(|refusal| {
            let refusal = crate::stores::redact::urls_in(&refusal);
            command.error(ErrorKind::InvalidValue, refusal).exit()
        });
        if words[1] == "serve" && std::env::var_os("LORALOOM_API_KEY").is_none() {
            translation.add_api_key(std::env::var_os("VLLM_API_KEY"));
        }
        let mut cli = Self::from_words([words, translation.words].concat());
        cli.notes = translation.notes;
        let hub = hub::settings(&translation.hub_variables);
        let translated = (hub, translation.stored_formats);
        match &mut cli.command {
            Command::Serve(args) => (args.hub, args.stored_formats) = translated,
            Command::Size(args) => (args.hub, args.stored_formats) = translated,
            _ => {}
        }
        cli
    }

    fn from_words(words: Vec<OsString>) -> Self {
        let matches = secrets::hiding_variables(Self::command()).try_get_matches_from(words);
        let parsed = matches.and_then(|matches| Self::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| secrets::redacted(error).exit())
    }

    /// Sets up the log, runs the command, and reports its failure.
    async fn run(self) -> ExitCode {
        let mut format = LogFormat::Text;
        if let Command::Serve(args) = &self.command {
            format = args.log_format;
            logging::log_panics();
        }
        format.install();
        // With a handler, a write past `ulimit -f` is an error, and does not end the process.
        let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ));
        for note in &self.notes {
            tracing::info!("{note}");
        }
        let Err(error) = self.command.run().await else {
            return ExitCode::SUCCESS;
        };
        let (exit, error) = (Exit::of(&error), engine_errors::with_flags(&error));
        match format {
            // As with `| head`: the reader has all that it wants.
            _ if exit == Exit::OutputClosed => {}
            LogFormat::Text => terminal::report(&error),
            LogFormat::Json => tracing::error!("{error:#}"),
        }
        exit.into()
    }
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Size(args) => size::run(args).await,
            Self::Adapter(command) => adapter::run(command).await,
            Self::Chat(args) => chat::run(args).await,
            Self::Deployment(command) => deployment::run(command).await,
            Self::Key(command) => key::run(command).await,
            Self::Tenant(command) => tenant::run(command).await,
            Self::Usage(args) => usage::run(args).await,
            Self::Audit(args) => audit::run(args).await,
            Self::Whoami(api) => key::whoami(api).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Selftest(device) => {
                tokio::task::spawn_blocking(move || selftest::run(&device)).await?
            }
            Self::ResetAdminKey(args) => registry::reset_admin_key(args).await,
            Self::Verify(args) => registry::verify(args).await,
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

/// Through a buffer, since the generator panics if it cannot write.
fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "loraloom", &mut script);
    terminal::print_part(&String::from_utf8(script)?)
}
