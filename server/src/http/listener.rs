//! The port, from binding it to closing it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum_server::{AddrListener, Address};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;

use super::drain::Drain;
use super::stall::Connection;

/// Takes the port but does not listen yet, so that early clients are refused and do not hang.
pub(super) async fn bind(host: &str, port: u16) -> anyhow::Result<TcpSocket> {
    let addresses = tokio::net::lookup_host((host, port)).await?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    let address = address.context("the host has no address")?;
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // A restart must not wait for the last server's connections to time out. A free port has none.
    socket.set_reuseaddr(port != 0)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Unlike axum-server's own, it can close while its connections stay open.
pub(super) struct Listener {
    pub(super) socket: Mutex<Option<TcpListener>>,
    pub(super) drain: Drain,
    pub(super) patience: Duration,
}

/// Tells axum-server to use a [`Listener`]. Nothing needs a client's address.
#[derive(Clone)]
pub(super) struct Peer;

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
                    return Ok((Connection::new(stream, self.patience), Peer));
                }
                () = self.drain.port_closes() => {}
            }
        }
        *socket = None;
        std::future::pending().await
    }

    fn get_local_addr(&self) -> io::Result<Peer> {
        Ok(Peer)
    }
}
