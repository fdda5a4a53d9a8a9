//! Pins and preloads. With its blobs hidden, only an adapter that is in memory can be served.

use loraloom_engine::Engine;
use tempfile::TempDir;

use super::bucket::Bucket;
use super::{until, upload_all, variant};
use crate::support::{Database, Serve, TestApp, adapter, eventually, json};

on_both_databases!(a_pinned_adapter_outlasts_others_and_a_restart);

const PIN: &str = "~/adapters/a/pin";

fn room_for(engine: &Engine, adapters: usize) -> String {
    let bytes = engine.load_adapter(&adapter("all")).unwrap().bytes();
    (bytes.next_multiple_of(1024) * adapters).to_string()
}

async fn a_pinned_adapter_outlasts_others_and_a_restart(database: Database) {
    let (home, bucket) = (TempDir::new().unwrap(), Bucket::start().await);
    let memory = room_for(TestApp::start("llama", &[]).await.engine(), 4);
    let flags = ["--blob-url", "s3://store", "--adapter-memory", &memory];
    let mut serve = bucket.serve(Serve::llama(home.path(), &database, &flags), "key");
    let server = serve.start().await;
    let admin = server.admin();
    let others = ["b", "c", "d", "e"];
    for (number, name) in (0..).zip([&["a"; 3][..], &others].concat()) {
        admin
            .upload(name, variant(number).path(), None)
            .await
            .expect(201);
    }
    admin.get(PIN).await.refused(404, "not pinned");
    admin.put("~/adapters/none/pin", json!({})).await.error(404);
    admin.put(PIN, json!({})).await.expect(200);
    admin
        .put("~/adapters/a/aliases/prod", json!({"version": 1}))
        .await
        .expect(200);
    assert_eq!(admin.get(PIN).await.expect(200)["in_memory"], json!([1, 3]));
    admin
        .put("~/adapters/b/pin", json!({}))
        .await
        .refused(409, "--adapter-memory");
    server.kill().await;

    let server = serve.start().await;
    let admin = server.admin();
    assert_eq!(admin.get(PIN).await.expect(200)["in_memory"], json!([1, 3]));
    for name in others {
        admin.complete(name).await.expect(200);
    }
    let metrics = admin.get("/metrics").await.text;
    assert!(
        metrics.contains(&format!("_adapter_memory_bytes {memory}\n")),
        "{metrics}"
    );
    bucket.with(|contents| contents.is_broken = true);
    // The pins count towards the memory, so only two of the others are left.
    for (model, status) in [
        ("a", 200),
        ("a@prod", 200),
        ("c", 503),
        ("d", 200),
        ("e", 200),
    ] {
        assert_eq!(admin.complete(model).await.status, status, "{model}");
    }
    bucket.with(|contents| contents.is_broken = false);
    admin.delete(PIN).await.expect(204);
    admin.put("~/adapters/b/pin", json!({})).await.expect(200);
    admin.delete("~/adapters/b").await.expect(204);
    upload_all(&admin, "b", &["qv"]).await;
    admin.get("~/adapters/b/pin").await.error(404);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn every_replica_follows_a_pin_and_a_preload() {
    let database = Database::postgres().await;
    let (homes, bucket) = (
        [(); 2].map(|()| TempDir::new().unwrap()),
        Bucket::start().await,
    );
    let start = async |home: &TempDir| {
        let serve = Serve::llama(home.path(), &database, &["--blob-url", "s3://store"]);
        bucket.serve(serve, "key").start().await
    };
    let servers = tokio::join!(start(&homes[0]), start(&homes[1]));
    let (first, second) = (servers.0.admin(), servers.1.admin());
    upload_all(&first, "a", &["qv", "all", "wide"]).await;
    // The first replica has them all in memory, so every read is the second's, of two files each.
    let has_read = |files| bucket.with(|contents| contents.reads.len()) == files;
    first.put(PIN, json!({})).await.expect(200);
    eventually("the pinned version is read", || has_read(2)).await;
    first
        .post("~/adapters/a/versions/2/preload", json!({}))
        .await
        .expect(204);
    eventually("the preloaded version is read", || has_read(4)).await;
    first
        .put("~/adapters/a/aliases/prod", json!({"version": 2}))
        .await
        .expect(200);
    assert_eq!(second.complete("a@prod").await.adapter(), Some("a/2"));
    assert_eq!(second.complete("a").await.adapter(), Some("a/3"));
    assert!(has_read(4));

    first
        .put("~/adapters/a/aliases/prod", json!({"version": 3}))
        .await
        .expect(200);
    let has_moved = async || second.complete("a@prod").await.adapter() == Some("a/3");
    until("the move reaches the other replica", has_moved).await;
}
