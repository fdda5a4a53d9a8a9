//! `loraloom chat`, with piped input. `tests/e2e/test_terminal.py` gives it a terminal.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::{Ran, command, mock, run};
use crate::support::{Client, TestApp, adapter, json};

#[tokio::test]
async fn each_line_is_a_turn_of_one_conversation() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let words = "chat --model a --system brief --max-tokens 6 --temperature 0 --json";
    let ran = Ran::of(&mut command(&admin, words, &[]), "one\n\n/clear\r\nthree").await;
    let replies: Vec<_> = ran.text().lines().collect();
    assert_eq!(replies.len(), 3);

    let mut messages = vec![json!({"role": "system", "content": "brief"})];
    for (asked, reply) in ["one", "/clear", "three"].into_iter().zip(replies) {
        messages.push(json!({"role": "user", "content": asked}));
        let body = json!({"model": "a", "messages": messages, "max_tokens": 6, "temperature": 0});
        let expected = admin.post("/v1/chat/completions", body).await.expect(200);
        let content = &expected["choices"][0]["message"]["content"];
        let reply: Value = serde_json::from_str(reply).unwrap();
        assert_eq!(
            (&reply["model"], &reply["content"]),
            (&json!("a/1"), content)
        );
        assert_eq!(
            reply["usage"]["total_tokens"],
            expected["usage"]["total_tokens"]
        );
        messages.push(json!({"role": "assistant", "content": content}));
    }
}

#[tokio::test]
async fn it_says_why_a_turn_ended() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let body = json!({"model": "a", "messages": [{"role": "user", "content": "hi"}],
                      "max_tokens": 16, "temperature": 0, "return_token_ids": true});
    let reply = admin.post("/v1/chat/completions", body).await.expect(200);
    let (first, text) = (
        &reply["choices"][0]["token_ids"][0],
        reply["choices"][0]["message"]["content"].as_str().unwrap(),
    );
    let letter = text.chars().find(char::is_ascii_alphanumeric).unwrap();
    for (profile, ending) in [
        (
            json!({}),
            "cut off at the limit on tokens, 16 tokens".into(),
        ),
        (
            json!({"stop": [letter]}),
            format!("stopped at \"{letter}\""),
        ),
        (
            json!({"stop_token_ids": [first]}),
            format!("stopped at token {first}"),
        ),
    ] {
        admin
            .upload("a", &adapter("qv"), Some(profile))
            .await
            .expect(201);
        let ran = run(&admin, "chat hi --model a --max-tokens 16 --temperature 0").await;
        assert!(ran.remarks(&ending).text().ends_with('\n'));
    }
    (run(&admin, "chat hi --model b").await).fails(4, "loraloom adapter list");
    (run(&admin, "chat hi --temperature nan").await).fails(2, "0.7");
}

/// Sends `events` a byte at a time, and then ends or hangs.
async fn streaming(events: &[Value], then_hangs: bool) -> Client {
    let text: String = events.iter().map(|it| format!("data: {it}\n\n")).collect();
    let reply = async move || {
        let bytes = stream::iter(text.into_bytes()).map(|byte| Ok::<_, Infallible>(vec![byte]));
        Body::from_stream(bytes.chain(stream::pending().take(then_hangs.into())))
    };
    mock(Router::new().route("/v1/chat/completions", post(reply))).await
}

fn delta(field: &str, text: &str) -> Value {
    json!({"choices": [{"delta": {field: text}}]})
}

#[tokio::test]
async fn a_reply_is_shown_before_it_ends() {
    let server = streaming(&[delta("content", "né")], true).await;
    let mut child = command(&server, "chat hi", &[]).spawn().unwrap();
    let mut shown = [0; 3];
    let output = child.stdout.as_mut().unwrap();
    output.read_exact(&mut shown).await.unwrap();
    assert_eq!(shown, "né".as_bytes());
}

#[tokio::test]
async fn a_broken_stream_is_a_failure_and_its_text_stays_text() {
    let mut events = vec![
        delta("reasoning", "hm\x1b]0;title\x07"),
        delta("content", "a\x1b[2J\r\u{9b}\n\tb"),
    ];
    let ran = run(&streaming(&events, false).await, "chat hi").await;
    ran.fails(8, "cut off").remarks("hm\\u{1b}]0;title\\u{7}\n");
    assert_eq!(ran.out, "a\\u{1b}[2J\\r\\u{9b}\n\tb\n");

    events.push(json!({"error": {"message": "the \x1b[1mlogits overflowed", "code": 400}}));
    let ran = run(&streaming(&events, false).await, "chat hi --json").await;
    assert_eq!(ran.fails(5, "logits overflowed").out, "");
}
