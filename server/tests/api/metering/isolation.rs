//! Each test leaves one tenant with far more work than could end while the test runs, and has
//! another served meanwhile.

use loraloom_engine::diagnostics::RandomAdapters;
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::*;
use crate::support::{ADMIN_KEY, Database, Reply, adapter, eventually, tiny};

/// Sends all of `bodies` at once, and returns when the first has been answered.
async fn flood(client: &Client, route: &str, bodies: Vec<Value>) -> JoinSet<Reply> {
    let mut requests = JoinSet::new();
    for body in bodies {
        requests.spawn(Reply::read(client.request(Method::POST, route).json(&body)));
    }
    requests.join_next().await.unwrap().unwrap().expect(200);
    requests
}

fn unanswered(mut requests: JoinSet<Reply>) -> usize {
    while requests.try_join_next().is_some() {}
    requests.len()
}

#[tokio::test]
async fn a_full_queue_of_long_prompts_lets_another_tenant_through() {
    let flags = ["--max-num-seqs", "4", "--max-queued-requests", "1020"];
    let app = TestApp::start("llama", &flags).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    let body = short(json!({"prompt": vec![5; 500], "max_tokens": 500, "n": 1024}));
    let request = hog.request(Method::POST, COMPLETIONS).json(&body);
    let _flood = JoinSet::from_iter([Reply::read(request)]);
    eventually("the queue fills", || app.engine().stats().requests > 1000).await;
    other.complete("").await.expect(200);
    assert!(app.engine().stats().requests > 900);
}

#[tokio::test]
async fn weights_divide_the_batch() {
    let app = TestApp::start("llama", &["--max-num-seqs", "8"]).await;
    let (light, heavy) = (app.tenant("light").await, app.tenant("heavy").await);
    set_limits(&app, "heavy", json!({"weight": 3})).await;
    let _streams = (
        long_stream(&light, 300).await,
        long_stream(&heavy, 300).await,
    );
    let running =
        async |name| metric(&app.admin(), "tenant_requests_running", &[("tenant", name)]).await;
    let is_divided = async || [running("light").await, running("heavy").await] == [2.0, 6.0];
    until("the batch is divided 1 to 3", is_divided).await;
}

#[tokio::test]
async fn slow_templates_queue_behind_each_other_alone() {
    let app = TestApp::start("llama", &[]).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    let template = "{% if messages[0].content == 'slow' %}{% for a in range(200) %}\
        {% for b in range(200) %}{% endfor %}{% endfor %}{% endif %}{{ messages[0].content }}";
    let deployment = json!({"profile": {"chat_template": template}});
    assert!(hog.put("~/deployments/base", deployment).await.status < 300);
    other.complete("").await.expect(200);

    let body = json!({"messages": [{"role": "user", "content": "slow"}], "max_tokens": 1});
    let requests = flood(&hog, "/v1/chat/completions", vec![body; 200]).await;
    other.complete("").await.expect(200);
    assert!(unanswered(requests) > 100);
}

#[tokio::test]
async fn cold_adapters_queue_behind_each_other_alone() {
    const HOGS: usize = 8;
    let folder = TempDir::new().unwrap();
    let adapters = RandomAdapters::new(&tiny("llama"), 64, &[]).unwrap();
    let app = TestApp::start("llama", &["--adapter-memory", "1500KiB"]).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    // The other tenant's goes first, so that the rest push it out of memory.
    for index in 0..=HOGS {
        adapters.write(folder.path(), index as u64).unwrap();
        let (owner, name) = (if index == 0 { &other } else { &hog }, format!("a{index}"));
        owner.upload(&name, folder.path(), None).await.expect(201);
    }
    let body = |index| short(json!({"model": format!("a{index}"), "max_tokens": 1}));
    let bodies = (1..=HOGS).cycle().take(300).map(body);
    let requests = flood(&hog, COMPLETIONS, bodies.collect()).await;
    other.post(COMPLETIONS, body(0)).await.expect(200);
    assert!(unanswered(requests) > 100);
    let loads = metric(&app.admin(), "adapter_loads_total", &[("tenant", "other")]).await;
    assert_eq!(loads, 1.0);
}

#[tokio::test]
async fn large_merges_queue_behind_each_other_alone() {
    let folder = TempDir::new().unwrap();
    let adapters = RandomAdapters::new(&tiny("llama"), 128, &[]).unwrap();
    adapters.write(folder.path(), 0).unwrap();
    let app = TestApp::start("llama", &[]).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    hog.upload("a", folder.path(), None).await.expect(201);
    other.upload("a", &adapter("qv"), None).await.expect(201);
    let body = |count: usize, weight: f32| {
        let merge = json!({"ids": vec!["a"; count], "weights": vec![weight; count],
                           "merge_strategy": "ties", "density": 0.5});
        short(json!({"merged_adapters": merge}))
    };
    let requests = flood(&hog, COMPLETIONS, vec![body(16, 0.1), body(16, 0.2)]).await;
    other.post(COMPLETIONS, body(2, 0.5)).await.expect(200);
    assert_eq!(unanswered(requests), 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn stuck_queries_of_a_tenant_and_of_unknown_keys_leave_connections_for_others() {
    let database = Database::postgres().await;
    let app = TestApp::start("llama", &database.flags()).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    for client in [&hog, &other] {
        client.get("~/keys").await.expect(200);
    }
    let mut locker = PgConnection::connect(database.flags()[1]).await.unwrap();
    locker.execute("BEGIN; LOCK TABLE api_keys").await.unwrap();
    let unknown_key = app.client(&format!("llk_{:048}", 0));
    let mut flood = JoinSet::new();
    for client in [&hog, &unknown_key].into_iter().cycle().take(40) {
        flood.spawn(Reply::read(client.request(Method::GET, "~/keys")));
    }
    let locker = tokio::sync::Mutex::new(locker);
    let stuck = async || -> i64 {
        let query = sqlx::query_scalar(
            "SELECT COUNT(*) FROM pg_locks WHERE relation = 'api_keys'::regclass AND NOT granted",
        );
        query.fetch_one(&mut *locker.lock().await).await.unwrap()
    };
    until("both are stuck", async || stuck().await >= 6).await;
    other.upload("new", &adapter("qv"), None).await.expect(201);
    other.complete("new").await.expect(200);
    assert_eq!(stuck().await, 6);

    locker.lock().await.execute("COMMIT").await.unwrap();
    for reply in flood.join_all().await {
        assert!(matches!(reply.status, 200 | 401), "{}", reply.text);
    }
}

#[tokio::test]
async fn unfinished_uploads_take_bounded_space() {
    let app = TestApp::start("llama", &[]).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    let start = format!(
        "POST /admin/v1/tenants/hog/adapters/a/versions HTTP/1.1\r\nHost: localhost\r\n\
         Authorization: Bearer {}\r\nContent-Type: multipart/form-data; boundary=b\r\n\
         Content-Length: 9999\r\n\r\n\
         --b\r\nContent-Disposition: form-data; name=file; filename=a.zip\r\n\r\nPK",
        hog.key.as_ref().unwrap()
    );
    let mut sockets = Vec::new();
    for _ in 0..20 {
        let mut socket = TcpStream::connect(&hog.url["http://".len()..])
            .await
            .unwrap();
        socket.write_all(start.as_bytes()).await.unwrap();
        sockets.push(socket);
    }
    let arriving = || {
        let files = app.stored_files().into_iter();
        files
            .filter(|file| file.to_string_lossy().contains("scratch"))
            .count()
    };
    eventually("uploads arrive", || arriving() >= 8).await;
    other.upload("a", &adapter("qv"), None).await.expect(201);
    eventually("only eight hold space", || arriving() == 8).await;
    drop(sockets);
    hog.upload("a", &adapter("qv"), None).await.expect(201);
}

#[tokio::test]
async fn a_reader_that_stalls_holds_no_place_and_no_page() {
    let app = TestApp::start("llama", &["--max-num-seqs", "2"]).await;
    let (hog, other) = (app.tenant("hog").await, app.tenant("other").await);
    // Every chunk repeats the id, and so the socket's buffers fill sooner.
    let fields = json!({"n": 16, "max_tokens": 1000, "logprobs": 20, "stream": true,
                        "request_id": "x".repeat(256)});
    let request = hog.request(Method::POST, COMPLETIONS).json(&short(fields));
    let _unread = request.send().await.unwrap();
    let has_run = std::cell::Cell::new(false);
    eventually("its choices are paused", || {
        let (stats, tenants) = (app.engine().stats(), app.engine().tenant_stats());
        has_run.set(has_run.get() || stats.running > 0);
        has_run.get() && tenants.is_empty() && stats.free_kv_pages == stats.kv_pages
    })
    .await;
    other.complete("").await.expect(200);
    assert!(app.engine().stats().requests > 0);
}

#[tokio::test]
async fn the_fairness_benchmark_checks_its_batch_and_leaves_no_tenant() {
    let app = TestApp::start("llama", &["--max-num-seqs", "4"]).await;
    let admin = app.admin();
    let bench = |flags: &str| {
        tokio::process::Command::new(env!("CARGO_BIN_EXE_loraloom"))
            .args(format!("bench fairness --probes 5 --json {flags}").split(' '))
            .args(["--url", &admin.url, "--key", ADMIN_KEY])
            .output()
    };
    // A tiny model can outrun its clients, so no queue can be counted on here.
    let output = bench("--batch 4 --queued 0").await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["flood"]["running"].as_f64().unwrap() <= 4.0);
    assert!(report["p99_ratio"].as_f64().unwrap() > 0.0);

    let refused = bench("--batch 8 --queued 4").await.unwrap();
    let error = String::from_utf8_lossy(&refused.stderr);
    assert!(error.contains("not 8; pass that as --batch"), "{refused:?}");
    assert_eq!(admin.list("/admin/v1/tenants", "name").await, ["default"]);
}
