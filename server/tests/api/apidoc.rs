//! `/openapi.json` and its page. `tests/e2e/test_openapi.py` holds the replies to it.

use std::collections::HashSet;
use std::{env, fs};

use serde_json::Value;

use crate::support::{TestApp, adapter};

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json");

#[tokio::test]
async fn the_document_is_the_committed_one() {
    let app = TestApp::start("llama", &[]).await;
    let reply = app.anonymous().get("/openapi.json").await;
    assert_eq!(reply.status, 200);
    assert_eq!(reply.headers["content-type"], "application/json");
    if env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(SNAPSHOT, &reply.text).unwrap();
    }
    let committed = fs::read_to_string(SNAPSHOT).unwrap();
    let mut lines = committed.lines().zip(reply.text.lines()).enumerate();
    assert!(
        committed == reply.text,
        "the API differs from docs/openapi.json, first at {:?}. If that is meant, run this test \
         with UPDATE_OPENAPI=1, and review the change.",
        lines.find(|(_, (old, new))| old != new)
    );
}

#[tokio::test]
async fn the_document_is_whole() {
    let app = TestApp::start("llama", &[]).await;
    let document = app.anonymous().get("/openapi.json").await.expect(200);
    let tags = document["tags"].as_array().unwrap();
    let mut ids = HashSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for operation in item.as_object().unwrap().values() {
            assert!(ids.insert(&operation["operationId"]), "{path} reuses an id");
            assert!(operation["summary"].is_string(), "{path} has no summary");
            let is_its_tag = |tag: &Value| tag["name"] == operation["tags"][0];
            assert!(tags.iter().any(is_its_tag), "{path} has no known tag");
        }
    }
    let text = document.to_string();
    for rest in text.split(r##""$ref":"#"##).skip(1) {
        let (pointer, _) = rest.split_once('"').unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is missing");
    }
}

#[tokio::test]
async fn each_example_of_an_inference_request_is_served() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin
        .upload("support", &adapter("qv"), None)
        .await
        .expect(201);
    let document = admin.get("/openapi.json").await.expect(200);
    let openai = ["/v1/chat/completions", "/v1/completions", "/v1/responses"];
    let others = ["/tokenize", "/detokenize", "/", "/generate"];
    for path in openai.into_iter().chain(others) {
        let content = &document["paths"][path]["post"]["requestBody"]["content"];
        let reference = content["application/json"]["schema"]["$ref"].as_str();
        let schema = document.pointer(&reference.unwrap()[1..]).unwrap();
        admin
            .post(path, schema["example"].clone())
            .await
            .expect(200);
    }
}

#[tokio::test]
async fn the_page_needs_no_key_and_no_other_host() {
    let app = TestApp::start("llama", &[]).await;
    let page = app.anonymous().get("/console/api").await;
    assert_eq!(page.status, 200);
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    let links = ["src=\"", "href=\""].map(|attribute| page.text.split(attribute).skip(1));
    let names = links.into_iter().flatten();
    let names: Vec<_> = names.map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(names.contains(&"swagger-ui-bundle.js"), "{names:?}");
    for name in names {
        let file = app.anonymous().get(&format!("/console/api/{name}")).await;
        assert_eq!(file.status, 200, "{name}");
    }
}
