//! kill -9 of the real binary. `LORALOOM_TEST_KILL_ROUNDS` asks for more rounds.

use std::cell::RefCell;
use std::time::Instant;

use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Client, Database, Serve, adapter, eventually, file_part, files_under, folder_form, json,
    stored_files,
};

on_both_databases!(
    every_kind_of_change_survives,
    a_kill_among_uploads_and_moves_loses_nothing_acknowledged,
);

async fn every_kind_of_change_survives(database: Database) {
    let home = TempDir::new().unwrap();
    let mut serve = Serve::llama(home.path(), &database, &[]);
    let server = serve.start().await;
    let admin = server.admin().acting_on("acme");
    admin
        .post("/admin/v1/tenants", json!({"name": "acme"}))
        .await
        .expect(201);
    let revoked = admin.new_key("infer").await;
    let id = admin.list("~/keys", "id").await.remove(0);
    admin
        .delete(&format!("~/keys/{}", id.as_str().unwrap()))
        .await
        .expect(204);
    let mut acme = admin.new_key("manage").await;
    for name in ["kept", "gone"] {
        acme.upload(name, &adapter("qv"), None).await.expect(201);
    }
    let patched = acme
        .patch("~/adapters/kept", json!({"stop": ["END"]}))
        .await
        .expect(200);
    let logprobs = acme.complete("kept").await.logprobs();
    acme.delete("~/adapters/gone").await.expect(204);
    acme.put("~/deployments/prod", json!({"adapter": "kept"}))
        .await
        .expect(201);
    server.kill().await;

    let server = serve.start().await;
    acme.url = server.url.clone();
    let reply = acme.complete_at("/acme/deployments/v2/llms/prod", "").await;
    assert_eq!(
        (reply.adapter(), reply.logprobs()),
        (Some("kept/2"), logprobs)
    );
    assert_eq!(acme.get("~/adapters/kept").await.expect(200), patched);
    assert_eq!(
        acme.upload("gone", &adapter("qv"), None).await.expect(201)["version"],
        2
    );
    Client::new(&server.url, revoked.key.as_deref())
        .get("/v1/models")
        .await
        .error(401);

    let key = acme.key.unwrap();
    for file in files_under(home.path()) {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(!text.contains(&key), "{} holds a key", file.display());
    }
}

/// Uploads until the server dies. Each upload has a blob of its own.
async fn keep_uploading(admin: &Client, acknowledged: &RefCell<Vec<Value>>) {
    loop {
        let unique = json!({"note": rand::random::<u32>()}).to_string();
        let form = folder_form(&adapter("all"));
        let form = form.part("file", file_part("generation_config.json", unique));
        let request = admin
            .request(Method::POST, "~/adapters/a/versions")
            .multipart(form);
        let Ok(reply) = request.send().await else {
            return;
        };
        assert_eq!(reply.status(), 201);
        if let Ok(version) = reply.json().await {
            acknowledged.borrow_mut().push(version);
        }
    }
}

/// What one client knows of the alias that it alone moves.
#[derive(Default)]
struct Moves {
    acknowledged: Vec<Value>,
    /// The split of a move that got no reply.
    in_doubt: Value,
}

const ALIAS: &str = "~/adapters/a/aliases/prod";

/// Moves the alias between the two latest uploads until the server dies. No two splits are equal.
async fn keep_moving(admin: &Client, uploads: &RefCell<Vec<Value>>, moves: &RefCell<Moves>) {
    eventually("there are two versions", || uploads.borrow().len() > 1).await;
    loop {
        let number = |upload: &Value| upload["version"].as_i64().unwrap();
        let mut latest: Vec<_> = uploads.borrow().iter().rev().take(2).map(number).collect();
        latest.sort();
        let split = json!([{"version": latest[0], "weight": moves.borrow().acknowledged.len()},
                           {"version": latest[1], "weight": rand::random_range(1..1_000_000)}]);
        moves.borrow_mut().in_doubt = split.clone();
        let request = admin
            .request(Method::PUT, ALIAS)
            .json(&json!({"split": split}));
        let Ok(reply) = request.send().await else {
            return;
        };
        assert_eq!(reply.status(), 200);
        let Ok(alias) = reply.json().await else {
            return;
        };
        moves.borrow_mut().acknowledged.push(as_move(alias));
    }
}

/// An alias as its history lists it.
fn as_move(mut alias: Value) -> Value {
    alias
        .as_object_mut()
        .unwrap()
        .shift_remove("can_roll_back")
        .unwrap();
    alias
}

/// The alias is where the last acknowledged move put it, or where the one after it would have.
async fn check_moves(admin: &Client, moves: Moves) {
    let history = admin.get(&format!("{ALIAS}/history")).await.expect(200);
    let mut history = history["data"].as_array().unwrap().clone();
    assert_eq!(
        history.last(),
        Some(&as_move(admin.get(ALIAS).await.expect(200)))
    );
    if history.last() != moves.acknowledged.last() {
        assert_eq!(history.pop().unwrap()["split"], moves.in_doubt);
    }
    let recent = history.iter().rev().zip(moves.acknowledged.iter().rev());
    recent.for_each(|(stored, acknowledged)| assert_eq!(stored, acknowledged));
    admin.complete("a@prod").await.expect(200);
}

async fn a_kill_among_uploads_and_moves_loses_nothing_acknowledged(database: Database) {
    let rounds: u32 = std::env::var("LORALOOM_TEST_KILL_ROUNDS").map_or(6, |n| n.parse().unwrap());
    let home = TempDir::new().unwrap();
    let mut serve = Serve::llama(home.path(), &database, &[]);
    let (uploads, mut moved) = (RefCell::new(Vec::new()), 0);
    let mut server = serve.start().await;
    for round in 0..rounds {
        let (admin, before) = (server.admin(), uploads.borrow().len());
        let moves = RefCell::new(Moves::default());
        let killing = async {
            let started = Instant::now();
            eventually("an upload and a move succeed", || {
                uploads.borrow().len() > before && !moves.borrow().acknowledged.is_empty()
            })
            .await;
            // Spreads the kills over every stage of an upload, however fast this machine is.
            let stage = f64::from(round) / f64::from(rounds);
            tokio::time::sleep(started.elapsed().mul_f64(stage)).await;
            server.kill().await;
        };
        let upload = || keep_uploading(&admin, &uploads);
        let moving = keep_moving(&admin, &uploads, &moves);
        tokio::join!(killing, moving, upload(), upload(), upload());

        server = serve.start().await;
        moved += moves.borrow().acknowledged.len();
        check_moves(&server.admin(), moves.into_inner()).await;
    }

    let (admin, uploads) = (server.admin(), uploads.into_inner());
    for version in &uploads {
        let path = format!("~/adapters/a/versions/{}", version["version"]);
        assert_eq!(admin.get(&path).await.expect(200), *version);
    }
    // A version whose reply was lost may be there too, but then it is whole.
    let visible = admin.list("~/adapters/a/versions", "version").await;
    let expected = admin.complete("a").await.logprobs();
    for version in &visible {
        assert_eq!(
            admin.complete(&format!("a/{version}")).await.logprobs(),
            expected
        );
    }
    let (shared_blobs, data_dir) = (2, home.path().join("data"));
    assert_eq!(stored_files(&data_dir).len(), shared_blobs + visible.len());
    let (uploaded, visible) = (uploads.len(), visible.len());
    println!("{rounds} kills: {uploaded} uploads and {moved} moves kept, {visible} whole versions");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_second_registry_in_one_data_folder_leaves_the_firsts_blobs_alone() {
    let postgres = Database::postgres().await;
    let home = TempDir::new().unwrap();
    let mut on_sqlite = Serve::llama(home.path(), &Database::Sqlite, &[]);
    let server = on_sqlite.start().await;
    server
        .admin()
        .upload("a", &adapter("qv"), None)
        .await
        .expect(201);
    server.kill().await;

    let server = Serve::llama(home.path(), &postgres, &[]).start().await;
    server
        .admin()
        .upload("a", &adapter("qv"), None)
        .await
        .expect(201);
    server.admin().delete("~/adapters/a").await.expect(204);
    server.kill().await;

    on_sqlite
        .start()
        .await
        .admin()
        .complete("a")
        .await
        .expect(200);
}
