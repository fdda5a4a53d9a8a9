//! The limits are so low that a test's own duration refills next to nothing.

use super::*;
use crate::support::{Reply, adapter, eventually};

fn number(reply: &Reply, header: &str) -> u64 {
    reply.headers[header].to_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn requests_a_minute_bind_one_tenant_until_they_are_lifted() {
    let app = TestApp::start("llama", &[]).await;
    let (acme, other) = (app.tenant("acme").await, app.tenant("other").await);
    set_limits(&app, "acme", json!({"requests_per_minute": 2})).await;

    // The engine refuses this one, after it has been admitted.
    let invalid = short(json!({"prompt": vec![5; 1024]}));
    acme.post(COMPLETIONS, invalid).await.error(400);
    for (remaining, stream) in [(1, false), (0, true)] {
        let reply = acme.post(COMPLETIONS, short(json!({"stream": stream})));
        let reply = reply.await;
        assert_eq!(reply.status, 200);
        assert_eq!(number(&reply, "x-ratelimit-limit-requests"), 2);
        assert_eq!(number(&reply, "x-ratelimit-remaining-requests"), remaining);
        assert!(reply.headers.contains_key("x-ratelimit-reset-requests"));
        assert!(!reply.headers.contains_key("x-ratelimit-limit-tokens"));
    }
    let second_key = acme.new_key("infer").await;
    let refused = second_key.complete_at("/acme/deployments/v2/llms/base", "");
    let refused = refused.await;
    refused.refused(429, "`requests_per_minute` limit of 2");
    assert!((1..=30).contains(&number(&refused, "retry-after")));
    assert_eq!(number(&refused, "x-ratelimit-remaining-requests"), 0);
    assert!(!refused.headers.contains_key("x-should-retry"));
    let labels = [("tenant", "acme"), ("limit", "requests_per_minute")];
    assert_eq!(
        metric(&app.admin(), "rate_limited_total", &labels).await,
        1.0
    );

    other.complete("").await.expect(200);
    acme.get("/v1/models").await.expect(200);
    set_limits(&app, "acme", json!({"requests_per_minute": null})).await;
    let free = acme.complete("").await;
    assert!(free.status == 200 && !free.headers.contains_key("x-ratelimit-limit-requests"));
}

#[tokio::test]
async fn a_replys_tokens_count_against_the_next_request() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    set_limits(&app, "acme", json!({"tokens_per_minute": 10})).await;
    let first = acme.post(COMPLETIONS, short(json!({"max_tokens": 104})));
    assert_eq!(number(&first.await, "x-ratelimit-remaining-tokens"), 7);

    let refused = acme.complete("").await;
    refused.refused(429, "`tokens_per_minute` limit of 10");
    // 107 tokens were used, and 3 more need 100 of them gone.
    assert!((500..=600).contains(&number(&refused, "retry-after")));
}

#[tokio::test]
async fn choices_and_batches_count_one_by_one() {
    let app = TestApp::start("llama", &[]).await;
    for (limit, value) in [
        ("requests_per_minute", 3),
        ("concurrent_requests", 3),
        ("tokens_per_minute", 11),
    ] {
        let client = app.tenant(limit).await;
        set_limits(&app, limit, json!({limit: value})).await;
        for fields in [
            json!({"n": 4}),
            json!({"prompt": vec![[5, 6, 7]; 4]}),
            json!({"prompt": vec![[5, 6, 7]; 2], "n": 2}),
        ] {
            let refused = client.post(COMPLETIONS, short(fields)).await;
            refused.refused(429, &format!("whole `{limit}` limit is {value}"));
            assert_eq!(refused.headers["x-should-retry"], "false");
            assert!(refused.headers.contains_key("retry-after"));
        }
        let fits = client.post(COMPLETIONS, short(json!({"n": 3})));
        fits.await.expect(200);
    }
}

#[tokio::test]
async fn a_place_is_free_again_however_its_request_ends() {
    let app = TestApp::start("llama", &["--max-num-seqs", "2"]).await;
    let acme = app.tenant("acme").await;
    set_limits(&app, "acme", json!({"concurrent_requests": 200})).await;
    let all_places = async || {
        let body = short(json!({"n": 200, "max_tokens": 1}));
        acme.post(COMPLETIONS, body).await
    };

    let stream = long_stream(&acme, 200).await;
    let refused = all_places().await;
    refused.refused(429, "`concurrent_requests` limit of 200");
    assert_eq!(number(&refused, "retry-after"), 1);
    drop(stream);
    until("the places are free", async || {
        all_places().await.status == 200
    })
    .await;

    let second_is_invalid = short(json!({"prompt": [vec![5], vec![5; 1024]]}));
    acme.post(COMPLETIONS, second_is_invalid).await.error(400);
    all_places().await.expect(200);
}

#[tokio::test]
async fn every_dialect_is_limited_and_counted() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let lorax = json!({"inputs": "Hi", "parameters": {"max_new_tokens": 1}});
    let calls = [
        (COMPLETIONS, json!({"prompt": "Hi", "max_tokens": 1})),
        (
            "/v1/chat/completions",
            json!({"messages": messages, "max_tokens": 1}),
        ),
        (
            "/v1/responses",
            json!({"input": "Hi", "max_output_tokens": 1}),
        ),
        ("/", lorax.clone()),
        ("/generate", lorax.clone()),
        ("/generate_stream", lorax),
    ];
    set_limits(&app, "acme", json!({"requests_per_minute": 1})).await;
    for (route, body) in &calls {
        let served = acme.post(route, body.clone()).await;
        assert_eq!(served.status, 200, "{route}: {}", served.text);
        assert_eq!(number(&served, "x-ratelimit-remaining-requests"), 0);
        let refused = acme.post(route, body.clone()).await;
        assert_eq!(refused.status, 429, "{route}: {}", refused.text);
        assert!((1..=60).contains(&number(&refused, "retry-after")));
        // A request with no limit clears what was spent.
        set_limits(&app, "acme", json!({"requests_per_minute": null})).await;
        assert_eq!(acme.post(route, body.clone()).await.status, 200);
        set_limits(&app, "acme", json!({"requests_per_minute": 1})).await;
    }
    for name in ["requests_total", "completion_tokens_total"] {
        assert_eq!(metric(&app.admin(), name, &[]).await, 12.0);
    }
}

#[tokio::test]
async fn loraxs_429_for_a_full_queue_invites_a_retry() {
    let flags = ["--max-num-seqs", "1", "--max-queued-requests", "0"];
    let app = TestApp::start("llama", &flags).await;
    let parameters = json!({"best_of": 2, "do_sample": true, "max_new_tokens": 1000,
                            "ignore_eos_token": true});
    let body = json!({"inputs": "Hi", "parameters": parameters});
    let refused = app.admin().post("/generate", body).await;
    assert_eq!(refused.expect(429)["error_type"], "overloaded");
    assert_eq!(number(&refused, "retry-after"), 1);
    assert!(!refused.headers.contains_key("x-should-retry"));
}

#[tokio::test]
async fn checking_an_adapter_is_limited_and_counted() {
    let app = TestApp::start("llama", &[]).await;
    let acme = app.tenant("acme").await;
    acme.upload("a", &adapter("qv"), None).await.expect(201);
    set_limits(&app, "acme", json!({"requests_per_minute": 1})).await;
    let check = async || acme.post("~/adapters/a/check", json!({})).await;
    let checked = check().await;
    checked.expect(200);
    assert_eq!(number(&checked, "x-ratelimit-remaining-requests"), 0);
    check().await.refused(429, "requests_per_minute");

    let row = &acme.get("~/usage").await.expect(200)["data"][0];
    assert_eq!(
        (&row["adapter"], &row["requests"]),
        (&json!("a"), &json!(1))
    );
    for tokens in ["prompt_tokens", "completion_tokens"] {
        assert!(row[tokens].as_u64().unwrap() >= 3, "{row}");
    }
}

/// `name` is the server's only adapter. It stays in service.
async fn take_out_of_memory(admin: &Client, name: &str) {
    let call = async |verb| {
        admin
            .post(&format!("~/adapters/{name}/{verb}"), json!({}))
            .await
    };
    call("unload").await.expect(200);
    let is_empty = async || metric(admin, "adapter_memory_bytes", &[]).await == 0.0;
    until("it is out of memory", is_empty).await;
    call("load").await.expect(200);
}

#[tokio::test]
async fn a_request_over_its_limit_loads_merges_and_imports_nothing() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    let in_memory = async || metric(&admin, "adapter_memory_bytes", &[]).await;
    let loads = async || metric(&admin, "adapter_load_seconds_count", &[]).await;
    take_out_of_memory(&admin, "a").await;

    // Only tokenising shows that these are over the limit.
    let merge = json!({"ids": ["a", "a"], "weights": [0.5, 0.5]});
    set_limits(&app, "default", json!({"tokens_per_minute": 2})).await;
    for fields in [json!({"model": "a"}), json!({"merged_adapters": merge})] {
        let refused = admin.post(COMPLETIONS, short(fields)).await;
        refused.refused(429, "this request has 3 prompt tokens");
    }

    let overlong = json!([{"role": "user", "content": "é ".repeat(600)}]);
    let overlong = json!({"model": "a", "messages": overlong});
    let refused = admin.post("/v1/chat/completions", overlong).await;
    refused.refused(400, "maximum context length");

    let limits = json!({"tokens_per_minute": null, "requests_per_minute": 1});
    set_limits(&app, "default", limits).await;
    admin.complete("").await.expect(200);
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let lorax = |parameters| json!({"inputs": "Hi", "parameters": parameters});
    let import = json!({"adapter_id": adapter("all"), "adapter_source": "local"});
    for (route, body) in [
        (COMPLETIONS, short(json!({"model": "a"}))),
        // Neither the tokeniser nor the grammar's compiler gets to refuse these.
        (COMPLETIONS, short(json!({"prompt": [99999]}))),
        (COMPLETIONS, json!({"prompt": "Hi", "guided_regex": "("})),
        (COMPLETIONS, short(json!({"merged_adapters": merge}))),
        (
            "/v1/chat/completions",
            json!({"model": "a", "messages": messages}),
        ),
        ("/v1/responses", json!({"model": "a", "input": "Hi"})),
        ("/generate", lorax(json!({"adapter_id": "a"}))),
        ("/generate_stream", lorax(json!({"merged_adapters": merge}))),
        ("/generate", lorax(import)),
        ("~/adapters/a/check", json!({})),
    ] {
        let refused = admin.post(route, body).await;
        assert_eq!(refused.status, 429, "{route}: {}", refused.text);
        assert_eq!(number(&refused, "x-ratelimit-remaining-requests"), 0);
    }
    let tokenize = json!({"model": "a", "prompt": "Hi"});
    admin.post("/tokenize", tokenize).await.expect(200);
    assert_eq!([loads().await, in_memory().await], [0.0, 0.0]);
    assert_eq!(admin.list("~/adapters", "name").await, ["a"]);
    for (adapter, count) in [("a", 9.0), ("", 3.0)] {
        let labels = [("adapter", adapter)];
        assert_eq!(metric(&admin, "rate_limited_total", &labels).await, count);
    }

    set_limits(&app, "default", Value::Null).await;
    admin.complete("a").await.expect(200);
    assert_eq!(loads().await, 1.0);
}

/// Whichever of the two ends first, the request is served, and counted once.
#[tokio::test]
async fn a_cold_version_that_is_deleted_while_its_prompt_renders_gives_way_to_the_one_before() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let template = "{% if messages[0].content == 'slow' %}{% for a in range(400) %}\
        {% for b in range(400) %}{% endfor %}{% endfor %}{% endif %}{{ messages[0].content }}";
    for weights in ["qv", "all"] {
        let profile = Some(json!({"chat_template": template}));
        admin
            .upload("a", &adapter(weights), profile)
            .await
            .expect(201);
    }
    take_out_of_memory(&admin, "a").await;
    set_limits(&app, "default", json!({"requests_per_minute": 2})).await;

    let messages = json!([{"role": "user", "content": "slow"}]);
    let body = json!({"model": "a", "messages": messages, "max_tokens": 1});
    let request = admin.request(Method::POST, "/v1/chat/completions");
    let reply = tokio::spawn(Reply::read(request.json(&body)));
    let is_admitted = || app.engine().stats().requests > 0 || reply.is_finished();
    eventually("it is admitted", is_admitted).await;
    admin.delete("~/adapters/a/versions/2").await.expect(204);
    let reply = reply.await.unwrap();
    assert!(matches!(reply.adapter(), Some("a/1" | "a/2")));
    assert_eq!(number(&reply, "x-ratelimit-remaining-requests"), 1);
    assert_eq!(metric(&admin, "requests_total", &[]).await, 1.0);
}

#[tokio::test]
async fn a_full_queue_refuses_a_request_before_any_work_and_at_no_cost() {
    let flags = ["--max-num-seqs", "1", "--max-queued-requests", "0"];
    let app = TestApp::start("llama", &flags).await;
    let admin = app.admin();
    admin.upload("a", &adapter("qv"), None).await.expect(201);
    take_out_of_memory(&admin, "a").await;
    let limits = json!({"requests_per_minute": 1, "concurrent_requests": 1});
    set_limits(&app, "default", limits).await;

    // With twice its capacity held, the queue takes no tenant's request.
    let slots = [1, 2].map(|tenant| app.engine().reserve_slot(tenant).unwrap());
    // The tokeniser would refuse the second with a 400.
    for fields in [json!({"model": "a"}), json!({"prompt": [99999]})] {
        let refused = admin.post(COMPLETIONS, short(fields)).await;
        refused.error(503);
        assert_eq!(number(&refused, "x-ratelimit-remaining-requests"), 1);
    }
    let import = json!({"adapter_id": adapter("all"), "adapter_source": "local"});
    let body = json!({"inputs": "Hi", "parameters": import});
    let refused = admin.post("/generate", body).await;
    assert_eq!(refused.expect(429)["error_type"], "overloaded");
    assert_eq!(number(&refused, "retry-after"), 1);
    assert_eq!(admin.list("~/adapters", "name").await, ["a"]);
    for name in ["adapter_load_seconds_count", "requests_total"] {
        assert_eq!(metric(&admin, name, &[]).await, 0.0);
    }

    drop(slots);
    // A request that is refused after its admission gives the only slot back.
    let invalid = short(json!({"prompt": [99999]}));
    admin.post(COMPLETIONS, invalid).await.error(400);
    assert_eq!(app.engine().stats().requests, 0);
    admin.complete("a").await.expect(200);
}
