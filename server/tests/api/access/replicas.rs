//! Several servers on one Postgres database.

use futures_util::future::join_all;
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;

use super::{WHOAMI, key_from, until, until_status};
use crate::support::{Client, Database, Serve, TestApp, adapter, json, tiny};

async fn run_sql(database: &Database, sql: &'static str) {
    let mut connection = PgConnection::connect(database.flags()[1]).await.unwrap();
    connection.execute(sql).await.unwrap();
}

fn through(app: &TestApp, client: &Client) -> Client {
    let mut moved = client.clone();
    moved.url = app.admin().url;
    moved
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn what_one_replica_creates_works_on_another_at_once_and_changes_follow() {
    let database = Database::postgres().await;
    let blobs = TempDir::new().unwrap();
    let blob_url = format!("file://{}", blobs.path().display());
    let flags = [&database.flags()[..], &["--blob-url", &blob_url]].concat();
    let (one, two) = tokio::join!(
        TestApp::start("llama", &flags),
        TestApp::start("llama", &flags)
    );
    let (admin, acme) = (one.admin().acting_on("acme"), one.tenant("acme").await);
    let (key, path) = key_from(&acme, json!({"role": "infer"})).await;
    let (far, far_key) = (through(&two, &acme), through(&two, &key));
    let prod = "/acme/deployments/v2/llms/prod";

    far_key.complete("support").await.error(404);
    acme.upload("support", &adapter("qv"), None)
        .await
        .expect(201);
    assert_eq!(
        far_key.complete("support").await.adapter(),
        Some("support/1")
    );
    assert!(far.get("/v1/models").await.text.contains("support"));
    far.complete_at(prod, "").await.error(404);
    acme.put("~/deployments/prod", json!({"adapter": "support"}))
        .await
        .expect(201);
    assert_eq!(far.complete_at(prod, "").await.adapter(), Some("support/1"));

    acme.upload("support", &adapter("all"), None)
        .await
        .expect(201);
    assert_eq!(far.complete("support/2").await.adapter(), Some("support/2"));
    for (prefix, model) in [("", "support"), (prod, "")] {
        let call = async || far.complete_at(prefix, model).await;
        until(call, |reply| reply.adapter() == Some("support/2")).await;
    }
    let alias = "~/adapters/support/aliases/live";
    acme.put(alias, json!({"version": 1})).await.expect(200);
    let live = async || far.complete("support@live").await;
    assert_eq!(live().await.adapter(), Some("support/1"));
    acme.put(alias, json!({"version": 2})).await.expect(200);
    until(&live, |reply| reply.adapter() == Some("support/2")).await;
    acme.delete(alias).await.expect(204);
    until_status(404, &live).await;
    acme.put("~/deployments/prod", json!({})).await.expect(200);
    until(
        async || far.complete_at(prod, "").await,
        |reply| reply.adapter().is_none(),
    )
    .await;
    acme.delete("~/adapters/support").await.expect(204);
    until_status(404, async || far.complete("support/2").await).await;
    acme.delete(&path).await.expect(204);
    until_status(401, async || far_key.get(WHOAMI).await).await;

    let whoami = async || far.get(WHOAMI).await;
    admin
        .patch("~", json!({"limits": {"weight": 9}}))
        .await
        .expect(200);
    until(&whoami, |reply| reply.expect(200)["limits"]["weight"] == 9).await;
    admin
        .patch("~", json!({"suspended": true}))
        .await
        .expect(200);
    until_status(403, &whoami).await;
    admin.delete("~").await.expect(204);
    until_status(401, &whoami).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn replicas_that_start_together_agree_on_one_admin_key() {
    let database = Database::postgres().await;
    let (homes, model) = ([(); 3].map(|()| TempDir::new().unwrap()), tiny("llama"));
    let flags = [&["--model", model.to_str().unwrap()], &database.flags()[..]].concat();
    let start = async |home: &TempDir| Serve::bare(home.path(), &flags).start().await;
    let servers = join_all(homes.iter().map(start)).await;
    let keys: Vec<_> = servers
        .iter()
        .filter_map(|it| it.saved_admin_key())
        .collect();
    assert_eq!(keys.len(), 1);

    let admins = |key: &str| [0, 1, 2].map(|index| Client::new(&servers[index].url, Some(key)));
    let old = admins(&keys[0]);
    for admin in &old {
        assert_eq!(admin.list("/admin/v1/tenants", "name").await, ["default"]);
    }
    let rotated = old[0]
        .post("/admin/v1/admin-key/rotate", json!({}))
        .await
        .expect(200);
    for admin in admins(rotated["key"].as_str().unwrap()) {
        admin.get("/admin/v1/tenants").await.expect(200);
    }
    for admin in &old {
        until_status(401, async || admin.get(WHOAMI).await).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_older_build_serves_and_restarts_after_a_newer_ones_migration() {
    let database = Database::postgres().await;
    let home = TempDir::new().unwrap();
    let mut serve = Serve::llama(home.path(), &database, &[]);
    let exercise = async |admin: Client| {
        let key = admin.new_key("manage").await;
        key.upload("support", &adapter("qv"), None)
            .await
            .expect(201);
        key.complete("support").await.expect(200);
        admin
            .patch("~", json!({"limits": {"weight": 2}}))
            .await
            .expect(200);
        for path in [
            "~/audit",
            "~/usage",
            "~/keys",
            "~/adapters",
            "~/deployments",
            "/v1/models",
        ] {
            key.get(path).await.expect(200);
        }
    };
    let server = serve.start().await;
    exercise(server.admin()).await;
    let migration = "DO $$ DECLARE name TEXT; BEGIN
            FOR name IN SELECT tablename FROM pg_tables
                WHERE schemaname = current_schema() AND tablename <> '_sqlx_migrations'
            LOOP EXECUTE format('ALTER TABLE %I ADD COLUMN novelty TEXT', name); COMMIT; END LOOP;
        END $$";
    run_sql(&database, migration).await;
    let record =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                  VALUES (9999, 'novelty', true, '', 0)";
    run_sql(&database, record).await;
    exercise(server.admin()).await;
    server.kill().await;
    let server = serve.start().await;
    exercise(server.admin()).await;
    server.kill().await;

    run_sql(
        &database,
        "INSERT INTO settings VALUES ('required_migration', '9999')",
    )
    .await;
    serve.refused("a newer version").await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_replica_notices_that_the_database_has_been_restored() {
    let database = Database::postgres().await;
    let app = TestApp::start("llama", &database.flags()).await;
    let other = TestApp::start("llama", &database.flags()).await;
    let key = app.admin().new_key("infer").await;
    key.get(WHOAMI).await.expect(200);
    // Shows that the first replica has read the log past the key's entry.
    other
        .admin()
        .patch("~", json!({"limits": {"weight": 2}}))
        .await
        .expect(200);
    let whoami = async || key.get(WHOAMI).await;
    until(&whoami, |reply| reply.expect(200)["limits"]["weight"] == 2).await;

    let restore = "DELETE FROM api_keys; DELETE FROM audit_log WHERE id > 1;
                   UPDATE audit_clock SET last_id = 1";
    run_sql(&database, restore).await;
    until_status(401, &whoami).await;
}
