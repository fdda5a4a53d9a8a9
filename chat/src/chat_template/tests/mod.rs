//! Prompts against those of transformers, and templates that fail or cost too much.

use crate::testing::*;

fn render(template: &str) -> Result<String, ChatError> {
    let processor = base(
        "mistral",
        json!({"chat_template": template, "infer_stops": false}),
    )
    .resolve(&Profile::default(), None)?
    .if_compiled()?;
    Ok(processor
        .chat_prompt(Chat::new(vec![Message::new("user", "Hi")]), CONTEXT)?
        .text)
}

fn message(json: &Value) -> Message {
    let mut fields = json.as_object().unwrap().clone();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let content = match fields.shift_remove("content").unwrap() {
        Value::Array(parts) => {
            Content::Parts(parts.iter().map(|part| text(&part["text"])).collect())
        }
        content => Content::Text(text(&content)),
    };
    Message {
        role: text(&fields.shift_remove("role").unwrap()),
        content,
        fields,
    }
}

/// `reference.py` writes the expected texts.
#[test]
fn prompts_equal_those_of_transformers() {
    let reference: Value = serde_json::from_str(include_str!("reference.json")).unwrap();
    let base = base("mistral", json!({}));
    let cases = reference["cases"].as_array().unwrap();
    let wrong = cases.iter().filter_map(|case| {
        let processor = base
            .resolve(&profile(json!({"chat_template": case["template"]})), None)
            .unwrap();
        let mut chat = Chat::new(
            case["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(message)
                .collect(),
        );
        chat.variables
            .insert("data".into(), reference["data"].clone());
        (chat.continue_final_message, chat.add_generation_prompt) =
            (case["open"] == true, case["open"] == false);
        let got = processor
            .chat_prompt(chat, CONTEXT)
            .map(|prompt| prompt.text);
        let want = Ok::<_, ChatError>(case["text"].as_str().unwrap().to_owned());
        (got != want).then(|| format!("{}\n got: {got:?}\nwant: {want:?}\n", case["name"]))
    });
    let wrong: String = wrong.collect();
    assert!(cases.len() >= 19 && wrong.is_empty(), "{wrong}");
}

#[test]
fn content_takes_the_form_that_the_template_reads() {
    let parts = || Message {
        content: Content::Parts(vec!["a".into(), "b".into()]),
        ..Message::new("user", "")
    };
    for (template, message, want) in [
        ("{{ '> ' + messages[0].content }}", parts(), "> a\nb"),
        ("{{ messages[0].content | trim }}", parts(), "a\nb"),
        ("{{ messages[0].content | tojson }}", parts(), r#""a\nb""#),
        (
            "{% for part in messages[0].content %}({{ part.text }}){% endfor %}",
            Message::new("user", "a"),
            "(a)",
        ),
    ] {
        let processor = processor("llama", json!({"chat_template": template}));
        assert_eq!(
            processor
                .chat_prompt(Chat::new(vec![message]), CONTEXT)
                .unwrap()
                .text,
            want
        );
    }
}

#[test]
fn a_refusal_carries_the_templates_message() {
    let error = render("{{ raise_exception('Roles must alternate') }}").unwrap_err();
    assert_eq!(
        error.to_string(),
        "the chat template refuses these messages: Roles must alternate"
    );
}

#[test]
fn a_template_that_does_not_compile_is_refused_with_the_cause() {
    for (template, cause) in [
        ("a\n{% for %}".into(), "(line 2)"),
        (
            "chat_ml".into(),
            "chatml, llama2, llama3, mistral, alpaca, vicuna",
        ),
        ("{% include 'other' %}".into(), "`include` is not supported"),
        (
            format!("{{{{ {}1 }}}}", "(".repeat(20_000)),
            "does not compile",
        ),
        ("{{ a }}".repeat(50_000), "larger than 256 KiB"),
    ] {
        let error = profile(json!({"chat_template": template}))
            .validate()
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.field(), Some("chat_template"));
    }
}

#[test]
fn the_largest_expressions_that_are_allowed_fit_the_stack() {
    let sum = format!("{{{{ 0{} }}}}", "+a".repeat(499));
    let branches = format!(
        "{{% set a = 1 %}}{{% if b %}}{}{{% else %}}{sum}{{% endif %}}",
        "{% elif b %}".repeat(500)
    );
    assert_eq!(render(&branches).unwrap(), "499");
}

#[test]
fn a_long_conversation_is_within_the_bounds() {
    let roles = ["user", "assistant"].into_iter().cycle().take(2001);
    let messages = roles.map(|role| Message::new(role, &"word ".repeat(100)));
    let processor = processor("mistral", json!({"chat_template": "llama2"}));
    let template = processor.0.template.as_ref().unwrap();
    let messages = messages
        .map(|message| message.for_template(template))
        .collect();
    assert!(
        template
            .render(&messages, true, &processor.0.named_tokens)
            .unwrap()
            .len()
            > 1_000_000
    );
}

#[test]
fn tools_choose_the_template_that_is_named_for_them() {
    let named = json!([{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "{{ tools | tojson }}"}]);
    let processor = with_adapter(
        &base("llama", json!({})),
        json!({}),
        json!({"tokenizer_config.json": {"chat_template": named}}),
        json!({}),
    )
    .unwrap();
    let chat = Chat {
        tools: Some(vec![json!({"function": {"name": "<|im_end|>"}})]),
        ..Chat::new(vec![Message::new("user", "Hi")])
    };
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    assert_eq!(prompt.text, r#"[{"function": {"name": "<|im_end|>"}}]"#);
    assert!(!prompt.ids.contains(&322));
    assert_eq!(ask(&processor, "Hi").text, "plain");
}

#[test]
fn joined_floats_are_written_as_python_writes_them() {
    let template = "{% set big = 1e20 %}{{ [big, 1e-7, 2] | join(' ') }} {{ big ~ '' }}";
    assert_eq!(render(template).unwrap(), "1e+20 1e-07 2 1e+20");
}

#[test]
fn a_costly_template_is_stopped_and_the_next_prompt_is_served() {
    let repeat = |body: &str| {
        format!(
            "{{% set n = namespace(x='ab') %}}{{% for i in range(99999) %}}{body}{{% endfor %}}"
        )
    };
    for (costly, cause) in [
        (
            repeat("{% for j in range(99999) %}{% endfor %}"),
            PAST_LIMIT,
        ),
        (repeat("{{ 'a' * 100000 }}"), PAST_LIMIT),
        (repeat("{% set n.x = n.x ~ n.x %}"), PAST_LIMIT),
        ("{{ (['a' * 100000] * 1000000) ~ '' }}".into(), PAST_LIMIT),
        ("{{ '{:>99999999999}'.format(1) }}".into(), ""),
        ("{{ [[1]] | tojson(indent=99999999999) }}".into(), ""),
        ("{{ 'a' * 34000000 }}".into(), "the limit is 33554432"),
        (
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".into(),
            "recursion",
        ),
    ] {
        let template = format!("{{% if messages[0].content == 'go' %}}{costly}{{% endif %}}done");
        let processor = processor("llama", json!({"chat_template": template}));
        let chat = Chat::new(vec![Message::new("user", "go")]);
        let error = processor.chat_prompt(chat, CONTEXT).unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with("the chat template failed") && message.contains(cause),
            "{costly}: {message}"
        );
        assert_eq!(error.field(), Some("messages"));
        assert_eq!(ask(&processor, "Hi").text, "done");
    }
}

#[test]
fn a_template_that_is_too_costly_to_probe_serves_raw_prompts_alone() {
    let template = "{{ messages[0].content }}{% if messages | length > 1 %}{{ 'a' * 100000000 ~ 'b' }}{% endif %}";
    let processor = processor("llama", json!({"chat_template": template}));
    let chat = Chat::new(vec![Message::new("user", "Hi")]);
    let error = processor.chat_prompt(chat, CONTEXT).unwrap_err();
    assert!(error.to_string().contains(PAST_LIMIT), "{error}");
    assert_eq!(raw(&processor, "Hi").text, "Hi");
}

#[test]
fn an_error_is_of_its_kind_whatever_its_message_says() {
    for template in ["{{ 1 | nope }}", "{{ 1 is nope }}"] {
        assert!(
            render(template).unwrap_err().is_unknown_name(),
            "{template}"
        );
    }
    let raised = render("{{ raise_exception('there is no filter named x') }}").unwrap_err();
    assert!(raised.is_raised() && !raised.is_unknown_name());
    let malformed = render("{% if %}").unwrap_err();
    assert!(!malformed.is_raised() && !malformed.is_unknown_name());
}
