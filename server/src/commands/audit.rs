//! `loraloom audit`

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{TenantApiArgs, read};
use super::terminal::{self, or_dash};

/// The most that the API gives at once.
const PAGE: usize = 1000;
const HEADER: &str = "ID TIME TENANT ACTOR ACTION TARGET DETAILS";

#[derive(clap::Args)]
pub(super) struct AuditArgs {
    /// The entries of every tenant and of the server itself, with the admin key
    #[arg(long)]
    all: bool,

    /// Start after the entry of this id, and not at the end [default: show the last entries]
    #[arg(long, value_name = "ID")]
    after: Option<u64>,

    /// The most entries to show [default: 50, or all with --after]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    #[command(flatten)]
    api: TenantApiArgs,
}

#[derive(Deserialize)]
struct Entry {
    id: i64,
    created_at: i64,
    tenant: Option<String>,
    actor: String,
    action: String,
    target: String,
    details: Value,
}

impl Entry {
    fn row(self) -> [String; 7] {
        [
            self.id.to_string(),
            terminal::time(self.created_at),
            or_dash(self.tenant),
            self.actor,
            self.action,
            self.target,
            self.details.to_string(),
        ]
    }
}

/// Entries are printed oldest first, whichever end they are read from.
pub(super) async fn run(args: AuditArgs) -> anyhow::Result<()> {
    let api = match args.all {
        true => args.api.open_for_all()?,
        false => args.api.open().await?,
    };
    let (order, usual_limit) = match args.after {
        Some(_) => ("asc", u32::MAX),
        None => ("desc", 50),
    };
    let wanted = args.limit.unwrap_or(usual_limit) as usize;
    let (mut entries, mut after) = (Vec::<Value>::new(), args.after.map(|id| id.to_string()));
    loop {
        let limit = PAGE.min(wanted - entries.len()).to_string();
        let query = [
            ("order", Some(order)),
            ("limit", Some(&*limit)),
            ("after", after.as_deref()),
        ];
        let request = api.request_with(Method::GET, &["audit"], &query)?;
        let page = api.client.json(request).await?;
        entries.extend(read::<Vec<Value>>(&page["data"])?);
        after = read(&page["next"])?;
        if after.is_none() || entries.len() >= wanted {
            break;
        }
    }
    entries.sort_by_key(|entry| entry["id"].as_i64());
    api.print_table(&json!({"data": entries}), HEADER, Entry::row)
}
