//! `loraloom serve`, and its flags.

mod access;
mod adapters;
mod banner;
mod http;
mod models;
pub(crate) mod startup;
pub(super) mod storage;

use std::path::PathBuf;

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_chat::Profile;
use loraloom_engine::EngineOptions;

use super::batch::BatchArgs;
use super::device::DeviceArgs;
use super::peers::StoredFormat;
use super::profile::read_template;
use super::terminal;
use crate::api::http::Signals;
use crate::commands::logging::LogFormat;
use crate::commands::serve::startup::Server;
use crate::services::publishing::AdapterFolder;
use crate::stores::hub::HubSettings;
use access::AccessArgs;
use http::HttpArgs;
use models::ModelArgs;
use storage::StorageArgs;

#[derive(clap::Parser)]
pub struct ServeArgs {
    #[command(flatten)]
    models: ModelArgs,

    /// The address to listen on
    #[arg(long, env = "LORALOOM_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 picks a free one
    #[arg(long, env = "LORALOOM_PORT", default_value_t = 8080)]
    port: u16,

    /// Holds the SQLite registry and adapters' files [default: ~/.local/share/loraloom]
    #[arg(long, env = "LORALOOM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Keep the registry in Postgres, at this postgres:// URL
    #[arg(long, env = "LORALOOM_DATABASE_URL", value_name = "URL")]
    database_url: Option<String>,

    #[command(flatten)]
    storage: StorageArgs,

    #[command(flatten)]
    access: AccessArgs,

    /// Register each subfolder as an adapter of tenant `default`, unless it is unchanged
    #[arg(long, env = "LORALOOM_ADAPTERS", value_name = "DIR")]
    adapters: Option<PathBuf>,

    /// Register these folders or hub ids in the same way
    #[arg(long, env = "LORALOOM_LORA_MODULES", value_name = "NAME=PATH", num_args = 1..)]
    #[arg(value_parser = adapters::parse_module)]
    lora_modules: Vec<AdapterFolder>,

    /// End every reply at this text; repeat the flag for more
    #[arg(long, env = "LORALOOM_STOP", value_name = "TEXT")]
    #[arg(allow_hyphen_values = true)]
    stop: Vec<String>,

    /// The base model's chat template: a Jinja file, or the name of a built-in one
    #[arg(long, env = "LORALOOM_CHAT_TEMPLATE", value_name = "FILE_OR_NAME")]
    chat_template: Option<String>,

    /// Memory for adapters' weights, such as 256MiB [default: a quarter of the memory]
    #[arg(long, env = "LORALOOM_ADAPTER_MEMORY", value_name = "SIZE")]
    adapter_memory: Option<ByteSize>,

    #[command(flatten)]
    batch: BatchArgs,

    /// Reuse the KV cache of prompts that start alike, within a tenant and an adapter
    #[arg(long, env = "LORALOOM_PREFIX_CACHING", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    prefix_caching: bool,

    /// Speed up replies that repeat their prompt, by guessing several tokens a step from it
    #[arg(long, env = "LORALOOM_SPECULATE")]
    speculate: bool,

    /// The most requests that wait; further ones get 503 [default: 1024]
    #[arg(long, env = "LORALOOM_MAX_QUEUED_REQUESTS", value_name = "COUNT")]
    max_queued_requests: Option<usize>,

    /// How the log on standard error is written
    #[arg(long, env = "LORALOOM_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(value_enum, default_value_t)]
    pub(super) log_format: LogFormat,

    #[command(flatten)]
    http: HttpArgs,

    #[command(flatten)]
    device: DeviceArgs,

    /// Offline, until `Cli::from_command_line` has read the environment. So a server that a test
    /// starts in its own process cannot reach the hub.
    #[arg(skip)]
    pub(super) hub: HubSettings,

    #[arg(skip)]
    pub(super) stored_formats: Vec<StoredFormat>,
}

impl ServeArgs {
    fn engine_options(&self) -> EngineOptions {
        let defaults = self.batch.applied_to(self.device.engine_options());
        EngineOptions {
            prefix_caching: self.prefix_caching,
            speculate: self.speculate,
            max_queued: self.max_queued_requests.unwrap_or(defaults.max_queued),
            host_adapter_memory: self.adapter_memory() as usize,
            ..defaults
        }
    }

    fn adapter_memory(&self) -> u64 {
        let quarter = || loraloom_engine::host_memory() as u64 / 4;
        self.adapter_memory
            .map_or_else(quarter, |size| size.as_u64())
    }

    fn base_profile(&self) -> anyhow::Result<Profile> {
        let chat_template = self.chat_template.as_deref().map(read_template);
        let profile = Profile {
            chat_template: chat_template.transpose()?,
            stop: (!self.stop.is_empty()).then(|| self.stop.clone()),
            ..Profile::default()
        };
        profile
            .validate()
            .context("cannot use --stop or --chat-template")?;
        Ok(profile)
    }
}

pub(super) async fn run(args: ServeArgs) -> anyhow::Result<()> {
    crate::services::memory::unmap_large_blocks_when_freed();
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let server = tokio::select! {
        server = Server::start(&args) => server?,
        // Nothing needs draining yet, and returning would wait for the thread that loads the model.
        _ = signals.next() => std::process::exit(0),
    };
    let banner = banner::banner(&server, &args).await;
    // A reader that has closed our output is no reason to stop serving.
    _ = terminal::print_part(&banner);
    server.run_until(signals).await
}
