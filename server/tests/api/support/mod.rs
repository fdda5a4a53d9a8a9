//! Servers to test, and clients for them.

#[macro_use]
mod database;
mod client;
mod process;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use loraloom::{ServeArgs, Server};
use loraloom_engine::Engine;
use tempfile::TempDir;
use tokio::task::JoinHandle;

pub(crate) use client::{Client, Reply, file_part, folder_form};
pub(crate) use database::Database;
pub(crate) use process::{Process, Serve};
pub(crate) use serde_json::json;

pub(crate) const ADMIN_KEY: &str = "admin-key-for-tests";

/// A path in `tests/reference/tiny`. An absolute path is left as it is.
pub(crate) fn tiny(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    root.join("tests/reference/tiny").join(path)
}

/// One of the tiny llama's adapters: `all`, `qv` or `wide`.
pub(crate) fn adapter(name: &str) -> PathBuf {
    tiny("llama/adapters").join(name)
}

/// A copy of the adapter `qv`, whose config names this base model.
pub(crate) fn trained_on(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    copy_files(&adapter("qv"), folder.path());
    let path = folder.path().join("adapter_config.json");
    let mut config: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["base_model_name_or_path"] = name.into();
    fs::write(path, config.to_string()).unwrap();
    folder
}

/// Copies the files of `source`, but not its folders.
pub(crate) fn copy_files(source: &Path, target: &Path) {
    fs::create_dir_all(target).unwrap();
    for (name, bytes) in read_files(source) {
        fs::write(target.join(name), bytes).unwrap();
    }
}

pub(crate) fn read_files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.path().is_file());
    let read = |entry: fs::DirEntry| {
        (
            entry.file_name().into_string().unwrap(),
            fs::read(entry.path()).unwrap(),
        )
    };
    let mut files: Vec<_> = files.map(read).collect();
    files.sort();
    files
}

pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    // The server may remove a folder while this walks it.
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| match entry.path() {
        path if path.is_dir() => files_under(&path),
        path => vec![path],
    };
    let mut files: Vec<_> = entries.flat_map(below).collect();
    files.sort();
    files
}

/// The blobs and scratch files in a data folder.
pub(crate) fn stored_files(data_dir: &Path) -> Vec<PathBuf> {
    let folders = data_dir
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let revocations = data_dir.join("blobs/revoked");
    let files = folders.flat_map(|folder| files_under(&folder));
    files
        .filter(|file| !file.starts_with(&revocations))
        .collect()
}

/// Waits for something that the server does in its own time.
pub(crate) async fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

/// `flags`, plus those that keep a test server small wherever `flags` is silent.
fn with_defaults(flags: &[&str]) -> Vec<String> {
    let defaults = [
        ("--port", "0"),
        ("--threads", "1"),
        ("--kv-memory", "32MiB"),
    ];
    let unset = defaults
        .into_iter()
        .filter(|(flag, _)| !flags.contains(flag));
    let all = unset
        .flat_map(<[&str; 2]>::from)
        .chain(flags.iter().copied());
    all.map(String::from).collect()
}

/// A server in this process, on a free port. Its base model is served as `base`, and it never
/// calls the hub.
pub(crate) struct TestApp {
    url: String,
    engine: Engine,
    task: JoinHandle<anyhow::Result<()>>,
    data_dir: TempDir,
    _database: Database,
}

impl TestApp {
    pub(crate) async fn start(model: &str, flags: &[&str]) -> Self {
        Self::start_on(Database::Sqlite, model, flags).await
    }

    pub(crate) async fn start_on(database: Database, model: &str, flags: &[&str]) -> Self {
        let (model, data_dir) = (tiny(model), TempDir::new().unwrap());
        let mut all = vec!["--model", model.to_str().unwrap(), "--admin-key", ADMIN_KEY];
        all.extend(["--data-dir", data_dir.path().to_str().unwrap()]);
        if !flags.contains(&"--served-model-name") {
            all.extend(["--served-model-name", "base"]);
        }
        all.extend(database.flags().iter().chain(flags));
        let args = ServeArgs::parse_from([vec!["serve".into()], with_defaults(&all)].concat());
        let server = Server::start(&args).await.unwrap();
        Self {
            url: format!("http://{}", server.address()),
            engine: server.engine().clone(),
            task: tokio::spawn(server.run()),
            data_dir,
            _database: database,
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn admin(&self) -> Client {
        self.client(ADMIN_KEY)
    }

    pub(crate) fn anonymous(&self) -> Client {
        Client::new(&self.url, None)
    }

    pub(crate) fn client(&self, key: &str) -> Client {
        Client::new(&self.url, Some(key))
    }

    /// Creates a tenant, and gives a client with a `manage` key for it.
    pub(crate) async fn tenant(&self, name: &str) -> Client {
        let admin = self.admin();
        admin
            .post("/admin/v1/tenants", json!({"name": name}))
            .await
            .expect(201);
        admin.acting_on(name).new_key("manage").await
    }

    pub(crate) fn stored_files(&self) -> Vec<PathBuf> {
        stored_files(self.data_dir.path())
    }
}

impl Drop for TestApp {
    fn drop(&mut self) {
        self.task.abort();
    }
}
