//! `loraloom adapter`

mod alias;
mod check;
mod pin;
mod push;
mod upload;
mod version;

use reqwest::Method;
use serde_json::json;

use super::api::{Api, TenantApiArgs, read, unless_changed};
use super::exit::Exit;
use super::profile::ProfileEditArgs;
use super::terminal;
use crate::stores::names::{AdapterRef, Selector, is_name};
use alias::Alias;
use version::Version;

#[derive(clap::Subcommand)]
pub(super) enum AdapterCommand {
    /// Store a folder, an archive, or an hf:// or s3:// source as an adapter's next version
    Push(push::PushArgs),
    /// List the adapters, each with its newest version
    List(TenantApiArgs),
    /// Show a version's profile, stops and warnings, and the adapter's aliases
    Show(ReferenceArgs),
    /// List an adapter's versions
    Versions(NameArgs),
    /// Change an adapter's profile, which makes a new version with the same weights
    Set {
        /// The adapter's name
        #[arg(value_parser = parse_name)]
        name: String,
        #[command(flatten)]
        edit: ProfileEditArgs,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// Point an alias at a version, split it between several, or show where it has been
    Alias(alias::AliasArgs),
    /// Undo an adapter's last version, or an alias's last move
    Rollback {
        /// NAME or NAME@ALIAS; NAME/VERSION restores that version
        #[arg(value_parser = parse_reference)]
        adapter: AdapterRef,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// Take an adapter out of service and out of memory, and keep its versions
    Unload(NameArgs),
    /// Put an unloaded adapter back in service
    Load(NameArgs),
    /// Delete an adapter, one of its versions, or an alias
    Rm {
        /// NAME, NAME/VERSION or NAME@ALIAS
        #[arg(value_parser = parse_reference)]
        adapter: AdapterRef,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// Keep an adapter's newest version, and those of its aliases, in every replica's memory
    Pin(NameArgs),
    /// Let a pinned adapter leave memory again
    Unpin(NameArgs),
    /// List the pinned adapters
    Pins(TenantApiArgs),
    /// Read a version into every replica's memory once, ahead of its first request
    Preload(ReferenceArgs),
    /// Load an adapter with no server, and report what it changes and whether it ends its turns
    Check(check::CheckArgs),
}

#[derive(clap::Args)]
pub(super) struct NameArgs {
    /// The adapter's name
    #[arg(value_parser = parse_name)]
    name: String,
    #[command(flatten)]
    api: TenantApiArgs,
}

#[derive(clap::Args)]
pub(super) struct ReferenceArgs {
    /// NAME, NAME/VERSION or NAME@ALIAS
    #[arg(value_parser = parse_reference)]
    adapter: AdapterRef,
    #[command(flatten)]
    api: TenantApiArgs,
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    (is_name(text).then(|| text.into()))
        .ok_or("a name has only ASCII letters, digits, `.`, `_` and `-`, and no version")
}

fn parse_reference(text: &str) -> Result<AdapterRef, &'static str> {
    AdapterRef::parse(text).ok_or("write it like `support`, `support/3` or `support@prod`")
}

pub(super) async fn run(command: AdapterCommand) -> anyhow::Result<()> {
    use AdapterCommand as Do;
    match command {
        Do::Push(args) => push::run(args).await,
        Do::List(api) => list(&api.open().await?, None).await,
        Do::Show(args) => show(&args.api.open().await?, &args.adapter).await,
        Do::Versions(args) => list(&args.api.open().await?, Some(&args.name)).await,
        Do::Set { name, edit, api } => set(&api.open().await?, &name, &edit).await,
        Do::Alias(args) => alias::run(args).await,
        Do::Rollback { adapter, api } => roll_back(&api.open().await?, &adapter).await,
        Do::Unload(args) => set_loaded(&args.api.open().await?, &args.name, "unload").await,
        Do::Load(args) => set_loaded(&args.api.open().await?, &args.name, "load").await,
        Do::Rm { adapter, yes, api } => remove(&api.open().await?, &adapter, yes).await,
        Do::Pin(args) => pin::pin(&args.api.open().await?, &args.name).await,
        Do::Unpin(args) => pin::unpin(&args.api.open().await?, &args.name).await,
        Do::Pins(api) => pin::list(&api.open().await?).await,
        Do::Preload(args) => pin::preload(&args.api.open().await?, &args.adapter).await,
        Do::Check(args) => check::run(args).await,
    }
}

/// The versions of one adapter, or the newest of each.
async fn list(api: &Api, name: Option<&str>) -> anyhow::Result<()> {
    let (path, add) = match name {
        Some(name) => (vec!["adapters", name, "versions"], None),
        None => (vec!["adapters"], Some("adapter push NAME FOLDER")),
    };
    api.print_list(&path, Version::HEADER, Version::row, add)
        .await
}

async fn show(api: &Api, AdapterRef { name, selector }: &AdapterRef) -> anyhow::Result<()> {
    let number = match selector {
        Selector::Newest => None,
        Selector::Number(number) => Some(*number),
        Selector::Alias(alias) => Alias::get(api, name, alias).await?.busiest_version(),
    };
    let version = match number.map(|number| number.to_string()) {
        Some(number) => api.get(&["adapters", name, "versions", &number]).await?,
        None => api.get(&["adapters", name]).await?,
    };
    let aliases: Vec<Alias> = read(&api.list(&["adapters", name, "aliases"]).await?.into())?;
    api.print(&version, |version: Version| version.describe(&aliases))
}

async fn set(api: &Api, name: &str, edit: &ProfileEditArgs) -> anyhow::Result<()> {
    let path = ["adapters", name];
    let old = api.get_to_change(&path).await?;
    let changes = edit.changes(&old.json["profile"])?;
    if changes.is_empty() {
        let message = "say what to change, as with --add-stop TEXT or --chat-template FILE";
        return Err(Exit::Usage.because(message));
    }
    let request = api.request(Method::PATCH, &path)?.json(&changes);
    let new = api.client.json(unless_changed(request, Some(&old))).await?;
    version::announce(api, &new, Some(&old.json)).await
}

async fn roll_back(api: &Api, AdapterRef { name, selector }: &AdapterRef) -> anyhow::Result<()> {
    let body = match selector {
        Selector::Newest => json!({}),
        Selector::Number(number) => json!({"version": number}),
        Selector::Alias(alias) => {
            let path = ["adapters", name, "aliases", alias, "rollback"];
            let moved = api.call(Method::POST, &path, json!({})).await?;
            return api.print(&moved, |alias: Alias| alias.describe(name));
        }
    };
    let path = ["adapters", name, "rollback"];
    let restored = api.call(Method::POST, &path, body).await?;
    version::announce(api, &restored, None).await
}

async fn set_loaded(api: &Api, name: &str, route: &str) -> anyhow::Result<()> {
    let path = ["adapters", name, route];
    let newest = api.call(Method::POST, &path, json!({})).await?;
    api.print(&newest, |newest: Version| newest.state())
}

async fn remove(api: &Api, adapter: &AdapterRef, yes: bool) -> anyhow::Result<()> {
    let name = adapter.name.as_str();
    let number;
    let (path, loss) = match &adapter.selector {
        Selector::Newest => (vec!["adapters", name], "all its versions"),
        Selector::Number(version) => {
            number = version.to_string();
            (vec!["adapters", name, "versions", &number], "its profile")
        }
        Selector::Alias(alias) => (vec!["adapters", name, "aliases", alias], "its history"),
    };
    let owned = format!("{adapter} of tenant {}", api.tenant());
    terminal::confirm(yes, format!("Delete {owned}, with {loss}?"))?;
    api.delete(&path, &adapter.to_string()).await
}
