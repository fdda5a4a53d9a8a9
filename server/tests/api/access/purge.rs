//! What is left of a purged tenant.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::until;
use crate::support::{Database, TestApp, adapter, json};

/// Every table is searched, so that one which is added later cannot be forgotten.
async fn tables_holding(connection: &mut PgConnection, text: &str) -> Vec<String> {
    let query =
        "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1";
    let tables: Vec<String> = sqlx::query_scalar(query)
        .fetch_all(&mut *connection)
        .await
        .unwrap();
    let mut holding = Vec::new();
    for table in tables {
        let query = format!("SELECT EXISTS (SELECT FROM {table} r WHERE strpos(r::text, $1) > 0)");
        let query = sqlx::query_scalar(AssertSqlSafe(query)).bind(text);
        if query.fetch_one(&mut *connection).await.unwrap() {
            holding.push(table);
        }
    }
    holding
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_its_name_and_its_audit_entries_outlive_a_purged_tenant() {
    let database = Database::postgres().await;
    let app = TestApp::start("llama", &database.flags()).await;
    let acme = app.tenant("acme").await;
    let profile = json!({"stop": ["CONFIDENTIAL"]});
    acme.upload("support", &adapter("qv"), Some(profile))
        .await
        .expect(201);
    acme.put("~/adapters/support/aliases/prod", json!({"version": 1}))
        .await
        .expect(200);
    acme.put("~/deployments/prod", json!({"adapter": "support@prod"}))
        .await
        .expect(201);
    acme.complete("support").await.expect(200);
    until(
        async || acme.get("~/usage").await,
        |usage| usage.text.contains("support"),
    )
    .await;
    let mut connection = PgConnection::connect(database.flags()[1]).await.unwrap();
    let id = sqlx::query_scalar("SELECT id FROM tenants WHERE name = 'acme'");
    let id: String = id.fetch_one(&mut connection).await.unwrap();
    assert!(
        tables_holding(&mut connection, &id)
            .await
            .contains(&"usage".into())
    );

    app.admin().acting_on("acme").delete("~").await.expect(204);
    for trace in [&id, "support"] {
        assert_eq!(tables_holding(&mut connection, trace).await, ["audit_log"]);
    }
    let naming = tables_holding(&mut connection, "acme").await;
    assert_eq!(naming, ["audit_log", "purged_names"]);
    assert!(
        tables_holding(&mut connection, "CONFIDENTIAL")
            .await
            .is_empty()
    );
    assert!(app.stored_files().is_empty());
}
