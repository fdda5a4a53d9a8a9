use reqwest::Method;
use tempfile::TempDir;

use crate::support::{Client, Database, Reply, Serve, TestApp};

const PAGE: &str = "https://app.example.com";

async fn preflight(client: &Client, origin: &str) -> Reply {
    let request = client.request(Method::OPTIONS, "/v1/chat/completions");
    let request = request
        .header("origin", origin)
        .header("access-control-request-method", "POST")
        .header(
            "access-control-request-headers",
            "authorization,x-stainless-os",
        );
    Reply::read(request).await
}

fn cors<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    let value = reply.headers.get(format!("access-control-{name}"))?;
    Some(value.to_str().unwrap())
}

#[tokio::test]
async fn listed_origins_get_preflights_with_no_key_and_can_read_errors() {
    for list in [
        r#"["http://localhost:3000", "https://app.example.com"]"#,
        "http://localhost:3000, https://App.example.com:443/",
    ] {
        let app = TestApp::start("llama", &["--allowed-origins", list]).await;
        let allowed = preflight(&app.anonymous(), PAGE).await;
        assert_eq!(allowed.status, 200);
        assert_eq!(cors(&allowed, "allow-origin"), Some(PAGE));
        assert_eq!(cors(&allowed, "allow-methods"), Some("POST"));
        assert_eq!(
            cors(&allowed, "allow-headers"),
            Some("authorization,x-stainless-os")
        );
        assert_eq!(cors(&allowed, "allow-credentials"), None);
        let other_origin = preflight(&app.anonymous(), "https://example.com").await;
        assert_eq!(cors(&other_origin, "allow-origin"), None);

        let request = app.anonymous().request(Method::GET, "/v1/models");
        let refused = Reply::read(request.header("origin", PAGE)).await;
        assert_eq!(
            (refused.status, cors(&refused, "allow-origin")),
            (401, Some(PAGE))
        );
        assert!(
            cors(&refused, "expose-headers")
                .unwrap()
                .contains("x-request-id")
        );
    }
}

#[tokio::test]
async fn no_origin_is_allowed_unless_a_flag_says_so() {
    let any = ["--allowed-origins", r#"["*"]"#];
    let narrowed = ["--allow-credentials", "--allowed-methods", r#"["get"]"#];
    for (flags, origin, methods) in [
        (Vec::new(), None, None),
        (any.to_vec(), Some("*"), Some("POST")),
        ([&any[..], &narrowed].concat(), Some(PAGE), Some("GET")),
    ] {
        let app = TestApp::start("llama", &flags).await;
        let reply = preflight(&app.anonymous(), PAGE).await;
        assert_eq!(cors(&reply, "allow-origin"), origin);
        assert_eq!(cors(&reply, "allow-methods"), methods);
    }
}

#[tokio::test]
async fn an_origin_that_could_never_match_is_refused() {
    let home = TempDir::new().unwrap();
    for (list, cause) in [
        ("app.example.com", "a scheme, a host"),
        ("localhost:3000", "a scheme, a host"),
        ("https://*.example.com", "a scheme, a host"),
        ("https://example.com/app", "a scheme, a host"),
        ("[*]", "not a JSON list"),
    ] {
        let mut serve = Serve::llama(home.path(), &Database::Sqlite, &["--allowed-origins", list]);
        serve.refused(cause).await;
    }
}
