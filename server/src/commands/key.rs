//! `loraloom key` and `loraloom whoami`

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{ApiArgs, TenantApiArgs, read};
use super::tenant::describe_limits;
use super::terminal::{self, or_dash, time};
use crate::stores::registry::Limits;

#[derive(clap::Subcommand)]
pub(super) enum KeyCommand {
    /// Make a key, and print it this once
    Create(CreateArgs),
    /// List the keys, by id
    List(TenantApiArgs),
    /// Revoke a key
    Rm {
        /// As `loraloom key list` shows it
        id: String,
        #[command(flatten)]
        api: TenantApiArgs,
    },
}

#[derive(clap::Args)]
pub(super) struct CreateArgs {
    /// What it is for, as lists show it
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,

    /// `manage` may also change the tenant's keys, adapters and deployments
    #[arg(long, value_parser = ["infer", "manage"], default_value = "infer")]
    role: String,

    /// A span such as 30d, or a time such as 2030-01-31T12:00:00Z [default: when your key does]
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    expires: Option<Timestamp>,

    /// Confine it to these adapters
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    adapters: Option<Vec<String>>,

    /// Confine it to these deployments
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    deployments: Option<Vec<String>>,

    #[command(flatten)]
    api: TenantApiArgs,
}

fn parse_expiry(text: &str) -> Result<Timestamp, &'static str> {
    let from_now = || {
        let (now, span) = (Timestamp::now(), text.parse::<Span>().ok()?);
        let then = now.to_zoned(TimeZone::UTC).checked_add(span);
        Some(then.ok()?.timestamp())
    };
    (text.parse().ok().or_else(from_now))
        .ok_or("write a span such as `12h` or `30d`, or a time such as `2030-01-31T12:00:00Z`")
}

pub(super) async fn run(command: KeyCommand) -> anyhow::Result<()> {
    match command {
        KeyCommand::Create(args) => create(args).await,
        KeyCommand::List(api) => {
            let api = api.open().await?;
            api.print_list(&["keys"], Key::HEADER, Key::row, Some("key create"))
                .await
        }
        KeyCommand::Rm { id, api } => api.open().await?.delete(&["keys", &id], &id).await,
    }
}

/// The key is alone on standard output, for `KEY=$(loraloom key create)`.
async fn create(args: CreateArgs) -> anyhow::Result<()> {
    let api = args.api.open().await?;
    let body = json!({
        "name": args.name,
        "role": args.role,
        "expires_at": args.expires.map(Timestamp::as_second),
        "adapters": args.adapters,
        "deployments": args.deployments,
    });
    let created = api.call(Method::POST, &["keys"], body).await?;
    let key: String = read(&created["key"])?;
    api.print(&created, |_: Value| key)?;
    let Key { id, role, .. } = read(&created)?;
    terminal::remark(format!(
        "That is {id}, with role {role} in tenant {}. Keep it: it is shown only this once.",
        api.tenant()
    ));
    Ok(())
}

pub(super) async fn whoami(api: ApiArgs) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Identity {
        tenant: String,
        limits: Limits,
        #[serde(flatten)]
        key: Key,
    }

    let api = api.open()?;
    api.print(&api.get(&["whoami"]).await?, |identity: Identity| {
        let [id, role, expires, adapters, deployments, ..] = identity.key.row().map(|it| vec![it]);
        terminal::fields([
            ("Server", vec![api.client.address().into()]),
            ("Tenant", vec![identity.tenant]),
            ("Key", id),
            ("Role", role),
            ("Expires", expires),
            ("Adapters", adapters),
            ("Deployments", deployments),
            ("Limits", describe_limits(identity.limits)),
        ])
    })
}

#[derive(Deserialize)]
struct Key {
    id: String,
    name: Option<String>,
    prefix: Option<String>,
    role: String,
    expires_at: Option<i64>,
    adapters: Option<Vec<String>>,
    deployments: Option<Vec<String>>,
}

impl Key {
    /// The name comes last, since it may hold spaces.
    const HEADER: &str = "ID ROLE EXPIRES ADAPTERS DEPLOYMENTS PREFIX NAME";

    fn row(self) -> [String; 7] {
        let scope = |names: Option<Vec<String>>| match names {
            None => "*".into(),
            Some(names) if names.is_empty() => "-".into(),
            Some(names) => names.join(","),
        };
        [
            self.id,
            self.role,
            self.expires_at.map_or("never".into(), time),
            scope(self.adapters),
            scope(self.deployments),
            or_dash(self.prefix),
            or_dash(self.name),
        ]
    }
}
