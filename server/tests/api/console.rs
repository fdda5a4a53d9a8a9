//! The console's files, and the preview of a profile. `tests/console` drives it in a browser.

use reqwest::Method;

use crate::support::{Reply, TestApp, adapter, json};

#[tokio::test]
async fn the_console_needs_no_key_and_comes_with_a_strict_policy() {
    let app = TestApp::start("llama", &[]).await;
    let visitor = app.anonymous();
    let page = visitor.get("/console/").await;
    assert!(page.text.contains("<title>Loraloom</title>"));
    assert_eq!(page.headers["content-type"], "text/html; charset=utf-8");
    assert_eq!(page.headers["x-content-type-options"], "nosniff");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));

    let again = |path| {
        let request = visitor.request(Method::GET, path);
        Reply::read(request.header("if-none-match", &page.headers["etag"]))
    };
    assert_eq!(again("/console/").await.status, 304);
    assert_eq!(again("/console/logo.svg").await.status, 200);

    assert_eq!(visitor.get("/console").await.text, page.text);
    let from_address_bar = visitor.request(Method::GET, "/");
    let from_address_bar = from_address_bar.header("accept", "text/html,*/*;q=0.8");
    assert_eq!(Reply::read(from_address_bar).await.text, page.text);
    assert_eq!(visitor.get("/").await.status, 401);
}

#[tokio::test]
async fn a_tenant_named_console_keeps_its_deployment_urls() {
    let app = TestApp::start("llama", &[]).await;
    let tenant = app.tenant("console").await;
    let reply = tenant.complete_at("/console/deployments/v2/llms/base", "");
    reply.await.expect(200);
}

#[tokio::test]
async fn a_preview_shows_what_storing_the_profile_would_give() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let old = json!({"stop": ["OLD"]});
    let uploaded = admin.upload("a", &adapter("qv"), Some(old)).await;
    uploaded.expect(201);
    let profile = json!({"chat_template": "alpaca", "stop_token_ids": [1]});
    let messages = json!([{"role": "user", "content": "Hello"}]);

    let body = json!({"adapter": "a", "profile": profile, "messages": messages});
    let mut preview = admin.post("~/preview", body).await.expect(200);
    assert_eq!(admin.get("~/adapters/a").await.expect(200)["version"], 1);

    let patch = json!({"chat_template": "alpaca", "stop_token_ids": [1], "stop": null});
    let stored = admin.patch("~/adapters/a", patch).await.expect(200);
    for stop in preview["stops"].as_array_mut().unwrap() {
        let token = stop.as_object_mut().unwrap().remove("token");
        assert_eq!(token.is_some(), stop["token_id"].is_number());
    }
    assert_eq!(preview["stops"], stored["stops"]);
    let body = json!({"model": "a", "messages": messages});
    let served = admin.post("/tokenize", body).await.expect(200);
    let tokens = preview["tokens"].as_array().unwrap();
    let ids: Vec<_> = tokens.iter().map(|token| &token["id"]).collect();
    assert_eq!(json!(ids), served["tokens"]);
    let texts = tokens.iter().map(|token| token["text"].as_str().unwrap());
    assert_eq!(preview["prompt"], texts.collect::<String>());
}

#[tokio::test]
async fn a_preview_names_what_is_wrong_and_keeps_to_the_scope() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let messages = json!([{"role": "user", "content": "Hello"}]);
    let with = |profile| json!({"profile": profile, "messages": messages});

    let misspelt = admin.post("~/preview", with(json!({"stops": []}))).await;
    misspelt.refused(400, "stops");
    let broken = with(json!({"chat_template": "{% if %}"}));
    let broken = admin.post("~/preview", broken).await;
    broken.refused(400, "template");

    let refusing = json!({"chat_template": "{{ raise_exception('no way') }}", "stop": "END"});
    let preview = admin.post("~/preview", with(refusing)).await.expect(200);
    assert!(preview["prompt"].is_null());
    assert!(preview["warnings"].to_string().contains("no way"));
    assert!(preview["stops"].to_string().contains("END"));

    let grant = json!({"role": "manage", "adapters": ["b"]});
    let created = admin.post("~/keys", grant).await.expect(201);
    let scoped = app.client(created["key"].as_str().unwrap());
    let of = |name| json!({"adapter": name, "messages": messages});
    scoped.post("~/preview", of("a")).await.expect(403);
    scoped.post("~/preview", of("b")).await.expect(404);
}
