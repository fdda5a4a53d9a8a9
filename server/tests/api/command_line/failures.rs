//! Wrong addresses and keys, races, and a reader that leaves.

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::{Ran, command, loraloom, mock, run, run_with};
use crate::support::{Client, Database, Serve, TestApp, json};

#[tokio::test]
async fn an_address_or_a_key_that_does_not_work_says_what_to_set() {
    let app = TestApp::start("llama", &[]).await;
    let at = |url: &str| Client::new(url, app.admin().key.as_deref());
    run(&app.anonymous(), "key list")
        .await
        .fails(3, "Pass --key");
    run(&app.client("two words"), "whoami")
        .await
        .fails(2, "LORALOOM_KEY");
    run(&at("localhost:1"), "whoami").await.fails(2, "http://");
    let openai = format!("{}/v1/", app.admin().url);
    run(&at(&openai), "whoami").await.shows("admin");
    // Bound, so that no other test takes the port, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let silent = format!("http://{}", socket.local_addr().unwrap());
    run(&at(&silent), "whoami").await.fails(8, "loraloom serve");
    let mut proxied = command(&app.admin(), "whoami", &[]);
    Ran::of(proxied.env("http_proxy", silent), "").await.text();
}

#[tokio::test]
async fn a_name_cannot_reach_another_route() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    for (name, code) in [
        ("..", 2),
        ("", 2),
        ("acme?x", 4),
        ("acme#", 4),
        ("x/../acme", 4),
    ] {
        let ran = run_with(&app.admin(), "tenant rm", &[name]).await;
        ran.fails(code, name);
    }
    acme.get("~/keys").await.expect(200);
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_once_it_is_named() {
    let home = TempDir::new().unwrap();
    let mut serve = Serve::llama(home.path(), &Database::Sqlite, &["--tls-self-signed"]);
    let server = serve.start().await;
    let mut whoami = command(&server.admin(), "whoami", &[]);
    Ran::of(&mut whoami, "").await.fails(8, "SSL_CERT_FILE");
    whoami.env("SSL_CERT_FILE", home.path().join("data/self-signed.pem"));
    Ran::of(&mut whoami, "").await.shows("admin");
}

#[tokio::test]
async fn another_programs_answer_is_not_taken_for_the_servers() {
    let routes = Router::new()
        .route("/admin/v1/tenants/html", get(async || "<html>"))
        .route(
            "/admin/v1/tenants/down",
            get(async || (StatusCode::BAD_GATEWAY, "\x1b[2J")),
        )
        .route(
            "/admin/v1/tenants/moved",
            get(async || Redirect::to("/admin/v1/whoami")),
        );
    let server = mock(routes).await;
    for (name, code, cause) in [
        ("html", 1, "JSON"),
        ("down", 8, "502"),
        ("moved", 1, "/admin/v1/whoami"),
        ("missing", 1, "Check --url"),
    ] {
        (run(&server, &format!("tenant show {name}")).await).fails(code, cause);
    }
}

#[tokio::test]
async fn a_change_that_was_read_first_does_not_overwrite_a_newer_one() {
    let read = async || ([("etag", "\"7\"")], axum::Json(json!({"profile": {}})));
    let write = async |headers: HeaderMap| {
        assert_eq!(headers["if-match"], "\"7\"");
        let body = json!({"error": {"message": "If-Match does not hold"}});
        (StatusCode::PRECONDITION_FAILED, axum::Json(body))
    };
    let route = get(read).patch(write).put(write);
    let server = mock(Router::new().route("/admin/v1/tenants/default/{kind}/a", route)).await;
    for kind in ["adapter", "deployment"] {
        (run(&server, &format!("{kind} set a --add-stop X")).await).fails(6, "again");
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let app = TestApp::start("llama", &[]).await;
    let mut completions = loraloom();
    completions.args(["completions", "bash"]);
    Ran::of(&mut completions, "").await.shows("--add-stop");
    let calls = ["tenant list", "whoami --json", "chat hi --max-tokens 2"];
    let calls = calls.map(|words| command(&app.admin(), words, &[]));
    for mut command in calls.into_iter().chain([completions]) {
        // A process that another test is starting may hold the reader until it has begun.
        let (reader, mut writer) = std::io::pipe().unwrap();
        drop(reader);
        while std::io::Write::write(&mut writer, b"x").is_ok() {}
        let ran = Ran::of(command.stdout(writer), "").await;
        assert_eq!((ran.code, &*ran.err), (Some(141), ""));
    }
}
