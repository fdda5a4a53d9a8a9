use loraloom_engine::{GrammarMatcher, Request};
use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::support::{
    ADMIN_KEY, Database, Process, Reply, Serve, adapter, eventually, files_under,
};

const SECRET: &str = "quokka";

async fn start(home: &TempDir, format: &str) -> Process {
    let serve = Serve::llama(home.path(), &Database::Sqlite, &["--log-format", format]);
    serve.env("RUST_LOG", "trace").start().await
}

#[tokio::test]
async fn each_request_has_one_json_line_with_its_id() {
    let home = TempDir::new().unwrap();
    let server = start(&home, "json").await;
    let admin = server.admin();
    let line_of = async |id: &str| {
        eventually("it is logged", || server.log().contains(id)).await;
        let log = server.log();
        let lines = log.lines().map(|line| serde_json::from_str(line).unwrap());
        let lines: Vec<Value> = lines
            .filter(|line: &Value| line["request_id"] == id)
            .collect();
        assert_eq!(lines.len(), 1, "{log}");
        lines[0].clone()
    };
    let id_of = |reply: &Reply| reply.headers["x-request-id"].to_str().unwrap().to_owned();
    let sending = async |id: &str| {
        let request = admin.request(Method::POST, COMPLETIONS);
        Reply::read(request.header("x-request-id", id).json(&short(json!({})))).await
    };

    assert_eq!(id_of(&sending("trace-7").await), "trace-7");
    let line = line_of("trace-7").await;
    let expected = json!({"level": "INFO", "message": "request", "method": "POST",
        "route": COMPLETIONS, "status": 200, "tenant": "default", "base_model": "base",
        "prompt_tokens": 3, "completion_tokens": 4, "finish_reason": "length"});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&line[field], value, "{line}");
    }
    assert!(line["first_token_ms"].as_f64().unwrap() <= line["duration_ms"].as_f64().unwrap());

    for unfit in ["a\" status=500", &"x".repeat(257), ""] {
        let reply = sending(unfit).await;
        let id = id_of(&reply);
        assert_eq!(id.len(), 32);
        assert_eq!(reply.expect(200)["id"], format!("cmpl-{id}"));
    }
    let refused = Client::new(&server.url, None).get("/nowhere").await;
    assert_eq!(line_of(&id_of(&refused)).await["status"], 401);

    let stream = long_stream(&admin, 100).await;
    let id = stream.headers()["x-request-id"]
        .to_str()
        .unwrap()
        .to_owned();
    drop(stream);
    assert_eq!(line_of(&id).await["finish_reason"], "cancelled");
}

#[tokio::test]
async fn prompts_and_keys_stay_out_of_the_log_at_every_level() {
    let home = TempDir::new().unwrap();
    let server = start(&home, "text").await;
    let client = server.admin().new_key("manage").await;
    let key = client.key.clone().unwrap();
    let template = "{% if 'fail' in messages[0].content %}{{ raise_exception(messages[0].content) }}\
                    {% endif %}{{ messages[0].content }}";
    let profile = Some(json!({"chat_template": template}));
    client
        .upload("a", &adapter("qv"), profile)
        .await
        .expect(201);

    let text = format!("{SECRET}\n2026-01-01T00:00:00Z ERROR forged");
    let chat = |content: &str| {
        let messages = json!([{"role": "user", "content": content}]);
        json!({"model": "a", "messages": messages, "max_tokens": 2})
    };
    for (route, body, status) in [
        ("/v1/chat/completions", chat(&text), 200),
        ("/v1/chat/completions", chat(&format!("fail {text}")), 400),
        ("/v1/chat/completions", chat(&text.repeat(5000)), 400),
        ("/v1/chat/completions", json!({"messages": text}), 400),
        (
            COMPLETIONS,
            short(json!({"prompt": text, "stream": true})),
            200,
        ),
        (COMPLETIONS, short(json!({"stop": text, "user": text})), 200),
        (COMPLETIONS, short(json!({"temperature": text})), 400),
        (COMPLETIONS, short(json!({"model": text})), 404),
        (COMPLETIONS, json!(text), 400),
        (
            "/v1/responses",
            json!({"input": text, "max_output_tokens": 1}),
            200,
        ),
        (
            "/generate",
            json!({"inputs": text, "parameters": {"max_new_tokens": 1}}),
            200,
        ),
        (
            COMPLETIONS,
            short(json!({"guided_regex": format!("({text}")})),
            400,
        ),
        (
            COMPLETIONS,
            json!({"prompt": "Hi", "guided_choice": [text]}),
            200,
        ),
        ("/tokenize", json!({"prompt": text}), 200),
        (&format!("/v1/{SECRET}%0A?api_key={key}"), json!({}), 404),
        (&format!("~/adapters/{SECRET}/check"), json!({}), 404),
        ("~/keys", json!({"role": key}), 400),
    ] {
        assert_eq!(client.post(route, body).await.status, status, "{route}");
    }
    client
        .get(&format!("~/usage?{SECRET}={key}"))
        .await
        .error(400);
    let unknown_key = Client::new(&server.url, Some(SECRET));
    unknown_key.complete("").await.error(401);
    let odd_method = client.request(SECRET.parse().unwrap(), COMPLETIONS);
    Reply::read(odd_method).await.error(405);

    eventually("all is logged", || server.log().contains("status=405")).await;
    let log = server.log();
    assert_eq!(log.matches(" INFO request ").count(), 22, "{log}");
    for secret in [SECRET, "forged", &key, ADMIN_KEY] {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
}

#[tokio::test]
async fn an_error_has_the_id_of_its_request_whatever_the_level() {
    let home = TempDir::new().unwrap();
    let serve = Serve::llama(home.path(), &Database::Sqlite, &["--log-format", "json"]);
    let mut serve = serve.env("RUST_LOG", "error");
    let server = serve.start().await;
    let admin = server.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    server.kill().await;
    let server = serve.start().await;
    for blob in files_under(home.path()) {
        if blob.to_string_lossy().contains("/sha256/") {
            std::fs::remove_file(blob).unwrap();
        }
    }

    let request = server.admin().request(Method::POST, COMPLETIONS);
    let request = request.header("x-request-id", "trace-8");
    let reply = Reply::read(request.json(&short(json!({"model": "a"})))).await;
    reply.error(500);
    let line: Value = server.log().lines().last().unwrap().parse().unwrap();
    let keys = Vec::from_iter(line.as_object().unwrap().keys());
    assert_eq!(keys, ["timestamp", "level", "message", "request_id"]);
    assert_eq!([&line["level"], &line["request_id"]], ["ERROR", "trace-8"]);
}

/// Panics on the engine's thread, which fails every request.
#[derive(Debug)]
struct Panics;

impl GrammarMatcher for Panics {
    fn advance(&mut self, _: u32) -> Result<(), String> {
        Ok(())
    }

    fn take_allowed(&mut self) -> Vec<u32> {
        panic!("as this test wants")
    }

    fn must_end(&self) -> bool {
        false
    }

    fn boxed_clone(&self) -> Box<dyn GrammarMatcher> {
        Box::new(Self)
    }
}

#[tokio::test]
async fn a_failure_in_mid_stream_is_logged_with_the_id_of_its_request() {
    let file = NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().json();
    // This thread runs the server too. With only one subscriber in the process, tracing would let
    // another test's thread, which has none, disable an event for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _log = tracing::subscriber::set_default(log.with_writer(file.reopen().unwrap()).finish());
    let app = TestApp::start("llama", &[]).await;

    let stream = long_stream(&app.admin(), 100).await;
    let id = stream.headers()["x-request-id"].clone();
    let _fatal = (app.engine().submit(Request {
        prompt: vec![5],
        max_tokens: 1,
        grammar: Some(Box::new(Panics)),
        ..Request::default()
    }))
    .unwrap();
    assert!(
        stream
            .text()
            .await
            .unwrap()
            .contains("its log has the cause")
    );
    let log = std::fs::read_to_string(file.path()).unwrap();
    let mut lines = log.lines().map(|line| line.parse::<Value>().unwrap());
    let error = lines.find(|line| line["level"] == "ERROR").expect(&log);
    assert_eq!(error["span"]["request_id"], id.to_str().unwrap(), "{log}");
}
