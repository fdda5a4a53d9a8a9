//! `loraloom adapter pin`, `unpin`, `pins` and `preload`

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{parse_name, parse_reference};
use crate::commands::api::{Api, TenantApiArgs, read};
use crate::commands::terminal::{self, or_dash};
use crate::stores::names::{AdapterRef, Selector};

#[derive(clap::Subcommand)]
pub(in crate::commands) enum PinCommand {
    /// Keep an adapter's newest version, and those of its aliases, in every replica's memory
    Pin {
        /// The adapter's name
        #[arg(value_parser = parse_name)]
        name: String,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// Let a pinned adapter leave memory again
    Unpin {
        /// The adapter's name
        #[arg(value_parser = parse_name)]
        name: String,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// List the pinned adapters
    Pins(TenantApiArgs),
    /// Read a version into every replica's memory once, ahead of its first request
    Preload {
        /// NAME, NAME/VERSION or NAME@ALIAS
        #[arg(value_parser = parse_reference)]
        adapter: AdapterRef,
        #[command(flatten)]
        api: TenantApiArgs,
    },
}

#[derive(Deserialize)]
struct Pin {
    adapter: String,
    pinned_at: i64,
    versions: Vec<i64>,
    in_memory: Vec<i64>,
}

impl Pin {
    const HEADER: [&str; 4] = ["ADAPTER", "VERSIONS", "IN_MEMORY", "PINNED"];

    fn row(self) -> [String; 4] {
        let list = |numbers: Vec<i64>| {
            let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
            or_dash((!numbers.is_empty()).then(|| numbers.join(",")))
        };
        let since = terminal::time(self.pinned_at);
        [
            self.adapter,
            list(self.versions),
            list(self.in_memory),
            since,
        ]
    }
}

pub(super) async fn run(command: PinCommand) -> anyhow::Result<()> {
    match command {
        PinCommand::Pin { name, api } => {
            let (api, path) = (api.open().await?, ["adapters", &name, "pin"]);
            let pin = api.call(Method::PUT, &path, json!({})).await?;
            api.print(&pin, |pin: Pin| terminal::table(Pin::HEADER, [pin.row()]))
        }
        PinCommand::Unpin { name, api } => {
            let api = api.open().await?;
            let request = api.request(Method::DELETE, &["adapters", &name, "pin"])?;
            api.client.send(request).await?;
            api.print(&json!({"unpinned": name}), |_: Value| {
                format!("Unpinned {name}.")
            })
        }
        PinCommand::Pins(api) => {
            let api = api.open().await?;
            if !api.print_list(&["pins"], Pin::HEADER, Pin::row).await? {
                api.suggest_here("Add one", "adapter pin NAME");
            }
            Ok(())
        }
        PinCommand::Preload { adapter, api } => preload(&api.open().await?, &adapter).await,
    }
}

/// An alias stands for every version of its split.
async fn preload(api: &Api, AdapterRef { name, selector }: &AdapterRef) -> anyhow::Result<()> {
    let numbers: Vec<i64> = match selector {
        Selector::Number(number) => vec![*number],
        Selector::Newest => vec![read(&api.get(&["adapters", name]).await?["version"])?],
        Selector::Alias(alias) => {
            let alias = api.get(&["adapters", name, "aliases", alias]).await?;
            let split: Vec<Value> = read(&alias["split"])?;
            let numbers = split.iter().map(|portion| read(&portion["version"]));
            numbers.collect::<anyhow::Result<_>>()?
        }
    };
    let mut loaded = Vec::new();
    for number in numbers {
        let path = ["adapters", name, "versions", &number.to_string(), "preload"];
        api.client.send(api.request(Method::POST, &path)?).await?;
        loaded.push(format!("{name}/{number}"));
    }
    let describe = |_: Value| format!("Preloaded {}.", loaded.join(" and "));
    api.print(&json!({"preloaded": loaded}), describe)
}
