//! The stops that are inferred from a template.

use crate::testing::*;

/// Token ids are written as `#id`.
fn inferred(processor: &ChatProcessor) -> Vec<String> {
    let stops = processor
        .stops()
        .iter()
        .filter(|stop| stop.source == "chat_template");
    let name = |stop: &Stop| match &stop.target {
        StopTarget::Text(text) => text.clone(),
        StopTarget::TokenId(id) => format!("#{id}"),
    };
    stops.map(name).collect()
}

#[test]
fn built_in_templates_show_their_markers() {
    let headers =
        ["user", "assistant"].map(|role| format!("<|start_header_id|>{role}<|end_header_id|>"));
    for (model, name, want) in [
        (
            "phi",
            "chatml",
            &["<|im_end|>", "<|im_start|>user", "<|im_start|>assistant"][..],
        ),
        (
            "llama",
            "chatml",
            &["<|im_end|>", "<|im_start|>user", "<|im_start|>assistant"],
        ),
        (
            "llama2",
            "llama2",
            &["</s>", "[INST]", "<s>[INST]", "[/INST]"],
        ),
        ("mistral", "mistral", &["</s>", "[INST]", "[/INST]"]),
        ("phi", "llama3", &["<|eot_id|>", &headers[0], &headers[1]]),
        (
            "phi",
            "alpaca",
            &["<|endoftext|>", "### Instruction:", "### Response:"],
        ),
        ("llama2", "vicuna", &["</s>", "USER:", "ASSISTANT:"]),
    ] {
        assert_eq!(
            inferred(&processor(model, json!({"chat_template": name}))),
            want,
            "{name}"
        );
    }
}

#[test]
fn markers_are_inferred_only_where_ordinary_answers_survive() {
    let base = base_with_tokens(
        &[
            ("<bos>", true),
            ("\n\n", false),
            ("<|end|>", true),
            ("<|user|>", false),
        ],
        json!({}),
    );
    for (parts, want) in [
        (
            ["USER: ", "\n", "ASSISTANT: ", "\n", ""],
            &["\nUSER:", "\nASSISTANT:"][..],
        ),
        (["Q: ", "\n\n", "A: ", "\n\n", ""], &["\nQ:", "\nA:"]),
        (
            ["### User:\n", "\n\n", "### Bot:\n", "\n\n", ""],
            &["### User:", "### Bot:"],
        ),
        (
            ["user\n", "\n", "model\n", "\nEND\n", ""],
            &["\nEND", "\nuser\n", "\nmodel\n"],
        ),
        (
            ["---\nHuman: ", "\n", "AI: ", "\n", ""],
            &["\nHuman:", "\nAI:"],
        ),
        (["> ", "\n", "- ", ".\n", ""], &[]),
        (["he said ", " ", "she said ", " ", ""], &[]),
        (["", "\n\n", "", "\n\n", ""], &[]),
        // The end of the conversation is marked too, or is the only end that is.
        (
            [
                "<|user|>\n",
                "<|end|>\n",
                "<|bot|>\n",
                "<|end|>\n",
                "<|endoftext|>",
            ],
            &["#325", "<|end|>", "<|user|>", "<|bot|>"],
        ),
        (
            ["<u>", "</u>", "<a>", "</a>", "<eof>"],
            &["</a>", "<u>", "<a>"],
        ),
        (
            ["USER: ", "\n", "BOT: ", "\n", "<|end|>"],
            &["#325", "<|end|>", "\nUSER:", "\nBOT:"],
        ),
        (
            ["<|user|>", "", "<|bot|>", "", ""],
            &["#326", "<|user|>", "<|bot|>"],
        ),
        (
            ["<u>", "\n", "<a><think></think>", "\n", ""],
            &["<u>", "<a>"],
        ),
        // The assistant's turn is opened whether or not that is asked for.
        (
            ["### User:\n", "\n", "### Bot:\n", "\n", "### Bot:\n"],
            &["### User:", "### Bot:"],
        ),
        (
            [
                "<|user|>\n",
                "<|end|>\n",
                "<|bot|>\n",
                "<|end|>\n",
                "<|bot|>\n",
            ],
            &["#325", "<|end|>", "<|user|>", "<|bot|>"],
        ),
    ] {
        let processor = base
            .resolve(
                &profile(json!({"chat_template": turn_template(parts)})),
                None,
            )
            .unwrap();
        assert_eq!(inferred(&processor), want, "{parts:?}");
    }
}

#[test]
fn a_line_that_changes_with_each_turn_is_passed_over() {
    let numbered = "{% for m in messages %}[Turn {{ loop.index }}]\n{{ m.role | upper }}: {{ m.content }}\n{% endfor %}";
    assert_eq!(
        inferred(&processor("phi", json!({"chat_template": numbered}))),
        ["\nUSER:", "\nASSISTANT:"]
    );
}

#[test]
fn a_template_that_fails_the_probe_gives_a_warning_and_no_stops() {
    let template =
        "{% if messages[0].role != 'system' %}{{ raise_exception('system first') }}{% endif %}";
    let processor = processor("phi", json!({"chat_template": template}));
    assert_eq!(inferred(&processor), [""; 0]);
    assert!(
        processor.warnings()[0].contains("system first"),
        "{:?}",
        processor.warnings()
    );
}

#[test]
fn a_profile_can_turn_all_inference_off() {
    let files =
        json!({"chat_template.jinja": turn_template(["<u>", "", "<a>", "<|endoftext|>", ""])});
    let resolve = |own| {
        with_adapter(
            &base("llama", json!({"infer_stops": false})),
            json!({}),
            files.clone(),
            own,
        )
        .unwrap()
    };
    assert_eq!(inferred(&resolve(json!({}))), [""; 0]);
    assert_eq!(
        inferred(&resolve(json!({"infer_stops": true}))),
        ["#320", "<|endoftext|>", "<u>", "<a>"]
    );
}

#[test]
fn a_request_can_turn_off_the_eos_tokens_that_only_a_template_gives() {
    let chat_template = turn_template(["<u>", "", "<a>", "<|endoftext|>", ""]);
    let ends_at_it = |files, infer_stops| {
        let own = json!({"chat_template": chat_template});
        let processor = with_adapter(&base("llama", own), json!({}), files, json!({})).unwrap();
        let options = ReplyOptions {
            infer_stops,
            ..ReplyOptions::default()
        };
        let rules = processor.reply_rules(&options).unwrap();
        let ends = rules.reader(&ask(&processor, "Hi")).end_tokens();
        assert!(ends.contains(&processor.0.stops.own_eos.unwrap()));
        ends.contains(&320)
    };
    assert!(ends_at_it(json!({}), true));
    assert!(!ends_at_it(json!({}), false));
    let declared = json!({"generation_config.json": {"eos_token_id": 320}});
    assert!(ends_at_it(declared, false));
}

#[test]
fn turns_that_end_differently_from_the_last_give_both_markers() {
    let template = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}\
                    {{ eos_token if loop.last and m.role == 'assistant' else '<|end|>\n' }}{% endfor %}\
                    {{ '<|assistant|>\n' if add_generation_prompt }}";
    assert_eq!(
        inferred(&processor("phi", json!({"chat_template": template}))),
        ["<|endoftext|>", "<|end|>", "<|user|>", "<|assistant|>"]
    );
}

#[test]
fn a_template_that_never_opens_the_assistants_turn_gets_a_warning() {
    let each = |body: &str| format!("{{% for m in messages %}}{body}{{% endfor %}}");
    let chatml = each("<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n");
    let warned = |own| {
        let processor = processor("llama", own);
        let mut warnings = processor.warnings().iter();
        warnings.any(|warning| warning.contains("never opens the assistant's turn"))
    };
    for (template, want) in [
        (chatml.clone(), true),
        (format!("{chatml}{{{{ eos_token }}}}"), true),
        (
            format!("{chatml}{{{{ '\n' if add_generation_prompt }}}}"),
            true,
        ),
        (each("{{ m.role | upper }}: {{ m.content }}\n"), true),
        (format!("{chatml}<|im_start|>assistant\n"), false),
        (
            each(
                "{{ '[INST] ' ~ m.content ~ ' [/INST]' if m.role == 'user' else ' ' ~ m.content }}",
            ),
            false,
        ),
        (each("{{ m.content }}\n"), false),
    ] {
        for infer_stops in [true, false] {
            let own = json!({"chat_template": template, "infer_stops": infer_stops});
            assert_eq!(warned(own), want, "{template}");
        }
    }
    for (name, _) in crate::chat_template::BUILT_IN {
        assert!(!warned(json!({"chat_template": name})), "{name}");
    }
}

#[test]
fn a_template_that_insists_on_a_system_message_is_given_one() {
    let template = "{{ raise_exception('system first') if messages[0].role != 'system' }}\
                    {% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>";
    let processor = processor("phi", json!({"chat_template": template}));
    assert_eq!(inferred(&processor), ["<user>", "<assistant>"]);
}
