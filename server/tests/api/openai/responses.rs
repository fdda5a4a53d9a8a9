use super::*;
use crate::support::Reply;

const RESPONSES: &str = "/v1/responses";

fn weather() -> Value {
    let city = json!({"type": "object", "properties": {"city": {"const": "Oslo"}},
        "required": ["city"], "additionalProperties": false});
    json!({"type": "function", "name": "weather", "parameters": city, "strict": true})
}

/// Checks each event's frame and number.
fn events(reply: &Reply) -> Vec<Value> {
    assert_eq!(reply.status, 200, "{}", reply.text);
    let read = |(number, frame): (usize, &str)| {
        let (name, data) = frame.split_once("\ndata: ").unwrap();
        let event: Value = serde_json::from_str(data).unwrap();
        assert_eq!(name.strip_prefix("event: "), event["type"].as_str());
        assert_eq!(event["sequence_number"], number);
        event
    };
    reply
        .text
        .split_terminator("\n\n")
        .enumerate()
        .map(read)
        .collect()
}

fn without_ids(output: &Value) -> Value {
    let bare = |item: &Value| with(item.clone(), json!({"id": null, "call_id": null}));
    items(output).iter().map(bare).collect()
}

/// The response and the kinds of its events, once the stream is known to build the same response.
async fn respond(client: &Client, body: Value) -> (Value, String) {
    let body = with(
        json!({"input": "Hi", "temperature": 0, "store": true}),
        body,
    );
    // So that neither finds its prompt cached.
    let salted = || {
        with(
            body.clone(),
            json!({"cache_salt": rand::random::<u64>().to_string()}),
        )
    };
    let whole = client.post(RESPONSES, salted()).await.expect(200);
    let events = events(
        &client
            .post(RESPONSES, with(salted(), json!({"stream": true})))
            .await,
    );
    let last = &events.last().unwrap()["response"];
    assert_eq!(without_ids(&last["output"]), without_ids(&whole["output"]));
    assert_eq!(
        (&last["usage"], &last["status"]),
        (&whole["usage"], &whole["status"])
    );
    assert_eq!(events[0]["response"]["id"], last["id"]);
    for (index, item) in items(&last["output"]).iter().enumerate() {
        let own = events.iter().filter(|event| event["item_id"] == item["id"]);
        assert!(own.clone().all(|event| event["output_index"] == index));
        let joined: String = own.filter_map(|event| event["delta"].as_str()).collect();
        assert_eq!(
            item.get("arguments").unwrap_or(&item["content"][0]["text"]),
            &joined
        );
    }
    let kinds = events.iter().map(|event| event["type"].as_str().unwrap());
    let mut kinds: Vec<_> = kinds.map(|kind| &kind["response.".len()..]).collect();
    kinds.dedup();
    (whole, kinds.join(" "))
}

#[tokio::test]
async fn a_response_is_the_chat_completion() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let messages =
        json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]);
    let chat = request(json!({"messages": messages, "logprobs": true, "top_logprobs": 1}));
    let chat = admin.post(CHAT, chat).await.expect(200);
    let body = json!({"instructions": "Be brief", "max_output_tokens": 6, "top_logprobs": 1});
    let (response, kinds) = respond(&admin, body).await;
    let part = &response["output"][0]["content"][0];
    assert_eq!(part["text"], chat["choices"][0]["message"]["content"]);
    assert_eq!(
        part["logprobs"][0]["bytes"],
        chat["choices"][0]["logprobs"]["content"][0]["bytes"]
    );
    assert_eq!(
        response["usage"]["total_tokens"],
        chat["usage"]["total_tokens"]
    );
    assert_eq!(response["status"], "incomplete");
    assert_eq!(
        response["incomplete_details"]["reason"],
        "max_output_tokens"
    );
    assert_eq!(response["store"], false);
    assert_eq!(
        kinds,
        "created in_progress output_item.added content_part.added output_text.delta \
         output_text.done content_part.done output_item.done completed"
    );

    let (empty, _) = respond(&admin, json!({"logit_bias": {IM_END.to_string(): 100}})).await;
    assert_eq!(empty["status"], "completed");
    assert_eq!(empty["output"][0]["content"][0]["text"], "");
}

#[tokio::test]
async fn calls_and_formats_are_enforced() {
    let app = TestApp::start("llama", &["--max-model-len", "1024"]).await;
    let admin = app.admin();
    let choice = json!({"type": "function", "name": "weather"});
    let (response, kinds) =
        respond(&admin, json!({"tools": [weather()], "tool_choice": choice})).await;
    let call = &response["output"][0];
    assert_eq!(
        (&call["type"], &call["name"]),
        (&json!("function_call"), &json!("weather"))
    );
    let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    assert_eq!(parsed(&call["arguments"]), json!({"city": "Oslo"}));
    assert_eq!(
        kinds,
        "created in_progress output_item.added function_call_arguments.delta \
         function_call_arguments.done output_item.done completed"
    );

    let format = json!({"type": "json_schema", "name": "city", "schema": weather()["parameters"]});
    let (response, _) = respond(&admin, json!({"text": {"format": format}})).await;
    assert_eq!(
        parsed(&response["output"][0]["content"][0]["text"]),
        json!({"city": "Oslo"})
    );
}

#[tokio::test]
async fn reasoning_is_an_item_of_its_own() {
    let template = "{{ messages[0].content }}{% if add_generation_prompt %}<think>\n{% endif %}";
    let app = TestApp::start("llama", &["--chat-template", template]).await;
    let admin = app.admin();
    let chat = admin.post(CHAT, request(json!({}))).await.expect(200);
    let (response, kinds) = respond(&admin, json!({"max_output_tokens": 6})).await;
    let item = &response["output"][0];
    assert_eq!(item["type"], "reasoning");
    assert_eq!(
        item["content"][0]["text"],
        chat["choices"][0]["message"]["reasoning"]
    );
    assert_eq!(
        response["usage"]["output_tokens_details"]["reasoning_tokens"],
        6
    );
    assert!(
        kinds.contains("reasoning_text.delta reasoning_text.done"),
        "{kinds}"
    );
}

#[tokio::test]
async fn earlier_items_become_the_same_prompt_as_chats_messages() {
    let template = "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}\
        {{ m.tool_calls | tojson if m.tool_calls }}{{ m.tool_call_id }};{% endfor %}{{ tools | tojson }}";
    let app = TestApp::start("llama", &["--chat-template", template]).await;
    let admin = app.admin();
    let text = |kind: &str, text: &str| json!([{"type": kind, "text": text}]);
    let call = |id: &str| json!({"type": "function_call", "call_id": id, "name": "weather", "arguments": "{}"});
    let input = json!([
        {"role": "developer", "content": "Be brief"},
        {"role": "user", "content": text("input_text", "Hi")},
        {"type": "reasoning", "summary": [], "content": text("reasoning_text", "Hm")},
        {"type": "message", "role": "assistant", "content": text("output_text", "Wait")},
        call("1"), call("2"),
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
    ]);
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}});
    let messages = json!([
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "reasoning": "Hm", "content": "Wait", "tool_calls": [call("1"), call("2")]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ]);
    let tools = json!([{"type": "function", "function": {"name": "weather"}}]);
    let chat = request(json!({"messages": messages, "tools": tools}));
    let chat = admin.post(CHAT, chat).await.expect(200);
    let tools = json!([{"type": "function", "name": "weather", "description": null}]);
    let body = json!({"input": input, "tools": tools, "max_output_tokens": 6});
    let (response, _) = respond(&admin, body).await;
    assert_eq!(
        response["usage"]["input_tokens"],
        chat["usage"]["prompt_tokens"]
    );
    assert_eq!(
        response["output"][0]["content"][0]["text"],
        chat["choices"][0]["message"]["content"]
    );
}

#[tokio::test]
async fn refusals_use_this_routes_names() {
    let app = TestApp::start("llama", &[]).await;
    let admin = app.admin();
    let image = json!([{"role": "user", "content": [{"type": "input_image"}]}]);
    let format = json!({"type": "json_schema", "name": "a", "schema": {"type": "nothing"}});
    for (fields, param, cause) in [
        (
            json!({"previous_response_id": "resp_1"}),
            "previous_response_id",
            "stores nothing",
        ),
        (
            json!({"response_format": {"type": "json_object"}}),
            "response_format",
            "use `text.format`",
        ),
        (json!({"logprobs": true}), "logprobs", "use `include`"),
        (json!({"background": true}), "background", "not supported"),
        (json!({"truncation": "auto"}), "truncation", "disabled"),
        (json!({"input": null}), "input", "required"),
        (json!({"input": []}), "input", "`input` is empty"),
        (json!({"input": [1]}), "input", "`input[0].role`"),
        (json!({"input": image}), "input", "`input[0].content[0]`"),
        (
            json!({"input": [{"type": "item_reference"}]}),
            "input",
            "`input[0].type`",
        ),
        (
            json!({"max_output_tokens": 0}),
            "max_output_tokens",
            "from 1 to 1024",
        ),
        (
            json!({"tools": [{"type": "web_search"}]}),
            "tools",
            "`tools[0].type`",
        ),
        (
            json!({"tool_choice": {"type": "mcp"}}),
            "tool_choice",
            "must be",
        ),
        (
            json!({"text": {"format": format}}),
            "text.format",
            "nothing",
        ),
        (
            json!({"text": {"format": {"type": "xml"}}}),
            "text.format",
            "`text.format.type`",
        ),
        (
            json!({"text": {"format": {"type": "json_object"}}, "guided_regex": "a"}),
            "guided_regex",
            "`text.format` and `guided_regex`",
        ),
    ] {
        let reply = admin
            .post(RESPONSES, with(json!({"input": "Hi"}), fields))
            .await;
        reply.refused(400, cause);
        assert_eq!(reply.expect(400)["error"]["param"], param);
    }
}

#[tokio::test]
async fn a_failure_in_a_stream_ends_it_with_an_error_event() {
    let app = TestApp::start("llama", &[]).await;
    let every_token: Vec<_> = (0..=IM_END).collect();
    let body =
        json!({"input": "Hi", "stream": true, "min_tokens": 1, "stop_token_ids": every_token});
    let events = events(&app.admin().post(RESPONSES, body).await);
    let kinds: Vec<_> = events.iter().map(|event| &event["type"]).collect();
    assert_eq!(
        kinds,
        [
            "response.created",
            "response.in_progress",
            "response.failed",
            "error"
        ]
    );
    assert_eq!(events[3]["error"]["code"], 400);
}

#[tokio::test]
async fn numbers_are_repeated_as_they_were_written() {
    let app = TestApp::start("llama", &[]).await;
    let body = json!({"max_output_tokens": 1, "temperature": 0, "top_p": 0.7});
    let (response, _) = respond(&app.admin(), body).await;
    let repeated = json!([response["temperature"], response["top_p"]]);
    assert_eq!(repeated.to_string(), "[0,0.7]");
}

#[tokio::test]
async fn a_nested_schema_is_enforced_unless_one_is_beside_the_type() {
    let app = TestApp::start("llama", &[]).await;
    for (schema, text) in [(Value::Null, "1"), (json!({"const": 2}), "2")] {
        let nested = json!({"schema": {"const": 1}});
        let format = json!({"type": "json_schema", "schema": schema, "json_schema": nested});
        let body = json!({"max_output_tokens": 8, "text": {"format": format}});
        let (response, _) = respond(&app.admin(), body).await;
        assert_eq!(response["output"][0]["content"][0]["text"], text);
    }
}
