//! Changing and releasing adapters, and deploying them.

use tempfile::NamedTempFile;

use super::{run, run_with};
use crate::support::{Client, TestApp, adapter, json};

async fn with_adapter() -> (TestApp, Client) {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    let profile = json!({"stop": ["END"], "infer_stops": false});
    (acme.upload("a", &adapter("qv"), Some(profile)).await).expect(201);
    (app, acme)
}

#[tokio::test]
async fn set_changes_only_the_fields_that_it_names() {
    let (_app, acme) = with_adapter().await;
    let profile = async || acme.get("~/adapters/a").await.expect(200)["profile"].clone();
    let added = run(&acme, "adapter set a --add-stop --- --add-stop END").await;
    added.shows("a/2").shows(r#""---", from profile"#);
    let expected = json!({"stop": ["END", "---"], "infer_stops": false});
    assert_eq!(profile().await, expected);
    (run(&acme, "adapter set a --add-stop END").await).remarks("no new version");

    let (file, jinja) = (NamedTempFile::new().unwrap(), "{{ messages[0].content }}");
    std::fs::write(&file, jinja).unwrap();
    let words = r#"adapter set a --stop X --clear infer_stops --profile {"stop_token_ids":[7]}"#;
    let more = ["--chat-template", file.path().to_str().unwrap()];
    let replaced = run_with(&acme, words, &more).await;
    replaced.remarks(r#"the stop "END", the stop "---", `infer_stops`"#);
    let expected = json!({"chat_template": jinja, "stop": ["X"], "stop_token_ids": [7]});
    assert_eq!(profile().await, expected);

    for (words, code, cause) in [
        ("a", 2, "--add-stop"),
        ("a --stop A --add-stop B", 2, "two flags set `stop`"),
        (r#"a --profile {"stops":[]}"#, 2, "unknown field `stops`"),
        (r#"a --profile {"stop":"A","stop":"B"}"#, 2, "duplicate"),
        ("a --clear stops", 5, "stops"),
        ("a --chat-template missing.jinja", 5, "missing.jinja"),
        ("a/1 --stop A", 2, "no version"),
        ("b --stop A", 4, "loraloom adapter list"),
    ] {
        (run(&acme, &format!("adapter set {words}")).await).fails(code, cause);
    }
    assert_eq!(profile().await, expected);
}

#[tokio::test]
async fn a_canary_is_released_and_rolled_back() {
    let (_app, acme) = with_adapter().await;
    acme.upload("a", &adapter("wide"), None).await.expect(201);
    (run(&acme, "adapter alias a prod 1").await).shows("a@prod serves a/1\n");
    (run(&acme, "adapter alias a prod 1 2").await).fails(2, "3=9 4=1");
    (run(&acme, "adapter alias a prod 1=7 2=1").await).shows("a/1 (87.5%), a/2 (12.5%)");
    let split = json!([{"version": 1, "weight": 7}, {"version": 2, "weight": 1}]);
    let listed = run(&acme, "adapter alias a --json").await.json();
    assert_eq!(listed["data"][0]["split"], split);
    let busiest = run(&acme, "adapter show a@prod --json").await.json();
    assert_eq!(busiest["version"], 1);
    run(&acme, "adapter rm a/2").await.fails(6, "prod");

    (run(&acme, "adapter rollback a@prod").await).shows("a@prod serves a/1\n");
    assert_eq!(
        run(&acme, "adapter alias a prod").await.column(2),
        ["a/1"; 3]
    );
    for (words, restored) in [("a", 1), ("a/2", 2)] {
        let version = run(&acme, &format!("adapter rollback {words} --json")).await;
        assert_eq!(version.json()["restores"], restored);
    }
    (run(&acme, "adapter show a").await)
        .shows("a/4")
        .shows("a@prod serves a/1");

    run(&acme, "adapter rm a/2").await.shows("Deleted a/2.");
    assert_eq!(
        run(&acme, "adapter versions a").await.column(1),
        ["1", "3", "4"]
    );
    let deleted = run(&acme, "adapter rm a@prod --json").await.json();
    assert_eq!(deleted, json!({"deleted": "a@prod"}));
    (run(&acme, "adapter show a@prod").await).fails(4, "loraloom adapter alias");
    assert_eq!(run(&acme, "adapter list").await.column(0), ["a"]);
    run(&acme, "adapter rm a").await.text();
    acme.get("~/adapters/a").await.error(404);
}

#[tokio::test]
async fn a_deployment_keeps_what_a_change_does_not_name() {
    let (_app, acme) = with_adapter().await;
    let created = run(&acme, "deployment set web --adapter a/1 --stop A").await;
    let prefix = "/acme/deployments/v2/llms/web";
    created.shows(&format!("{}{prefix}/v1\n", acme.url));
    let changed = run(&acme, "deployment set web --add-stop B --json").await;
    assert_eq!(changed.json()["profile"], json!({"stop": ["A", "B"]}));
    assert_eq!(acme.complete_at(prefix, "").await.adapter(), Some("a/1"));
    let reply = run(&acme, "chat hello --deployment web --max-tokens 1 --json").await;
    assert_eq!(reply.json()["model"], "a/1");
    assert_eq!(run(&acme, "deployment list").await.column(1), ["-", "a/1"]);

    run(&acme, "deployment set web --clear adapter")
        .await
        .text();
    let shown = run(&acme, "deployment show web --json").await.json();
    assert_eq!(shown["adapter"], json!(null));
    assert_eq!(shown["profile"], changed.json()["profile"]);
    (run(&acme, "deployment set base --stop C").await).shows(r#"stop: ["C"]"#);
    (run(&acme, "deployment set web --stop B").await)
        .remarks(r#"web lacks what it had: the stop "A""#);
    run(&acme, "deployment rm web").await.text();
    (run(&acme, "deployment show web").await).fails(4, "loraloom deployment list");
}

#[tokio::test]
async fn a_stored_text_cannot_steer_the_terminal() {
    let (_app, acme) = with_adapter().await;
    let stop = "\x1b[2J\u{9b}31m\x7f\r\nWarnings";
    (acme.patch("~/adapters/a", json!({"stop": [stop]})).await).expect(200);
    // Each run is checked for control characters.
    let shown = run(&acme, "adapter show a").await;
    assert!(!shown.shows("[2J").out.contains("\nWarnings"));
    let shown = run(&acme, "adapter show a --json").await.json();
    assert_eq!(shown["profile"]["stop"][0], stop);
}
