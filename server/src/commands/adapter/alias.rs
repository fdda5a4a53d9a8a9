//! `loraloom adapter alias`

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::parse_name;
use crate::commands::api::{Api, TenantApiArgs, read};
use crate::commands::exit::Exit;
use crate::commands::terminal::time;
use crate::stores::names::parse_version;
use crate::stores::registry::Portion;

#[derive(clap::Args)]
pub(crate) struct AliasArgs {
    /// The adapter; alone, it lists the aliases
    #[arg(value_parser = parse_name)]
    name: String,

    /// Such as `prod`; with no version, it lists the alias's moves
    #[arg(value_parser = parse_name)]
    alias: Option<String>,

    /// Such as `3`, or `3=9 4=1` to send a tenth of the requests to version 4
    #[arg(value_name = "VERSION[=WEIGHT]", value_parser = parse_target)]
    targets: Vec<Target>,

    #[command(flatten)]
    api: TenantApiArgs,
}

#[derive(Clone)]
struct Target {
    version: i64,
    weight: Option<u32>,
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    let parse = || {
        let (version, weight) = match text.split_once('=') {
            Some((version, weight)) => (version, Some(weight.parse().ok()?)),
            None => (text, None),
        };
        let version = parse_version(version)?;
        Some(Target { version, weight })
    };
    parse().ok_or("write a version's number, such as `3`, or with a whole weight, such as `3=9`")
}

pub(super) async fn run(args: AliasArgs) -> anyhow::Result<()> {
    let (name, targets) = (args.name.as_str(), &args.targets);
    if targets.len() > 1 && targets.iter().any(|target| target.weight.is_none()) {
        return Err(Exit::Usage.because("give each version of a split its weight, as in `3=9 4=1`"));
    }
    let api = args.api.open().await?;
    let path = match args.alias.as_deref() {
        None => vec!["adapters", name, "aliases"],
        Some(alias) if targets.is_empty() => vec!["adapters", name, "aliases", alias, "history"],
        Some(alias) => {
            let split = Vec::from_iter(targets.iter().map(|target| Portion {
                version: target.version,
                weight: target.weight.unwrap_or(1),
            }));
            let path = ["adapters", name, "aliases", alias];
            let moved = api.call(Method::PUT, &path, json!({"split": split}));
            return api.print(&moved.await?, |alias: Alias| alias.describe(name));
        }
    };
    let row = |alias: Alias| {
        [
            alias.name.clone(),
            time(alias.moved_at),
            alias.targets(name),
        ]
    };
    let add = format!("adapter alias {name} prod VERSION");
    api.print_list(&path, "ALIAS MOVED SERVES", row, Some(&add))
        .await
}

#[derive(Deserialize)]
pub(super) struct Alias {
    pub(super) name: String,
    pub(super) split: Vec<Portion>,
    moved_at: i64,
}

impl Alias {
    pub(super) async fn get(api: &Api, adapter: &str, name: &str) -> anyhow::Result<Self> {
        read(&api.get(&["adapters", adapter, "aliases", name]).await?)
    }

    pub(super) fn describe(&self, adapter: &str) -> String {
        format!("{adapter}@{} serves {}", self.name, self.targets(adapter))
    }

    pub(super) fn busiest_version(&self) -> Option<i64> {
        let busiest = self.split.iter().max_by_key(|portion| portion.weight);
        busiest.map(|portion| portion.version)
    }

    fn targets(&self, adapter: &str) -> String {
        let total: f64 = self.split.iter().map(|it| f64::from(it.weight)).sum();
        let describe = |Portion { version, weight }: &Portion| {
            let percent = (f64::from(*weight) / total * 1e4).round() / 1e2;
            match self.split.len() {
                1 => format!("{adapter}/{version}"),
                _ => format!("{adapter}/{version} ({percent}%)"),
            }
        };
        Vec::from_iter(self.split.iter().map(describe)).join(", ")
    }
}
