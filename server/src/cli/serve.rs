//! `loraloom serve`: its flags, and what it prints once it is ready.

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_engine::EngineOptions;
use loraloom_engine::turns::Profile;
use serde_json::json;

use super::device::DeviceArgs;
use crate::adapters::AdapterFolder;
use crate::auth::AccessArgs;
use crate::bases::ModelArgs;
use crate::http::{HttpArgs, Signals};
use crate::logging::LogFormat;
use crate::serving::Endpoint;
use crate::startup::Server;
use crate::storage::StorageArgs;

#[derive(clap::Parser)]
pub struct ServeArgs {
    #[command(flatten)]
    pub(crate) models: ModelArgs,

    /// The address to listen on
    #[arg(long, env = "LORALOOM_HOST", default_value = "127.0.0.1")]
    pub(crate) host: String,

    /// The port to listen on; 0 picks a free one
    #[arg(long, env = "LORALOOM_PORT", default_value_t = 8080)]
    pub(crate) port: u16,

    /// Holds the SQLite registry and adapters' files [default: ~/.local/share/loraloom]
    #[arg(long, env = "LORALOOM_DATA_DIR", value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Keep the registry in Postgres, at this postgres:// URL
    #[arg(
        long,
        env = "LORALOOM_DATABASE_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    pub(crate) database_url: Option<String>,

    #[command(flatten)]
    pub(crate) storage: StorageArgs,

    /// The admin key for this run [default: made at first start and printed once]
    #[arg(
        long,
        env = "LORALOOM_ADMIN_KEY",
        value_name = "KEY",
        hide_env_values = true
    )]
    #[arg(allow_hyphen_values = true)]
    pub(crate) admin_key: Option<String>,

    #[command(flatten)]
    pub(crate) access: AccessArgs,

    /// Register each subfolder as an adapter of tenant `default`, unless it is unchanged
    #[arg(long, env = "LORALOOM_ADAPTERS", value_name = "DIR")]
    pub(crate) adapters: Option<PathBuf>,

    /// Register these folders or hub ids in the same way
    #[arg(long, env = "LORALOOM_LORA_MODULES", value_name = "NAME=PATH", num_args = 1..)]
    pub(crate) lora_modules: Vec<AdapterFolder>,

    /// End every reply at this text; repeat the flag for more
    #[arg(
        long,
        env = "LORALOOM_STOP",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    stop: Vec<String>,

    /// The base model's chat template: a Jinja file, or the name of a built-in one
    #[arg(long, env = "LORALOOM_CHAT_TEMPLATE", value_name = "FILE_OR_NAME")]
    chat_template: Option<String>,

    /// Memory for adapters' weights, such as 256MiB [default: a quarter of the memory]
    #[arg(long, env = "LORALOOM_ADAPTER_MEMORY", value_name = "SIZE")]
    adapter_memory: Option<ByteSize>,

    /// Memory for the KV cache, such as 2GiB [default: chosen from the memory]
    #[arg(long, env = "LORALOOM_KV_MEMORY", value_name = "SIZE")]
    kv_memory: Option<ByteSize>,

    /// The most tokens in a prompt plus its reply [default: the model's context length]
    #[arg(long, env = "LORALOOM_MAX_MODEL_LEN", value_name = "TOKENS")]
    max_model_len: Option<NonZeroUsize>,

    /// Reuse the KV cache of prompts that start alike, within a tenant and an adapter
    #[arg(
        long,
        env = "LORALOOM_PREFIX_CACHING",
        value_name = "BOOL",
        default_value_t = true
    )]
    #[arg(action = clap::ArgAction::Set)]
    prefix_caching: bool,

    /// Speed up replies that repeat their prompt, by guessing several tokens a step from it
    #[arg(long, env = "LORALOOM_SPECULATE")]
    speculate: bool,

    /// The most requests that run at once [default: 256]
    #[arg(long, env = "LORALOOM_MAX_NUM_SEQS", value_name = "COUNT")]
    max_num_seqs: Option<NonZeroUsize>,

    /// The most tokens in one step; longer prompts are read in chunks [default: chosen by device]
    #[arg(long, env = "LORALOOM_MAX_NUM_BATCHED_TOKENS", value_name = "TOKENS")]
    max_num_batched_tokens: Option<NonZeroUsize>,

    /// The most requests that wait; further ones get 503 [default: 1024]
    #[arg(long, env = "LORALOOM_MAX_QUEUED_REQUESTS", value_name = "COUNT")]
    max_queued_requests: Option<usize>,

    /// How the log on standard error is written
    #[arg(long, env = "LORALOOM_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(value_enum, default_value_t)]
    pub(super) log_format: LogFormat,

    #[command(flatten)]
    pub(crate) http: HttpArgs,

    #[command(flatten)]
    device: DeviceArgs,
}

impl ServeArgs {
    pub(crate) fn engine_options(&self) -> EngineOptions {
        let defaults = self.device.engine_options();
        EngineOptions {
            max_model_len: self.max_model_len.map(usize::from),
            kv_memory: self.kv_memory.map(|size| size.as_u64() as usize),
            prefix_caching: self.prefix_caching,
            speculate: self.speculate,
            max_num_seqs: self.max_num_seqs.map_or(defaults.max_num_seqs, usize::from),
            max_num_batched_tokens: self.max_num_batched_tokens.map(usize::from),
            max_queued: self.max_queued_requests.unwrap_or(defaults.max_queued),
            ..defaults
        }
    }

    pub(crate) fn adapter_memory(&self) -> u64 {
        let quarter = || loraloom_engine::host_memory() as u64 / 4;
        self.adapter_memory
            .map_or_else(quarter, |size| size.as_u64())
    }

    pub(crate) fn base_profile(&self) -> anyhow::Result<Profile> {
        let chat_template = match &self.chat_template {
            Some(file) if Path::new(file).exists() => {
                let text = std::fs::read_to_string(file);
                let text = text.with_context(|| format!("cannot read --chat-template {file}"))?;
                Some(text.trim_start_matches('\u{feff}').to_owned())
            }
            name => name.clone(),
        };
        let profile = Profile {
            chat_template,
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
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let server = tokio::select! {
        server = Server::start(&args) => server?,
        // Nothing needs draining yet, and returning would wait for the thread that loads the model.
        _ = signals.next() => std::process::exit(0),
    };
    let banner = banner(&server, &args).await;
    // A reader that has closed our output is no reason to stop serving.
    _ = std::io::stdout().write_all(banner.as_bytes());
    server.run_until(signals).await;
    Ok(())
}

async fn banner(server: &Server, args: &ServeArgs) -> String {
    let app = &server.app;
    let registry = if args.database_url.is_some() {
        "Postgres"
    } else {
        "SQLite"
    };
    let mut text = String::new();
    for base in app.bases.iter() {
        let info = base.engine.info();
        _ = writeln!(
            text,
            "Model: {} ({}, context {} tokens, KV cache {} tokens)",
            base.name, info.architecture, info.max_model_len, info.kv_tokens,
        );
    }
    let (device, data) = (&server.engine().info().device, app.data_dir.path());
    _ = writeln!(
        text,
        "Device: {device}\nData: {} ({registry})",
        data.display()
    );
    _ = match (&server.new_admin_key, &args.admin_key) {
        (Some(key), _) => writeln!(
            text,
            "Admin key: {key}\n  Keep it: it is shown only this once."
        ),
        (None, Some(_)) => writeln!(text, "The admin key is the one that you gave."),
        (None, None) => writeln!(
            text,
            "The admin key was printed at first start. If it is lost, run `loraloom reset-admin-key`."
        ),
    };
    let (curl, scheme) = (example(server).await, server.port.scheme());
    format!(
        "{text}Try it:\n  {curl}\nConsole: {scheme}://{}/console/\nListening on {scheme}://{}\n",
        reachable(server.address()),
        server.address()
    )
}

/// A curl command for the first adapter on the command line, or else for the base model.
async fn example(server: &Server) -> String {
    let endpoint = Endpoint::of(&server.app, server.default_tenant.clone());
    let (model, has_template) = match endpoint.preview(server.first_adapter.as_deref()).await {
        Ok(found) => found,
        Err(_) => (server.app.bases.first().name.clone(), false),
    };
    let max_tokens = server.engine().info().max_model_len.min(64);
    let (route, body) = if has_template {
        let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
        let body = json!({"model": model, "messages": messages, "max_tokens": max_tokens});
        ("chat/completions", body)
    } else {
        let prompt = "The capital of France is";
        (
            "completions",
            json!({"model": model, "prompt": prompt, "max_tokens": max_tokens}),
        )
    };
    // A key that the user gave is never echoed, since this output often goes to a log.
    let key = server
        .new_admin_key
        .as_deref()
        .unwrap_or("$LORALOOM_ADMIN_KEY");
    let quoted = |text: String| text.replace('\'', r"'\''");
    let certificate = server.port.self_signed.as_ref();
    let trust =
        certificate.map(|file| format!("--cacert '{}' ", quoted(file.display().to_string())));
    format!(
        "curl {}'{}://{}/v1/{route}' -H \"Authorization: Bearer {key}\" \
         -H 'Content-Type: application/json' -d '{}'",
        trust.unwrap_or_default(),
        server.port.scheme(),
        reachable(server.address()),
        quoted(body.to_string()),
    )
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}
