//! The port, from binding it to closing it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum_server::{AddrListener, Address};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;

use super::connections::{ConnectionId, ConnectionTable};
use super::drain::Drain;
use super::timeouts::Connection;

/// Takes the port but does not listen yet, so that early clients are refused and do not hang.
pub(crate) async fn bind(host: &str, port: u16) -> anyhow::Result<TcpSocket> {
    let addresses = tokio::net::lookup_host((host, port)).await?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    let address = address.context("the host has no address")?;
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // A restart must not wait for the last server's connections to time out. Port 0 has none.
    socket.set_reuseaddr(port != 0)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Unlike axum-server's own, it can close while its connections stay open.
pub(super) struct Listener {
    pub(super) socket: Mutex<Option<TcpListener>>,
    pub(super) drain: Drain,
    pub(super) connections: Arc<ConnectionTable>,
    pub(super) idle_timeout: Duration,
}

/// Stands in for a socket address in axum-server, which picks its listener by the address's type.
/// Each request gets its connection's as `ConnectInfo`.
#[derive(Clone)]
pub(super) struct Peer(Option<ConnectionId>);

impl Connected<Self> for Peer {
    fn connect_info(peer: Self) -> Self {
        peer
    }
}

impl ConnectionId {
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let ConnectInfo(Peer(id)) = request.extensions().get::<ConnectInfo<Peer>>()?;
        id.clone()
    }
}

impl Address for Peer {
    type Stream = Connection;
    type Listener = Listener;
}

impl AddrListener<Connection, Peer> for Listener {
    async fn bind_to(_: Peer) -> io::Result<Self> {
        Err(io::Error::other("a peer names no address to bind"))
    }

    async fn accept_stream(&self) -> io::Result<(Connection, Peer)> {
        let mut socket = self.socket.lock().await;
        if let Some(open) = &*socket {
            tokio::select! {
                // Closing resets the connections that the kernel has queued, so they go first.
                biased;
                accepted = open.accept() => {
                    let (stream, _) = accepted?;
                    // Otherwise each streamed token could wait for the acknowledgement of the last.
                    _ = stream.set_nodelay(true);
                    let slot = self.connections.add().await;
                    let peer = Peer(Some(slot.id.clone()));
                    return Ok((Connection::new(stream, slot, self.idle_timeout), peer));
                }
                () = self.drain.port_closes() => {}
            }
        }
        *socket = None;
        std::future::pending().await
    }

    fn get_local_addr(&self) -> io::Result<Peer> {
        Ok(Peer(None))
    }
}
