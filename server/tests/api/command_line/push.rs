//! `loraloom adapter push`

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use super::{Ran, run, run_with};
use crate::hub::mock;
use crate::support::{
    Client, Database, Serve, TestApp, adapter, copy_files, json, tiny, trained_on,
};
use crate::torch_files::PICKLED;

const TEMPLATE: &str = "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} \
                        [/INST]{% else %}{{ m.content }}{% endif %}{% endfor %}";

async fn push(client: &Client, words: &str, source: &Path) -> Ran {
    let words = format!("adapter push {words}");
    run_with(client, &words, &[source.to_str().unwrap()]).await
}

/// Larger than an upload may be, so a push that sent it would fail. It takes no space.
fn write_huge(path: &Path) {
    File::create(path).unwrap().set_len(5 << 30).unwrap();
}

#[tokio::test]
async fn an_adapter_that_torch_saved_is_pushed() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    push(&admin, "a", &tiny(PICKLED)).await.text();
    admin.upload("b", &adapter("qv"), None).await.expect(201);
    let want = admin.complete("b").await.logprobs();
    assert_eq!(admin.complete("a").await.logprobs(), want);
}

#[tokio::test]
async fn a_trainers_folder_becomes_a_version_of_the_keys_tenant() {
    let (app, folder) = (TestApp::start("llama", &[]).await, TempDir::new().unwrap());
    let (acme, folder) = (app.tenant("acme").await, folder.path());
    copy_files(&adapter("qv"), folder);
    fs::write(folder.join("chat_template.jinja"), TEMPLATE).unwrap();
    fs::write(folder.join("loraloom.json"), r#"{"stop": ["END"]}"#).unwrap();
    let whole = acme.upload("whole", folder, None).await.expect(201);
    copy_files(&adapter("wide"), &folder.join("checkpoint-500"));
    for unread in ["optimizer.pt", "adapter_model.bin", "tokenizer.model"] {
        write_huge(&folder.join(unread));
    }

    let pushed = push(&acme, "a", folder).await;
    pushed.shows(r#""END", from profile"#);
    pushed.shows(r#""[INST]", from chat_template"#);
    pushed.shows("tokenizer.model is not read");
    pushed.remarks(&format!("loraloom chat --model a/1 --url {}", acme.url));
    let stored = acme.get("~/adapters/a").await.expect(200);
    assert_eq!(stored["digest"], whole["digest"]);

    run(&acme, "adapter alias a prod 1").await.text();
    let pushed = push(&acme, "a --stop STOP", folder).await;
    pushed.remarks(r#"a/2 lacks what a/1 had: the stop "END""#);
    pushed.remarks("loraloom adapter alias a prod 2");

    let pushed = push(&app.admin(), "a --tenant acme --json", &adapter("wide")).await;
    assert_eq!(
        pushed.json(),
        acme.get("~/adapters/a/versions/3").await.expect(200)
    );
    assert_eq!(pushed.json()["profile"], json!({"stop": ["STOP"]}));
    assert_eq!(pushed.err, "");

    let stored = json!({"stop_token_ids": [7, 8], "defaults": {"top_k": 5, "temperature": 0.5}});
    acme.patch("~/adapters/a", stored).await.expect(200);
    let pushed = push(&acme, "a --chat-template alpaca --json", &adapter("qv")).await;
    let profile = &pushed.json()["profile"];
    assert_eq!(profile["chat_template"], "alpaca");
    assert_eq!(profile["stop"], json!(["STOP"]));
    assert_eq!(profile["stop_token_ids"], json!([7, 8]));
    assert_eq!(pushed.err, "");

    let words = r#"a --profile {"stop_token_ids":[8],"defaults":{"temperature":1}}"#;
    let pushed = push(&acme, words, &adapter("qv")).await;
    pushed.remarks("had: 7 in `stop_token_ids`\n");
    pushed.shows("chat_template, stop, defaults.top_k");
    pushed.shows("stop_token_ids, defaults.temperature");

    run(&acme, "adapter rm a@prod --yes").await.text();
    run(&acme, "adapter unload a").await.shows("a is unloaded");
    run(&acme, "adapter list").await.shows("6 (unloaded)");
    run(&acme, "adapter load a")
        .await
        .shows("in service, at a/6");
    let cleared = push(&acme, "a --profile {} --json", &adapter("qv")).await;
    assert_eq!(cleared.json()["profile"], json!({}));
}

#[tokio::test]
async fn a_new_version_stays_on_its_adapters_base_model() {
    let (qwen, lora) = (tiny("qwen2"), tiny("qwen2/adapters/lora"));
    let names = "--served-model-name base --served-model-name qwen".split(' ');
    let flags = ["--model", qwen.to_str().unwrap()].into_iter().chain(names);
    let app = TestApp::start("llama", &Vec::from_iter(flags)).await;
    for words in ["q --json --base-model qwen", "q --json"] {
        let pushed = push(&app.admin(), words, &lora).await;
        assert_eq!(pushed.json()["base_model"], "qwen");
    }
}

#[tokio::test]
async fn only_a_base_model_that_is_named_outweighs_the_adapters_config() {
    let app = TestApp::start("llama", &["--served-model-name", "org/tiny-it"]).await;
    let (admin, folder) = (app.admin(), trained_on("org/tiny"));
    push(&admin, "a", &adapter("qv")).await.shows("a/1");
    (push(&admin, "a", folder.path()).await).fails(5, "--base-model");
    (push(&admin, "a --base-model org/tiny-it", folder.path()).await).shows("a/2");
}

#[tokio::test]
async fn an_adapter_is_found_in_an_archive_or_below_its_tokeniser() {
    let (app, home) = (TestApp::start("llama", &[]).await, TempDir::new().unwrap());
    let (admin, out) = (app.admin(), home.path().join("out"));
    copy_files(&adapter("qv"), &out.join("named"));
    copy_files(&adapter("wide"), &out.join("checkpoint-9/named"));
    fs::write(out.join("chat_template.jinja"), TEMPLATE).unwrap();
    let archive = home.path().join("out.tar");
    let mut tar = tar::Builder::new(File::create(&archive).unwrap());
    tar.append_dir_all("out", &out).unwrap();
    tar.finish().unwrap();

    let from_archive = push(&admin, "a --json", &archive).await.json();
    let from_folder = push(&admin, "b --json", &out).await.json();
    assert_eq!(from_folder["digest"], from_archive["digest"]);
    let alone = push(&admin, "c --json", &out.join("named")).await;
    alone.remarks("the folder above the adapter holds chat_template.jinja");
    assert_ne!(alone.json()["digest"], from_archive["digest"]);

    copy_files(&adapter("wide"), &out.join("other"));
    push(&admin, "d", &out).await.fails(2, "named, other");
}

#[tokio::test]
async fn what_is_no_adapter_is_refused_with_the_cause() {
    let (app, folder) = (TestApp::start("llama", &[]).await, TempDir::new().unwrap());
    let (admin, folder) = (app.admin(), folder.path());
    (push(&admin, "a", folder).await).fails(2, "adapter_config.json");
    (push(&admin, "a", &folder.join("owner/name")).await).fails(2, "hf://");
    (push(&admin, "a --hf-token t", &adapter("qv")).await).fails(2, "--hf-token");
    (push(&admin, "a --base-model other", &adapter("qv")).await).fails(4, "serves `base`");
    write_huge(&folder.join("model.safetensors"));
    push(&admin, "a", folder).await.fails(5, "merged model");
    let listed = run(&admin, "adapter list").await;
    assert!(listed.remarks("adapter push").column(0).is_empty());
}

#[tokio::test]
async fn a_source_is_imported_by_the_server() {
    let (home, hub) = (
        TempDir::new().unwrap(),
        mock::start("llama/adapters/qv").await,
    );
    hub.lock().unwrap().token = Some("hf_token");
    let url = hub.lock().unwrap().url.clone();
    let serve = Serve::llama(home.path(), &Database::Sqlite, &[]);
    let mut serve = serve.env("HF_ENDPOINT", url).env("HF_HUB_OFFLINE", "0");
    let server = serve.start().await;
    let words = "adapter push a hf://owner/tiny --stop END";
    run(&server.admin(), words)
        .await
        .fails(5, "private or gated");
    let imported = run_with(&server.admin(), words, &["--hf-token", "hf_token"]).await;
    imported.shows(&format!("hf://owner/tiny@{}", mock::COMMIT));
    imported.shows(r#""END", from profile"#);
}
