//! What was revoked stays so when an earlier backup is restored.

use super::{Site, at, new_tenant};
use crate::support::{Client, Database, Serve, adapter, json, tiny};

const WHOAMI: &str = "/admin/v1/whoami";

async fn revoke(admin: &Client, holder: &Client) {
    let id = holder.get(WHOAMI).await.expect(200)["id"].take();
    let path = format!("~/keys/{}", id.as_str().unwrap());
    admin.delete(&path).await.expect(204);
}

async fn suspend(admin: &Client, tenant: &str, suspended: bool) {
    let (admin, body) = (admin.acting_on(tenant), json!({"suspended": suspended}));
    admin.patch("~", body).await.expect(200);
}

#[tokio::test]
async fn keys_suspensions_and_purges_outlast_a_restore() {
    let site = Site::new();
    let server = site.serve("original").start().await;
    let admin = server.admin();
    let (kept, revoked) = (admin.new_key("infer").await, admin.new_key("infer").await);
    let suspended = new_tenant(&admin, "suspended").await;
    let forgiven = new_tenant(&admin, "forgiven").await;
    let purged = new_tenant(&admin, "purged.inc").await;
    site.copy("original", "restored").await;
    site.copy("original", "restored again").await;
    revoke(&admin, &revoked).await;
    suspend(&admin, "suspended", true).await;
    suspend(&admin, "forgiven", true).await;
    suspend(&admin, "forgiven", false).await;
    admin.acting_on("purged.inc").delete("~").await.expect(204);
    new_tenant(&admin, "brief").await;
    admin.acting_on("brief").delete("~").await.expect(204);
    server.kill().await;

    let server = site.serve("restored").start().await;
    let holders = [&kept, &revoked, &suspended, &forgiven, &purged];
    for (holder, status) in holders.into_iter().zip([200, 401, 403, 200, 401]) {
        at(&server, holder).get(WHOAMI).await.expect(status);
    }
    let admin = server.admin();
    assert_eq!(admin.list("~/keys", "id").await.len(), 1);
    let tenant = admin.acting_on("purged.inc").get("~").await.expect(200);
    assert_eq!(tenant["suspended"], true);
    let successor = admin.post("/admin/v1/tenants", json!({"name": "brief"}));
    assert_eq!(successor.await.expect(201)["trust_name"], false);

    // The operator has the last word.
    suspend(&admin, "suspended", false).await;
    revoke(&admin, &at(&server, &kept)).await;
    server.kill().await;
    let server = site.serve("restored").start().await;
    at(&server, &suspended).get(WHOAMI).await.expect(200);
    server.kill().await;

    // What was revoked after the first restore holds after a second.
    let server = site.serve("restored again").start().await;
    for holder in [&kept, &revoked] {
        at(&server, holder).get(WHOAMI).await.expect(401);
    }
}

#[tokio::test]
async fn what_a_copy_revokes_stays_good_in_the_original() {
    let site = Site::new();
    let original = site.serve("original").start().await;
    let acme = new_tenant(&original.admin(), "acme").await;
    acme.upload("a", &adapter("qv"), None).await.expect(201);
    site.copy("original", "staging").await;
    let staging = site.serve("staging").start().await;
    let admin = staging.admin().acting_on("acme");
    revoke(&admin, &at(&staging, &acme)).await;
    admin.delete("~").await.expect(204);

    original.kill().await;
    let original = site.serve("original").start().await;
    at(&original, &acme).complete("a").await.expect(200);
}

#[tokio::test]
async fn a_replaced_admin_key_stays_dead_after_a_restore() {
    let (site, model) = (Site::new(), tiny("llama"));
    let start = async |name: &str| {
        let flags = [
            "--model",
            model.to_str().unwrap(),
            "--blob-url",
            &site.blob_url(),
        ];
        let serve = Serve::bare(&site.home(name), &flags);
        let mut serve = serve.env("LORALOOM_DATA_DIR", site.home(name).join("data"));
        let server = serve.start().await;
        let admin = Client::new(&server.url, Some(&server.saved_admin_key().unwrap()));
        (server, admin)
    };
    let (server, old) = start("original").await;
    site.copy("original", "restored").await;
    let rotating = old.post("/admin/v1/admin-key/rotate", json!({}));
    rotating.await.expect(200);
    server.kill().await;

    let (server, new) = start("restored").await;
    at(&server, &old).get(WHOAMI).await.expect(401);
    new.get("/admin/v1/tenants").await.expect(200);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_revocation_outlasts_a_restore_under_a_running_server() {
    let database = Database::postgres().await;
    let site = Site::new();
    let server = Serve::llama(&site.home("a"), &database, &[]).start().await;
    let (admin, key) = (server.admin(), server.admin().new_key("infer").await);
    let mut registry = super::registry_of(&site.home("a"), &database).await;
    let backup = sqlx::raw_sql("CREATE TEMP TABLE backup AS SELECT * FROM api_keys");
    backup.execute(&mut registry).await.unwrap();
    revoke(&admin, &key).await;
    let restore = sqlx::raw_sql(
        "INSERT INTO api_keys SELECT * FROM backup; DELETE FROM revocations;
         DELETE FROM audit_log WHERE id > 1; UPDATE audit_clock SET last_id = 1",
    );
    restore.execute(&mut registry).await.unwrap();
    let is_gone = async || admin.list("~/keys", "id").await.is_empty();
    crate::releases::until("the key is deleted again", is_gone).await;
    key.get(WHOAMI).await.expect(401);
}
