//! `loraloom adapter push`

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde_json::json;

use super::upload::Upload;
use super::{parse_name, version};
use crate::commands::api::TenantApiArgs;
use crate::commands::exit::Exit;
use crate::commands::profile::ProfileArgs;

#[derive(clap::Args)]
pub(crate) struct PushArgs {
    /// The adapter's name, new or in use
    #[arg(value_parser = parse_name)]
    name: String,

    /// The adapter's folder, a zip or tar of it, hf://OWNER/NAME or s3://BUCKET/FOLDER
    #[arg(value_name = "FOLDER")]
    source: PathBuf,

    /// The base model to serve it on, whichever its config names [default: the previous
    /// version's, or the server's first]
    #[arg(long, value_name = "NAME")]
    base_model: Option<String>,

    /// Opens a private or gated hf:// source
    #[arg(long, value_name = "TOKEN")]
    hf_token: Option<String>,

    #[command(flatten)]
    profile: ProfileArgs,

    #[command(flatten)]
    api: TenantApiArgs,
}

pub(super) async fn run(args: PushArgs) -> anyhow::Result<()> {
    let profile = args.profile.fields()?;
    let url = args.source.to_str().filter(|text| text.contains("://"));
    if args.hf_token.is_some() && !url.is_some_and(|url| url.starts_with("hf://")) {
        return Err(Exit::Usage.because("--hf-token is for hf:// sources alone; remove it"));
    }
    let upload = url.is_none().then(|| Upload::of(&args.source));
    let upload = upload.transpose()?;

    // A wrong key shows here too, before gigabytes have been sent.
    let api = args.api.open().await?;
    let old = api.find(&["adapters", &args.name]).await?;

    let query = [
        ("base_model", args.base_model.as_deref()),
        ("keep_base_model", Some("true")),
    ];
    let path = ["adapters", &args.name, "versions"];
    let request = api.request_with(Method::POST, &path, &query)?;
    let progress = progress_bar(upload.as_ref().map(Upload::bytes));
    let request = match upload {
        Some(upload) => request.multipart(upload.into_form(profile, &progress)),
        None => request.json(&json!({"source": url, "token": args.hf_token, "profile": profile})),
    };
    progress.enable_steady_tick(Duration::from_millis(100));
    let stored = api.client.json(request).await;
    progress.finish_and_clear();
    version::announce(&api, &stored?, old.as_ref().map(|old| &old.json)).await
}

/// It draws only on a terminal. An import's size is not known.
fn progress_bar(bytes: Option<u64>) -> ProgressBar {
    let template = match bytes {
        Some(_) => "{spinner} Uploading {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}",
        None => "{spinner} The server is importing it, {elapsed}",
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(bytes.unwrap_or(0)).with_style(style)
}
