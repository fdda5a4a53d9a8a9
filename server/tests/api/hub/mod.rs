//! Downloading a base model.

mod adapters;
mod dialects;
mod failures;
mod files;
pub(crate) mod mock;
mod variables;

use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::{ADMIN_KEY, Serve, eventually, files_under, read_files};
use mock::{COMMIT, Fault, GOOD_BYTES, Shared};

const WEIGHTS: &str = "model.safetensors";

struct Setup {
    hub: Shared,
    home: TempDir,
}

impl Setup {
    async fn new(model: &str) -> Self {
        Self {
            hub: mock::start(model).await,
            home: TempDir::new().unwrap(),
        }
    }

    /// The tiny llama, with weights large enough to be interrupted, and a fault in store for them.
    async fn faulty(fault: Fault) -> Self {
        let setup = Self::new("llama").await;
        let mut hub = setup.hub.lock().unwrap();
        let weights = hub.files.get_mut(WEIGHTS).unwrap();
        // A safetensors header may end in spaces.
        let (header, padding) = (
            u64::from_le_bytes(weights[..8].try_into().unwrap()),
            2 << 20,
        );
        weights[..8].copy_from_slice(&(header + padding).to_le_bytes());
        let end = 8 + header as usize;
        weights.splice(end..end, vec![b' '; padding as usize]);
        hub.fault = Some(fault);
        drop(hub);
        setup
    }

    fn serve(&self) -> Serve {
        self.serve_as("owner/tiny")
    }

    fn serve_as(&self, model: &str) -> Serve {
        Serve::bare(
            self.home.path(),
            &["--model", model, "--admin-key", ADMIN_KEY],
        )
        .env("HF_ENDPOINT", &self.hub.lock().unwrap().url)
        .env("HF_HOME", self.home.path().join("hf"))
        .env("HF_HUB_OFFLINE", "0")
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home
            .path()
            .join("hf/hub/models--owner--tiny")
            .join(path)
    }

    fn snapshot(&self) -> PathBuf {
        self.cached("snapshots").join(COMMIT)
    }

    fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.hub.lock().unwrap().calls)
    }

    async fn assert_serves(&self, mut serve: Serve) {
        let server = serve.start().await;
        server.admin().complete("owner/tiny").await.expect(200);
        server.kill().await;
    }
}

#[tokio::test]
async fn only_needed_files_are_downloaded_and_only_once() {
    // The second is sharded.
    for model in ["llama", "llama2"] {
        let setup = Setup::new(model).await;
        setup
            .serve()
            .env("HF_HUB_OFFLINE", "1")
            .refused("HF_HUB_OFFLINE")
            .await;
        assert!(setup.take_calls().is_empty());

        setup.assert_serves(setup.serve()).await;
        let mut needed = setup.hub.lock().unwrap().files.clone();
        needed.remove("expected.json").unwrap();
        needed.remove("config.respelled.json").unwrap();
        assert!(read_files(&setup.snapshot()) == Vec::from_iter(needed));
        assert!(setup.snapshot().join("config.json").is_symlink());
        assert_eq!(
            std::fs::read_to_string(setup.cached("refs/main")).unwrap(),
            COMMIT
        );

        setup.take_calls();
        setup.assert_serves(setup.serve()).await;
        let moved = setup
            .serve()
            .env("HF_HOME", setup.home.path().join("elsewhere"));
        setup
            .assert_serves(moved.env("HF_HUB_CACHE", setup.home.path().join("hf/hub")))
            .await;
        assert!(setup.take_calls().is_empty());
    }
}

#[tokio::test]
async fn a_file_that_another_tool_left_out_is_fetched() {
    let setup = Setup::new("llama").await;
    setup.assert_serves(setup.serve()).await;
    let file = setup.snapshot().join("generation_config.json");
    std::fs::remove_file(file.canonicalize().unwrap()).unwrap();

    setup.hub.lock().unwrap().token = Some("secret");
    setup.serve().refused("lacks generation_config.json").await;
    (setup.assert_serves(setup.serve().env("HF_HUB_OFFLINE", "1"))).await;
    setup.take_calls();
    setup
        .assert_serves(setup.serve().env("HF_TOKEN", "secret"))
        .await;
    assert_eq!(
        setup.take_calls(),
        ["HEAD generation_config.json", "GET generation_config.json"]
    );
    assert!(file.is_file());
}

#[tokio::test]
async fn the_token_opens_a_gated_model_and_goes_to_the_hub_alone() {
    let setup = Setup::new("llama").await;
    setup.hub.lock().unwrap().token = Some("secret");
    setup.serve().refused("HF_TOKEN").await;
    setup
        .assert_serves(setup.serve().env("HF_TOKEN", "secret"))
        .await;
    assert!(!setup.hub.lock().unwrap().token_left_the_hub);
}

#[tokio::test]
async fn vllms_flags_give_the_token_and_the_cache() {
    let setup = Setup::new("llama").await;
    setup.hub.lock().unwrap().token = Some("secret");
    let cache = tempfile::tempdir().unwrap();
    let flags = [
        "--hf-token",
        "secret",
        "--download-dir",
        cache.path().to_str().unwrap(),
    ];
    setup
        .assert_serves(setup.serve().env("HF_TOKEN", "stale").flags(&flags))
        .await;
    assert!(cache.path().read_dir().unwrap().next().is_some());
    assert!(!setup.home.path().join("hf/hub").exists());
}

#[tokio::test]
async fn a_cut_connection_is_resumed() {
    let setup = Setup::faulty(Fault::Cut).await;
    setup.assert_serves(setup.serve()).await;
    assert_eq!(
        setup.take_calls().pop().unwrap(),
        format!("STORE {WEIGHTS} {GOOD_BYTES}")
    );
}

#[tokio::test]
async fn a_killed_download_is_resumed() {
    let setup = Setup::faulty(Fault::Stall).await;
    let downloading = setup.serve().spawn();
    let is_large = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() > 500_000);
    let has_begun = || files_under(&setup.cached("blobs")).iter().any(is_large);
    eventually("weights reach the disk", has_begun).await;
    downloading.kill().await;
    assert!(!setup.snapshot().join(WEIGHTS).exists());

    setup.assert_serves(setup.serve()).await;
    let resumed = setup.take_calls().pop().unwrap();
    assert!(
        resumed.starts_with("STORE") && !resumed.ends_with(" 0"),
        "{resumed}"
    );
}

#[tokio::test]
async fn damaged_weights_are_never_cached() {
    let setup = Setup::faulty(Fault::Corrupt).await;
    setup.serve().refused("not what the hub described").await;
    assert!(!setup.snapshot().join(WEIGHTS).exists());
    setup.assert_serves(setup.serve()).await;
}

#[tokio::test]
async fn a_model_that_cannot_be_served_is_refused_before_its_weights() {
    let gpt2 = r#"{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}"#;
    let escape = r#"{"weight_map": {"a": "../model-00001-of-00003.safetensors"}}"#;
    let index = "model.safetensors.index.json";
    for (file, text, cause) in [
        ("config.json", Some(gpt2), "GPT2"),
        ("config.json", None, "no model `owner/tiny`"),
        ("tokenizer.json", None, "tokenizer.json"),
        (index, None, "safetensors"),
        (index, Some(escape), "not a plain file name"),
    ] {
        let setup = Setup::new("llama2").await;
        match text {
            Some(text) => setup
                .hub
                .lock()
                .unwrap()
                .files
                .insert(file.into(), text.into()),
            None => setup.hub.lock().unwrap().files.remove(file),
        };
        setup.serve().refused(cause).await;
        assert!(
            !setup
                .take_calls()
                .iter()
                .any(|call| call.starts_with("STORE"))
        );
    }
}

#[tokio::test]
async fn a_revision_pins_the_weights() {
    let setup = Setup::new("llama").await;
    setup
        .serve_as("owner/tiny@v9")
        .refused("no revision `v9`")
        .await;
    setup.assert_serves(setup.serve_as("owner/tiny@v1")).await;
    assert!(setup.cached("refs/v1").exists() && !setup.cached("refs/main").exists());
    setup.take_calls();
    let by_commit = format!("owner/tiny@{COMMIT}");
    for model in ["owner/tiny@v1", &by_commit] {
        setup.assert_serves(setup.serve_as(model)).await;
    }
    assert!(setup.take_calls().is_empty());

    // A write through the snapshot's link leaves the blob's name as it was.
    let weights = setup.snapshot().join(WEIGHTS);
    let mut bytes = std::fs::read(&weights).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(weights, bytes).unwrap();
    let log = setup
        .serve_as("owner/tiny@v1")
        .refused("have changed")
        .await;
    assert!(log.contains(&by_commit), "{log}");
}

#[tokio::test]
async fn a_file_in_a_subfolder_is_cached_too() {
    let setup = Setup::new("llama").await;
    let (name, text) = ("additional_chat_templates/tool_use.jinja", "{{ tools }}");
    setup
        .hub
        .lock()
        .unwrap()
        .files
        .insert(name.into(), text.into());
    setup.serve().start().await;
    assert_eq!(
        std::fs::read_to_string(setup.snapshot().join(name)).unwrap(),
        text
    );
}
