//! Memory is freed when the last version that used it leaves service.

use tempfile::TempDir;

use super::{until, upload_all, variant};
use crate::support::{Client, Database, Serve, TestApp, adapter, json};

async fn cached_bytes(admin: &Client) -> u64 {
    let metrics = admin.get("/metrics").await.text;
    let mut lines = metrics.lines();
    let gauge = lines.find_map(|line| line.strip_prefix("loraloom_adapter_memory_bytes "));
    gauge.unwrap().parse().unwrap()
}

async fn until_cached(admin: &Client, bytes: u64) {
    let what = format!("{bytes} bytes of weights are in memory");
    until(&what, async || cached_bytes(admin).await == bytes).await;
}

#[tokio::test]
async fn weights_go_with_a_delete_an_unload_or_a_purge_unless_they_are_shared() {
    let app = TestApp::start("llama", &[]).await;
    let (admin, acme) = (app.admin(), app.tenant("acme").await);
    upload_all(&admin, "kept", &["qv"]).await;
    let kept = cached_bytes(&admin).await;
    for number in 0..10 {
        let name = format!("a{number}");
        (acme.upload(&name, variant(number).path(), None).await).expect(201);
        acme.complete(&name).await.expect(200);
    }
    let each = (cached_bytes(&admin).await - kept) / 10;
    assert!(kept > 0 && each > 0);
    acme.upload("same", &adapter("qv"), None).await.expect(201);
    acme.put("~/adapters/a1/pin", json!({})).await.expect(200);
    let merge = json!({"prompt": [5], "max_tokens": 1,
                       "merged_adapters": {"ids": ["a0", "a9"], "weights": [1, 1]}});
    acme.post("/v1/completions", merge).await.expect(200);

    for path in ["same", "a0", "a2/versions/1"] {
        acme.delete(&format!("~/adapters/{path}")).await.expect(204);
    }
    let unload = acme.post("/v1/unload_lora_adapter", json!({"lora_name": "a1"}));
    assert_eq!(unload.await.status, 200);
    until_cached(&admin, kept + 7 * each).await;

    // Its pin brings it back.
    acme.post("~/adapters/a1/load", json!({})).await.expect(200);
    until_cached(&admin, kept + 8 * each).await;
    assert!(admin.delete("/admin/v1/tenants/acme").await.status < 300);
    until_cached(&admin, kept).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn another_replica_frees_them_too() {
    let database = Database::postgres().await;
    let homes = [(); 3].map(|()| TempDir::new().unwrap());
    let blobs = format!("file://{}", homes[2].path().display());
    let [mut near, mut far] =
        [0, 1].map(|index| Serve::llama(homes[index].path(), &database, &["--blob-url", &blobs]));
    let servers = tokio::join!(near.start(), far.start());
    let (near, far) = (servers.0.admin(), servers.1.admin());
    upload_all(&near, "a", &["qv", "all"]).await;
    far.complete("a/1").await.expect(200);
    let first = cached_bytes(&far).await;
    far.complete("a").await.expect(200);
    assert!(first > 0 && cached_bytes(&far).await > first);
    near.delete("~/adapters/a/versions/2").await.expect(204);
    until_cached(&far, first).await;
    near.post("~/adapters/a/unload", json!({}))
        .await
        .expect(200);
    until_cached(&far, 0).await;
    far.complete("a").await.error(404);
}
