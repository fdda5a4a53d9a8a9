//! Where a reply ends, and what text it keeps.

use loraloom_engine::TokenStream;
use tokio::sync::mpsc;

use crate::testing::*;

#[test]
fn a_reply_that_runs_on_ends_where_the_template_opens_a_turn() {
    let processor = processor("mistral", json!({}));
    let run_on = encode(&processor, "Fine. [INST] And you? [/INST] Well.");
    let read = |prompt, options| reply(&processor, &prompt, options, &run_on);
    assert_eq!(
        read(ask(&processor, "Hi"), stops(&[])),
        ("Fine.".into(), at("[INST]"))
    );
    // A raw prompt is continued, so its reply keeps the space that begins it.
    assert_eq!(
        read(raw(&processor, "[INST] Hi [/INST]"), stops(&[])),
        (" Fine.".into(), at("[INST]"))
    );
    let ids = processor
        .token_prompt(encode(&processor, "[INST] Hi [/INST]"), CONTEXT)
        .unwrap();
    assert_eq!(read(ids, stops(&[])).1, at("[INST]"));

    assert_eq!(
        read(raw(&processor, "Once upon a time"), stops(&[])).1,
        FinishReason::Length
    );
    for off in [
        ReplyOptions {
            infer_stops: false,
            ..stops(&[])
        },
        ReplyOptions {
            ignore_eos: true,
            ..stops(&[])
        },
    ] {
        assert_eq!(
            read(ask(&processor, "Hi"), off),
            (
                "Fine. [INST] And you? [/INST] Well.".into(),
                FinishReason::Length
            )
        );
    }
}

#[test]
fn the_assistants_opener_stops_only_a_reply_that_has_text() {
    let processor = processor("mistral", json!({}));
    let ids = spell(&processor, "\n[/INST] Fine.\n\n[/INST] More");
    assert_eq!(
        reply(&processor, &ask(&processor, "Hi"), stops(&[]), &ids),
        ("\n[/INST] Fine.".into(), at("[/INST]"))
    );
}

#[test]
fn a_terminator_that_the_config_omits_ends_a_raw_prompt_with_one_bos() {
    let tokens = [
        "<|begin_of_text|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<|eot_id|>",
    ];
    let config = json!({"bos_token": tokens[0], "eos_token": "<|endoftext|>"});
    let base = base_with_tokens(&tokens.map(|token| (token, true)), config);
    let processor = base
        .resolve(&profile(json!({"chat_template": "llama3"})), None)
        .unwrap();
    let chat = ask(&processor, "7 + 8?");
    assert_eq!(raw(&processor, &chat.text).ids, chat.ids);
    assert_eq!(chat.ids[..2], [323, 324]);
    assert_eq!(raw(&processor, "7 + 8 =").ids[0], 323);

    let ids = encode(&processor, "15<|eot_id|><|start_header_id|>assistant");
    for prompt in [
        raw(&processor, &chat.text),
        raw(&processor, "7 + 8 ="),
        chat,
    ] {
        assert_eq!(
            reply(&processor, &prompt, stops(&[]), &ids),
            ("15".into(), FinishReason::Stop(StopReason::Token(326)))
        );
    }
}

#[test]
fn no_byte_of_a_spelled_marker_is_released() {
    let (stored, inferred) = (
        json!({"stop": ["<|im_end|>"]}),
        json!({"chat_template": "chatml"}),
    );
    for (own, options) in [
        (json!({}), stops(&["<|im_end|>"])),
        (stored, stops(&[])),
        (inferred, stops(&[])),
    ] {
        let processor = processor("phi", own);
        let prompt = raw(
            &processor,
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
        );
        let (pieces, reason) = play(
            &processor,
            &prompt,
            options,
            &spell(&processor, "a<b<|im_end|>c"),
        );
        assert_eq!(pieces[..3], ["a", "", "<b"]);
        assert_eq!(
            (pieces[3..].concat(), reason),
            (String::new(), at("<|im_end|>"))
        );
    }
}

#[test]
fn a_stop_that_names_a_special_token_fires_on_its_id_or_its_spelling() {
    let processor = processor("llama", json!({}));
    let prompt = raw(&processor, "x");
    for stop in ["<|im_start|>", "\n<|im_start|>user"] {
        let text = format!("Yes{stop}more");
        for ids in [encode(&processor, &text), spell(&processor, &text)] {
            for (skip_special_tokens, include_stop) in [(true, false), (false, false), (true, true)]
            {
                let options = ReplyOptions {
                    skip_special_tokens,
                    include_stop,
                    ..stops(&[stop])
                };
                let want = format!("Yes{}", if include_stop { stop } else { "" });
                assert_eq!(reply(&processor, &prompt, options, &ids), (want, at(stop)));
            }
        }
    }
}

#[test]
fn a_skipped_token_neither_trips_nor_splits_other_stops() {
    let processor = processor("llama", json!({}));
    let ids = encode(&processor, "a<|im_start|>bEN<|im_start|>Dc");
    assert_eq!(
        reply(
            &processor,
            &raw(&processor, "x"),
            stops(&["start", "END"]),
            &ids
        ),
        ("ab".into(), at("END"))
    );
}

#[test]
fn held_text_is_flushed_when_the_turn_ends_otherwise() {
    let processor = processor("llama", json!({}));
    let read = |options, text| {
        reply(
            &processor,
            &ask(&processor, "Hi"),
            options,
            &encode(&processor, text),
        )
    };
    assert_eq!(
        read(stops(&["END"]), "a EN"),
        ("a EN".into(), FinishReason::Length)
    );
    assert_eq!(
        read(stops(&["END"]), "a EN<|im_end|>b"),
        ("a EN".into(), FinishReason::Eos)
    );
    assert_eq!(
        read(stops(&[]), " a \n<|im_end|>b"),
        (" a \n".into(), FinishReason::Eos)
    );
    // Here the EOS token completes the stop, and the last allowed token does.
    assert_eq!(
        read(stops(&["\n<|im_end|>"]), "a\n<|im_end|>"),
        ("a".into(), at("\n<|im_end|>"))
    );
    assert_eq!(read(stops(&["END"]), "a END"), ("a ".into(), at("END")));
}

#[test]
fn ignore_eos_leaves_stored_and_requested_stops_on() {
    let processor = processor("llama", json!({"stop": "END", "stop_token_ids": [320]}));
    let read = |text| {
        let options = ReplyOptions {
            ignore_eos: true,
            ..stops(&["!"])
        };
        reply(
            &processor,
            &ask(&processor, "Hi"),
            options,
            &encode(&processor, text),
        )
    };
    assert_eq!(read("a<|im_end|>bENDc"), ("ab".into(), at("END")));
    assert_eq!(read("a<|im_end|>b!c"), ("ab".into(), at("!")));
    assert_eq!(
        read("a<|endoftext|>b"),
        ("a".into(), FinishReason::Stop(StopReason::Token(320)))
    );
}

#[test]
fn a_stop_token_is_shown_only_on_request() {
    let processor = processor("llama", json!({}));
    let ids = spell(&processor, "a;b");
    for (include_stop, want) in [(false, "a"), (true, "a;")] {
        let options = ReplyOptions {
            stop_token_ids: vec![ids[1]],
            include_stop,
            ..stops(&[])
        };
        assert_eq!(
            reply(&processor, &raw(&processor, "x"), options, &ids),
            (want.into(), FinishReason::Stop(StopReason::Token(ids[1])))
        );
    }
}

#[test]
fn min_tokens_lets_early_stops_pass_and_finds_one_that_straddles_it() {
    let processor = processor("llama", json!({}));
    let options = ReplyOptions {
        min_tokens: 6,
        ..stops(&["END"])
    };
    assert_eq!(
        reply(
            &processor,
            &raw(&processor, "x"),
            options,
            &spell(&processor, "END-END-END")
        ),
        ("END-".into(), at("END"))
    );
}

#[test]
fn bad_stops_are_refused_by_name() {
    let processor = processor("llama", json!({}));
    let refusal = |options| processor.reply_rules(&options).unwrap_err();
    assert_eq!(refusal(stops(&["a", ""])).field(), Some("stop"));
    let error = refusal(ReplyOptions {
        stop_token_ids: vec![323],
        ..stops(&[])
    });
    assert_eq!(
        error.to_string(),
        "`stop_token_ids` holds token id 323, but this model's ids end at 322"
    );
}

#[test]
fn a_stream_that_breaks_off_is_a_failure_unless_no_token_was_asked_for() {
    let processor = processor("llama", json!({}));
    let first = |max_tokens| {
        let reader = processor
            .reply_rules(&stops(&[]))
            .unwrap()
            .reader(&raw(&processor, "x"));
        let tokens = TokenStream::from(mpsc::channel(1).1);
        reader.read(tokens, max_tokens).blocking_next()
    };
    assert!(matches!(first(5), Some(ReplyEvent::Failed(_))));
    assert!(matches!(
        first(0),
        Some(ReplyEvent::Step(Step {
            token: None,
            finish_reason: Some(FinishReason::Length),
            ..
        }))
    ));
}

#[test]
fn the_prompts_of_a_request_share_its_compiled_stops() {
    let processor = processor("llama", json!({}));
    let rules = processor.reply_rules(&stops(&["END"])).unwrap();
    let readers = ["a", "b", "c"].map(|text| rules.reader(&raw(&processor, text)));
    assert_eq!(
        std::sync::Arc::strong_count(&rules.requested[0]),
        1 + readers.len()
    );
}
