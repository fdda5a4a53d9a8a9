//! Serves a router on a port: HTTP/1.1, with or without TLS, until a signal has drained it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_request_with_state};
use axum_server::tls_rustls::RustlsAcceptor;
use axum_server::{Handle, Server};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tower_http::cors::CorsLayer;

use super::cors::CorsArgs;
use super::drain::{self, Drain, Signals};
use super::listener::{self, Listener, Peer};
use super::room::Room;
use super::tls::{Tls, TlsArgs};
use super::{files, reuse, stall};
use crate::services::metering;

const BACKLOG: u32 = 4096;
/// A connection needs no key to make the server hold this much, and one read more.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Kubernetes takes a moment to stop sending requests to a pod that it has told to stop.
const SHUTDOWN_DELAY_SECONDS: u32 = 5;

#[derive(clap::Args)]
pub(crate) struct HttpArgs {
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

/// A port that is bound, and once it is a `Port<TcpListener>`, listening.
pub(crate) struct Port<Socket> {
    socket: Socket,
    address: SocketAddr,
    settings: Settings,
    /// Where the self-signed certificate is, if there is one.
    pub(crate) self_signed: Option<PathBuf>,
}

struct Settings {
    tls: Option<Tls>,
    cors: Option<CorsLayer>,
    max_connections: usize,
    idle_timeout: Duration,
    shutdown_delay: Duration,
    shutdown_timeout: Duration,
}

fn cannot_listen(address: impl std::fmt::Display) -> String {
    format!("cannot listen on {address}; choose another --host or --port")
}

impl Port<TcpSocket> {
    pub(crate) async fn bind(host: &str, port: u16, args: &HttpArgs) -> anyhow::Result<Self> {
        let socket = listener::bind(host, port).await;
        let socket = socket.with_context(|| cannot_listen(format!("{host}:{port}")))?;
        let address = socket.local_addr()?;
        let usual_delay = match address.ip().is_loopback() {
            true => 0,
            false => SHUTDOWN_DELAY_SECONDS,
        };
        let seconds = |count: u32| Duration::from_secs(count.into());
        let settings = Settings {
            tls: args.tls.load(host).await?,
            cors: args.cors.layer()?,
            max_connections: files::room_for_connections(args.max_connections as usize)?,
            idle_timeout: seconds(args.idle_timeout),
            shutdown_delay: seconds(args.shutdown_delay.unwrap_or(usual_delay)),
            shutdown_timeout: seconds(args.shutdown_timeout),
        };
        Ok(Self {
            socket,
            address,
            settings,
            self_signed: None,
        })
    }

    pub(crate) fn listen(self, data_dir: &Path) -> anyhow::Result<Port<TcpListener>> {
        let self_signed = match &self.settings.tls {
            Some(tls) => tls.publish(data_dir)?,
            None => None,
        };
        let socket = self.socket.listen(BACKLOG);
        Ok(Port {
            socket: socket.with_context(|| cannot_listen(self.address))?,
            address: self.address,
            settings: self.settings,
            self_signed,
        })
    }
}

impl Port<TcpListener> {
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn scheme(&self) -> &'static str {
        match self.settings.tls {
            Some(_) => "https",
            None => "http",
        }
    }

    pub(crate) async fn serve(self, mut router: Router, signals: Signals) {
        let (settings, drain) = (self.settings, Drain::default());
        let idle = settings.idle_timeout;
        router = router.layer(from_fn_with_state(drain.clone(), drain::announce));
        if let Some(cors) = settings.cors {
            router = router.layer(cors);
        }
        let routes = router
            .layer(from_fn(reuse::keep_or_close))
            .layer(map_request_with_state(idle, stall::limit_body_wait))
            .layer(from_fn(metering::observe))
            .into_make_service_with_connect_info::<Peer>();

        let handle = Handle::new();
        let listener = Listener {
            socket: Some(self.socket).into(),
            drain: drain.clone(),
            room: Room::new(settings.max_connections),
            patience: idle,
        };
        let mut server = Server::<Peer>::from_listener(listener)
            .handle(handle.clone())
            .http1_only()
            .accept_error_handler(|peer, cause| match peer {
                Some(_) => tracing::debug!("a TLS handshake failed: {cause}"),
                None => tracing::warn!("cannot accept a connection: {cause}"),
            });
        // It also runs between requests, so it ends idle connections too.
        server.http_builder().http1().header_read_timeout(idle);
        server.http_builder().http1().max_buf_size(MAX_HEAD_BYTES);

        // Dropping the set ends these tasks.
        let mut tasks = JoinSet::new();
        match settings.tls {
            Some(tls) => {
                let server = server.acceptor(RustlsAcceptor::new(tls.config.clone()));
                tasks.spawn(async { _ = server.serve(routes).await });
                tasks.spawn(tls.follow_files())
            }
            None => tasks.spawn(async { _ = server.serve(routes).await }),
        };
        let (delay, limit) = (settings.shutdown_delay, settings.shutdown_timeout);
        drain.run(signals, handle.control(), delay, limit).await;
    }
}
