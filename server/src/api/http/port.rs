//! Serves a router on a port: HTTP/1.1, with or without TLS, until a signal has drained it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state, map_request_with_state};
use axum_server::tls_rustls::RustlsAcceptor;
use axum_server::{Handle, Server};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use super::connections::ConnectionTable;
use super::drain::{self, Drain, Signals};
use super::listener::{Listener, Peer};
use super::{CorsSettings, Tls, keep_alive, observe, timeouts};

const BACKLOG: u32 = 4096;
/// Of a request's line and headers. A client needs no key to make the server hold this much.
const MAX_HEAD_BYTES: usize = 32 << 10;

pub(crate) struct PortSettings {
    pub(crate) tls: Option<Tls>,
    pub(crate) cors: Option<CorsSettings>,
    pub(crate) max_connections: usize,
    /// For a client that sends or reads nothing.
    pub(crate) idle_timeout: Duration,
    /// How long new requests are still taken after SIGTERM.
    pub(crate) shutdown_delay: Duration,
    /// How long unfinished requests then have.
    pub(crate) shutdown_timeout: Duration,
}

pub(crate) struct Port {
    socket: TcpListener,
    address: SocketAddr,
    settings: PortSettings,
}

impl Port {
    pub(crate) fn listen(socket: TcpSocket, settings: PortSettings) -> io::Result<Self> {
        Ok(Self {
            address: socket.local_addr()?,
            socket: socket.listen(BACKLOG)?,
            settings,
        })
    }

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
        let idle_timeout = settings.idle_timeout;
        router = router.layer(from_fn_with_state(drain.clone(), drain::announce));
        if let Some(cors) = settings.cors {
            router = router.layer(cors.into_layer());
        }
        let routes = router
            .layer(from_fn(keep_alive::keep_or_close))
            .layer(map_request_with_state(idle_timeout, timeouts::time_body))
            .layer(from_fn(observe::observe))
            .into_make_service_with_connect_info::<Peer>();

        let handle = Handle::new();
        let listener = Listener {
            socket: Some(self.socket).into(),
            drain: drain.clone(),
            connections: ConnectionTable::new(settings.max_connections),
            idle_timeout,
        };
        let mut server = Server::<Peer>::from_listener(listener)
            .handle(handle.clone())
            .http1_only()
            .accept_error_handler(|peer, cause| match peer {
                Some(_) => tracing::debug!("a TLS handshake failed: {cause}"),
                None => tracing::warn!("cannot accept a connection: {cause}"),
            });
        let mut http = server.http_builder().http1();
        // This timer also runs between requests, so it ends idle connections too.
        http.header_read_timeout(idle_timeout);
        http.max_buf_size(MAX_HEAD_BYTES);

        // Dropping the set ends these tasks.
        let mut tasks = JoinSet::new();
        match settings.tls {
            Some(tls) => {
                let server = server.acceptor(RustlsAcceptor::new(tls.config.clone()));
                tasks.spawn(async { _ = server.serve(routes).await });
                tasks.spawn(tls.reload_on_change())
            }
            None => tasks.spawn(async { _ = server.serve(routes).await }),
        };
        let (delay, limit) = (settings.shutdown_delay, settings.shutdown_timeout);
        drain.run(signals, handle.control(), delay, limit).await;
    }
}
