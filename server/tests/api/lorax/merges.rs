//! Who may merge what. `tests/e2e/test_accuracy.py` compares the arithmetic with peft's.

use super::*;
use crate::support::{TestApp, adapter, tiny};

fn merge(ids: &[&str], weights: &[f32], strategy: &str) -> Value {
    json!({"merged_adapters": {"ids": ids, "weights": weights, "merge_strategy": strategy,
        "density": 0.5}})
}

#[tokio::test]
async fn a_merge_follows_its_members_and_has_the_template_and_stops_of_the_first() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let template = json!({"chat_template": "{{ messages[0].content }}", "stop": ["y"]});
    admin
        .upload("a", &adapter("qv"), Some(template))
        .await
        .expect(201);
    admin.upload("b", &adapter("all"), None).await.expect(201);
    let both = merge(&["a", "b"], &[1.0, 0.5], "cat");
    let before = generate(&admin, both.clone()).await;
    assert_eq!(before.adapter(), Some("a/1, b/1"));

    // LoRAX ignores the weight of a single id.
    let alone = logprobs(&admin, json!({"adapter_id": "b"})).await;
    assert_eq!(logprobs(&admin, merge(&["b"], &[0.1], "ties")).await, alone);
    assert_ne!(logprobs(&admin, merge(&["b"], &[0.1], "cat")).await, alone);

    let y = &admin
        .post("/tokenize", json!({"prompt": "y"}))
        .await
        .expect(200)["tokens"][0];
    for (ids, prompt_tokens, text) in [(["a", "b"], 1..=2, ""), (["b", "a"], 5..=99, "yy")] {
        let mut chat = merge(&ids, &[1.0, 0.5], "cat");
        chat["messages"] = json!([{"role": "user", "content": "Hi"}]);
        chat["logit_bias"] = json!({y.to_string(): 100});
        chat["max_tokens"] = json!(2);
        let reply = admin.post("/v1/chat/completions", chat).await.expect(200);
        assert!(prompt_tokens.contains(&reply["usage"]["prompt_tokens"].as_u64().unwrap()));
        assert_eq!(reply["choices"][0]["message"]["content"], text);
    }

    admin.upload("b", &adapter("wide"), None).await.expect(201);
    let after = generate(&admin, both.clone()).await;
    assert_eq!(after.adapter(), Some("a/1, b/2"));
    assert_ne!(after.expect(200), before.expect(200));
    admin.delete("~/adapters/b").await.expect(204);
    assert_refused(&generate(&admin, both).await, 404, "generation", "`b`");
}

#[tokio::test]
async fn a_merge_is_kept_and_is_the_same_when_made_again() {
    let dare = merge(&["a", "b"], &[1.0, 0.5], "dare_ties");
    let mut replies = Vec::new();
    for _ in 0..2 {
        let app = TestApp::start("llama", &[]).await;
        let admin = app.admin();
        for (name, folder) in [("a", "../merges/first"), ("b", "../merges/third")] {
            admin.upload(name, &tiny(folder), None).await.expect(201);
        }
        replies.push(logprobs(&admin, dare.clone()).await);
        for blob in app.stored_files() {
            _ = std::fs::remove_file(blob);
        }
        replies.push(logprobs(&admin, dare.clone()).await);
    }
    assert!(
        replies.iter().all(|reply| *reply == replies[0]),
        "{replies:?}"
    );
}

#[tokio::test]
async fn a_tenant_at_its_limit_makes_no_new_merge() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    acme.upload("a", &adapter("qv"), None).await.expect(201);
    let limits = json!({"limits": {"requests_per_minute": 1}});
    app.admin()
        .patch("/admin/v1/tenants/acme", limits)
        .await
        .expect(200);
    generate(&acme, merge(&["a"], &[0.5], "cat"))
        .await
        .expect(200);
    // Only making this one would show that it overflows.
    let refused = generate(&acme, merge(&["a", "a"], &[3e38, 3e38], "cat")).await;
    assert_refused(&refused, 429, "overloaded", "requests_per_minute");
}

#[tokio::test]
async fn tenants_and_scopes_bind_every_member_of_a_kept_merge() {
    let app = TestApp::start("llama", &[]).await;
    let (acme, other) = (app.tenant("acme").await, app.tenant("other").await);
    for (tenant, name) in [(&acme, "a"), (&acme, "b"), (&other, "a")] {
        tenant.upload(name, &adapter("qv"), None).await.expect(201);
    }
    let both = merge(&["a", "b"], &[1.0, 1.0], "linear");
    generate(&acme, both.clone()).await.expect(200);
    assert_refused(
        &generate(&other, both.clone()).await,
        404,
        "generation",
        "`b`",
    );
    let key = acme
        .post("~/keys", json!({"role": "infer", "adapters": ["a"]}))
        .await;
    let scoped = app.client(key.expect(201)["key"].as_str().unwrap());
    assert_refused(&generate(&scoped, both).await, 403, "forbidden", "`b`");
}

#[tokio::test]
async fn what_cannot_be_merged_exactly_is_refused_by_name() {
    let folder = tiny("qwen3/adapters");
    let app = TestApp::start("qwen3", &["--adapters", folder.to_str().unwrap()]).await;
    let admin = app.admin();
    for (name, cause) in [
        ("added_tokens_saved", "changes the vocabulary"),
        ("embedding_lora", "changes the embedding"),
        ("saved_head", "replaces rows of the head"),
        ("saved_head_norms", "replaces a norm"),
    ] {
        let reply = generate(&admin, merge(&["lora", name], &[1.0, 1.0], "cat")).await;
        assert_refused(&reply, 424, "generation", &format!("`{name}/1` {cause}"));
    }

    let app = TestApp::start("phi3_short", &[]).await;
    let dora = tiny("phi3_short/adapters/fused_dora");
    app.admin().upload("d", &dora, None).await.expect(201);
    let reply = generate(&app.admin(), merge(&["d", "d"], &[1.0, 1.0], "cat")).await;
    assert_refused(&reply, 424, "generation", "uses DoRA");
}

#[tokio::test]
async fn a_merges_work_is_bounded() {
    let folder = tiny("llama/adapters");
    let flags = [
        "--adapters",
        folder.to_str().unwrap(),
        "--adapter-memory",
        "1700KiB",
    ];
    let app = TestApp::start("llama", &flags).await;
    let admin = app.admin();
    for (parameters, status, cause) in [
        (merge(&[], &[], "cat"), 422, "1 to 16 `ids`"),
        (merge(&["qv"; 17], &[1.0; 17], "cat"), 422, "1 to 16 `ids`"),
        (merge(&["qv", "all"], &[1.0], "cat"), 422, "one for each"),
        (
            merge(&["qv", "all"], &[1.0; 2], "svd"),
            422,
            "unknown variant",
        ),
        (
            merge(&["qv", "base"], &[1.0; 2], "cat"),
            422,
            "`base` is no adapter",
        ),
        (merge(&["qv", ""], &[1.0; 2], "cat"), 422, "is no adapter"),
        (
            merge(&["qv", "all"], &[1.0; 2], "linear"),
            424,
            "has rank 16",
        ),
        (
            merge(&["wide"; 13], &[1.0; 13], "cat"),
            424,
            "add up to 520",
        ),
        (
            merge(&["all"; 16], &[1.0; 16], "cat"),
            424,
            "--adapter-memory",
        ),
        (merge(&["qv", "qv"], &[3e38; 2], "cat"), 424, "overflow"),
    ] {
        let kind = if status == 422 {
            "validation"
        } else {
            "generation"
        };
        assert_refused(&generate(&admin, parameters).await, status, kind, cause);
    }
}

#[tokio::test]
async fn a_merge_is_for_one_base_model() {
    let (qwen, lora) = (tiny("qwen3"), tiny("qwen3/adapters/lora"));
    let flags = [
        "--model",
        qwen.to_str().unwrap(),
        "--served-model-name",
        "base",
        "qwen",
    ];
    let app = TestApp::start("llama", &flags).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let load = json!({"lora_name": "q", "lora_path": lora});
    let route = "/default/deployments/v2/llms/qwen/v1/load_lora_adapter";
    assert_eq!(admin.post(route, load).await.status, 200);

    let mixed = generate(&admin, merge(&["a", "q"], &[1.0; 2], "cat")).await;
    assert_refused(&mixed, 422, "validation", "different base models");
    let mut second = merge(&["q", "q"], &[1.0; 2], "cat");
    assert_eq!(
        generate(&admin, second.clone()).await.headers["x-model-id"],
        "qwen"
    );
    second["adapter_id"] = json!("base");
    assert_refused(
        &generate(&admin, second).await,
        422,
        "validation",
        "are for `qwen`",
    );
}

#[tokio::test]
async fn no_merge_quietly_prunes_every_weight() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    for strategy in ["ties", "dare_linear", "dare_ties"] {
        for (density, status) in [(Value::Null, 400), (json!(0), 400), (json!(1e-9), 422)] {
            let mut body = merge(&["a", "a"], &[1.0; 2], strategy);
            body["merged_adapters"]["density"] = density;
            let refusal = generate(&admin, body.clone()).await;
            assert!(refusal.status >= 422 && refusal.text.contains("`density`"));
            body["prompt"] = json!([5]);
            (admin.post("/v1/completions", body).await).refused(status, "`density`");
        }
    }
}

#[tokio::test]
async fn the_default_strategy_is_cat_but_on_loraxs_routes() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let mut scores = Vec::new();
    for strategy in [Value::Null, json!("cat"), json!("linear")] {
        let mut body = merge(&["a", "a"], &[0.2; 2], "");
        body["merged_adapters"]["merge_strategy"] = strategy;
        let of_lorax = logprobs(&admin, body.clone()).await;
        let body = json!({"merged_adapters": body["merged_adapters"], "prompt": [5, 6, 7],
                          "max_tokens": 2, "temperature": 0, "logprobs": 0});
        scores.push((
            admin.post("/v1/completions", body).await.logprobs(),
            of_lorax,
        ));
    }
    let [default, cat, linear] = &scores[..] else {
        unreachable!()
    };
    assert!(cat.0 != linear.0 && cat.1 != linear.1);
    assert_eq!((&default.0, &default.1), (&cat.0, &linear.1));
}
