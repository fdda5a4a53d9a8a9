//! `loraloom usage`

use reqwest::Method;
use serde::Deserialize;

use super::api::TenantApiArgs;
use super::terminal::or_dash;

#[derive(clap::Args)]
pub(super) struct UsageArgs {
    /// The first day, in UTC, such as 2026-01-31 [default: 30 days before the last]
    #[arg(long, value_name = "DAY")]
    from: Option<String>,

    /// The last day [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<String>,

    #[command(flatten)]
    api: TenantApiArgs,
}

#[derive(Deserialize)]
struct Row {
    day: String,
    base_model: String,
    adapter: Option<String>,
    requests: u64,
    prompt_tokens: u64,
    completion_tokens: u64,
    finished_length: u64,
}

const HEADER: &str = "DAY ADAPTER REQUESTS PROMPT_TOKENS REPLY_TOKENS CUT_BY_LENGTH BASE_MODEL";

pub(super) async fn run(args: UsageArgs) -> anyhow::Result<()> {
    let api = args.api.open().await?;
    let days = [("from", args.from.as_deref()), ("to", args.to.as_deref())];
    let request = api.request_with(Method::GET, &["usage"], &days)?;
    let cells = |row: Row| {
        [
            row.day,
            or_dash(row.adapter),
            row.requests.to_string(),
            row.prompt_tokens.to_string(),
            row.completion_tokens.to_string(),
            row.finished_length.to_string(),
            row.base_model,
        ]
    };
    api.print_table(&api.client.json(request).await?, HEADER, cells)
}
