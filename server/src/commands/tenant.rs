//! `loraloom tenant`

use std::str::FromStr;

use bytesize::ByteSize;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api::ApiArgs;
use super::exit::Exit;
use super::terminal::{self, time};
use crate::stores::registry::Limits;

const LIMITS: &str = "Limits, which `none` lifts";
const UNTRUSTED: &str =
    "JWTs and import folders of this name are refused, until `tenant set --trust-name true`";

#[derive(clap::Subcommand)]
pub(super) enum TenantCommand {
    /// Create a tenant
    Create {
        /// The tenant's name
        name: String,
        /// Accept the JWTs and import folders of this name, even if a deleted tenant had it
        #[arg(long)]
        trust_name: bool,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        api: ApiArgs,
    },
    /// List the tenants, with their limits
    List(ApiArgs),
    /// Show a tenant
    Show {
        /// The tenant's name
        name: String,
        #[command(flatten)]
        api: ApiArgs,
    },
    /// Change a tenant's limits, or suspend it
    Set {
        /// The tenant's name
        name: String,
        /// Refuse all its keys, and keep its data
        #[arg(long, value_name = "BOOL")]
        suspended: Option<bool>,
        /// Accept the JWTs and import folders of its name
        #[arg(long, value_name = "BOOL")]
        trust_name: Option<bool>,
        #[command(flatten)]
        limits: LimitArgs,
        #[command(flatten)]
        api: ApiArgs,
    },
    /// Delete a tenant, with its keys, adapters, deployments and usage
    Rm {
        /// The tenant's name
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        api: ApiArgs,
    },
}

#[derive(clap::Args)]
pub(super) struct LimitArgs {
    /// Requests that it may start in a minute
    #[arg(long, value_name = "COUNT", help_heading = LIMITS)]
    requests_per_minute: Option<Limit<u64>>,

    /// Tokens of prompts and replies in a minute
    #[arg(long, value_name = "COUNT", help_heading = LIMITS)]
    tokens_per_minute: Option<Limit<u64>>,

    /// Requests that may be open at once
    #[arg(long, value_name = "COUNT", help_heading = LIMITS)]
    concurrent_requests: Option<Limit<u64>>,

    /// Space for its adapters' files, such as 10GiB
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    storage_bytes: Option<Limit<ByteSize>>,

    /// Its share of a busy server, from 1 to 1000
    #[arg(long, value_name = "WEIGHT", help_heading = LIMITS)]
    weight: Option<Limit<u64>>,
}

#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

impl<T: FromStr> FromStr for Limit<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        let value = (text != "none").then(|| text.parse());
        value.transpose().map(Self)
    }
}

impl LimitArgs {
    fn changes(&self) -> Map<String, Value> {
        let storage = (self.storage_bytes).map(|Limit(size)| Limit(size.map(|it| it.as_u64())));
        let all = [
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("concurrent_requests", self.concurrent_requests),
            ("storage_bytes", storage),
            ("weight", self.weight),
        ];
        (all.into_iter())
            .filter_map(|(name, limit)| Some((name.into(), json!(limit?.0))))
            .collect()
    }
}

pub(super) async fn run(command: TenantCommand) -> anyhow::Result<()> {
    match command {
        TenantCommand::Create {
            name,
            trust_name,
            limits,
            api,
        } => {
            let (api, trust_name) = (api.open()?, trust_name.then_some(true));
            let body = json!({"name": name, "limits": limits.changes(), "trust_name": trust_name});
            let tenant = api.call(Method::POST, &["tenants"], body).await?;
            api.print(&tenant, Tenant::describe)?;
            let words = format!("key create --role manage --tenant {name}");
            api.suggest("Make its first key", &words);
            Ok(())
        }
        TenantCommand::List(api) => {
            let api = api.open()?;
            api.print_list(&["tenants"], Tenant::HEADER, Tenant::row, None)
                .await
        }
        TenantCommand::Show { name, api } => {
            let api = api.open()?;
            api.print(&api.get(&["tenants", &name]).await?, Tenant::describe)
        }
        TenantCommand::Set {
            name,
            suspended,
            trust_name,
            limits,
            api,
        } => {
            let (api, limits) = (api.open()?, limits.changes());
            if limits.is_empty() && suspended.is_none() && trust_name.is_none() {
                let message = "say what to change, as with --requests-per-minute or --suspended";
                return Err(Exit::Usage.because(message));
            }
            let body = json!({"limits": limits, "suspended": suspended, "trust_name": trust_name});
            let tenant = api.call(Method::PATCH, &["tenants", &name], body).await?;
            api.print(&tenant, Tenant::describe)
        }
        TenantCommand::Rm { name, yes, api } => {
            terminal::confirm(yes, format!("Delete tenant {name}, with all that it owns?"))?;
            api.open()?.delete(&["tenants", &name], &name).await
        }
    }
}

#[derive(Deserialize)]
struct Tenant {
    name: String,
    suspended: bool,
    trust_name: Option<bool>,
    limits: Limits,
    created_at: i64,
}

impl Tenant {
    const HEADER: &str = "NAME STATE CREATED LIMITS";

    fn row(self) -> [String; 4] {
        let (state, limits) = (self.state(), describe_limits(self.limits).join(", "));
        [self.name, state, time(self.created_at), limits]
    }

    fn describe(self) -> String {
        let untrusted = self.trust_name == Some(false);
        terminal::fields([
            ("Tenant", vec![self.name.clone()]),
            ("State", vec![self.state()]),
            ("Created", vec![time(self.created_at)]),
            ("Limits", describe_limits(self.limits)),
            ("Note", Vec::from_iter(untrusted.then(|| UNTRUSTED.into()))),
        ])
    }

    fn state(&self) -> String {
        match self.suspended {
            true => "suspended".into(),
            false => "active".into(),
        }
    }
}

pub(super) fn describe_limits(limits: Limits) -> Vec<String> {
    let all = [
        (limits.requests_per_minute).map(|count| format!("{count} requests a minute")),
        (limits.tokens_per_minute).map(|count| format!("{count} tokens a minute")),
        (limits.concurrent_requests).map(|count| format!("{count} requests at once")),
        (limits.storage_bytes).map(|bytes| format!("{} of storage", ByteSize(bytes))),
        limits.weight.map(|weight| format!("weight {weight}")),
    ];
    match all.iter().any(Option::is_some) {
        true => all.into_iter().flatten().collect(),
        false => vec!["none".into()],
    }
}
