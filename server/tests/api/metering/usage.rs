use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::{Database, Reply, Serve, adapter};

on_both_databases!(
    usage_is_the_sum_of_the_replies,
    kill_9_keeps_what_a_running_stream_has_used,
);

/// Summed over the rows, since a test may run across midnight.
async fn used(client: &Client, adapter: Option<&str>, field: &str) -> f64 {
    let report = client.get("~/usage").await.expect(200);
    let rows = report["data"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["adapter"].as_str() == adapter);
    rows.map(|row| row[field].as_f64().unwrap()).sum()
}

async fn usage_is_the_sum_of_the_replies(database: Database) {
    let app = TestApp::start_on(database, "llama", &[]).await;
    let (acme, other) = (app.tenant("acme").await, app.tenant("other").await);
    acme.upload("a", &adapter("qv"), None).await.expect(201);
    let mut sums = [0.0; 3];
    let tokens = ["prompt_tokens", "completion_tokens", "total_tokens"];
    for fields in [
        json!({"model": "a"}),
        json!({"model": "a/1", "prompt": ["one", "two three"], "n": 3}),
        json!({"model": "a", "logit_bias": {"322": 100}, "ignore_eos": false}),
    ] {
        let reply = acme.post(COMPLETIONS, short(fields)).await.expect(200);
        for (sum, field) in sums.iter_mut().zip(tokens) {
            *sum += reply["usage"][field].as_f64().unwrap();
        }
        // So the next is added to a row that exists.
        acme.get("~/usage").await.expect(200);
    }
    let invalid = short(json!({"model": "a", "prompt": [vec![5], vec![5; 1024]]}));
    acme.post(COMPLETIONS, invalid).await.error(400);
    drop(long_stream(&acme, 100).await);
    acme.delete("~/adapters/a").await.expect(204);

    let counts = [
        ("requests", 3.0),
        ("finished_length", 7.0),
        ("finished_stop", 1.0),
        ("finished_cancelled", 0.0),
    ];
    for (field, expected) in tokens.into_iter().zip(sums).chain(counts) {
        assert_eq!(used(&acme, Some("a"), field).await, expected, "{field}");
    }
    let first = used(&acme, Some("a"), "first_token_seconds").await;
    assert!(0.0 < first && first < used(&acme, Some("a"), "last_token_seconds").await);

    let is_counted = async || used(&acme, None, "finished_cancelled").await == 100.0;
    until("the cancelled stream is counted", is_counted).await;
    assert_eq!(used(&acme, None, "prompt_tokens").await, 3.0);
    assert!(used(&acme, None, "completion_tokens").await >= 1.0);
    assert_eq!(other.get("~/usage").await.expect(200)["data"], json!([]));

    // What a deleted tenant left unwritten holds up nobody, and its successor inherits nothing.
    acme.complete("").await.expect(200);
    app.admin().acting_on("acme").delete("~").await.expect(204);
    other.complete("").await.expect(200);
    assert_eq!(used(&other, None, "requests").await, 1.0);
    assert_eq!(used(&app.tenant("acme").await, None, "requests").await, 0.0);
}

#[tokio::test]
async fn usage_comes_as_csv_and_for_a_range_of_days() {
    let app = TestApp::start("llama", &["--served-model-name", "=a,\"b\""]).await;
    let admin = app.admin();
    let header = "day,base_model,adapter,requests,prompt_tokens,completion_tokens,total_tokens,\
                  finished_stop,finished_length,finished_tool_calls,finished_cancelled,\
                  finished_error,first_token_seconds,last_token_seconds\n";
    assert_eq!(admin.get("~/usage?format=csv").await.text, header);
    admin.complete("").await.expect(200);
    let report = admin.get("~/usage").await.expect(200);
    let day = report["data"][0]["day"].as_str().unwrap();

    let request = admin.request(Method::GET, "~/usage");
    let csv = Reply::read(request.header("accept", "text/csv")).await;
    assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
    let row = format!(r#"{header}{day},"'=a,""b""",,1,3,4,7,0,1,0,0,0,"#);
    assert!(csv.text.starts_with(&row), "{}", csv.text);

    let day: jiff::civil::Date = day.parse().unwrap();
    let (before, after) = (day.yesterday().unwrap(), day.tomorrow().unwrap());
    for (from, to, rows) in [(day, day, 1), (before, before, 0), (after, after, 0)] {
        let report = admin.get(&format!("~/usage?from={from}&to={to}")).await;
        assert_eq!(report.expect(200)["data"].as_array().unwrap().len(), rows);
    }
    for (query, cause) in [
        ("from=2026-02-30", "not a day"),
        ("to=2026-01-01T10:00", "not a day"),
        ("from=2026-01-02&to=2026-01-01", "1 to 366 days"),
        ("from=0001-01-01&to=9999-12-31", "1 to 366 days"),
        ("format=xml", "csv"),
        ("start=2026-01-01", "start"),
    ] {
        let reply = admin.get(&format!("~/usage?{query}")).await;
        reply.refused(400, cause);
    }
}

#[tokio::test]
async fn usage_can_be_narrowed_to_one_model() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    for model in ["a", "a", "base"] {
        admin.complete(model).await.expect(200);
    }
    for (model, rows) in [("a", &["base,a,2"][..]), ("base", &["base,,1"]), ("b", &[])] {
        let route = format!("~/usage?format=csv&model={model}");
        let csv = admin.get(&route).await.text;
        let start = |row: &str| row.split(',').collect::<Vec<_>>()[1..4].join(",");
        assert_eq!(csv.lines().skip(1).map(start).collect::<Vec<_>>(), rows);
    }
}

async fn kill_9_keeps_what_a_running_stream_has_used(database: Database) {
    let home = TempDir::new().unwrap();
    let mut serve = Serve::llama(home.path(), &database, &["--max-num-seqs", "2"]);
    let server = serve.start().await;
    let _stream = long_stream(&server.admin(), 1000).await;
    // Reading the usage through the server would write it.
    let file = format!("sqlite://{}/data/registry.sqlite", home.path().display());
    sqlx::any::install_default_drivers();
    let pool = sqlx::AnyPool::connect(database.flags().last().unwrap_or(&&*file)).await;
    let pool = pool.unwrap();
    until("a write", async || {
        let rows = sqlx::query("SELECT day FROM usage WHERE completion_tokens > 0");
        rows.fetch_optional(&pool).await.unwrap().is_some()
    })
    .await;
    pool.close().await;
    server.kill().await;
    let server = serve.start().await;
    assert_eq!(used(&server.admin(), None, "prompt_tokens").await, 3.0);
    assert!(used(&server.admin(), None, "completion_tokens").await >= 1.0);
}

/// What a relay in front of Postgres does to its connections.
#[derive(Default)]
struct Faults {
    is_down: AtomicBool,
    /// That many commits of usage reach the database, and their answers do not come back.
    answers_to_lose: AtomicUsize,
}

async fn relay(url: &str, faults: Arc<Faults>) -> String {
    let mut url = reqwest::Url::parse(url).unwrap();
    let postgres = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port()))
        .unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&postgres).await.unwrap();
            tokio::spawn(carry(client, server, faults.clone()));
        }
    });
    format!("{url}&sslmode=disable")
}

async fn carry(mut client: TcpStream, mut server: TcpStream, faults: Arc<Faults>) -> Option<()> {
    let (mut up, mut down, mut writes_usage) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    let is_live = |count: &usize| *count > 0 && !faults.is_down.load(SeqCst);
    loop {
        tokio::select! {
            count = client.read(&mut up) => {
                let sent = &up[..count.ok().filter(is_live)?];
                server.write_all(sent).await.ok()?;
                let text = String::from_utf8_lossy(sent);
                writes_usage |= text.contains("SET LOCAL idle_in_transaction");
                let take_one = |left: usize| left.checked_sub(1);
                if text.contains("COMMIT")
                    && std::mem::take(&mut writes_usage)
                    && faults.answers_to_lose.fetch_update(SeqCst, SeqCst, take_one).is_ok()
                {
                    return server.read(&mut down).await.ok().map(drop);
                }
            }
            count = server.read(&mut down) => {
                client.write_all(&down[..count.ok().filter(is_live)?]).await.ok()?;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn replicas_add_up_exactly_through_an_outage_and_a_lost_answer() {
    let database = Database::postgres().await;
    let faults = Arc::new(Faults::default());
    let url = relay(database.flags()[1], faults.clone()).await;
    let troubled = TestApp::start("llama", &["--database-url", &url]).await;
    let steady = TestApp::start("llama", &database.flags()).await;
    let (troubled, steady) = (troubled.admin(), steady.admin());
    let delay = async || metric(&troubled, "usage_delay_seconds", &[]).await;
    troubled.complete("").await.expect(200);
    steady.complete("").await.expect(200);
    until("both add up", async || {
        used(&steady, None, "requests").await == 2.0
    })
    .await;

    faults.is_down.store(true, SeqCst);
    troubled.complete("").await.expect(200);
    until("a write has failed", async || delay().await > 1.0).await;
    assert_eq!(used(&steady, None, "requests").await, 2.0);
    faults.answers_to_lose.store(1, SeqCst);
    faults.is_down.store(false, SeqCst);
    until("it has caught up", async || delay().await == 0.0).await;

    assert_eq!(faults.answers_to_lose.load(SeqCst), 0);
    assert_eq!(used(&steady, None, "requests").await, 3.0);
    assert_eq!(used(&steady, None, "total_tokens").await, 21.0);
}
