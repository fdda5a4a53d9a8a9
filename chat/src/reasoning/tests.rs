//! Reasoning between tags, and templates in which one reply is several messages.

use crate::testing::*;

const REASONING: &str = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant";
const ANSWER: &str = "<|channel|>final<|message|>Yes";
const CALL: &str = r#" to=functions.f<|channel|>commentary json<|message|>{"city": "Ulm"}"#;

/// Harmony, with `last` at the end of a conversation. Its markers are tokens, and are spelled out.
fn harmony(last: &str) -> [ChatProcessor; 2] {
    let template = "{% if tools %}<|start|>developer<|message|>{{ tools | tojson }}<|end|>{% endif %}\
        {% for m in messages %}\
        {% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}\
        {% if m.tool_calls %}{% set call = m.tool_calls[0].function %}\
        <|start|>assistant to=functions.{{ call.name }}<|channel|>commentary json<|message|>{{ call.arguments | tojson }}<|call|>\
        {% elif m.role == 'assistant' %}\
        <|start|>assistant<|channel|>final<|message|>{{ m.content }}{{ 'LAST' if loop.last else '<|end|>' }}\
        {% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}\
        {% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}";
    let own = json!({"chat_template": template.replace("LAST", last)});
    let names = [
        "start",
        "channel",
        "message",
        "end",
        "return",
        "call",
        "constrain",
    ];
    let names = names.map(|name| format!("<|{name}|>"));
    let tokens = names.each_ref().map(|name| (name.as_str(), true));
    [&tokens[..], &[("<s>", true)]].map(|tokens| {
        let base = base_with_tokens(tokens, json!({}));
        base.resolve(&profile(own.clone()), None).unwrap()
    })
}

/// `[reasoning, content, calls]`, where the reply has ended before `text` does.
fn parts(processor: &ChatProcessor, chat: Chat, text: &str) -> Value {
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let ids = encode(processor, &format!("{text} and on and on"));
    let reply = folded(steps(processor, &prompt, ReplyOptions::default(), &ids));
    assert_ne!(reply[3], "Length", "{text}");
    json!([reply[0], reply[1], reply[2]])
}

fn hello() -> Chat {
    Chat::new(vec![Message::new("user", "Hi")])
}

#[test]
fn harmonys_reply_is_read_whole_and_ends_after_its_answer() {
    for last in ["<|return|>", "<|end|>"] {
        for processor in harmony(last) {
            let again = format!("<|end|><|start|>assistant{ANSWER}");
            for end in [last, "<|end|><|start|>user<|message|>", &again] {
                let read = |text: String| parts(&processor, hello(), &text);
                assert_eq!(
                    read(format!("{REASONING}{ANSWER}{end}")),
                    json!(["Hm", "Yes", []])
                );
                assert_eq!(read(format!("{ANSWER}{end}")), json!(["", "Yes", []]));
            }
            let twice = format!("{REASONING}{REASONING}{ANSWER}{last}");
            assert_eq!(
                parts(&processor, hello(), &twice),
                json!(["Hm\nHm", "Yes", []])
            );
            let run_on = "<|channel|>analysis<|message|>Hm<|end|><|start|>user";
            assert_eq!(parts(&processor, hello(), run_on), json!(["Hm", "", []]));

            let inner = StopTarget::Text("<|end|>".into());
            assert!(processor.stops().iter().all(|stop| stop.target != inner));
            let options = ReplyOptions {
                skip_special_tokens: false,
                ..ReplyOptions::default()
            };
            let (prompt, whole) = (
                raw(&processor, &ask(&processor, "Hi").text),
                [REASONING, ANSWER].concat(),
            );
            let ids = encode(&processor, &format!("{whole}{last}More"));
            assert_eq!(reply(&processor, &prompt, options, &ids).0, whole);
        }
    }
}

#[test]
fn harmonys_calls_are_read_and_enforced() {
    let preamble = "<|channel|>commentary<|message|>Wait<|end|><|start|>assistant";
    let arguments = r#"{"city": "<|end|>"}"#;
    let other =
        format!("<|channel|>commentary to=functions.f <|constrain|>json<|message|>{arguments}");
    for processor in harmony("<|return|>") {
        let read = |text: String| parts(&processor, with_tools(ToolChoice::Auto), &text);
        assert_eq!(
            read(format!("{REASONING}{CALL}<|call|>")),
            json!(["Hm", "", [["f", r#"{"city": "Ulm"}"#]]])
        );
        assert_eq!(
            read(format!("{preamble}{other}<|call|>")),
            json!(["", "Wait", [["f", arguments]]])
        );

        let prompt = processor
            .chat_prompt(with_tools(ToolChoice::Required), CONTEXT)
            .unwrap();
        let grammar = compile(&processor, &prompt, &ReplyOptions::default()).unwrap();
        check(
            &processor,
            &*grammar,
            &[CALL, &[REASONING, CALL].concat()],
            &[ANSWER, &other],
        );
        let yes = under(Constraint::Choice(vec!["Yes".into()]));
        let grammar = compile(&processor, &ask(&processor, "Hi"), &yes).unwrap();
        check(
            &processor,
            &*grammar,
            &[ANSWER, &[REASONING, ANSWER].concat()],
            &["Yes", REASONING],
        );
    }
}

#[test]
fn the_eos_token_passes_only_where_the_template_goes_on_after_it() {
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}\n\
        {% if m.reasoning_content %}{{ m.reasoning_content }}<|im_end|><|im_start|>answer\n{% endif %}\
        {{ m.content }}{% for call in m.tool_calls or [] %}<|im_end|><|im_start|>call\n\
        <tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>{% endfor %}\
        {{ '<|im_start|>assistant\n' if add_generation_prompt }}";
    let processor = processor("llama", json!({"chat_template": template}));
    let call = r#"So<|im_end|><|im_start|>call <tool_call>{"name": "g"}</tool_call><|im_end|>"#;
    let reasoning = "Hm<|im_end|><|im_start|>answer\nYes<|im_end|><|im_start|>user";
    for (chat, text, want) in [
        (hello(), "Yes<|im_end|>", json!(["", "Yes", []])),
        (hello(), reasoning, json!(["", "Hmanswer\nYes", []])),
        (hello(), call, json!(["", "So", []])),
        (
            with_tools(ToolChoice::Auto),
            call,
            json!(["", "Socall", [["g", "{}"]]]),
        ),
    ] {
        assert_eq!(parts(&processor, chat, text), want);
    }
}

#[test]
fn reasoning_is_read_where_the_prompt_leaves_room_for_it() {
    let template = |end: &str| format!("{{{{ messages[-1].content }}}}{{# <think> #}}{end}");
    let cases = json!([
        [{"chat_template": template("")}, "\n<think>\na </ b\n</think>\n\n\nc</think>", "\na </ b\n", "\nc</think>"],
        [{"chat_template": template("")}, "<think>a<</thin", "a<</thin", ""],
        [{"chat_template": template("")}, " <thin", "", " <thin"],
        [{"chat_template": template("")}, "a<think>b</think>", "", "a<think>b</think>"],
        [{"chat_template": template("<think>\n\n")}, "a</think>b", "a", "b"],
        [{"chat_template": template("<think></think>")}, "<think>a", "", "<think>a"],
        [{"chat_template": template("<think>"), "reasoning_format": "none"}, "a</think>b", "", "a</think>b"],
        [{"chat_template": "{{ '[THINK]' if false }}a"}, "[THINK]a[/THINK]b", "a", "b"],
        [{"chat_template": "chatml", "reasoning_format": "think"}, "<think>a</think>b", "a", "b"],
        [{"chat_template": "chatml"}, "<think>a</think>b", "", "<think>a</think>b"],
    ]);
    let base = base_with_tokens(&[("<s>", true), ("<think>", false)], json!({}));
    for case in cases.as_array().unwrap() {
        let processor = base.resolve(&profile(case[0].clone()), None).unwrap();
        let chat = Chat::new(vec![Message::new("user", "Hi")]);
        let reply = read(&processor, chat, case[1].as_str().unwrap());
        assert_eq!(reply, json!([case[2], case[3], [], "Eos"]), "{case}");
    }
    let unfinished = Chat {
        add_generation_prompt: false,
        continue_final_message: true,
        ..Chat::new(vec![Message::new("assistant", "<think>First")])
    };
    assert_eq!(
        read(&WITH_MARKERS[0], unfinished, "ly</think>b"),
        json!(["ly", "b", [], "Eos"])
    );

    let call = r#"<tool_call>{"name": "g"}</tool_call>"#;
    let text = format!("<think>{call}</think>\n\n{call}");
    let reply = read(&WITH_MARKERS[0], with_tools(ToolChoice::Auto), &text);
    assert_eq!(reply, json!([call, "", [["g", "{}"]], "ToolCalls"]));
}
