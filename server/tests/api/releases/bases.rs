//! Several base models, and changes to a base model's weights.

use reqwest::Method;
use tempfile::TempDir;

use super::{alter, until, upload_all};
use crate::support::{
    Client, Database, Reply, Serve, TestApp, copy_files, folder_form, json, tiny,
};

on_both_databases!(changed_base_weights_must_be_accepted);

pub(super) async fn upload_for_qwen(client: &Client, name: &str) -> Reply {
    let path = format!("~/adapters/{name}/versions?base_model=org/qwen");
    let form = folder_form(&tiny("qwen2/adapters/lora"));
    Reply::read(client.request(Method::POST, &path).multipart(form)).await
}

#[tokio::test]
async fn each_of_two_base_models_answers_as_it_does_alone() {
    let qwen = tiny("qwen2");
    let names = [
        "--served-model-name",
        "base",
        "--served-model-name",
        "org/qwen",
    ];
    let flags = [&["--model", qwen.to_str().unwrap()], &names[..]].concat();
    let (app, alone) = (
        TestApp::start("llama", &flags).await,
        TestApp::start("qwen2", &["--served-model-name", "org/qwen"]).await,
    );
    let admin = app.admin();
    upload_all(&admin, "a", &["qv"]).await;
    for client in [&admin, &alone.admin()] {
        assert_eq!(
            upload_for_qwen(client, "q").await.expect(201)["base_model"],
            "org/qwen"
        );
    }
    let at_qwen = "/default/deployments/v2/llms/qwen";
    for (prefix, model) in [("", "org/qwen"), ("", "q"), (at_qwen, ""), (at_qwen, "q")] {
        let expected = alone.admin().complete(model).await.logprobs();
        assert_eq!(admin.complete_at(prefix, model).await.logprobs(), expected);
    }
    assert_eq!(admin.complete("").await.expect(200)["model"], "base");
    admin
        .complete_at(at_qwen, "a")
        .await
        .refused(404, "is for base model `base`");
    admin
        .complete_at(at_qwen, "base")
        .await
        .refused(404, "serves `org/qwen`");

    for (prefix, expected) in [
        ("", &["base", "org/qwen", "a", "q"][..]),
        (at_qwen, &["org/qwen", "q"]),
    ] {
        let models = admin.get(&format!("{prefix}/v1/models")).await.expect(200);
        let ids = models["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|model| &model["id"]);
        assert_eq!(Vec::from_iter(ids), expected);
    }
    let live = "~/deployments/live";
    admin
        .put(live, json!({"adapter": "q"}))
        .await
        .refused(400, "org/qwen");
    admin.put(live, json!({"adapter": "a"})).await.expect(201);
    upload_for_qwen(&admin, "a").await.refused(409, "live");
    let elsewhere = json!({"base_model": "base"});
    admin
        .put("~/deployments/qwen", elsewhere)
        .await
        .refused(400, "always serves");
    admin
        .put("~/deployments/qwen", json!({"adapter": "q"}))
        .await
        .expect(200);
    assert_eq!(
        admin.list("~/deployments", "name").await,
        ["base", "qwen", "live"]
    );
}

#[tokio::test]
async fn base_models_need_names_of_their_own() {
    let home = TempDir::new().unwrap();
    let llama = tiny("llama");
    let twice = ["--model", llama.to_str().unwrap()].repeat(2);
    Serve::bare(home.path(), &twice)
        .refused("tell them apart")
        .await;
    let pinned = format!("{}@v1", llama.display());
    Serve::bare(home.path(), &["--model", &pinned])
        .refused("no revisions")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn replicas_with_different_base_models_share_a_registry() {
    let database = Database::postgres().await;
    let homes = [(); 2].map(|()| TempDir::new().unwrap());
    let mut llama = Serve::llama(homes[0].path(), &database, &[]);
    let mut qwen = Serve::llama(homes[1].path(), &database, &[])
        .env("LORALOOM_MODEL", tiny("qwen2"))
        .env("LORALOOM_SERVED_MODEL_NAME", "org/qwen");
    let servers = tokio::join!(llama.start(), qwen.start());
    let (llama, qwen) = (servers.0.admin(), servers.1.admin());
    upload_all(&llama, "a", &["qv"]).await;
    upload_for_qwen(&qwen, "q").await.expect(201);
    llama
        .put("~/adapters/q/aliases/prod", json!({"version": 1}))
        .await
        .expect(200);
    assert_eq!(qwen.complete("q@prod").await.adapter(), Some("q/1"));
    assert_eq!(llama.complete("a").await.adapter(), Some("a/1"));
    llama
        .complete("q")
        .await
        .refused(404, "is for base model `org/qwen`");
    assert_eq!(qwen.list("~/adapters", "name").await, ["a", "q"]);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_version_for_another_base_model_takes_no_name_from_a_replica() {
    let database = Database::postgres().await;
    let homes = [(); 3].map(|()| TempDir::new().unwrap());
    let blobs = format!("file://{}", homes[2].path().display());
    let serve =
        |index: usize| Serve::llama(homes[index].path(), &database, &["--blob-url", &blobs]);
    let (llama, qwen) = (tiny("llama"), tiny("qwen2"));
    let models = [
        "--model",
        llama.to_str().unwrap(),
        "--model",
        qwen.to_str().unwrap(),
    ];
    let names = ["--served-model-name", "base", "org/qwen"];
    let (mut one, mut both) = (serve(0), serve(1).flags(&models).flags(&names));
    let servers = tokio::join!(one.start(), both.start());
    let (one, both) = (servers.0.admin(), servers.1.admin());
    upload_all(&one, "bot", &["qv"]).await;
    upload_for_qwen(&both, "bot").await.expect(201);
    let split = json!({"split": [{"version": 1, "weight": 1}, {"version": 2, "weight": 99}]});
    let prod = "~/adapters/bot/aliases/prod";
    for place in [split, json!({"version": 2})] {
        // The replica that takes a change knows of it at once.
        one.put(prod, place).await.expect(200);
        for model in ["bot", "bot@prod"].repeat(3) {
            assert_eq!(one.complete(model).await.adapter(), Some("bot/1"));
        }
    }
    one.complete("bot/2").await.refused(404, "`org/qwen`");
    let at_base = "/default/deployments/v2/llms/base";
    for model in ["bot", "bot@prod"] {
        assert_eq!(both.complete(model).await.adapter(), Some("bot/2"));
        assert_eq!(
            both.complete_at(at_base, model).await.adapter(),
            Some("bot/1")
        );
    }
    for (replica, parent, count) in [(&one, "base", 2), (&both, "org/qwen", 3)] {
        let listed = replica.get("/v1/models").await.expect(200)["data"].take();
        assert_eq!(listed.as_array().unwrap().len(), count);
        assert_eq!(listed[count - 1]["parent"], parent);
        assert_eq!(
            replica.get("/v1/models/bot").await.expect(200),
            listed[count - 1]
        );
    }
    let pin = one.put("~/adapters/bot/pin", json!({})).await.expect(200);
    assert_eq!(pin["in_memory"], json!([1]));

    both.delete("~/adapters/bot/versions/1").await.expect(204);
    let is_gone = async || one.complete("bot@prod").await.status == 404;
    until("the only version for its base model is gone", is_gone).await;
}

async fn changed_base_weights_must_be_accepted(database: Database) {
    let home = TempDir::new().unwrap();
    let model = home.path().join("model");
    copy_files(&tiny("llama"), &model);
    let server = Serve::llama(home.path(), &database, &[]).start().await;
    upload_all(&server.admin(), "a", &["qv"]).await;
    let before = server.admin().get("~/adapters/a").await.expect(200);
    server.kill().await;

    // The same weights pass, wherever they lie.
    let serve = || Serve::llama(home.path(), &database, &[]).env("LORALOOM_MODEL", &model);
    serve().start().await.kill().await;
    alter(&model.join("model.safetensors"), 1);
    let old = before["base_digest"].as_str().unwrap();
    let accepting = |digest: &str| serve().env("LORALOOM_ACCEPT_BASE_WEIGHTS", digest);
    let log = accepting(old)
        .refused("have changed, and 1 stored adapter")
        .await;
    assert!(log.contains(old), "{log}");
    let new = log.split("--accept-base-weights ").nth(1).unwrap();
    accepting(&new[..old.len()]).start().await.kill().await;

    let server = serve().start().await;
    let (admin, warning) = (server.admin(), "have changed since");
    assert!(!before.to_string().contains(warning));
    assert!(admin.get("~/adapters/a").await.text.contains(warning));
    assert!(
        admin
            .get("/admin/v1/audit")
            .await
            .text
            .contains("base_model.accept")
    );
    admin.complete("a").await.expect(200);
}

#[tokio::test]
async fn a_quantised_checkpoint_is_refused_with_the_flag_to_use_instead() {
    let (home, model) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let config = r#"{"model_type": "llama", "quantization_config": {"quant_method": "aqlm"}}"#;
    std::fs::write(model.path().join("config.json"), config).unwrap();
    Serve::bare(home.path(), &["--model", model.path().to_str().unwrap()])
        .refused("f16 weights instead, with --quantize if need be")
        .await;
}
