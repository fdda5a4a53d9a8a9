//! Tool calls and reasoning on the wire.

use futures_util::future::join_all;

use super::*;
use crate::support::{adapter, copy_files, tiny};

fn tools() -> Value {
    let parameters = json!({
        "properties": {"city": {"const": "Ulm"}}, "required": ["city"], "additionalProperties": false,
    });
    json!([{"type": "function", "function": {"name": "f", "parameters": parameters}}])
}

/// The reply's message without its calls' ids, and its `finish_reason`. A stream must agree.
async fn message(client: &Client, body: Value) -> Value {
    let mut whole = client.post(CHAT, body.clone()).await.expect(200)["choices"][0].take();
    let calls = whole["message"]
        .get_mut("tool_calls")
        .and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten() {
        assert!(
            call.as_object_mut()
                .unwrap()
                .remove("id")
                .unwrap()
                .is_string()
        );
    }
    let append = |text: &mut Value, piece: &Value| {
        if let Some(piece) = piece.as_str().filter(|piece| !piece.is_empty()) {
            *text = format!("{}{piece}", text.as_str().unwrap_or_default()).into();
        }
    };
    let events = client
        .post(CHAT, with(body, json!({"stream": true})))
        .await
        .events();
    let (mut joined, mut calls) = (json!({}), Vec::new());
    for delta in events.iter().map(|event| &event["choices"][0]["delta"]) {
        for field in ["role", "content", "reasoning"] {
            append(&mut joined[field], &delta[field]);
        }
        for part in delta["tool_calls"].as_array().into_iter().flatten() {
            if part["id"].is_string() {
                calls.push(json!({}));
            }
            assert_eq!(part["index"], calls.len() - 1);
            let call = calls.last_mut().unwrap();
            append(&mut call["type"], &part["type"]);
            for field in ["name", "arguments"] {
                append(&mut call["function"][field], &part["function"][field]);
            }
        }
    }
    if !calls.is_empty() {
        joined["tool_calls"] = calls.into();
    }
    let outcome = json!([whole["message"], whole["finish_reason"]]);
    assert_eq!(
        json!([
            joined,
            events.last().unwrap()["choices"][0]["finish_reason"]
        ]),
        outcome
    );
    outcome
}

#[tokio::test]
async fn adapters_with_different_formats_share_a_server() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let formats = [
        ("hermes", "<tool_call>"),
        ("llama3", "\"parameters\""),
        ("mistral", "[TOOL_CALLS]"),
        ("qwen3_xml", "<function=f>"),
        ("gemma4", "call:f"),
    ];
    for (format, _) in formats {
        let profile = json!({"tool_format": format});
        admin
            .upload(format, &adapter("qv"), Some(profile))
            .await
            .expect(201);
    }
    let named = json!({"type": "function", "function": {"name": "f"}});
    let choices = [(json!("required"), "tool_calls"), (named, "stop")];
    let cases = formats
        .iter()
        .flat_map(|format| choices.iter().map(move |choice| (format, choice)));
    join_all(cases.map(async |((format, marker), (choice, finish))| {
        let body = request(json!({
            "model": format, "tools": tools(), "tool_choice": choice, "parallel_tool_calls": false,
            "max_tokens": 300, "logprobs": true,
        }));
        let reply = message(&admin, body.clone()).await;
        let function = &reply[0]["tool_calls"][0]["function"];
        let call = json!({"type": "function", "function": {"name": "f", "arguments": function["arguments"]}});
        let message = json!({"role": "assistant", "content": null, "reasoning": null, "tool_calls": [call]});
        assert_eq!(reply, json!([message, finish]));
        let arguments: Value = serde_json::from_str(function["arguments"].as_str().unwrap()).unwrap();
        assert_eq!(arguments, json!({"city": "Ulm"}));

        let choice = &admin.post(CHAT, body).await.expect(200)["choices"][0];
        let tokens = items(&choice["logprobs"]["content"]).iter();
        let written: String = tokens.map(|entry| entry["token"].as_str().unwrap()).collect();
        assert!(written.contains(marker), "{written}");
        let id = choice["message"]["tool_calls"][0]["id"].as_str().unwrap();
        assert!(if *format == "mistral" { id.len() == 9 } else { id.starts_with("chatcmpl-tool-") });
    }))
    .await;

    let unknown = json!({"tools": tools(), "tool_choice": {"function": {"name": "g"}}});
    admin
        .post(CHAT, request(unknown))
        .await
        .refused(400, "not in `tools`");
    let patched = admin
        .patch("~/adapters/hermes", json!({"tool_format": "xml"}))
        .await;
    patched.refused(400, "`hermes`, `llama3`, `mistral`");
}

/// Uploads an adapter that has each of `pieces` as a token. Returns the fields that make it say them.
async fn scripted(admin: &Client, pieces: [&str; 4]) -> Value {
    let tokens: Map<_, _> = pieces
        .iter()
        .zip(297..)
        .map(|(&text, id)| (text.into(), json!(id)))
        .collect();
    let folder = tempfile::tempdir().unwrap();
    copy_files(&tiny("qwen3/adapters/lora"), folder.path());
    std::fs::write(
        folder.path().join("added_tokens.json"),
        json!(tokens).to_string(),
    )
    .unwrap();
    let profile =
        json!({"chat_template": "{{ tools | tojson }}{# <think> #}", "eos_token_ids": [294]});
    admin
        .upload("a", folder.path(), Some(profile))
        .await
        .expect(201);
    // As `saying` does.
    json!({
        "model": "a", "tools": tools(), "repetition_penalty": 1000,
        "logit_bias": {"297": 100, "298": 80, "299": 60, "300": 40, "294": 20},
    })
}

#[tokio::test]
async fn a_token_may_end_a_responses_call_and_begin_its_text() {
    let app = TestApp::start("qwen3", &[]).await;
    let admin = app.admin();
    let pieces = [
        r#"<tool_call>{"name": "f", "arguments": {"a""#,
        ": 1",
        "}}</tool_call>Do",
        "ne.",
    ];
    let fields = json!({
        "input": "Hi", "tools": [{"type": "function", "name": "f"}], "stream": true, "temperature": 0,
    });
    let body = with(scripted(&admin, pieces).await, fields);
    let reply = admin.post("/v1/responses", body).await;
    let lines = reply
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let events = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let deltas = events.filter(|event| event["delta"].is_string());
    let deltas: Value = deltas
        .map(|event| json!([event["output_index"], event["delta"]]))
        .collect();
    assert_eq!(
        deltas,
        json!([[0, "{\"a\""], [0, ": "], [0, "1}"], [1, "Do"], [1, "ne."]])
    );
}

#[tokio::test]
async fn reasoning_and_calls_that_the_model_chose_have_their_own_fields() {
    let app = TestApp::start("qwen3", &[]).await;
    let admin = app.admin();
    let pieces = [
        "<think>Hm",
        "m.</think>\n\nSure.",
        r#"<tool_call>{"name": "f", "argu"#,
        r#"ments": {"a": 1}}</tool_call><tool_call>{"name": "f"}"#,
    ];
    let script = scripted(&admin, pieces).await;
    let reply = async |fields| message(&admin, with(request(script.clone()), fields)).await;
    let call =
        |arguments| json!({"type": "function", "function": {"name": "f", "arguments": arguments}});
    let calls = [call(r#"{"a": 1}"#), call("{}")];
    assert_eq!(
        reply(json!({})).await,
        json!([{"role": "assistant", "content": "Sure.", "reasoning": "Hmm.", "tool_calls": calls}, "tool_calls"])
    );
    assert_eq!(
        reply(json!({"parallel_tool_calls": false, "include_reasoning": false})).await,
        json!([{"role": "assistant", "content": "Sure.", "reasoning": null, "tool_calls": calls[..1]}, "tool_calls"])
    );
    assert_eq!(
        reply(json!({"max_tokens": 3})).await,
        json!([{"role": "assistant", "content": format!("Sure.{}", pieces[2]), "reasoning": "Hmm."}, "length"])
    );
    assert_eq!(
        reply(json!({"max_tokens": 1})).await,
        json!([{"role": "assistant", "content": null, "reasoning": "Hm"}, "length"])
    );
}

#[tokio::test]
async fn a_part_that_is_not_text_is_refused_on_every_route() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let kinds = [
        ("image_url", "an image"),
        ("input_image", "an image"),
        ("image", "an image"),
        ("image_embeds", "an image"),
        ("input_audio", "audio"),
        ("audio_url", "audio"),
        ("video_url", "a video"),
        ("file", "a file"),
        ("input_file", "a file"),
    ];
    for (kind, medium) in kinds {
        let cause = format!("holds {medium}, but this model is served as a text model");
        for part in [
            json!({"type": kind, kind: "data:,"}),
            json!({kind: "data:,"}),
        ] {
            let parts = json!([{"type": "text", "text": "Look"}, part]);
            let messages = json!([{"role": "user", "content": parts}]);
            let output = json!([{"type": "function_call_output", "call_id": "a", "output": parts}]);
            for (path, field, value) in [
                (CHAT, "messages", &messages),
                ("/tokenize", "messages", &messages),
                ("/v1/responses", "input", &messages),
                ("/v1/responses", "input", &output),
            ] {
                let reply = admin.post(path, json!({"model": "", field: value})).await;
                reply.refused(400, &format!("[1]` {cause}"));
            }
        }
        let item = json!({"model": "", "input": [{"type": kind}]});
        admin.post("/v1/responses", item).await.refused(400, &cause);
    }
    let attached = json!({"messages": [{"role": "user", "content": "Look", "images": ["AAAA"]}]});
    admin
        .post(CHAT, request(attached))
        .await
        .refused(400, "served as a text model");
}
