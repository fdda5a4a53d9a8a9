use super::*;

async fn assert_refused(client: &Client, route: &str, fields: Value, param: &str, cause: &str) {
    let reply = client.post(route, request(fields)).await;
    reply.refused(400, cause);
    assert_eq!(reply.expect(400)["error"]["param"], param, "{}", reply.text);
}

#[tokio::test]
async fn a_bad_value_is_a_400_that_names_its_field() {
    let app = TestApp::start("llama", &[]).await;
    let many_biases: Map<_, _> = (0..1025).map(|id| (id.to_string(), json!(1))).collect();
    let both = json!([
        ["logit_bias", many_biases, "1025 entries, but the limit is 1024"],
        ["stop_token_ids", vec![1; 1025], "1025 entries, but the limit is 1024"],
        ["temperature", 3, "from 0 to 2"],
        ["temperature", "hot", "`temperature`: invalid type"],
        ["top_p", -0.1, "above 0"],
        ["top_k", -2, "-1, 0 or more"],
        ["min_p", 2, "from 0 to 1"],
        ["presence_penalty", 3, "from -2 to 2"],
        ["frequency_penalty", -3, "from -2 to 2"],
        ["repetition_penalty", 0, "above 0"],
        ["logit_bias", {"the": 1}, "`logit_bias"],
        ["logit_bias", {"323": 1}, "token id 323"],
        ["max_tokens", 0, "from 1 to 1024"],
        ["max_tokens", 1025, "maximum context length"],
        ["min_tokens", 7, "from 0 to 6"],
        ["n", 0, "from 1 to 1024"],
        ["moderation", {"model": "any"}, "not supported"],
        ["prompt_cache_retention", "24h", "not supported"],
        ["prompt_cache_options", {"mode": "explicit"}, "not supported"],
        ["stream_options", {"include_obfuscation": true}, "not supported"],
        ["stop", "", "empty string"],
        ["stop", [1], "a string or a list of strings"],
        ["stop_token_ids", [323], "token id 323"],
        ["stop_token_ids", [1, -1], "`stop_token_ids[1]`"],
        ["prompt_logprobs", 21, "from 0 to 20"],
        ["stream_options", {"include_usage": true}, "needs `stream: true`"],
        ["model", 7, "expected a string"],
        ["response_format", {"type": "xml"}, "expected one of `text`, `json_object`, `json_schema`"],
        ["response_format", {"type": "json_schema"}, "`response_format.json_schema` is required"],
        ["guided_json", "{", "is not JSON"],
        ["structured_outputs", {"regex": "a", "choice": ["a"]}, "exactly one of"],
        ["structured_outputs", {"structural_tag": "{}"}, "not supported"],
        ["truncate_prompt_tokens", 0, "from 1 to 1024"],
        ["truncation_side", "middle", "`left` or `right`"],
        ["max_tokens", 1.5, "invalid type"],
        ["return_prompt_text", true, "not supported"],
        ["typical_p", 0, "above 0"],
        ["best_of", 2, "or set it to 1"],
    ]);
    let chat = json!([
        ["messages", null, "`messages` is required"],
        ["messages", [], "is empty"],
        ["messages", [{"content": "a"}], "`messages[0]`: missing field `role`"],
        ["messages", [{"role": "user"}], "`messages[0].content`"],
        ["messages", [{"role": "user", "content": [{"type": "image_url"}]}], "`messages[0].content[0]`"],
        ["messages", [{"role": "assistant", "tool_calls": [{}]}], "`messages[0].tool_calls[0].function.name`"],
        ["messages", [{"role": "assistant", "tool_calls": 1}], "must be a list"],
        ["tools", [{"function": {"name": "a"}, "defer_loading": true}], "not supported"],
        ["tool_choice", {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}, "each name a function"],
        ["tool_choice", {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "a"}}]}}, "not in `tools`"],
        ["tools", [{"type": "function"}], "`tools[0]` must be"],
        ["tools", [{"function": {}}], "missing field `name`"],
        ["tools", [{"function": {"name": "a[0]"}}], "no brackets"],
        ["tools", [{"function": {"name": "a"}}, {"function": {"name": "a"}}], "repeats the name"],
        ["tools", [{"function": {"name": "a", "parameters": {"type": "array"}}}], "must be \"object\""],
        ["tool_choice", "required", "needs `tools`"],
        ["tool_choice", "any", "must be \"auto\""],
        ["reasoning_effort", "low", "has no setting"],
        ["reasoning_effort", "some", "must be one of"],
        ["top_logprobs", 2, "needs `logprobs: true`"],
        ["continue_final_message", true, "`add_generation_prompt`"],
        ["chat_template_kwargs", {"messages": []}, "cannot set `messages`"],
        ["chat_template", "{{ 1 }}", "not supported"],
        ["echo", true, "not supported"],
    ]);
    let completions = json!([
        ["prompt", null, "`prompt` is required"],
        ["prompt", "", "is empty"],
        ["prompt", [], "is empty"],
        ["prompt", [[1], []], "is empty"],
        ["prompt", ["a", 1], "`prompt[1]`"],
        ["prompt", [323], "token id 323"],
        ["prompt", vec!["a"; 1025], "more than 1024 choices"],
        ["tools", [{"function": {"name": "a"}}], "`tools` is not supported"],
        ["reasoning_effort", "low", "not supported"],
        ["logprobs", 21, "from 0 to 20"],
    ]);
    for (route, cases) in [
        (CHAT, &both),
        (COMPLETIONS, &both),
        (CHAT, &chat),
        (COMPLETIONS, &completions),
    ] {
        for case in items(cases) {
            let (field, cause) = (case[0].as_str().unwrap(), case[2].as_str().unwrap());
            assert_refused(&app.admin(), route, json!({field: case[1]}), field, cause).await;
        }
    }
}

#[tokio::test]
async fn values_that_ask_for_nothing_are_accepted() {
    let app = TestApp::start("llama", &[]).await;
    let fields = json!({
        "model": "", "tools": [], "functions": [], "reasoning_effort": "none", "tool_choice": "none", "response_format": {"type": "text"}, "best_of": 1,
        "length_penalty": 1.0, "stop": null, "logprobs": null, "seed": -1, "top_k": -1, "user": "u",
        "max_tokens": 6.0, "store": true, "prompt_cache_retention": "in_memory",
    });
    for route in [CHAT, COMPLETIONS] {
        assert_eq!(
            outcome(&app.admin(), route, request(fields.clone())).await,
            outcome(&app.admin(), route, request(json!({}))).await
        );
    }
}

#[tokio::test]
async fn a_prompt_beyond_the_context_is_refused_with_its_whole_batch() {
    let app = TestApp::start("llama", &[]).await;
    for length in [1024, 1 << 20] {
        let text = "%".repeat(length);
        let body = request(
            json!({"messages": [{"role": "user", "content": text}], "prompt": ["short", text], "stream": true}),
        );
        for route in [CHAT, COMPLETIONS] {
            app.admin()
                .post(route, body.clone())
                .await
                .refused(400, "maximum context length");
        }
    }
}

#[tokio::test]
async fn chat_needs_a_template_that_accepts_the_messages() {
    let phi = TestApp::start("phi", &[]).await;
    phi.admin()
        .post(CHAT, request(json!({})))
        .await
        .refused(400, "chatml, llama2, llama3, mistral, alpaca, vicuna");
    let mistral = TestApp::start("mistral", &[]).await;
    let fields = json!({"messages": [{"role": "system", "content": "Hi"}]});
    assert_refused(
        &mistral.admin(),
        CHAT,
        fields,
        "messages",
        "Only user and assistant messages",
    )
    .await;
}

#[tokio::test]
async fn a_request_that_bans_every_token_is_told_so() {
    let app = TestApp::start("llama", &[]).await;
    let body = request(json!({"stop_token_ids": Vec::from_iter(0..=IM_END), "min_tokens": 1}));
    for route in [CHAT, COMPLETIONS] {
        let whole = app.admin().post(route, body.clone()).await;
        whole.refused(400, "no token can be sampled");
        let streamed = with(body.clone(), json!({"stream": true}));
        assert_eq!(
            app.admin().post(route, streamed).await.events(),
            [whole.expect(400)]
        );
    }
}

#[tokio::test]
async fn a_field_that_has_no_effect_is_not_refused_for_its_type() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let overridden = json!({
        "max_completion_tokens": 2, "max_tokens": "x", "ignore_eos": true, "ignore_eos_token": "x",
    });
    for route in [CHAT, COMPLETIONS] {
        let reply = admin.post(route, request(overridden.clone())).await;
        assert_eq!(reply.expect(200)["usage"]["completion_tokens"], 2);
    }
    let body = json!({"input": "Hi", "max_output_tokens": 1, "max_tokens": "x"});
    admin.post("/v1/responses", body).await.expect(200);
    let body = json!({"prompt": "Hi", "tools": "x", "add_generation_prompt": "x"});
    admin.post("/tokenize", body).await.expect(200);

    let body = request(json!({"request_id": 7}));
    let sent = admin.request(reqwest::Method::POST, CHAT).json(&body);
    let reply = crate::support::Reply::read(sent.header("X-Request-Id", "a")).await;
    assert_eq!(reply.expect(200)["id"], "chatcmpl-a");
    admin.post(CHAT, body).await.refused(400, "`request_id`");
}
