//! `loraloom adapter pin`, `unpin`, `pins` and `preload`

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::alias::Alias;
use crate::commands::api::{Api, read};
use crate::commands::terminal::{self, or_dash, time};
use crate::stores::names::{AdapterRef, Selector};

#[derive(Deserialize)]
struct Pin {
    adapter: String,
    pinned_at: i64,
    versions: Vec<i64>,
    in_memory: Vec<i64>,
}

impl Pin {
    const HEADER: &str = "ADAPTER VERSIONS IN_MEMORY PINNED";

    fn row(self) -> [String; 4] {
        let list = |numbers: Vec<i64>| {
            let numbers: Vec<_> = numbers.iter().map(i64::to_string).collect();
            or_dash((!numbers.is_empty()).then(|| numbers.join(",")))
        };
        let (versions, in_memory) = (list(self.versions), list(self.in_memory));
        [self.adapter, versions, in_memory, time(self.pinned_at)]
    }
}

pub(super) async fn pin(api: &Api, name: &str) -> anyhow::Result<()> {
    let path = ["adapters", name, "pin"];
    let pin = api.call(Method::PUT, &path, json!({})).await?;
    let table = |pin: Pin| terminal::table(Pin::HEADER.split(' '), [pin.row()]);
    api.print(&pin, table)
}

pub(super) async fn unpin(api: &Api, name: &str) -> anyhow::Result<()> {
    api.send(Method::DELETE, &["adapters", name, "pin"]).await?;
    let describe = |_: Value| format!("Unpinned {name}.");
    api.print(&json!({"unpinned": name}), describe)
}

pub(super) async fn list(api: &Api) -> anyhow::Result<()> {
    let add = Some("adapter pin NAME");
    api.print_list(&["pins"], Pin::HEADER, Pin::row, add).await
}

/// An alias stands for every version of its split.
pub(super) async fn preload(api: &Api, adapter: &AdapterRef) -> anyhow::Result<()> {
    let name = &adapter.name;
    let numbers: Vec<i64> = match &adapter.selector {
        Selector::Number(number) => vec![*number],
        Selector::Newest => vec![read(&api.get(&["adapters", name]).await?["version"])?],
        Selector::Alias(alias) => {
            let split = Alias::get(api, name, alias).await?.split;
            split.iter().map(|portion| portion.version).collect()
        }
    };
    let mut loaded = Vec::new();
    for number in numbers {
        let path = ["adapters", name, "versions", &number.to_string(), "preload"];
        api.send(Method::POST, &path).await?;
        loaded.push(format!("{name}/{number}"));
    }
    let describe = |_: Value| format!("Preloaded {}.", loaded.join(" and "));
    api.print(&json!({"preloaded": loaded}), describe)
}
