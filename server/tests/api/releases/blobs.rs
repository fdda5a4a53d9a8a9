//! The blob store: its checks, its limit, and replicas that share it.

use std::fs;

use futures_util::future::join_all;
use tempfile::TempDir;

use super::bucket::Bucket;
use super::{alter, upload_all, variant};
use crate::support::{
    Database, Serve, TestApp, adapter, eventually, files_under, json, read_files, tiny,
};

on_both_databases!(a_tenant_stays_within_its_storage_limit);

const ON_S3: [&str; 2] = ["--blob-url", "s3://store/blobs"];

async fn a_tenant_stays_within_its_storage_limit(database: Database) {
    let app = TestApp::start_on(database, "llama", &[]).await;
    let (admin, acme) = (app.admin(), app.tenant("acme").await);
    let files = read_files(&adapter("all"));
    let size = |name: &str| files.iter().find(|file| file.0 == name).unwrap().1.len();
    let for_two = size("adapter_config.json") + 2 * size("adapter_model.safetensors");
    let limit = async |bytes: usize| {
        let limits = json!({"limits": {"storage_bytes": bytes}});
        admin
            .patch("/admin/v1/tenants/acme", limits)
            .await
            .expect(200);
    };
    limit(for_two).await;
    let (names, folders) = (["a", "b", "c", "d"], [1, 2, 3, 4].map(variant));
    let upload = |index: usize| acme.upload(names[index], folders[index].path(), None);
    let replies = join_all((0..4).map(upload)).await;
    let (kept, refused): (Vec<_>, Vec<_>) = (0..4).partition(|&index| replies[index].status == 201);
    assert_eq!((kept.len(), app.stored_files().len()), (2, 3));
    replies[refused[0]].refused(429, "`storage_bytes`");

    // What adds no byte passes even over the limit, and a delete makes room.
    limit(1).await;
    upload(kept[0]).await.expect(201);
    let path = format!("~/adapters/{}", names[kept[0]]);
    acme.patch(&path, json!({"stop": ["END"]}))
        .await
        .expect(200);
    limit(for_two).await;
    acme.delete(&path).await.expect(204);
    upload(refused[0]).await.expect(201);

    // A purge takes the tenant's blobs, but for those that another tenant uses too.
    admin
        .upload("same", folders[kept[1]].path(), None)
        .await
        .expect(201);
    let path = format!("~/adapters/{}", names[kept[1]]);
    acme.put(&format!("{path}/aliases/prod"), json!({"version": 1}))
        .await
        .expect(200);
    acme.put(&format!("{path}/pin"), json!({}))
        .await
        .expect(200);
    admin.delete("/admin/v1/tenants/acme").await.expect(204);
    eventually("two blobs are left", || app.stored_files().len() == 2).await;
}

#[tokio::test]
async fn a_damaged_blob_is_never_served_and_an_upload_repairs_it() {
    let home = TempDir::new().unwrap();
    let store = home.path().join("the store");
    let url = reqwest::Url::from_file_path(&store).unwrap();
    let mut serve = Serve::llama(
        home.path(),
        &Database::Sqlite,
        &["--blob-url", url.as_str()],
    );
    let server = serve.start().await;
    upload_all(&server.admin(), "a", &["all"]).await;
    let expected = server.admin().complete("a").await.logprobs();
    server.kill().await;

    let blobs = files_under(&store);
    let weights = blobs
        .iter()
        .max_by_key(|blob| blob.metadata().unwrap().len());
    alter(weights.unwrap(), 1);
    fs::write(format!("{}#1", blobs[0].display()), "left by a crash").unwrap();
    let server = serve.start().await;
    assert_eq!(files_under(&store), blobs);
    let (admin, cause) = (server.admin(), "adapter_model.safetensors is damaged");
    admin.complete("a").await.refused(500, cause);
    admin
        .put("~/adapters/a/aliases/prod", json!({"version": 1}))
        .await
        .refused(500, cause);
    // The reader fails on this too, but the fault is not the tenant's.
    fs::write(weights.unwrap(), "no header").unwrap();
    admin.complete("a").await.refused(500, cause);
    upload_all(&admin, "b", &["all"]).await;
    server.kill().await;
    let server = serve.start().await;
    assert_eq!(server.admin().complete("a").await.logprobs(), expected);
    server.kill().await;

    fs::remove_file(weights.unwrap()).unwrap();
    let server = serve.start().await;
    let lost = server.admin().complete("a").await;
    lost.refused(500, "adapter_model.safetensors is missing");
    assert!(server.log().contains("is missing from the blob store"));
}

#[tokio::test]
async fn a_failing_bucket_gives_503_and_loses_nothing() {
    let (home, bucket) = (TempDir::new().unwrap(), Bucket::start().await);
    let serve = |flags| bucket.serve(Serve::llama(home.path(), &Database::Sqlite, flags), "key");
    serve(&["--blob-url", "s3://misspelt"])
        .refused("cannot use --blob-url")
        .await;
    let server = serve(&ON_S3).start().await;
    upload_all(&server.admin(), "a", &["qv"]).await;
    upload_all(&server.admin(), "gone", &["wide"]).await;
    server.kill().await;

    let server = serve(&ON_S3).start().await;
    let admin = server.admin();
    bucket.with(|contents| contents.is_broken = true);
    admin.complete("a").await.error(503);
    admin.upload("a", &adapter("all"), None).await.error(503);
    admin.delete("~/adapters/gone").await.expect(204);
    bucket.with(|contents| contents.is_broken = false);
    assert_eq!(
        (admin.complete("a").await.adapter(), bucket.count()),
        (Some("a/1"), 4)
    );
    admin.delete("~/adapters/a").await.expect(204);
    assert_eq!(bucket.count(), 0);
}

#[tokio::test]
async fn a_delete_that_arrives_late_spares_a_new_upload_of_the_same_file() {
    let (home, bucket) = (TempDir::new().unwrap(), Bucket::start().await);
    let mut serve = bucket.serve(Serve::llama(home.path(), &Database::Sqlite, &ON_S3), "key");
    let server = serve.start().await;
    upload_all(&server.admin(), "a", &["qv"]).await;
    bucket.with(|contents| contents.late_deletes = Some(Vec::new()));
    server.admin().delete("~/adapters/a").await.expect(204);
    upload_all(&server.admin(), "b", &["qv"]).await;
    let late = bucket.with(|contents| contents.late_deletes.take().unwrap());
    assert_eq!(late.len(), 2);
    bucket.with(|contents| contents.objects.retain(|key, _| !late.contains(key)));
    server.kill().await;

    let server = serve.start().await;
    server.admin().complete("b").await.expect(200);
    server.admin().delete("~/adapters/b").await.expect(204);
    assert_eq!(bucket.count(), 0);
}

#[tokio::test]
async fn a_revocation_is_in_force_while_the_bucket_fails_and_reaches_it_later() {
    let (home, bucket) = (TempDir::new().unwrap(), Bucket::start().await);
    let mut serve = bucket.serve(Serve::llama(home.path(), &Database::Sqlite, &ON_S3), "key");
    let server = serve.start().await;
    let (admin, key) = (server.admin(), server.admin().new_key("infer").await);
    let id = admin.list("~/keys", "id").await.remove(0);
    bucket.with(|contents| contents.is_broken = true);
    let path = format!("~/keys/{}", id.as_str().unwrap());
    admin.delete(&path).await.expect(204);
    key.get("/v1/models").await.error(401);
    server.kill().await;
    bucket.with(|contents| contents.is_broken = false);
    let _server = serve.start().await;
    eventually("the bucket has it", || bucket.count() == 1).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn no_replica_collects_what_another_is_uploading() {
    let database = Database::postgres().await;
    let (homes, bucket) = (
        [(); 2].map(|()| TempDir::new().unwrap()),
        Bucket::start().await,
    );
    let serve =
        |home: usize, key| bucket.serve(Serve::llama(homes[home].path(), &database, &ON_S3), key);
    let slow = serve(0, "slow").start().await;
    bucket.with(|contents| contents.stalled_key = Some("slow"));
    let meanwhile = async {
        eventually("a blob is written", || bucket.count() == 1).await;
        let other = serve(1, "other").start().await;
        assert_eq!(bucket.count(), 1);
        upload_all(&other.admin(), "same", &["qv"]).await;
        other.admin().delete("~/adapters/same").await.expect(204);
        assert_eq!(bucket.count(), 2);
        other.kill().await;
        bucket.with(|contents| contents.stalled_key = None);
    };
    let admin = slow.admin();
    tokio::join!(upload_all(&admin, "a", &["qv"]), meanwhile);
    let other = serve(1, "other").start().await;
    assert_eq!(
        other.admin().complete("a").await.logprobs(),
        admin.complete("a").await.logprobs()
    );
    other.admin().delete("~/adapters/a").await.expect(204);
    assert_eq!(bucket.count(), 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn replicas_that_start_together_import_each_folder_once() {
    let database = Database::postgres().await;
    let (homes, bucket) = (
        [(); 3].map(|()| TempDir::new().unwrap()),
        Bucket::start().await,
    );
    let folders = tiny("llama/adapters");
    let flags = [ON_S3, ["--adapters", folders.to_str().unwrap()]].concat();
    let start = async |home: &TempDir| {
        bucket
            .serve(Serve::llama(home.path(), &database, &flags), "key")
            .start()
            .await
    };
    for server in join_all(homes.iter().map(start)).await {
        let versions = server.admin().list("~/adapters", "version").await;
        assert!(
            versions.len() >= 3 && versions.iter().all(|one| one == 1),
            "{versions:?}"
        );
        assert_eq!(
            server.admin().complete("wide").await.adapter(),
            Some("wide/1")
        );
    }
}
