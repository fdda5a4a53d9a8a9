//! The admin API as the commands use it: one tenant's routes, whole lists, and text or JSON.

use anyhow::Context;
use reqwest::{Method, RequestBuilder, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::client::{Client, ServerArgs};
use super::exit::Exit;
use super::terminal;

#[derive(clap::Args)]
pub(super) struct ApiArgs {
    #[command(flatten)]
    server: ServerArgs,

    /// Print JSON, in the form that the admin API gives
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct TenantApiArgs {
    #[command(flatten)]
    api: ApiArgs,

    /// The tenant to act on, for the admin key [default: the key's own]
    #[arg(long, env = "LORALOOM_TENANT", value_name = "NAME")]
    #[arg(help_heading = "Server")]
    tenant: Option<String>,
}

impl ApiArgs {
    /// Paths start at `/admin/v1`.
    pub(super) fn open(&self) -> anyhow::Result<Api> {
        Ok(Api {
            client: self.server.client()?,
            tenant: None,
            is_own_tenant: true,
            json: self.json,
        })
    }
}

impl TenantApiArgs {
    /// For `--all`. Paths start at `/admin/v1`.
    pub(super) fn open_for_all(&self) -> anyhow::Result<Api> {
        if self.tenant.is_some() {
            return Err(Exit::Usage.because("--all takes no --tenant or LORALOOM_TENANT"));
        }
        self.api.open()
    }

    /// Paths start at `/admin/v1/tenants/TENANT`.
    pub(super) async fn open(&self) -> anyhow::Result<Api> {
        let api = self.api.open()?;
        let own = own_tenant(&api.client).await?;
        let tenant = self.tenant.clone().unwrap_or_else(|| own.clone());
        Ok(Api {
            is_own_tenant: tenant == own,
            tenant: Some(tenant),
            ..api
        })
    }
}

pub(super) async fn own_tenant(client: &Client) -> anyhow::Result<String> {
    read(&client.get(&["admin", "v1", "whoami"]).await?["tenant"])
}

pub(super) fn read<T: DeserializeOwned>(json: &Value) -> anyhow::Result<T> {
    T::deserialize(json).context("cannot understand the server's reply; check --url")
}

/// A resource, with the ETag that makes a change to it conditional.
pub(super) struct Found {
    pub(super) json: Value,
    etag: header::HeaderValue,
}

/// Makes `request` fail if another change has come since `found` was read.
pub(super) fn unless_changed(request: RequestBuilder, found: Option<&Found>) -> RequestBuilder {
    match found {
        Some(found) => request.header(header::IF_MATCH, &found.etag),
        None => request.header(header::IF_NONE_MATCH, "*"),
    }
}

pub(super) struct Api {
    pub(super) client: Client,
    tenant: Option<String>,
    is_own_tenant: bool,
    json: bool,
}

impl Api {
    /// A pair with no value is left out of the query.
    pub(super) fn request_with(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, Option<&str>)],
    ) -> anyhow::Result<RequestBuilder> {
        let mut root = vec!["admin", "v1"];
        root.extend(self.tenant.iter().flat_map(|name| ["tenants", name]));
        let mut url = self.client.url(&[&root, path].concat())?;
        for &(name, value) in query {
            if let Some(value) = value {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        Ok(self.client.request_url(method, url))
    }

    pub(super) fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        self.request_with(method, path, &[])
    }

    pub(super) async fn get(&self, path: &[&str]) -> anyhow::Result<Value> {
        self.client.json(self.request(Method::GET, path)?).await
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
    ) -> anyhow::Result<Value> {
        let request = self.request(method, path)?;
        self.client.json(request.json(&body)).await
    }

    /// For a call that has no body, and whose reply is of no interest.
    pub(super) async fn send(&self, method: Method, path: &[&str]) -> anyhow::Result<()> {
        self.client.send(self.request(method, path)?).await?;
        Ok(())
    }

    pub(super) async fn get_to_change(&self, path: &[&str]) -> anyhow::Result<Found> {
        let reply = self.client.send(self.request(Method::GET, path)?).await?;
        let etag = reply.headers().get(header::ETAG).cloned();
        Ok(Found {
            json: self.client.read_json(reply).await?,
            etag: etag.context("the reply has no ETag; let the proxy pass it on")?,
        })
    }

    pub(super) async fn find(&self, path: &[&str]) -> anyhow::Result<Option<Found>> {
        match self.get_to_change(path).await {
            Err(error) if Exit::of(&error) == Exit::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The items of every page.
    pub(super) async fn list(&self, path: &[&str]) -> anyhow::Result<Vec<Value>> {
        let (mut items, mut after) = (Vec::new(), None::<String>);
        loop {
            let request = self.request_with(Method::GET, path, &[("after", after.as_deref())])?;
            let page = self.client.json(request).await?;
            items.extend(read::<Vec<Value>>(&page["data"])?);
            after = read(&page["next"])?;
            if after.is_none() {
                return Ok(items);
            }
        }
    }

    /// `name` is as the user wrote it.
    pub(super) async fn delete(&self, path: &[&str], name: &str) -> anyhow::Result<()> {
        self.send(Method::DELETE, path).await?;
        let describe = |_: Value| format!("Deleted {name}.");
        self.print(&json!({"deleted": name}), describe)
    }

    pub(super) fn print<T: DeserializeOwned>(
        &self,
        json: &Value,
        describe: impl FnOnce(T) -> String,
    ) -> anyhow::Result<()> {
        match self.json {
            true => terminal::print_json(&format!("{json:#}")),
            false => terminal::print(describe(read(json)?)),
        }
    }

    /// Prints the items in `json`'s `data`. `header` has one word for each column.
    pub(super) fn print_table<T: DeserializeOwned, const N: usize>(
        &self,
        json: &Value,
        header: &str,
        row: impl Fn(T) -> [String; N],
    ) -> anyhow::Result<()> {
        let rows = read::<Vec<T>>(&json["data"])?.into_iter().map(row);
        self.print(json, |_: Value| terminal::table(header.split(' '), rows))
    }

    /// Prints a whole list. If it is empty, suggests the command `add`.
    pub(super) async fn print_list<T: DeserializeOwned, const N: usize>(
        &self,
        path: &[&str],
        header: &str,
        row: impl Fn(T) -> [String; N],
        add: Option<&str>,
    ) -> anyhow::Result<()> {
        let items = self.list(path).await?;
        self.print_table(&json!({"data": items}), header, row)?;
        if let Some(words) = add.filter(|_| items.is_empty()) {
            self.suggest_here("Add one", words);
        }
        Ok(())
    }

    /// Suggests a command, to a reader who is not a script.
    pub(super) fn suggest(&self, purpose: &str, words: &str) {
        if !self.json {
            terminal::remark(format!("{purpose}: {}", self.client.command(words)));
        }
    }

    /// The same for a command that acts on this tenant.
    pub(super) fn suggest_here(&self, purpose: &str, words: &str) {
        match self.other_tenant() {
            Some(tenant) => self.suggest(purpose, &format!("{words} --tenant {tenant}")),
            None => self.suggest(purpose, words),
        }
    }

    pub(super) fn suggest_chat(&self, flags: &str) {
        if self.other_tenant().is_none() {
            return self.suggest("Try it", &format!("chat {flags}"));
        }
        // The admin key infers as tenant `default` alone.
        self.suggest_here("Make a key for this tenant", "key create");
        self.suggest("Try it", &format!("chat {flags} --key KEY"));
    }

    pub(super) fn tenant(&self) -> &str {
        self.tenant.as_deref().unwrap_or_default()
    }

    fn other_tenant(&self) -> Option<&str> {
        self.tenant.as_deref().filter(|_| !self.is_own_tenant)
    }
}
