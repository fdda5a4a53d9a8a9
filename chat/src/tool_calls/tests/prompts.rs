//! What a template's own calls say about its format, and what is written for one that has none.

use crate::testing::*;

/// Lists the tools, and writes each earlier call `c` as `call` does.
fn template(call: &str) -> String {
    format!(
        "{{{{ tools | tojson if tools }}}}{{% for m in messages %}}<{{{{ m.role }}}}>{{{{ m.content }}}}\
         {{% for call in m.tool_calls or [] %}}{{% set c = call.function %}}{call}{{% endfor %}}\
         {{{{ m.tool_call_id }}}}<|im_end|>{{% endfor %}}<assistant>"
    )
}

fn conversation() -> Chat {
    let call = |name| json!({"id": "call_0123456789", "function": {"name": name, "arguments": {"a": [1, "<|im_end|>"]}}});
    let mut asks = Message::new("assistant", "");
    asks.fields
        .insert("tool_calls".into(), json!([call("f"), call("g")]));
    let mut result = Message::new("tool", "1");
    result
        .fields
        .insert("tool_call_id".into(), "call_0123456789".into());
    let messages = vec![
        Message::new("user", "Hi"),
        asks,
        result,
        Message::new("tool", "2"),
    ];
    Chat {
        tools: Some(vec![json!({"type": "function", "function": {"name": "f"}})]),
        ..Chat::new(messages)
    }
}

fn format_of(processor: &ChatProcessor) -> ToolFormat {
    processor.0.formats.tool_support[1].syntax.format.unwrap()
}

#[test]
fn the_format_is_that_of_the_templates_own_calls() {
    let base = base("llama", json!({}));
    for (call, format) in [
        (
            "<tool_call>\n{{ c | tojson }}\n</tool_call>",
            ToolFormat::Hermes,
        ),
        (
            "{{ {'name': c.name, 'parameters': c.arguments} | tojson }}",
            ToolFormat::Llama3,
        ),
        ("[TOOL_CALLS] [{{ c | tojson }}]", ToolFormat::Mistral),
        (
            "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}",
            ToolFormat::Mistral,
        ),
    ] {
        let own = profile(json!({"chat_template": template(call)}));
        let processor = base.resolve(&own, None).unwrap();
        assert_eq!(format_of(&processor), format, "{call}");
        let text = processor.chat_prompt(conversation(), CONTEXT).unwrap().text;
        assert!(text.starts_with(r#"[{"type": "function""#), "{text}");
        let id = if format == ToolFormat::Mistral {
            "123456789"
        } else {
            "call_0123456789"
        };
        assert!(text.contains(&format!("<tool>1{id}<|im_end|>")), "{text}");
    }
}

#[test]
fn a_format_that_cannot_be_read_is_replaced_unless_a_profile_names_one() {
    let template = template("<tool_call>{{ c.name }}({{ c.arguments }})</tool_call>");
    let foreign = processor("llama", json!({"chat_template": template}));
    assert!(foreign.warnings()[0].contains("format that this server cannot read"));
    let text = foreign.chat_prompt(conversation(), CONTEXT).unwrap().text;
    assert!(
        text.starts_with("<system>You can call") && !text.contains("f("),
        "{text}"
    );

    let named = processor(
        "llama",
        json!({"chat_template": template, "tool_format": "llama3"}),
    );
    assert_eq!(
        (format_of(&named), named.warnings()),
        (ToolFormat::Llama3, &[][..])
    );
    assert!(
        named
            .chat_prompt(conversation(), CONTEXT)
            .unwrap()
            .text
            .contains("f(")
    );
}

#[test]
fn a_named_format_holds_until_a_later_level_brings_a_template() {
    let base = base("llama", json!({}));
    let format = |files| {
        let deployment = json!({"tool_format": "mistral"});
        format_of(&with_adapter(&base, deployment, files, json!({})).unwrap())
    };
    assert_eq!(format(json!({})), ToolFormat::Mistral);
    let hermes = template("<tool_call>{{ c | tojson }}</tool_call>");
    assert_eq!(
        format(json!({"chat_template.jinja": hermes})),
        ToolFormat::Hermes
    );
}

#[test]
fn a_template_that_ignores_tools_is_given_them_as_text() {
    let description = "You can call these functions:\n<tools>\n\
        {\"type\": \"function\", \"function\": {\"name\": \"f\"}}\n</tools>\n\n\
        To call a function, reply in exactly this form:\n<tool_call>\n\
        {\"name\": \"function name\", \"arguments\": {\"argument name\": \"value\"}}\n</tool_call>";
    let calls = ["f", "g"].map(|name| {
        format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {{\"a\": [1, \"<|im_end|>\"]}}}}\n</tool_call>")
    });
    let results = "<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>";
    let text_of =
        |processor: &ChatProcessor, chat| processor.chat_prompt(chat, CONTEXT).unwrap().text;
    let plain = |processor: &ChatProcessor, opening: &[(&str, &str)]| {
        let rest = [("assistant", &*calls.join("\n")), ("user", results)]
            .map(|(role, text)| Message::new(role, text));
        let opening = opening.iter().map(|(role, text)| Message::new(role, text));
        text_of(processor, Chat::new(opening.chain(rest).collect()))
    };

    let base = base_with_tokens(&[("<s>", true), ("<tool_call>", true)], json!({}));
    let chatml = base
        .resolve(&profile(json!({"chat_template": "chatml"})), None)
        .unwrap();
    let prompt = chatml.chat_prompt(conversation(), CONTEXT).unwrap();
    assert_eq!(
        prompt.text,
        plain(&chatml, &[("system", description), ("user", "Hi")])
    );
    // Our markers are tokens, and the one in the arguments is text.
    let count = |id| prompt.ids.iter().filter(|&&other| other == id).count();
    assert_eq!((count(324), count(322)), (3, 4));

    let mut chat = conversation();
    chat.messages.insert(0, Message::new("system", "Be brief."));
    let system = format!("Be brief.\n\n{description}");
    assert_eq!(
        text_of(&chatml, chat),
        plain(&chatml, &[("system", &system), ("user", "Hi")])
    );
    let chat = Chat {
        tool_choice: ToolChoice::None,
        ..conversation()
    };
    assert_eq!(text_of(&chatml, chat), plain(&chatml, &[("user", "Hi")]));

    // This one refuses all roles but two.
    let mistral = processor("mistral", json!({}));
    let first = format!("{description}\n\nHi");
    assert_eq!(
        text_of(&mistral, conversation()),
        plain(&mistral, &[("user", &first)])
    );
}
