//! A proxy on a loopback port, through which sqlx connects to Postgres.
//!
//! sqlx cannot be handed a socket. On its own connections it trusts the web's authorities beside a
//! given root certificate, and it sends a start-up parameter that PgBouncer refuses.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::settings::Settings;

/// The SQLSTATE codes under which a failure reaches sqlx.
const UNREACHABLE: &str = "08001";
pub(super) const TLS_FAILED: &str = "08004";

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const MAX_STARTUP_BYTES: usize = 10_000;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Route {
    /// An index into the URL's hosts.
    pub(super) host: usize,
    pub(super) is_encrypted: bool,
}

pub(super) struct Tunnel {
    pub(super) port: u16,
    shared: Arc<Shared>,
    _listening: JoinSet<()>,
}

struct Shared {
    settings: Arc<Settings>,
    /// By a random token, which sqlx sends as its `application_name`. Without one, another user of
    /// this machine could connect with our certificate.
    routes: HashMap<String, Route>,
    host_in_use: watch::Sender<Option<usize>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

impl Tunnel {
    pub(super) async fn open(settings: Arc<Settings>) -> io::Result<Self> {
        let routes = (0..settings.hosts.len())
            .flat_map(|host| [false, true].map(|is_encrypted| Route { host, is_encrypted }))
            .map(|route| (hex::encode(rand::random::<[u8; 16]>()), route));
        let shared = Arc::new(Shared {
            routes: routes.collect(),
            settings,
            host_in_use: watch::Sender::new(None),
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, mut listening) = (listener.local_addr()?.port(), JoinSet::new());
        listening.spawn(shared.clone().listen(listener));
        Ok(Self {
            port,
            shared,
            _listening: listening,
        })
    }

    pub(super) fn token(&self, route: Route) -> &str {
        let found = self.shared.routes.iter().find(|(_, it)| **it == route);
        found.expect("every host has both routes").0
    }

    /// Cuts the connections to other hosts, on which a query could wait for ever.
    pub(super) fn keep_only(&self, host: usize) {
        self.shared.host_in_use.send_replace(Some(host));
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().forward(client))),
                // Such as when the process is out of file descriptors, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn forward(self: Arc<Self>, mut client: TcpStream) -> anyhow::Result<()> {
        client.set_nodelay(true)?;
        let (route, startup) = timeout(STARTUP_TIMEOUT, self.read_startup(&mut client)).await??;
        let mut host_in_use = self.host_in_use.subscribe();
        let timed_out = (UNREACHABLE, anyhow!("the database does not answer"));
        let connected = timeout(self.settings.connect_timeout, self.connect(route)).await;
        let mut server = match connected.unwrap_or(Err(timed_out)) {
            Ok(server) => server,
            Err((code, cause)) => {
                let fields = format!("SFATAL\0VFATAL\0C{code}\0M{cause:#}\0\0");
                let message = [b"E", &*with_length(fields.as_bytes())].concat();
                return Ok(client.write_all(&message).await?);
            }
        };
        server.write_all(&startup).await?;
        server.flush().await?;
        let host_is_replaced = async {
            while host_in_use.changed().await.is_ok() && *host_in_use.borrow() == Some(route.host) {
            }
        };
        tokio::select! {
            _ = copy_bidirectional(&mut client, &mut server) => {}
            () = host_is_replaced => {}
        }
        Ok(())
    }

    /// The route that sqlx asks for, and its start-up message as the server is to get it.
    async fn read_startup(&self, client: &mut TcpStream) -> anyhow::Result<(Route, Vec<u8>)> {
        let length = client.read_u32().await? as usize;
        ensure!((8..=MAX_STARTUP_BYTES).contains(&length));
        let mut body = client.read_u32().await?.to_be_bytes().to_vec();
        let mut text = vec![0; length - 8];
        client.read_exact(&mut text).await?;
        let (mut words, mut route) = (str::from_utf8(&text)?.split_terminator('\0'), None);
        while let (Some(name), Some(mut value)) = (words.next(), words.next()) {
            match name {
                // PgBouncer refuses it, and no column holds a float.
                "extra_float_digits" => continue,
                "application_name" => {
                    route = self.routes.get(value).copied();
                    value = &self.settings.application_name;
                }
                _ => {}
            }
            body.extend(format!("{name}\0{value}\0").as_bytes());
        }
        body.push(0);
        Ok((route.context("no token")?, with_length(&body)))
    }

    async fn connect(&self, route: Route) -> Result<Box<dyn Stream>, (&str, anyhow::Error)> {
        let host = &self.settings.hosts[route.host];
        let unreachable = |cause: io::Error| (UNREACHABLE, cause.into());
        if host.is_socket() {
            let socket = UnixStream::connect(format!("{}/.s.PGSQL.{}", host.name, host.port));
            return Ok(Box::new(socket.await.map_err(unreachable)?));
        }
        let address = host.address.map_or(host.name.clone(), |it| it.to_string());
        let socket = TcpStream::connect((address, host.port)).await;
        let mut socket = socket.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        if !route.is_encrypted {
            return Ok(Box::new(socket));
        }
        socket.write_all(&SSL_REQUEST).await.map_err(unreachable)?;
        let answer = socket.read_u8().await.map_err(unreachable)?;
        let encrypting = async {
            ensure!(answer == b'S', "the database does not offer TLS");
            let (settings, name) = (self.settings.clone(), host.name.clone());
            let config = tokio::task::spawn_blocking(move || settings.tls.read_files(&name));
            let connector = TlsConnector::from(Arc::new(config.await??));
            let handshake = connector.connect(host.name.clone().try_into()?, socket);
            let advice = "TLS with the database failed; see sslmode and sslrootcert";
            handshake.await.context(advice)
        };
        Ok(Box::new(encrypting.await.map_err(|it| (TLS_FAILED, it))?))
    }
}

/// Puts the length in front of a message's body. In Postgres's protocol it includes its own four
/// bytes.
fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
