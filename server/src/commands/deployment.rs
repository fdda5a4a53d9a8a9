//! `loraloom deployment`

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, TenantApiArgs, read, unless_changed};
use super::profile::{self, Fields, ProfileEditArgs, add_field};
use super::terminal::{self, or_dash, time};

#[derive(clap::Subcommand)]
pub(super) enum DeploymentCommand {
    /// Create a deployment, or change what the flags name and keep the rest
    Set(SetArgs),
    /// List the deployments
    List(TenantApiArgs),
    /// Show a deployment, with its URL
    Show {
        /// The deployment's name
        name: String,
        #[command(flatten)]
        api: TenantApiArgs,
    },
    /// Delete a deployment; a base model's own only loses its adapter and profile
    Rm {
        /// The deployment's name
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        api: TenantApiArgs,
    },
}

#[derive(clap::Args)]
pub(super) struct SetArgs {
    /// The deployment's name, new or in use
    name: String,

    /// Serves requests that name no model: NAME, NAME/VERSION or NAME@ALIAS. `--clear adapter`
    /// removes it
    #[arg(long)]
    adapter: Option<String>,

    /// The base model that it serves [default: the server's first]
    #[arg(long, value_name = "NAME")]
    base_model: Option<String>,

    #[command(flatten)]
    edit: ProfileEditArgs,

    #[command(flatten)]
    api: TenantApiArgs,
}

/// Where a deployment's routes start.
pub(super) fn path<'a>(tenant: &'a str, deployment: &'a str) -> [&'a str; 5] {
    [tenant, "deployments", "v2", "llms", deployment]
}

pub(super) async fn run(command: DeploymentCommand) -> anyhow::Result<()> {
    match command {
        DeploymentCommand::Set(args) => set(args).await,
        DeploymentCommand::List(api) => {
            let api = api.open().await?;
            let header = "NAME ADAPTER PROFILE BASE_MODEL";
            api.print_list(&["deployments"], header, Deployment::row, None)
                .await
        }
        DeploymentCommand::Show { name, api } => {
            let api = api.open().await?;
            show(&api, &name, &api.get(&["deployments", &name]).await?)
        }
        DeploymentCommand::Rm { name, yes, api } => {
            let api = api.open().await?;
            let owned = format!("deployment {name} of tenant {}", api.tenant());
            terminal::confirm(yes, format!("Delete {owned}, with its profile?"))?;
            api.delete(&["deployments", &name], &name).await
        }
    }
}

/// The route replaces a whole deployment, so what is to stay is sent again.
async fn set(args: SetArgs) -> anyhow::Result<()> {
    let (api, name) = (args.api.open().await?, &args.name);
    let found = api.find(&["deployments", name]).await?;
    let old = found.as_ref().map_or(&Value::Null, |found| &found.json);
    let mut changes = args.edit.changes(&old["profile"])?;
    if let Some(adapter) = args.adapter {
        add_field(&mut changes, "adapter", adapter.into())?;
    }
    let adapter = changes.shift_remove("adapter");
    let old_profile = read::<Option<Fields>>(&old["profile"])?.unwrap_or_default();
    let mut profile = old_profile.clone();
    profile.extend(changes);
    let body = json!({
        "base_model": args.base_model.as_deref().or(old["base_model"].as_str()),
        "adapter": adapter.as_ref().unwrap_or(&old["adapter"]),
        "profile": profile,
    });
    let request = api.request(Method::PUT, &["deployments", name])?;
    let request = unless_changed(request.json(&body), found.as_ref());
    let new = api.client.json(request).await?;
    show(&api, name, &new)?;
    let lead = format!("{name} lacks what it had");
    profile::warn_of_losses(&lead, &old_profile, &read(&new["profile"])?);
    api.suggest_chat(&format!("--deployment {name}"));
    Ok(())
}

fn show(api: &Api, name: &str, json: &Value) -> anyhow::Result<()> {
    let url = api.client.url(&path(api.tenant(), name))?;
    api.print(json, |deployment: Deployment| {
        terminal::fields([
            ("Deployment", vec![deployment.name]),
            ("URL", vec![format!("{url}/v1")]),
            ("Base model", vec![deployment.base_model]),
            ("Adapter", Vec::from_iter(deployment.adapter)),
            ("Created", vec![time(deployment.created_at)]),
            ("Profile", profile::describe(&deployment.profile)),
        ])
    })
}

#[derive(Deserialize)]
struct Deployment {
    name: String,
    base_model: String,
    adapter: Option<String>,
    profile: Fields,
    created_at: i64,
}

impl Deployment {
    fn row(self) -> [String; 4] {
        let profile = or_dash(profile::summarise(&self.profile));
        [self.name, or_dash(self.adapter), profile, self.base_model]
    }
}
