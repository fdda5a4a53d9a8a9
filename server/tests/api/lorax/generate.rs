use super::*;
use crate::support::{TestApp, adapter};

#[tokio::test]
async fn every_route_gives_the_greedy_completion() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    admin.upload("a", &adapter("all"), None).await.expect(201);
    let openai = json!({"model": "a", "prompt": INPUTS, "max_tokens": 6, "temperature": 0,
        "ignore_eos": true, "logprobs": 2, "prompt_logprobs": 0, "return_token_ids": true});
    let expected = &admin.post("/v1/completions", openai).await.expect(200)["choices"][0];
    let prompt = expected["prompt_token_ids"].as_array().unwrap();

    let parameters = json!({"adapter_id": "a/1", "return_k_alternatives": 2, "seed": null});
    let reply = generate(&admin, parameters.clone()).await;
    let whole = reply.expect(200);
    let details = &whole["details"];
    assert_eq!(whole["generated_text"], expected["text"]);
    assert_eq!(each(&details["tokens"], "id"), expected["token_ids"]);
    assert_eq!(
        each(&details["tokens"], "logprob"),
        expected["logprobs"]["token_logprobs"]
    );
    let alternatives = each(&details["tokens"][0]["alternative_tokens"], "id");
    assert_eq!(alternatives.as_array().unwrap().len(), 2);
    assert_eq!(alternatives[0], expected["token_ids"][0]);
    assert_eq!(reply.adapter(), Some("a/1"));
    assert_eq!(
        reply.headers["x-total-tokens"],
        (prompt.len() + 6).to_string()
    );
    let summary = json!({"finish_reason": "length", "prompt_tokens": prompt.len(),
        "generated_tokens": 6, "seed": null});

    let mut request = body(parameters);
    for root in ["/", DEPLOYMENT, &format!("{DEPLOYMENT}/")] {
        assert_eq!(
            admin.post(root, request.clone()).await.expect(200),
            json!([whole])
        );
    }
    request["stream"] = json!(true);
    for route in [
        "/",
        "/generate_stream",
        &format!("{DEPLOYMENT}/generate_stream"),
    ] {
        let events = json!(events(&admin.post(route, request.clone()).await));
        assert_eq!(each(&events, "token"), details["tokens"]);
        assert_eq!(events[4]["generated_text"], Value::Null);
        assert_eq!(events[5]["generated_text"], whole["generated_text"]);
        assert_eq!(events[5]["details"], summary);
    }

    let echoing = json!({"adapter_id": "a", "details": false, "return_full_text": true});
    let text = format!("{INPUTS}{}", expected["text"].as_str().unwrap());
    assert_eq!(
        generate(&admin, echoing).await.expect(200),
        json!({"generated_text": text})
    );

    let scoring = json!({"adapter_id": "a", "details": false, "decoder_input_details": true});
    let prefill = &generate(&admin, scoring).await.expect(200)["details"]["prefill"];
    assert_eq!(each(prefill, "id"), json!(prompt));
    assert_eq!(prefill[0]["logprob"], Value::Null);
    let second = &expected["prompt_logprobs"][1][prompt[1].to_string()];
    assert_eq!(prefill[1]["logprob"], second["logprob"]);

    let cut = json!({"truncate": 2, "decoder_input_details": true});
    let prefill = &generate(&admin, cut).await.expect(200)["details"]["prefill"];
    assert_eq!(each(prefill, "id"), json!(prompt[prompt.len() - 2..]));
}

#[tokio::test]
async fn a_reply_ends_without_its_stop_and_a_stream_loses_no_text() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let only = |text: &str, stop: &str| {
        json!({"response_format": {"type": "json_object", "schema": {"const": text}},
            "stop": [stop], "ignore_eos_token": false, "max_new_tokens": 40})
    };
    for (parameters, text, reason) in [
        (only("one two", " tw"), "\"one", "stop_sequence"),
        // The closing quote is held back as the start of a stop, until the EOS token releases it.
        (only("one", "\"!"), "\"one\"", "eos_token"),
        (only("one", "!"), "\"one\"", "eos_token"),
    ] {
        let events = events(&admin.post("/generate_stream", body(parameters)).await);
        let tokens = events.iter().map(|event| &event["token"]);
        let shown: String = tokens
            .filter(|token| token["special"] == false)
            .map(|token| token["text"].as_str().unwrap())
            .collect();
        let last = events.last().unwrap();
        assert_eq!(
            (shown.trim(), &last["generated_text"]),
            (text, &json!(shown))
        );
        assert_eq!(last["details"]["finish_reason"], reason);
    }
    let reply = generate(&admin, only("one", "!")).await.expect(200);
    let tokens = reply["details"]["tokens"].as_array().unwrap();
    assert_eq!(tokens.last().unwrap()["special"], true);
    let mut tie = only("one", "!");
    tie["max_new_tokens"] = json!(tokens.len());
    assert_eq!(
        generate(&admin, tie).await.expect(200)["details"]["finish_reason"],
        "length"
    );
}

#[tokio::test]
async fn sampling_starts_on_request_and_its_seed_repeats_it() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    for (mut parameters, draws) in [
        (json!({"temperature": 1, "top_p": 1, "seed": 3}), false),
        (json!({"temperature": 0, "do_sample": true}), false),
        (json!({"do_sample": true}), true),
        (json!({"temperature": 1.5}), true),
        (json!({"top_k": 50}), true),
        (json!({"typical_p": 0.5}), true),
    ] {
        let first = generate(&admin, parameters.clone()).await.expect(200);
        assert_eq!(first["details"]["seed"].is_u64(), draws, "{parameters}");
        parameters["seed"] = first["details"]["seed"].clone();
        assert_eq!(generate(&admin, parameters).await.expect(200), first);
    }
    let narrow = logprobs(&admin, json!({"typical_p": 0.01, "seed": 1})).await;
    assert_ne!(
        narrow,
        logprobs(&admin, json!({"do_sample": true, "seed": 1})).await
    );

    let best = generate(&admin, json!({"do_sample": true, "best_of": 4})).await;
    let best = &best.expect(200)["details"];
    let total = |sequence: &Value| -> f64 {
        let tokens = sequence["tokens"].as_array().unwrap().iter();
        tokens.map(|token| token["logprob"].as_f64().unwrap()).sum()
    };
    let others = best["best_of_sequences"].as_array().unwrap();
    assert_eq!(others.len(), 3);
    assert!(
        others
            .iter()
            .all(|other| total(other) <= total(best) + 1e-4),
        "{best}"
    );
    let again = json!({"do_sample": true, "seed": best["seed"]});
    assert_eq!(
        logprobs(&admin, again).await,
        each(&best["tokens"], "logprob")
    );
}

#[tokio::test]
async fn a_profiles_defaults_apply_and_those_of_generation_config_do_not() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let folder = tempfile::tempdir().unwrap();
    crate::support::copy_files(&adapter("qv"), folder.path());
    let config = folder.path().join("generation_config.json");
    std::fs::write(config, r#"{"temperature": 0.6}"#).unwrap();
    let profile = json!({"defaults": {"top_k": 5}});
    for (name, profile) in [("plain", None), ("profiled", Some(profile))] {
        let draws = profile.is_some();
        admin.upload(name, folder.path(), profile).await.expect(201);
        let reply = generate(&admin, json!({"adapter_id": name}))
            .await
            .expect(200);
        assert_eq!(reply["details"]["seed"].is_u64(), draws);
    }
}

#[tokio::test]
async fn tokenize_info_and_health_answer_at_both_urls() {
    let app = TestApp::start("llama", &["--device", "cpu"]).await;
    let admin = app.admin();
    for prefix in ["", DEPLOYMENT] {
        let route = format!("{prefix}/tokenize");
        let text = "é b<|im_end|>";
        let pieces = admin
            .post(&route, json!({"inputs": text}))
            .await
            .expect(200);
        let vllm = json!({"prompt": text, "return_token_strs": true});
        let vllm = admin.post(&route, vllm).await.expect(200);
        assert_eq!(each(&pieces, "id"), vllm["tokens"]);
        assert_eq!(each(&pieces, "text"), vllm["token_strs"]);
        let last = json!({"id": 322, "text": "<|im_end|>", "start": 3, "stop": 13});
        assert_eq!(pieces.as_array().unwrap().last(), Some(&last));

        let info = admin.get(&format!("{prefix}/info")).await.expect(200);
        assert_eq!(
            (&info["model_id"], &info["max_total_tokens"]),
            (&json!("base"), &json!(1024))
        );
        assert_eq!(info["model_dtype"], "torch.bfloat16");
        assert_eq!(info["model_device_type"], "cpu");
        for route in ["/", "/health", "/ping"] {
            assert_eq!(
                admin.get(&format!("{prefix}{route}")).await.expect(200),
                Value::Null
            );
        }
    }

    let app = TestApp::start("mistral", &[]).await;
    let pieces = app
        .admin()
        .post("/tokenize", json!({"inputs": "Hi"}))
        .await
        .expect(200);
    assert_eq!(
        pieces[0],
        json!({"id": 1, "text": "<s>", "start": 0, "stop": 0})
    );
}

#[tokio::test]
async fn a_schema_is_an_object_or_its_text() {
    let app = TestApp::start("llama", &[]).await;
    let schema = json!({"const": 7});
    for schema in [json!(schema.to_string()), schema] {
        let format = json!({"response_format": {"type": "json_object", "schema": schema}});
        let reply = generate(&app.admin(), format).await.expect(200);
        assert_eq!(reply["generated_text"], "7");
    }
}
