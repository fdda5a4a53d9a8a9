//! The registry and the blob store on bad days: restores, purges, and strict databases.

mod purge;
mod restore;
mod revocations;

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use sqlx::{AnyConnection, Connection};
use tempfile::TempDir;

use crate::support::{Client, Database, Process, Serve, TestApp, adapter, files_under, json};

/// Servers on SQLite that share one blob store.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn home(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn blob_url(&self) -> String {
        format!("file://{}", self.home("store").display())
    }

    fn serve(&self, name: &str) -> Serve {
        let flags = ["--blob-url", &self.blob_url()];
        Serve::llama(&self.home(name), &Database::Sqlite, &flags)
    }

    /// Backs up the registry of `from`, which may be running, as that of a new server `to`.
    async fn copy(&self, from: &str, to: &str) {
        let target = self.home(to).join("data");
        fs::create_dir_all(&target).unwrap();
        let query = sqlx::query("VACUUM INTO $1");
        let query = query.bind(format!("{}/registry.sqlite", target.display()));
        let mut registry = registry_of(&self.home(from), &Database::Sqlite).await;
        query.execute(&mut registry).await.unwrap();
    }

    fn blobs(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.home("store"));
        files.retain(|file| file.parent().unwrap().ends_with("sha256"));
        files
    }
}

async fn registry_of(home: &Path, database: &Database) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let file = format!("sqlite://{}/data/registry.sqlite", home.display());
    let url = database.flags().last().map_or(file, |url| url.to_string());
    AnyConnection::connect(&url).await.unwrap()
}

async fn new_tenant(admin: &Client, name: &str) -> Client {
    let creating = admin.post("/admin/v1/tenants", json!({"name": name}));
    creating.await.expect(201);
    admin.acting_on(name).new_key("manage").await
}

fn at(server: &Process, client: &Client) -> Client {
    let mut moved = client.clone();
    moved.url = server.url.clone();
    moved
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn concurrent_changes_pass_whatever_the_default_isolation() {
    for level in ["repeatable%20read", "serializable"] {
        let database = Database::postgres().await;
        let url = database.flags()[1];
        let url = format!("{url}&options[default_transaction_isolation]={level}");
        let flags = ["--database-url", &url];
        let start = || TestApp::start("llama", &flags);
        let (one, two) = tokio::join!(start(), start());
        let (admins, folder) = ([one.admin(), two.admin()], adapter("qv"));
        let change = async |index: usize| {
            let (admin, name) = (&admins[index % 2], format!("a{index}"));
            admin.new_key("infer").await;
            if index < 8 {
                admin.upload(&name, &folder, None).await.expect(201);
                admin
                    .delete(&format!("~/adapters/{name}"))
                    .await
                    .expect(204);
            }
        };
        join_all((0..30).map(change)).await;
        assert_eq!(admins[0].list("~/keys", "id").await.len(), 30);
    }
}
