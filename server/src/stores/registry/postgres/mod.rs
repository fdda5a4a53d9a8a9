//! Reaching Postgres as libpq would: which of a URL's hosts, and whether and how to encrypt.

mod certificate;
mod settings;
mod tls;
mod tunnel;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use sqlx::any::AnyConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, ConnectOptions, Executor, Row};

use settings::Settings;
use tunnel::{Route, TLS_FAILED, Tunnel};

/// Each host is tried this long after the one before it, so that a silent one holds up no other.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) struct Postgres {
    settings: Arc<Settings>,
    tunnel: Tunnel,
}

/// A connection, and how to make more to the same server.
pub(super) type Connected = (AnyConnection, AnyConnectOptions);

impl Postgres {
    /// Checks `url`, and does not connect yet. Errors leave the URL out, since it may hold a
    /// password.
    pub(crate) async fn new(url: &str) -> anyhow::Result<Self> {
        let settings = Arc::new(Settings::new(url, |name| std::env::var(name).ok())?);
        let tunnel = Tunnel::open(settings.clone()).await?;
        Ok(Self { settings, tunnel })
    }

    /// Each as `HOST:PORT`.
    pub(super) fn addresses(&self) -> impl Iterator<Item = String> {
        let hosts = self.settings.hosts.iter();
        hosts.map(|it| format!("{}:{}", it.name, it.port))
    }

    /// Connects to a server that can write if there is one, and otherwise to a standby, which
    /// serves reads.
    pub(super) async fn connect(&self) -> sqlx::Result<Connected> {
        let count = self.settings.hosts.len();
        let attempt = async |host: usize| {
            tokio::time::sleep(HEAD_START * host as u32).await;
            let trying = tokio::time::timeout(self.settings.connect_timeout, self.try_host(host));
            let silent = Err("the database does not answer".into());
            (host, trying.await.unwrap_or(silent))
        };
        let mut attempts = FuturesUnordered::from_iter((0..count).map(attempt));
        let (mut chosen, mut failures) = (None, Vec::new());
        while let Some((host, outcome)) = attempts.next().await {
            let failure = match outcome {
                Ok((connected, true)) => {
                    chosen = Some((host, connected));
                    break;
                }
                Ok(_) if self.settings.must_write => "the database is read-only".into(),
                Ok((connected, false)) => {
                    chosen.get_or_insert((host, connected));
                    continue;
                }
                Err(failure) => failure,
            };
            failures.push(match count {
                1 => failure,
                _ => format!("host {}: {failure}", host + 1),
            });
        }
        let (host, connected) = chosen.ok_or_else(|| io::Error::other(failures.join("; ")))?;
        self.tunnel.keep_only(host);
        Ok(connected)
    }

    /// Also says whether the server can write.
    async fn try_host(&self, host: usize) -> Result<(Connected, bool), String> {
        let attempts = match self.settings.hosts[host].is_socket() {
            true => &[false],
            false => self.settings.tls.mode.attempts(),
        };
        let mut failures = Vec::new();
        for &is_encrypted in attempts {
            let trying = async {
                let options = self.options(Route { host, is_encrypted })?;
                let mut connection = options.connect().await?;
                let can_write = can_write(&mut connection).await?;
                Ok::<_, sqlx::Error>(((connection, options), can_write))
            };
            let cause = match trying.await {
                Ok(connected) => return Ok(connected),
                Err(cause) => cause,
            };
            let refusal = cause.as_database_error();
            failures.push(refusal.map_or(cause.to_string(), |it| it.message().into()));
            // Switch between TLS and plain text only if the server refused this one: a passing
            // fault must not cost later connections their encryption. Class 28 is pg_hba.conf's
            // refusal, and 08P01 PgBouncer's.
            let code = refusal.and_then(|it| it.code()).unwrap_or_default();
            let refusals = [TLS_FAILED, "28", "08P01"];
            if !refusals.iter().any(|it| code.starts_with(it)) {
                break;
            }
        }
        failures.dedup();
        Err(failures.join(", and then: "))
    }

    /// sqlx's options for a connection through the tunnel.
    fn options(&self, route: Route) -> sqlx::Result<AnyConnectOptions> {
        let host = &self.settings.hosts[route.host];
        let session = Url::parse_with_params("postgres://localhost", &self.settings.session);
        let mut url = session.expect("the base is a URL");

        // `.pgpass` knows the server by its own name and port.
        let mut direct = url.clone();
        let place = [("host", &host.name), ("port", &host.port.to_string())];
        direct.query_pairs_mut().extend_pairs(place);
        let direct = PgConnectOptions::from_url(&direct)?;
        let direct = direct.host("localhost").username("any").to_url_lossy();
        let password = percent_decode_str(direct.password().unwrap_or_default());

        url.query_pairs_mut().extend_pairs([
            ("password", &*password.decode_utf8_lossy()),
            ("hostaddr", "127.0.0.1"),
            ("port", &self.tunnel.port.to_string()),
            ("sslmode", "disable"),
            ("application_name", self.tunnel.token(route)),
            // A named statement belongs to a session, which a pooler changes between transactions.
            ("statement-cache-capacity", "0"),
        ]);
        AnyConnectOptions::from_url(&url)
    }
}

/// False for a standby, and for a primary that a failover has made read-only.
pub(super) async fn can_write(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let row = connection.fetch_one("SHOW transaction_read_only").await?;
    Ok(row.try_get::<String, _>(0)? == "off")
}
