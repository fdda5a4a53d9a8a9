//! Descriptions of formats that are built in, and of some that are not.

use crate::testing::*;

fn described(fields: Value) -> Value {
    json!({"response_template": {"start_anchor": "assistant\n", "fields": fields}})
}

fn with_fields(fields: Value) -> ChatProcessor {
    let base = base_with_markers(
        &["<call>", "<stop>"],
        json!({"chat_template": "{{ messages[-1].content }}"}),
    );
    let files = json!({"tokenizer_config.json": described(fields)});
    with_adapter(&base, json!({}), files, json!({})).unwrap()
}

fn format_of(processor: &ChatProcessor) -> Option<ToolFormat> {
    processor.0.formats.tool_support[1].syntax.format
}

fn named_in_pattern() -> Value {
    json!({"type": "function", "function": {"name": "{tool}", "arguments": "{content}"}})
}

#[test]
fn a_format_that_is_not_built_in_is_read_streamed_and_enforced() {
    let tag_pattern = r#"<arg name="(?P<key>[^"]+)">\s*(?P<value>.*?)\s*</arg>"#;
    for (field, text) in [
        (
            json!({"open": "<call>", "close": "</call>", "content": "json", "transform": {"function": "{content}"}}),
            r#"<call>{"name": "f", "arguments": {"city": "Ulm"}}</call>"#,
        ),
        (
            json!({
                "open": "<call>", "close_pattern": r"</call>\s*<stop>", "content": "json", "transform_each": true,
                "transform": {"function": {"name": "{tool}", "arguments": "{args}"}},
            }),
            r#"<call>[{"tool": "f", "args": {"city": "Ulm"}}]</call>"#,
        ),
        (
            json!({
                "open_pattern": r"\s*(?:<call>|@)(?P<number>\d+) (?P<tool>\w+):", "close": ";", "content": "json",
                "content_args": {"string_delims": [["«", "»"]], "unquoted_keys": true}, "transform": named_in_pattern(),
            }),
            "@12 f:{city:«Ulm»};",
        ),
        (
            json!({
                "open_pattern": r#"<invoke name="(?P<tool>[^"]+)">"#, "close": "</invoke>", "content": "xml-inline",
                "content_args": {"tag_pattern": tag_pattern}, "transform": named_in_pattern(),
            }),
            "<invoke name=\"f\">\n<arg name=\"city\">Ulm</arg></invoke>",
        ),
        (
            json!({"open": "<call>", "close": "</call>", "content": "python-call-list"}),
            r#"<call>[f(city="Ulm")]</call>"#,
        ),
    ] {
        let processor = with_fields(json!({"tool_calls": field, "content": {"close": "<stop>"}}));
        assert_eq!(format_of(&processor), None, "{:?}", processor.warnings());
        let reply = read(
            &processor,
            with_tools(ToolChoice::Auto),
            &format!("So {text}\n{text}"),
        );
        assert_eq!(arguments(&reply), vec![json!({"city": "Ulm"}); 2], "{text}");
        assert_eq!([&reply[1], &reply[3]], ["So", "ToolCalls"], "{text}");

        let prompt = processor.chat_prompt(with_tools(ToolChoice::Required), CONTEXT);
        let grammar = compile(&processor, &prompt.unwrap(), &ReplyOptions::default()).unwrap();
        check(
            &processor,
            &*grammar,
            &[text],
            &[&text.replace("Ulm", "Oslo")],
        );
    }
}

#[test]
fn described_tags_part_the_reasoning_from_the_answer_and_a_token_ends_the_turn() {
    let hello = || Chat::new(vec![Message::new("user", "Hi")]);
    let plan = json!({"open": "<plan>", "close_pattern": r"</plan>\s*"});
    let processor = with_fields(json!({"thinking": plan, "content": {"close": ["<stop>", "."]}}));
    let prompt = processor.chat_prompt(hello(), CONTEXT).unwrap();
    let ids = encode(&processor, "<plan>a<</plan>\nYes.<stop>No");
    let reply = folded(steps(&processor, &prompt, ReplyOptions::default(), &ids));
    assert_eq!([&reply[0], &reply[1]], ["a<", "Yes."]);

    let answer = json!({"open": "<answer>", "close": "</answer>"});
    let processor = with_fields(json!({"reasoning_content": plan, "content": answer}));
    let text = "<plan>a</plan>\n<answer>{}</answer>";
    assert_eq!(
        read(&processor, hello(), text),
        json!(["a", "{}", [], "Eos"])
    );
    let prompt = processor.chat_prompt(hello(), CONTEXT).unwrap();
    let grammar = compile(&processor, &prompt, &under(Constraint::JsonObject)).unwrap();
    check(&processor, &*grammar, &[text, "<answer>{}"], &["{}"]);
}

#[test]
fn a_description_holds_until_a_later_level_says_otherwise() {
    let mut config = described(json!({"tool_calls": {
        "open_pattern": r"<\|tool_call>call:(?P<tool>\w+)", "close": "<tool_call|>", "content": "json",
        "content_args": {"string_delims": [[r#"<|"|>"#, r#"<|"|>"#]]}, "transform": named_in_pattern(),
    }}));
    let hermes = "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}\
        <tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}";
    config["chat_template"] = hermes.into();
    let base = base_with_markers(&[], config.clone());
    let format = |files, own| format_of(&with_adapter(&base, json!({}), files, own).unwrap());
    assert_eq!(format(json!({}), json!({})), Some(ToolFormat::Gemma4));
    assert_eq!(
        format(json!({}), json!({"tool_format": "glm"})),
        Some(ToolFormat::Glm)
    );
    // Saving the tokeniser with a new template copies the old description.
    config["chat_template"] = format!("New: {hermes}").into();
    let files = json!({"tokenizer_config.json": config});
    assert_eq!(format(files, json!({})), Some(ToolFormat::Hermes));
}

#[test]
fn what_cannot_be_followed_is_a_warning_and_no_pattern_is_run() {
    let with_open = |open: &str| json!({"open_pattern": open, "content": "json", "transform": named_in_pattern()});
    for (field, cause) in [
        (json!(7), "needs `json`"),
        (
            json!({"open": "<call>", "content": "kv-lines"}),
            "needs `json`",
        ),
        (json!({"open": [""], "content": "json"}), "needs as `open`"),
        (with_open("("), "bad pattern"),
        (with_open(&"a".repeat(2000)), "over 1024 bytes"),
        (with_open(&"(a|b)".repeat(100)), "too intricate"),
        (with_open("(a+)+b"), "too intricate"),
        (with_open(r"(?P<tool>\w+)\("), "no fixed text to open"),
        (with_open("<call>"), "where a function's name is"),
    ] {
        let processor = with_fields(json!({"tool_calls": field}));
        let has_cause = |warning: &String| warning.contains(cause);
        assert!(
            processor.warnings().iter().any(has_cause),
            "{:?}",
            processor.warnings()
        );
        assert_eq!(format_of(&processor), Some(ToolFormat::Hermes));
    }
}
