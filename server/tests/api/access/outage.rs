//! Serving while Postgres is down.

use std::time::Duration;

use futures_util::future::join_all;

use super::relay::{Mode, Relay};
use super::{WHOAMI, key_from, now, until_status};
use crate::support::{Database, Serve, TestApp, adapter, eventually, json};

const DOWN: &str = "database cannot be reached";

async fn serves_through(outage: Mode) {
    let database = Database::postgres().await;
    let mut relay = Relay::start(&database).await;
    let app = TestApp::start("llama", &["--database-url", &relay.url]).await;
    let (admin, acme) = (app.admin().acting_on("acme"), app.tenant("acme").await);
    for name in ["support", "doomed"] {
        acme.upload(name, &adapter("qv"), None).await.expect(201);
        acme.complete(name).await.expect(200);
    }
    let expected = acme.complete("support").await.logprobs();
    let models = acme.get("/v1/models").await.expect(200);
    let (revoked, path) = key_from(&acme, json!({"role": "infer"})).await;
    revoked.complete("support").await.expect(200);
    let (brief, _) = key_from(&acme, json!({"role": "infer", "expires_at": now() + 5})).await;
    brief.get(WHOAMI).await.expect(200);
    // Fills the pool with connections for the outage to ruin.
    join_all((0..30).map(|_| admin.get("~/keys"))).await;

    // The last changes before the outage: each must hold, and must spoil nothing else.
    let unseen = admin.new_key("infer").await;
    admin.delete(&path).await.expect(204);
    admin.delete("~/adapters/doomed").await.expect(204);
    admin
        .put("~/deployments/other", json!({}))
        .await
        .expect(201);
    admin
        .patch("~", json!({"limits": {"weight": 4}}))
        .await
        .expect(200);
    relay.set(outage).await;

    // These begin before the server can know of the outage.
    let writes = (0..12).map(|_| acme.post("~/keys", json!({"role": "infer"})));
    let (served, writes) = tokio::join!(acme.complete("support"), join_all(writes));
    assert_eq!(served.logprobs(), expected);
    for write in writes {
        write.refused(503, DOWN);
    }
    assert_eq!(acme.complete("support").await.logprobs(), expected);
    assert_eq!(acme.get(WHOAMI).await.expect(200)["limits"]["weight"], 4);
    assert_eq!(acme.get("/v1/models").await.expect(200), models);
    app.anonymous().get("/health").await.expect(200);
    app.anonymous().get("/ready").await.expect(200);
    acme.upload("new", &adapter("qv"), None)
        .await
        .refused(503, DOWN);
    acme.complete("doomed").await.refused(503, DOWN);
    for stranger in [&revoked, &unseen] {
        stranger.complete("support").await.refused(503, DOWN);
    }
    let refusal = until_status(401, async || brief.get(WHOAMI).await).await;
    refusal.refused(401, "expired");

    relay.set(Mode::Pass).await;
    until_status(200, async || unseen.complete("support").await).await;
    acme.upload("new", &adapter("qv"), None).await.expect(201);
    revoked.complete("support").await.error(401);
    acme.complete("doomed").await.error(404);
    assert_eq!(acme.list("~/keys", "id").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn known_keys_and_adapters_serve_while_connections_are_refused() {
    serves_through(Mode::Refuse).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn known_keys_and_adapters_serve_while_the_database_hangs() {
    serves_through(Mode::Hang).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_replica_that_is_cut_off_stops_after_its_grace_and_then_catches_up() {
    let database = Database::postgres().await;
    let mut relay = Relay::start(&database).await;
    let flags = ["--database-url", &relay.url, "--outage-grace", "1"];
    let cut_off = TestApp::start("llama", &flags).await;
    let other = TestApp::start("llama", &database.flags()).await;
    let kept = cut_off.admin().new_key("infer").await;
    let (revoked, path) = key_from(&cut_off.admin(), json!({"role": "infer"})).await;
    for client in [&kept, &revoked] {
        client.complete("").await.expect(200);
    }

    relay.set(Mode::Refuse).await;
    other.admin().delete(&path).await.expect(204);
    let refusal = until_status(503, async || kept.complete("").await).await;
    refusal.refused(503, "more than 1 seconds");
    cut_off.admin().complete("").await.error(503);
    cut_off.admin().get(WHOAMI).await.expect(200);

    relay.set(Mode::Pass).await;
    until_status(200, async || kept.complete("").await).await;
    revoked.complete("").await.error(401);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_replica_that_is_cut_off_hears_of_revocations_through_the_blob_store() {
    let database = Database::postgres().await;
    let (mut relay, blobs) = (Relay::start(&database).await, tempfile::tempdir().unwrap());
    let blobs = format!("file://{}", blobs.path().display());
    let flags = |url| ["--database-url", url, "--blob-url", &blobs];
    let cut_off = TestApp::start("llama", &flags(&relay.url)).await;
    let other = TestApp::start("llama", &flags(database.flags()[1])).await;
    let kept = cut_off.admin().new_key("infer").await;
    let (revoked, path) = key_from(&cut_off.admin(), json!({"role": "infer"})).await;
    let (suspended, purged) = (cut_off.tenant("one").await, cut_off.tenant("two").await);
    for client in [&kept, &revoked, &suspended, &purged] {
        client.complete("").await.expect(200);
    }

    relay.set(Mode::Refuse).await;
    let (admin, one) = (other.admin(), other.admin().acting_on("one"));
    admin.delete(&path).await.expect(204);
    admin.acting_on("two").delete("~").await.expect(204);
    one.patch("~", json!({"suspended": true})).await.expect(200);
    until_status(403, async || suspended.complete("").await).await;
    for (client, status) in [(&kept, 200), (&revoked, 401), (&purged, 401)] {
        client.complete("").await.expect(status);
    }
    one.patch("~", json!({"suspended": false}))
        .await
        .expect(200);
    until_status(200, async || suspended.complete("").await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn usage_outlasts_a_kill_in_an_outage_and_is_counted_once() {
    let database = Database::postgres().await;
    let (mut relay, home) = (Relay::start(&database).await, tempfile::tempdir().unwrap());
    let serve = Serve::llama(home.path(), &Database::Sqlite, &[]);
    let mut serve = serve.env("LORALOOM_DATABASE_URL", &relay.url);
    let server = serve.start().await;
    server.admin().complete("").await.expect(200);
    server.admin().get("~/usage").await.expect(200);
    let journal = || {
        let mut files = crate::support::files_under(home.path()).into_iter();
        let file = files.find(|file| file.extension().is_some_and(|it| it == "json"))?;
        std::fs::read_to_string(&file).ok().zip(Some(file))
    };
    eventually("nothing waits", || journal().is_none()).await;

    relay.set(Mode::Refuse).await;
    for _ in 0..3 {
        server.admin().complete("").await.expect(200);
    }
    let waiting_tokens = || {
        let batches: Vec<serde_json::Value> = serde_json::from_str(&journal()?.0).unwrap();
        let rows = batches.iter().flat_map(|it| it["rows"].as_array().unwrap());
        rows.map(|row| row[1]["completion_tokens"].as_i64())
            .sum::<Option<i64>>()
    };
    eventually("all of it waits", || waiting_tokens() == Some(12)).await;
    server.kill().await;
    relay.set(Mode::Pass).await;

    // The second round is a kill between the database's commit and the file's removal.
    let (text, file) = journal().unwrap();
    for _ in 0..2 {
        std::fs::write(&file, &text).unwrap();
        let server = serve.start().await;
        let usage = server.admin().get("~/usage").await.expect(200);
        let rows = usage["data"].as_array().unwrap().iter();
        let tokens: Option<i64> = rows.map(|row| row["completion_tokens"].as_i64()).sum();
        assert_eq!(tokens, Some(16));
        eventually("nothing waits", || journal().is_none()).await;
        server.kill().await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_loaded_adapter_serves_under_names_that_no_request_has_used() {
    let database = Database::postgres().await;
    let mut relay = Relay::start(&database).await;
    let blobs = tempfile::tempdir().unwrap();
    let blobs = format!("file://{}", blobs.path().display());
    let flags = |url| ["--database-url", url, "--blob-url", &blobs];
    let app = TestApp::start("llama", &flags(&relay.url)).await;
    let other = TestApp::start("llama", &flags(database.flags()[1])).await;
    let (here, there) = (app.admin(), other.admin());
    here.upload("own", &adapter("qv"), None).await.expect(201);
    for name in ["pinned", "swapped"] {
        there.upload(name, &adapter("qv"), None).await.expect(201);
    }
    there
        .put("~/adapters/pinned/pin", json!({}))
        .await
        .expect(200);
    let alias = there.put("~/adapters/pinned/aliases/prod", json!({"version": 1}));
    alias.await.expect(200);
    let deployment = there.put("~/deployments/web", json!({"adapter": "swapped"}));
    deployment.await.expect(201);
    let web = "/default/deployments/v2/llms/web";
    assert_eq!(here.complete_at(web, "").await.adapter(), Some("swapped/1"));
    let stop = json!({"stop": ["END"]});
    there.patch("~/adapters/swapped", stop).await.expect(200);

    let calls = [
        ("", "own", "own/1"),
        ("", "own/1", "own/1"),
        ("", "pinned@prod", "pinned/1"),
        ("", "swapped", "swapped/2"),
        (web, "", "swapped/2"),
    ];
    // Nothing shows when the replica has read ahead, and a call made in an outage teaches it nothing.
    for _ in 0..30 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        relay.set(Mode::Refuse).await;
        until_status(503, async || here.get("~/keys").await).await;
        let mut all_serve = here.complete("base").await.status == 200;
        for (prefix, model, version) in calls {
            let reply = here.complete_at(prefix, model).await;
            all_serve &= reply.status == 200 && reply.adapter() == Some(version);
        }
        if all_serve {
            return;
        }
        relay.set(Mode::Pass).await;
        until_status(200, async || here.get("~/keys").await).await;
    }
    panic!("some of {calls:?} never served during an outage");
}
