//! Tool calls, read from scripted replies.

use proptest::prelude::*;
use proptest::sample::select;

use crate::reply::ReplyParser;
use crate::testing::*;

#[test]
fn each_format_gives_its_calls() {
    let (f, g) = (json!(["f", r#"{"city": "}\"]"}"#]), json!(["g", "{}"]));
    let cases = json!([
        [
            0,
            "Let me see.\n<tool_call>\n{\"name\": \"f\", \"arguments\": ARGUMENTS}\n</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>\n",
            "Let me see.",
            [f, g]
        ],
        [
            0,
            r#"<tool_call>{"arguments": "{}", "name": "g"}</tool_call> Done. "#,
            " Done. ",
            [g]
        ],
        [0, r#"<<tool_call>{"name": "g", "arguments": {}}"#, "<", [g]],
        [
            0,
            r#"<tool_call>{"name": "f"<tool_call>{"name": "g"}</tool_call>"#,
            r#"<tool_call>{"name": "f""#,
            [g]
        ],
        [
            0,
            r#"<tool_call>{"name": "f", "arguments": {"city": "</tool_call>", "n": 1e400}}"#,
            "",
            [["f", r#"{"city": "</tool_call>", "n": 1e400}"#]]
        ],
        [
            1,
            r#" {"name": "f", "parameters": ARGUMENTS}; {"name": "g", "parameters": {}}"#,
            "",
            [f, g]
        ],
        [
            1,
            r#"So:<|python_tag|>{"type": "function", "name": "g", "parameters": {}}"#,
            "So:",
            [g]
        ],
        [
            2,
            r#"[TOOL_CALLS] [{"name": "f", "arguments": ARGUMENTS, "id": "a"}, {"name": "g", "arguments": {}}]"#,
            "",
            [f, g]
        ],
        [
            2,
            "Yes.[TOOL_CALLS]f[ARGS]ARGUMENTS[TOOL_CALLS]g[CALL_ID]123456789[ARGS]{}",
            "Yes.",
            [f, g]
        ],
    ]);
    for case in cases.as_array().unwrap() {
        let processor = &WITH_MARKERS[case[0].as_u64().unwrap() as usize];
        let text = case[1].as_str().unwrap();
        let text = text.replace("ARGUMENTS", f[1].as_str().unwrap());
        assert_eq!(
            read(processor, with_tools(ToolChoice::Auto), &text),
            json!(["", case[2], case[3], "ToolCalls"]),
            "{text}"
        );
    }
}

#[test]
fn a_stop_inside_an_argument_is_text_unless_the_request_asked_for_it() {
    let tokens = ["<s>", "[INST]", "[/INST]", "[TOOL_CALLS]"].map(|text| (text, true));
    let base = base_with_tokens(
        &tokens,
        json!({"bos_token": "<s>", "eos_token": "<|endoftext|>"}),
    );
    let arguments = r#"{"city": "a [INST] b [/INST] END \"c"}"#;
    let calls = [
        format!(r#"<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>"#),
        format!(r#"{{"name": "f", "parameters": {arguments}}}"#),
        format!("[TOOL_CALLS]f[ARGS]{arguments}"),
    ];
    for (format, call) in FORMATS.into_iter().zip(calls) {
        let own = json!({"chat_template": "mistral", "tool_format": format, "stop": "END"});
        let processor = base.resolve(&profile(own), None).unwrap();
        let chat = || with_tools(ToolChoice::Auto);
        assert_eq!(
            read(&processor, chat(), &format!("{call} [INST] More")),
            json!(["", "", [["f", arguments]], "ToolCalls"])
        );
        let quoted = read(&processor, chat(), r#"He said "a [INST] b""#);
        assert_eq!(quoted[1], r#"He said "a"#);
        let prompt = processor.chat_prompt(chat(), CONTEXT).unwrap();
        let (_, reason) = reply(
            &processor,
            &prompt,
            stops(&["END"]),
            &spell(&processor, &call),
        );
        assert_eq!(reason, at("END"));
    }
}

#[test]
fn a_call_that_fails_before_its_arguments_is_content_to_the_byte() {
    for (format, text) in [
        (
            0,
            " <tool_call>\n{\"name\": f, \"arguments\": {}}\n</tool_call> ",
        ),
        (
            0,
            r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#,
        ),
        (
            0,
            r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#,
        ),
        (0, r#"<tool_call>{"name": "f", "city": "Rome"}</tool_call>"#),
        (0, r#"<tool_call>{"name": "f", "argum"#),
        (0, "<tool_call>f()</tool_call> <tool_ca"),
        (1, r#"{"name": "Ada", "age": 36}"#),
        (1, r#"Write {"name": "g", "parameters": {}}"#),
        (1, "<|python_tag|>print(1)"),
        (2, "[TOOL_CALLS]unknown[ARGS]{}"),
        (2, "[TOOL_CALLS][]"),
        (
            3,
            "<tool_call>\n<function=unknown>\n</function>\n</tool_call>",
        ),
        (4, "<tool_call>f(city=1)</tool_call>"),
        (4, "<tool_call>fg</tool_call>"),
        (5, "<|tool_call>call:f_2{}<tool_call|>"),
        (8, "<|tool_calls_section_begin|><|tool_calls_section_end|>"),
    ] {
        let reply = read(&WITH_MARKERS[format], with_tools(ToolChoice::Auto), text);
        assert_eq!(reply, json!(["", text, [], "Eos"]));
    }
}

#[test]
fn the_request_decides_how_many_calls_are_read() {
    let call = "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>";
    let single = Chat {
        parallel_tool_calls: false,
        ..with_tools(ToolChoice::Auto)
    };
    let g = json!(["g", "{}"]);
    assert_eq!(
        read(&WITH_MARKERS[0], single, &call.repeat(2)),
        json!(["", "", [g], "ToolCalls"])
    );
    let named = with_tools(ToolChoice::Named("g".into()));
    assert_eq!(
        read(&WITH_MARKERS[0], named, call),
        json!(["", "", [g], "Eos"])
    );

    let processor = &WITH_MARKERS[0];
    for prompt in [
        processor
            .chat_prompt(with_tools(ToolChoice::None), CONTEXT)
            .unwrap(),
        raw(processor, "Hi"),
    ] {
        let (text, _) = reply(
            processor,
            &prompt,
            ReplyOptions::default(),
            &spell(processor, call),
        );
        assert_eq!(text, call);
    }
}

#[test]
fn arguments_go_out_as_they_are_written() {
    for processor in WITH_MARKERS.iter() {
        let text = written(processor, &[&json!({"city": "Ulm!"})]);
        let ids = spell(processor, text.split('!').next().unwrap());
        for choice in [ToolChoice::Auto, ToolChoice::Required] {
            let prompt = processor.chat_prompt(with_tools(choice), CONTEXT).unwrap();
            let steps = steps(processor, &prompt, ReplyOptions::default(), &ids);
            let pieces = Vec::from_iter(steps.iter().flat_map(|step| &step.calls));
            let last = pieces[pieces.len() - 3..].iter();
            let last = Vec::from_iter(last.map(|it| it.arguments.trim_start_matches('"')));
            assert_eq!(last, ["U", "l", "m"], "{text}");
            let reply = folded(steps).to_string().replace(' ', "");
            assert_eq!(reply, r#"["","",[["f","{\"city\":\"Ulm"]],"Length"]"#);
        }
    }
}

#[test]
fn arguments_that_break_off_stay_a_call_and_do_not_swallow_the_next() {
    let text =
        r#"<tool_call>{"name": "f", "arguments": {"city": 1</tool_call><tool_call>{"name": "g"}"#;
    assert_eq!(
        read(&WITH_MARKERS[0], with_tools(ToolChoice::Auto), text),
        json!(["", "", [["f", r#"{"city": 1"#], ["g", "{}"]], "ToolCalls"])
    );
}

#[test]
fn a_forced_call_leaves_no_content_wherever_it_is_cut() {
    for processor in WITH_MARKERS.iter() {
        let text = written(processor, &[&json!({"city": "a"}), &json!({})]);
        let chat = with_tools(ToolChoice::Required);
        let (prompt, ids) = (
            processor.chat_prompt(chat, CONTEXT).unwrap(),
            spell(processor, &text),
        );
        for end in 1..=ids.len() {
            let reply = folded(steps(
                processor,
                &prompt,
                ReplyOptions::default(),
                &ids[..end],
            ));
            assert_eq!(reply[1], "", "{text} at {end}");
        }
    }
}

/// Whole calls of each format, their markers, and pieces of both.
fn fragments() -> impl Strategy<Value = Vec<String>> {
    let whole = [
        "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"city\": \"é}\"}}\n</tool_call>",
        r#"{"name": "g", "parameters": {}}"#,
        r#"[TOOL_CALLS][{"name": "f", "arguments": {"a": [{}]}}"#,
        "[TOOL_CALLS]g[ARGS]{}",
        "<think>a</think>",
        "<think>a",
        "<tool_call>\n<function=f>\n<parameter=city>\né\n\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>f<arg_key>n</arg_key><arg_value>[1]</arg_value></tool_call>",
        r#"<|tool_call>call:f{city:<|"|>é"<|"|>,n:[1]}<tool_call|>"#,
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.g:0<|tool_call_argument_begin|>{}",
    ];
    let fragment = prop_oneof![
        select(whole.to_vec()).prop_map(String::from),
        select(MARKERS.clone()),
        (select(whole.to_vec()), 0..70usize)
            .prop_map(|(text, end)| text.chars().take(end).collect()),
        r#"[ \n<>{}\[\]",;:\\fg🙂]{1,3}"#,
    ];
    prop::collection::vec(fragment, 0..7)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_folded_stream_is_the_whole_reply_wherever_tokens_split(
        format in 0..FORMATS.len(),
        choice in select(vec![ToolChoice::Auto, ToolChoice::Required]),
        parallel_tool_calls: bool,
        fragments in fragments(),
        cuts in prop::collection::vec(1..40usize, 1..20),
    ) {
        let (processor, text) = (&WITH_MARKERS[format], fragments.concat());
        let is_free = choice == ToolChoice::Auto;
        let chat = Chat { parallel_tool_calls, ..with_tools(choice) };
        let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
        let mut whole = Step { text: text.clone(), finish_reason: Some(FinishReason::Eos), ..Step::default() };
        ReplyParser::new(&prompt.format, false).unwrap().split(&mut whole);
        let whole = folded(vec![whole]);
        if is_free && whole[2] == json!([]) && !text.trim_start().starts_with("<think>") {
            prop_assert_eq!(&whole[1], &text);
        }

        // Pieces of any length, in the tokeniser's own tokens and byte by byte in turn.
        let (mut chars, mut ids) = (text.chars().peekable(), Vec::new());
        for (&length, tokenise) in cuts.iter().cycle().zip([encode, spell].into_iter().cycle()) {
            if chars.peek().is_none() {
                break;
            }
            ids.extend(tokenise(processor, &chars.by_ref().take(length).collect::<String>()));
        }
        ids.push(320);
        // Another format's marker is a special token like any other, and would be skipped.
        let is_foreign = |token: &String| text.contains(token) && prompt.format.markers().all(|it| !it.contains(token));
        let skip_special_tokens = !MARKERS.iter().any(is_foreign);
        let options = ReplyOptions { skip_special_tokens, ..ReplyOptions::default() };
        prop_assert_eq!(folded(steps(processor, &prompt, options, &ids)), whole);
    }
}
