//! What a `postgres://` URL and libpq's variables say. No error quotes a value, since in a
//! malformed URL any of them may be a piece of the password.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;

use super::tls::TlsSettings;
use crate::stores::names::Quoted;

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The parameters that are read here, each with the variable that gives its default.
const VARIABLES: [(&str, &str); 15] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
];
/// The parameters that sqlx reads, along with their variables.
const SESSION: [&str; 4] = ["user", "password", "dbname", "options"];

pub(super) struct Settings {
    pub(super) hosts: Vec<Host>,
    /// Whether a server that cannot write is refused, even when no other answers.
    pub(super) must_write: bool,
    pub(super) connect_timeout: Duration,
    pub(super) application_name: String,
    pub(super) tls: TlsSettings,
    pub(super) session: Vec<(String, String)>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) name: String,
    /// Where to connect, if `name` is only for the certificate.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

/// An empty value stands for the default.
pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn take_list(&mut self, name: &str) -> Vec<String> {
        let split = |list: String| list.split(',').map(String::from).collect();
        self.take(name).map(split).unwrap_or_default()
    }
}

impl Settings {
    pub(super) fn new(
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let defaults = VARIABLES.iter();
        let defaults = defaults.filter_map(|&(name, it)| Some((name.into(), variable(it)?)));
        let is_session = |name: &str| SESSION.contains(&name) || name.starts_with("options[");
        let (session, own): (_, Vec<_>) = split(url)?.into_iter().partition(|it| is_session(&it.0));
        let mut given = Parameters(defaults.chain(own).collect());

        let must_write = match given.take("target_session_attrs").as_deref() {
            None | Some("any") => false,
            Some("read-write" | "primary") => true,
            Some(_) => bail!(
                "the registry is written to, so target_session_attrs must be any, read-write or \
                 primary"
            ),
        };
        for name in ["channel_binding", "gssencmode"] {
            ensure!(
                matches!(
                    given.take(name).as_deref(),
                    None | Some("disable" | "prefer")
                ),
                "{name} can only be disable or prefer; to be sure of the server, use \
                 sslmode=verify-full with sslrootcert=system or a file"
            );
        }
        let seconds = given.take("connect_timeout").map(|it| it.parse::<i32>());
        let connect_timeout = match seconds.transpose() {
            Ok(None) => CONNECT_TIMEOUT,
            Ok(Some(..=0)) => Duration::MAX,
            Ok(Some(seconds)) => Duration::from_secs(seconds as u64),
            Err(_) => bail!("connect_timeout must be a whole number of seconds"),
        };
        let settings = Self {
            hosts: hosts(&mut given)?,
            must_write,
            connect_timeout,
            application_name: given.take("application_name").unwrap_or("loraloom".into()),
            tls: TlsSettings::new(&mut given, variable("HOME"))?,
            session,
        };
        match given.0.keys().min() {
            Some(name) => bail!("its parameter {} is not supported; remove it", Quoted(name)),
            None => Ok(settings),
        }
    }
}

/// Every part of the URL as a parameter. A URL library would refuse a list of hosts.
fn split(url: &str) -> anyhow::Result<Vec<(String, String)>> {
    let rest = url.split_once("://");
    let rest = rest.filter(|(scheme, _)| matches!(*scheme, "postgres" | "postgresql"));
    let (_, rest) = rest.context("it must start with postgres://; leave it out to use SQLite")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, places) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let places = places
        .split(',')
        .map(|place| match place.strip_prefix('[') {
            Some(ipv6) => (ipv6.split_once("]:")).unwrap_or((ipv6.trim_end_matches(']'), "")),
            None => place.split_once(':').unwrap_or((place, "")),
        });
    let (hosts, ports): (Vec<_>, Vec<_>) = places.unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let malformed = "it is malformed; percent-encode any /, ?, @ or % in the password";
    let names = ["user", "password", "host", "port", "dbname"].into_iter();
    let parts = names.zip([user, password, &hosts, &ports, database]);
    let mut pairs = Vec::from_iter(parts.filter(|(_, value)| !value.is_empty()));
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let pair = pair.split_once('=').filter(|(name, _)| !name.contains('@'));
        pairs.push(pair.context(malformed)?);
    }
    ensure!(!database.contains('@'), malformed);
    let decode = |text| {
        let text = percent_decode_str(text).decode_utf8().ok();
        let text = text.filter(|text| !text.contains('\0'));
        text.map(String::from).context(malformed)
    };
    let decoded = pairs.into_iter();
    decoded
        .map(|(name, value)| Ok((decode(name)?, decode(value)?)))
        .collect()
}

fn hosts(given: &mut Parameters) -> anyhow::Result<Vec<Host>> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|it| given.take_list(it));
    let count = names.len().max(addresses.len()).max(1);
    ensure!(
        [&names, &addresses]
            .iter()
            .all(|list| [0, count].contains(&list.len()))
            && [0, 1, count].contains(&ports.len()),
        "its lists of hosts, addresses and ports differ in length"
    );
    let host = |index: usize| {
        let item = |list: &[String]| {
            let item = list.get(index).or(list.first());
            item.filter(|item| !item.is_empty()).cloned()
        };
        let address = item(&addresses).map(|it| it.parse::<IpAddr>()).transpose();
        let address = address.context("hostaddr must be an IP address")?;
        let port = item(&ports).map_or(Some(DEFAULT_PORT), |it| it.parse().ok());
        let usual = || sqlx::postgres::PgConnectOptions::new().get_host().into();
        Ok(Host {
            name: (item(&names).or(address.map(|it| it.to_string()))).unwrap_or_else(usual),
            address,
            port: port.context("its port must be a number up to 65535")?,
        })
    };
    (0..count).map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(url: &str) -> Vec<(String, u16)> {
        let variable = |name: &str| (name == "PGPORT").then(|| "7".into());
        let hosts = Settings::new(url, variable).unwrap().hosts.into_iter();
        hosts.map(|host| (host.name, host.port)).collect()
    }

    #[test]
    fn hosts_and_ports_pair_up_as_in_libpq() {
        for (url, expected) in [
            ("postgres://u:p@a/db", vec![("a", 7)]),
            (
                "postgresql://a:1,[::1]:2,b/db",
                vec![("a", 1), ("::1", 2), ("b", 5432)],
            ),
            ("postgres:///db?host=a,b&port=1", vec![("a", 1), ("b", 1)]),
            ("postgres://%2Frun%2Fpg:3", vec![("/run/pg", 3)]),
            ("postgres://a:1?host=b", vec![("b", 1)]),
        ] {
            let expected = expected.into_iter().map(|(name, port)| (name.into(), port));
            assert_eq!(places(url), Vec::from_iter(expected), "{url}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_and_no_secret_is_quoted() {
        for (url, cause) in [
            ("mysql://u:s3cret@a", "postgres://"),
            ("postgres://u:s3cret/x@a/db", "percent-encode"),
            (
                "postgres://u:1?s3cret@a/db?sslmode=require",
                "percent-encode",
            ),
            ("postgres://u:s3cret", "port"),
            ("postgres://a,b?port=1,2,3", "length"),
            ("postgres://a?pasword=s3cret", "`pasword`"),
            ("postgres://a?sslmode=s3cret", "sslmode"),
            (
                "postgres://a?sslmode=require&sslrootcert=system",
                "verify-full",
            ),
            ("postgres://a?channel_binding=require", "channel_binding"),
            ("postgres://a?target_session_attrs=standby", "written to"),
        ] {
            let refusal = format!("{:#}", Settings::new(url, |_| None).err().expect(url));
            assert!(
                refusal.contains(cause) && !refusal.contains("s3cret"),
                "{refusal}"
            );
        }
    }
}
