//! Input that is easily overlooked: it is used, refused or warned of, and never dropped.

use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Client, Reply, TestApp, adapter, copy_files, file_part, json, read_files, tiny,
};

/// Uploads an adapter in `out/name/` as `a`, along with `others`.
async fn upload(client: &Client, others: &[(&str, &str)]) -> Reply {
    let mut form = reqwest::multipart::Form::new();
    for (name, bytes) in read_files(&adapter("qv")) {
        form = form.part("file", file_part(&format!("out/name/{name}"), bytes));
    }
    for (path, text) in others {
        form = form.part("file", file_part(path, *text));
    }
    client.upload_form("a", form).await
}

fn mentions(list: &Value, text: &str) -> bool {
    list.to_string().contains(text)
}

#[tokio::test]
async fn chat_files_come_from_the_nearest_folder_that_has_them() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let prompt = async || {
        admin
            .post("~/adapters/a/check", json!({}))
            .await
            .expect(200)["prompt"]
            .clone()
    };
    let mut files = vec![
        ("chat_template.jinja", "{{ 'far' }}"),
        ("out/chat_template.jinja", "{{ 'near' }}"),
        ("generation_config.json", r#"{"stop_strings": "ABOVE"}"#),
        (
            "out/other/generation_config.json",
            r#"{"stop_strings": "BESIDE"}"#,
        ),
    ];
    let stops = &upload(&admin, &files).await.expect(201)["stops"];
    assert!(
        mentions(stops, "ABOVE") && !mentions(stops, "BESIDE"),
        "{stops}"
    );
    assert_eq!(prompt().await, "near");
    files.push((
        "out/name/tokenizer_config.json",
        r#"{"chat_template": "{{ 'own' }}"}"#,
    ));
    upload(&admin, &files).await.expect(201);
    assert_eq!(prompt().await, "own");
}

#[tokio::test]
async fn the_template_for_tools_comes_with_an_upload_or_a_folder() {
    const FOR_TOOLS: &str = "additional_chat_templates/tool_use.jinja";
    let files = [
        ("chat_template.jinja", "{{ 'plain' }}"),
        (FOR_TOOLS, "{{ tools[0].function.name }}"),
    ];
    let out = tempfile::tempdir().unwrap();
    copy_files(&adapter("qv"), &out.path().join("b"));
    std::fs::create_dir(out.path().join("b/additional_chat_templates")).unwrap();
    for (name, text) in files {
        std::fs::write(out.path().join("b").join(name), text).unwrap();
    }
    let app = TestApp::start("llama", &["--adapters", out.path().to_str().unwrap()]).await;
    let admin = app.admin();
    upload(&admin, &files).await.expect(201);
    let tokens = async |body| admin.post("/tokenize", body).await.expect(200)["tokens"].clone();
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let tools = json!([{"type": "function", "function": {"name": "search"}}]);
    for model in ["a", "b"] {
        for (tools, prompt) in [(&tools, "search"), (&Value::Null, "plain")] {
            assert_eq!(
                tokens(json!({"model": model, "messages": messages, "tools": tools})).await,
                tokens(json!({"prompt": prompt})).await
            );
        }
    }
}

#[tokio::test]
async fn files_that_are_not_read_are_warned_of() {
    let app = TestApp::start("llama", &[]).await;
    let tokenizer = std::fs::read_to_string(crate::support::tiny("llama/tokenizer.json")).unwrap();
    for file in [
        "vocab.json",
        "merges.txt",
        "tokenizer.model",
        "additional_chat_templates/tool_use.jinja",
    ] {
        let version = upload(&app.admin(), &[(&format!("out/{file}"), "x")])
            .await
            .expect(201);
        assert!(mentions(&version["warnings"], file), "{version}");
    }
    let both = [
        ("out/name/vocab.json", "x"),
        ("out/tokenizer.json", &tokenizer),
    ];
    let version = upload(&app.admin(), &both).await.expect(201);
    assert!(!mentions(&version["warnings"], "vocab.json"), "{version}");

    let out = tempfile::tempdir().unwrap();
    copy_files(&adapter("qv"), &out.path().join("a"));
    for file in ["chat_template.jinja", "a/merges.txt"] {
        std::fs::write(out.path().join(file), "x").unwrap();
    }
    let module = format!("a={}", out.path().join("a").display());
    let app = TestApp::start("llama", &["--lora-modules", &module]).await;
    let warnings = &app.admin().get("~/adapters/a").await.expect(200)["warnings"];
    assert!(
        mentions(warnings, "chat_template.jinja") && mentions(warnings, "merges.txt"),
        "{warnings}"
    );
}

#[tokio::test]
async fn a_query_or_a_body_that_a_route_does_not_take_is_refused() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    upload(&admin, &[]).await.expect(201);
    for (method, path) in [
        (Method::DELETE, "~/adapters/a"),
        (Method::GET, "~/adapters/a"),
        (Method::PATCH, "~/adapters/a"),
        (Method::POST, "~/adapters/a/check"),
        (Method::POST, "~/keys"),
        (Method::PUT, "~/deployments/d"),
        (Method::POST, "/admin/v1/tenants"),
        (Method::DELETE, "~"),
    ] {
        let request = admin.request(method, &format!("{path}?version=1"));
        Reply::read(request).await.refused(400, "takes no query");
    }
    for (method, path) in [
        (Method::DELETE, "~/adapters/a"),
        (Method::POST, "~/adapters/a/check"),
    ] {
        let request = admin.request(method, path).json(&json!({"version": 1}));
        Reply::read(request).await.refused(400, "takes no body");
    }
    admin.get("~/adapters/a").await.expect(200);
}

#[tokio::test]
async fn a_profile_is_an_object_with_each_key_once() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    upload(&admin, &[]).await.expect(201);
    for (profile, cause) in [
        (r#"["chatml"]"#, "a JSON object"),
        (r#"{"defaults": [1, 1, 1, 0, 1, 0, 0, 1]}"#, "a JSON object"),
        (r#"{"stop": "A", "stop": "B"}"#, "duplicate field `stop`"),
        (
            r#"{"defaults": {"top_k": 1, "top_k": 2}}"#,
            "duplicate field `top_k`",
        ),
    ] {
        for (method, path, body) in [
            (Method::PATCH, "~/adapters/a", profile.to_owned()),
            (
                Method::PUT,
                "~/deployments/d",
                format!(r#"{{"profile": {profile}}}"#),
            ),
        ] {
            let request = admin
                .request(method, path)
                .header("content-type", "application/json");
            Reply::read(request.body(body)).await.refused(400, cause);
        }
        upload(&admin, &[("out/name/loraloom.json", profile)])
            .await
            .refused(422, cause);
    }
}

#[tokio::test]
async fn tokens_that_only_an_unread_file_names_are_refused() {
    let (app, folder) = (TestApp::start("qwen3", &[]).await, TempDir::new().unwrap());
    let (admin, folder) = (app.admin(), folder.path());
    copy_files(&tiny("qwen3/adapters/added_tokens_saved"), folder);
    admin.upload("a", folder, None).await.expect(201);
    std::fs::write(folder.join("tokenizer.model"), "").unwrap();
    let refused = admin.upload("a", folder, None).await;
    refused.refused(422, "only tokenizer.model can name");
}
