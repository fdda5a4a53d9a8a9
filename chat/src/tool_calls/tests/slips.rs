//! Calls that are not quite in their format, as real models write them.

use crate::testing::*;

#[test]
fn a_models_usual_slips_are_read_as_it_meant_them() {
    for (format, text) in [
        (
            "hermes",
            r#"<tool_call>{"name": "f", "arguments": {city: 'Ulm'}}"#,
        ),
        (
            "qwen3_xml",
            "<tool_call><function=f><parameter=city>Ulm</parameter>",
        ),
        (
            "qwen3_xml",
            "<tool_call>\n<function=f>\n{\"city\": \"Ulm\"}\n</tool_call>",
        ),
        ("gemma4", r#"<|tool_call>call:f{ <|"|>city<|"|> : "Ulm" }"#),
        (
            "granite",
            r#"<tool_call>[{"arguments": {"city": "Ulm"}, "name": "f"}]"#,
        ),
        (
            "kimi_k2",
            r#"<|tool_calls_section_begin|> <|tool_call_begin|> f:1 <|tool_call_argument_begin|> {"city": "Ulm"}"#,
        ),
    ] {
        let reply = read(of_format(format), with_tools(ToolChoice::Auto), text);
        assert_eq!(arguments(&reply), [json!({"city": "Ulm"})], "{text}");
        assert_eq!([&reply[1], &reply[3]], ["", "ToolCalls"], "{text}");
    }
}

#[test]
fn a_backslash_that_escapes_nothing_is_kept() {
    let text = r#"<tool_call>{"name": "f", "arguments": {"city": "\d\.\é \n\u00e9\\"}}"#;
    let reply = read(of_format("hermes"), with_tools(ToolChoice::Auto), text);
    assert_eq!(arguments(&reply), [json!({"city": "\\d\\.\\é \né\\"})]);
}

#[test]
fn a_value_with_no_closing_tag_ends_at_the_next_part_of_the_call() {
    let call = "<tool_call>\n<function=f>\n<parameter=a>\n1\n<parameter=b>\nx\n\n</function>\n</tool_call>";
    let (processor, types) = (
        of_format("qwen3_xml"),
        json!({"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}),
    );
    let reply = read(
        processor,
        with_function(&types, ToolChoice::Auto),
        &[call, call].join("\n"),
    );
    assert_eq!(arguments(&reply), vec![json!({"a": 1, "b": "x\n"}); 2]);
    assert_eq!([&reply[1], &reply[3]], ["", "ToolCalls"]);

    // So a grammar must keep those parts out of a value.
    let chat = with_function(&types, ToolChoice::Required);
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let grammar = compile(processor, &prompt, &ReplyOptions::default()).unwrap();
    let [good, bad] =
        ["x\n<b>", "x\n<parameter=c>"].map(|b| written(processor, &[&json!({"b": b})]));
    check(processor, &*grammar, &[&good], &[&bad]);
}

#[test]
fn a_call_with_no_opener_counts_unless_a_grammar_should_have_checked_it() {
    let text =
        "So.\n\n<function=f>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>";
    let mut chat = with_tools(ToolChoice::Auto);
    assert_eq!(
        read(of_format("qwen3_xml"), chat.clone(), text),
        json!(["", "So.", [["f", r#"{"city": "Oslo"}"#]], "ToolCalls"])
    );
    chat.tools.as_mut().unwrap()[0]["function"]["strict"] = true.into();
    assert_eq!(
        read(of_format("qwen3_xml"), chat, text),
        json!(["", text, [], "Eos"])
    );
}

#[test]
fn calls_that_end_the_turn_also_end_its_reasoning() {
    let city = json!({"city": "Ulm"});
    for processor in ["hermes", "qwen3_xml", "glm", "gemma4", "kimi_k2"].map(of_format) {
        let calls = written(processor, &[&city, &json!({})]);
        for (parallel_tool_calls, count) in [(true, 2), (false, 1)] {
            let chat = || Chat {
                parallel_tool_calls,
                ..with_tools(ToolChoice::Auto)
            };
            let reasoning = format!("Not {calls} but < this:");
            let reply = read(processor, chat(), &format!("<think>{reasoning}\n{calls}\n"));
            assert_eq!(arguments(&reply), [city.clone(), json!({})][..count]);
            assert_eq!(
                [&reply[0], &reply[1], &reply[3]],
                [&*reasoning, "", "ToolCalls"]
            );

            let unfinished = calls.split("Ulm").next().unwrap();
            for reasoning in [&format!("{calls} or not \n"), unfinished] {
                let reply = read(processor, chat(), &format!("<think>{reasoning}"));
                assert_eq!(reply, json!([reasoning, "", [], "Eos"]));
            }
            let prompt = processor.chat_prompt(chat(), CONTEXT).unwrap();
            let ids = encode(processor, &format!("<think>{calls}"));
            let reply = folded(steps(processor, &prompt, ReplyOptions::default(), &ids));
            assert_eq!(reply, json!([calls, "", [], "Length"]));
        }
    }
}
