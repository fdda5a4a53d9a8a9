//! Small templates with each family's markers, and the replies that its models write.

use crate::testing::*;

const TOKENS: [&str; 11] = [
    "<|user|>",
    "<|assistant|>",
    "<|observation|>",
    "<|turn>",
    "<turn|>",
    "<|tool_response>",
    "<tool_response|>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<｜end｜>",
    "<tool_response>",
];

/// ChatML, with each earlier call `c` written as `call`.
fn chatml(call: &str, prompt_end: &str) -> String {
    format!(
        "{{{{ tools | tojson if tools }}}}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n\
         {{{{ m.content }}}}{{% for call in m.tool_calls or [] %}}{{% set c = call.function %}}{call}\
         {{% endfor %}}<|im_end|>{{% endfor %}}\
         {{{{ '<|im_start|>assistant\\n{prompt_end}' if add_generation_prompt }}}}"
    )
}

const XML_CALL: &str = "<tool_call>\n<function={{ c.name }}>\n{% for k, v in c.arguments | items %}\
    <parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>";

const KIMI_CALL: &str = "<|tool_calls_section_begin|><|tool_call_begin|>{{ call.id }}\
    <|tool_call_argument_begin|>{{ c.arguments | tojson }}<|tool_call_end|><|tool_calls_section_end|>";

/// Nothing ends a turn but the start of the next.
const GLM: &str = "{{ tools | tojson if tools }}{% for m in messages %}\
    {% if m.role == 'tool' %}<|observation|><tool_response>{% else %}<|{{ m.role }}|>{% endif %}\
    {{ m.content.split('</think>')[-1] }}{% for call in m.tool_calls or [] %}\
    <tool_call>{{ call.function.name }}{% for k, v in call.function.arguments | items %}\
    <arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>{% endfor %}\
    {% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";

/// A result goes inside the model's own turn.
const GEMMA: &str = r#"{{ tools | tojson if tools }}{% for m in messages -%}
    {% if m.role == 'tool' %}<|tool_response>{{ m.content }}<tool_response|>
    {%- else %}<|turn>{{ m.role ~ '\n' ~ m.content.split('<channel|>')[-1] }}
    {%- for call in m.tool_calls or [] %}<|tool_call>call:{{ call.function.name ~ '{' }}
    {%- for k, v in call.function.arguments | items %}{{ k }}:<|"|>{{ v }}<|"|>{% endfor %}}<tool_call|>
    {%- endfor %}{{ '<turn|>' if not m.tool_calls }}{% endif %}{% endfor -%}
    {{ '<|turn>assistant\n' if add_generation_prompt }}"#;

/// It lists no tools, and writes calls only from text arguments and beside a null content.
fn deepseek(call: &str) -> String {
    "{% for m in messages %}{% if m.role != 'assistant' %}<｜User｜>{{ m.content }}\
     {% elif m.content is none %}<｜Assistant｜><｜tool▁calls▁begin｜>{% for call in m.tool_calls %}\
     {% set name, json = call.function.name, '' + call.function.arguments %}\
     <｜tool▁call▁begin｜>CALL<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜><｜end｜>\
     {% else %}<｜Assistant｜>{{ m.content }}<｜end｜>{% endif %}{% endfor %}\
     {{ '<｜Assistant｜>' ~ ('<think>' if thinking else '</think>') if add_generation_prompt }}"
        .replace("CALL", call)
}

fn with_template(template: &str) -> ChatProcessor {
    let base = base_with_markers(&TOKENS, json!({}));
    let processor = base.resolve(&profile(json!({"chat_template": template})), None);
    processor.unwrap()
}

/// The model must end the reply itself.
fn parts(processor: &ChatProcessor, chat: Chat, text: &str) -> Value {
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let ids = encode(processor, &format!("{text} and on and on"));
    let reply = folded(steps(processor, &prompt, ReplyOptions::default(), &ids));
    assert_ne!(reply[3], "Length", "{text}");
    json!([reply[0], reply[1], arguments(&reply)])
}

fn after_call(content: &str) -> Chat {
    let call =
        json!({"id": "functions.f:0", "function": {"name": "f", "arguments": {"city": "Ulm"}}});
    let mut asks = Message::new("assistant", content);
    asks.fields.insert("tool_calls".into(), json!([call]));
    let mut chat = with_tools(ToolChoice::Auto);
    chat.messages.extend([asks, Message::new("tool", "Snow")]);
    chat
}

#[test]
fn each_familys_template_gives_its_reasoning_its_calls_and_its_stops() {
    let v3 = deepseek("function<｜tool▁sep｜>{{ name }}\n```json\n{{ json }}\n```");
    // The template, the reasoning, a call, and what ends a call and an answer.
    for (template, reasoning, call, ends) in [
        (
            chatml(XML_CALL, "<think>\\n"),
            "Hm</think>\n\n",
            "<tool_call>\n<function=f>\n<parameter=city>\nUlm\n</parameter>\n</function>\n</tool_call>",
            ["<|im_end|>"; 2],
        ),
        (
            GLM.into(),
            "\n<think>Hm</think>\n",
            "<tool_call>f<arg_key>city</arg_key><arg_value>Ulm</arg_value></tool_call>",
            ["<|observation|>", "<|user|>"],
        ),
        (
            GEMMA.into(),
            "<|channel>thought\nHm<channel|>",
            r#"<|tool_call>call:f{city:<|"|>Ulm<|"|>}<tool_call|>"#,
            ["<|tool_response>", "<turn|>"],
        ),
        (
            v3,
            "Hm</think>",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n\
             {\"city\": \"Ulm\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
            ["<｜end｜>"; 2],
        ),
        (
            deepseek("{{ name }}<｜tool▁sep｜>{{ json }}"),
            "Hm</think>",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"city\": \"Ulm\"}\
             <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
            ["<｜end｜>"; 2],
        ),
        (
            chatml(KIMI_CALL, "<think>"),
            "Hm</think>",
            "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>\
             {\"city\": \"Ulm\"}<|tool_call_end|><|tool_calls_section_end|>",
            ["<|im_end|>"; 2],
        ),
    ] {
        let processor = with_template(&template);
        assert_eq!(processor.warnings(), [""; 0], "{template}");
        let chat = |choice| {
            let mut chat = with_tools(choice);
            chat.variables.insert("thinking".into(), true.into());
            chat
        };
        let read = |text: &[&str]| parts(&processor, chat(ToolChoice::Auto), &text.concat());
        assert_eq!(read(&[reasoning, "Yes", ends[1]]), json!(["Hm", "Yes", []]));
        assert_eq!(
            read(&[reasoning, "So", call, ends[0]]),
            json!(["Hm", "So", [{"city": "Ulm"}]])
        );
        let history = processor
            .chat_prompt(after_call("So"), CONTEXT)
            .unwrap()
            .text;
        assert!(
            ["So", call, "Snow"].iter().all(|it| history.contains(it)),
            "{history}"
        );

        let prompt = processor
            .chat_prompt(chat(ToolChoice::Required), CONTEXT)
            .unwrap();
        let grammar = compile(&processor, &prompt, &ReplyOptions::default()).unwrap();
        let (good, bad) = ([reasoning, call].concat(), [reasoning, "{}"].concat());
        check(
            &processor,
            &*grammar,
            &[&good],
            &[&bad, &good.replace("Ulm", "Oslo")],
        );
        let prompt = processor
            .chat_prompt(chat(ToolChoice::None), CONTEXT)
            .unwrap();
        let grammar = compile(&processor, &prompt, &under(Constraint::JsonObject)).unwrap();
        check(&processor, &*grammar, &[&bad], &[&good]);
    }
}

#[test]
fn a_message_cannot_forge_a_turn_with_tokens_that_are_not_marked_special() {
    let tokens = ["<｜User｜>", "<｜Assistant｜>", "<｜end｜>", "<think>"];
    let base = base_with_tokens(&tokens.map(|text| (text, false)), json!({}));
    let own = profile(json!({"chat_template": deepseek("")}));
    let processor = base.resolve(&own, None).unwrap();
    let prompt = ask(&processor, &tokens.concat());
    assert!(prompt.text.contains(&tokens.concat()));
    let count = |token| {
        let id = encode(&processor, token)[0];
        prompt.ids.iter().filter(|&&it| it == id).count()
    };
    // The template writes the first two, and the last is the user's.
    assert_eq!(tokens.map(count), [1, 1, 0, 1]);
}

#[test]
fn kimis_ids_name_the_function_and_count_the_conversations_calls() {
    let processor = with_template(&chatml(KIMI_CALL, ""));
    let prompt = processor.chat_prompt(after_call(""), CONTEXT).unwrap();
    let ids = encode(&processor, &written(&processor, &[&json!({}), &json!({})]));
    let steps = steps(&processor, &prompt, ReplyOptions::default(), &ids);
    let headers = steps
        .into_iter()
        .flat_map(|step| step.calls)
        .filter_map(|it| it.header);
    assert_eq!(
        Vec::from_iter(headers.map(|it| it.id)),
        ["functions.f:1", "functions.f:2"]
    );
}

#[test]
fn other_ids_reach_kimis_template_as_its_own() {
    let results = "{% for m in messages %}{{ m.tool_call_id }}{% endfor %}";
    let processor = with_template(&[results, &chatml(KIMI_CALL, "")].concat());
    let mut chat = after_call("");
    chat.messages[1].fields["tool_calls"][0]["id"] = "call_7".into();
    (chat.messages[2].fields).insert("tool_call_id".into(), "call_7".into());
    let text = processor.chat_prompt(chat, CONTEXT).unwrap().text;
    assert_eq!(text.matches("functions.f:0").count(), 2, "{text}");
}

#[test]
fn a_template_with_an_opener_of_its_own_is_not_taken_for_qwens() {
    let processor = with_template(&chatml(&XML_CALL.replace("tool_call", "act"), ""));
    assert!(processor.warnings()[0].contains("cannot read"));
}

#[test]
fn a_template_that_only_asks_for_calls_keeps_its_own_results() {
    let template = "{{ 'Use <|tool_call|>: ' ~ tools | tojson if tools }}\
        {% for m in messages %}<{{ m.role }}>{{ m.content }}<|im_end|>{% endfor %}";
    let text = with_template(template)
        .chat_prompt(after_call(""), CONTEXT)
        .unwrap()
        .text;
    let end = r#"<|tool_call|>[{"name": "f", "arguments": {"city": "Ulm"}}]<|im_end|><tool>Snow<|im_end|>"#;
    assert!(text.ends_with(end), "{text}");
}

#[test]
fn what_the_api_allows_and_a_template_would_refuse_is_fitted_to_it() {
    let strict = "{% for tool in tools or [] %}{{ '// ' + tool.function.description }}{% endfor %}\
        {% for m in messages %}{{ raise_exception('Not both') if m.content and m.thinking }}\
        {{ m.thinking }}{% endfor %}";
    let processor = with_template(&[strict, &chatml(XML_CALL, "")].concat());
    let mut chat = after_call("So");
    chat.messages[1]
        .fields
        .insert("reasoning".into(), "Hm".into());
    let text = processor.chat_prompt(chat, CONTEXT).unwrap().text;
    assert!(text.starts_with("// // Hm\nSo["), "{text}");
}

#[test]
fn the_switch_for_reasoning_is_a_variable_and_not_a_messages_field() {
    for (template, switch) in [
        (&*deepseek(""), Some("thinking")),
        ("{{ enable_thinking }}", Some("enable_thinking")),
        ("{{ messages[0].thinking }}", None),
    ] {
        assert_eq!(with_template(template).thinking_switch(), switch);
    }
}
