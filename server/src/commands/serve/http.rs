//! The flags for the port: TLS, CORS, connections and shutdown.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::http::HeaderValue;

use crate::api::http::{CorsSettings, PortSettings, Tls, TlsError, fit_connections};

/// Kubernetes takes a moment to stop sending requests to a pod that it has told to stop.
const SHUTDOWN_DELAY_SECONDS: u32 = 5;

#[derive(clap::Args)]
pub(super) struct HttpArgs {
    #[command(flatten)]
    tls: TlsArgs,

    #[command(flatten)]
    cors: CorsArgs,

    /// Close a connection whose client sends or reads nothing for this long
    #[arg(long, env = "LORALOOM_IDLE_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    idle_timeout: u32,

    /// The most connections that are open at once, if the limit on open files allows
    #[arg(long, env = "LORALOOM_MAX_CONNECTIONS", value_name = "COUNT")]
    #[arg(default_value_t = 3072, value_parser = clap::value_parser!(u32).range(16..))]
    max_connections: u32,

    /// After SIGTERM, take new requests for this long while /ready fails [default: 5, or 0 on a
    /// loopback address]
    #[arg(long, env = "LORALOOM_SHUTDOWN_DELAY", value_name = "SECONDS")]
    shutdown_delay: Option<u32>,

    /// Then give unfinished requests this long
    #[arg(long, env = "LORALOOM_SHUTDOWN_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value_t = 20)]
    shutdown_timeout: u32,
}

#[derive(clap::Args)]
struct TlsArgs {
    /// Serve HTTPS with this PEM certificate chain, which is read again whenever it changes
    #[arg(long, env = "LORALOOM_TLS_CERT", value_name = "FILE")]
    #[arg(alias = "ssl-certfile", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "LORALOOM_TLS_KEY", value_name = "FILE")]
    #[arg(alias = "ssl-keyfile", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Serve HTTPS with a certificate made at start, to try it out
    #[arg(long, env = "LORALOOM_TLS_SELF_SIGNED", conflicts_with = "tls_cert")]
    tls_self_signed: bool,
}

/// Each list is JSON, as vLLM takes it, or values with commas between them.
#[derive(clap::Args)]
struct CorsArgs {
    /// Let pages from these origins call the API, such as https://app.example.com; * is any
    #[arg(long, env = "LORALOOM_ALLOWED_ORIGINS", value_name = "LIST")]
    allowed_origins: Vec<String>,

    /// The methods that those pages may use [default: any]
    #[arg(long, env = "LORALOOM_ALLOWED_METHODS", value_name = "LIST")]
    #[arg(requires = "allowed_origins")]
    allowed_methods: Vec<String>,

    /// The headers that those pages may send [default: any]
    #[arg(long, env = "LORALOOM_ALLOWED_HEADERS", value_name = "LIST")]
    #[arg(requires = "allowed_origins")]
    allowed_headers: Vec<String>,

    /// Let those pages send cookies, for a gateway in front that needs them
    #[arg(long, env = "LORALOOM_ALLOW_CREDENTIALS", requires = "allowed_origins")]
    allow_credentials: bool,
}

impl HttpArgs {
    /// `address` is what `host` was bound to.
    pub(super) async fn settings(
        &self,
        host: &str,
        address: SocketAddr,
    ) -> anyhow::Result<PortSettings> {
        let default_delay = match address.ip().is_loopback() {
            true => 0,
            false => SHUTDOWN_DELAY_SECONDS,
        };
        let seconds = |count: u32| Duration::from_secs(count.into());
        Ok(PortSettings {
            tls: self.tls.load(host).await?,
            cors: self.cors.settings()?,
            max_connections: fit_connections(self.max_connections as usize)?,
            idle_timeout: seconds(self.idle_timeout),
            shutdown_delay: seconds(self.shutdown_delay.unwrap_or(default_delay)),
            shutdown_timeout: seconds(self.shutdown_timeout),
        })
    }
}

impl TlsArgs {
    /// `None` for plain HTTP.
    async fn load(&self, host: &str) -> anyhow::Result<Option<Tls>> {
        match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((certificate, key)) => {
                let tls = Tls::from_files(certificate, key).await;
                Ok(Some(tls.map_err(with_tls_flags)?))
            }
            None if self.tls_self_signed => {
                let tls = Tls::self_signed(host).await;
                Ok(Some(tls.context("cannot make a certificate for --host")?))
            }
            None => Ok(None),
        }
    }
}

fn with_tls_flags(error: TlsError) -> anyhow::Error {
    match error {
        TlsError::ReadCertificate(file, cause) => {
            anyhow!("cannot read --tls-cert {}: {cause}", file.display())
        }
        TlsError::ReadKey(file, cause) => {
            anyhow!("cannot read --tls-key {}: {cause}", file.display())
        }
        TlsError::Unusable(cause) => anyhow!(
            "--tls-cert and --tls-key must be a PEM certificate chain and its unencrypted key: {cause}"
        ),
    }
}

impl CorsArgs {
    /// `None` if no origin is allowed.
    fn settings(&self) -> anyhow::Result<Option<CorsSettings>> {
        if self.allowed_origins.is_empty() {
            return Ok(None);
        }
        Ok(Some(CorsSettings {
            origins: read_list("--allowed-origins", &self.allowed_origins, origin)?,
            methods: read_list("--allowed-methods", &self.allowed_methods, |name| {
                Ok(name.to_ascii_uppercase().parse()?)
            })?,
            headers: read_list("--allowed-headers", &self.allowed_headers, |name| {
                Ok(name.parse()?)
            })?,
            allows_credentials: self.allow_credentials,
        }))
    }
}

/// `None` stands for anything.
fn read_list<T>(
    flag: &str,
    values: &[String],
    read: impl Fn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<Option<Vec<T>>> {
    let mut items = Vec::<String>::new();
    for value in values {
        if value.trim_start().starts_with('[') {
            let list = serde_json::from_str::<Vec<String>>(value);
            items.extend(list.with_context(|| format!("{flag} is not a JSON list of strings"))?);
        } else {
            items.extend(value.split(',').map(|item| item.trim().into()));
        }
    }
    if values.is_empty() || items.iter().any(|item| item == "*") {
        return Ok(None);
    }
    let read = |item: &String| read(item).with_context(|| format!("cannot use {flag} {item:?}"));
    items.iter().map(read).collect::<Result<_, _>>().map(Some)
}

/// As a browser would write it, since origins are compared as text.
fn origin(text: &str) -> anyhow::Result<HeaderValue> {
    let rule = "an origin is a scheme, a host and perhaps a port, as in https://app.example.com";
    let url = reqwest::Url::parse(text).ok().context(rule)?;
    let is_bare = matches!(url.path(), "" | "/") && url.query().is_none();
    ensure!(url.has_host() && is_bare && !text.contains('*'), rule);
    Ok(url.as_str().trim_end_matches('/').parse()?)
}
