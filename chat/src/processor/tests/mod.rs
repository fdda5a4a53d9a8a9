//! Which file or profile each setting comes from.

mod mutations;

use std::sync::Arc;

use crate::testing::*;

fn says(word: &str) -> String {
    format!("{word}{{# #}}{{{{ '' }}}}")
}

#[test]
fn the_most_specific_template_wins_but_not_a_copy_of_the_bases() {
    let base = base("llama", json!({}));
    let prompt = |files: &Value, own| {
        ask(
            &with_adapter(
                &base,
                json!({"chat_template": says("deployment")}),
                files.clone(),
                own,
            )
            .unwrap(),
            "Hi",
        )
        .text
    };
    let named = json!([{"name": "tool_use", "template": says("tools")}, {"name": "default", "template": says("config")}]);
    let mut files = json!({});
    assert_eq!(prompt(&files, json!({})), "deployment");
    files["tokenizer_config.json"] = json!({"chat_template": named});
    assert_eq!(prompt(&files, json!({})), "config");
    files["chat_template.json"] = json!({"chat_template": says("json")});
    assert_eq!(prompt(&files, json!({})), "json");
    files["chat_template.jinja"] = format!("\u{feff}{}", says("jinja")).into();
    assert_eq!(prompt(&files, json!({})), "jinja");
    assert_eq!(
        prompt(&files, json!({"chat_template": says("profile")})),
        "profile"
    );
    files["chat_template.jinja"] =
        tiny_file("llama", "tokenizer_config.json")["chat_template"].take();
    assert_eq!(prompt(&files, json!({})), "deployment");
}

#[test]
fn an_empty_template_file_is_passed_over_with_a_warning() {
    let files = json!({"chat_template.jinja": "\r\n"});
    let emptied = with_adapter(&base("llama", json!({})), json!({}), files, json!({})).unwrap();
    assert_eq!(
        ask(&emptied, "Hi").text,
        ask(&processor("llama", json!({})), "Hi").text
    );
    let warnings = emptied.warnings().join("\n");
    assert!(
        warnings.contains("chat_template.jinja is empty"),
        "{warnings}"
    );
}

#[test]
fn a_template_may_be_utf16_only_with_its_mark() {
    let (base, folder) = (base("llama", json!({})), folder(json!({})));
    let prompt = |text: &str| {
        let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        std::fs::write(folder.path().join("chat_template.jinja"), bytes).unwrap();
        let chat_files = base.read_adapter(folder.path(), base.vocab_size)?;
        let none = Profile::default();
        Ok::<_, ChatError>(
            ask(
                &base
                    .resolve(&none, Some((&chat_files, &none)))?
                    .if_compiled()?,
                "Hi",
            )
            .text,
        )
    };
    let marked = prompt("\u{feff}é {{ messages[0].content }}\r\n");
    assert_eq!(marked.unwrap(), "é Hi");
    let refusal = prompt("{{ messages[0].content }}").unwrap_err().to_string();
    assert!(refusal.contains("save it as UTF-8"), "{refusal}");
}

#[test]
fn stops_add_up_over_the_levels_and_name_their_sources() {
    let files = json!({
        "generation_config.json": {"eos_token_id": [322, 7], "stop_strings": "FILE"},
        "tokenizer_config.json": {"eos_token": {"content": "<|endoftext|>"}},
    });
    let base = base("llama", json!({"stop": ["BASE"]}));
    let processor = with_adapter(
        &base,
        json!({"stop_token_ids": [9]}),
        files.clone(),
        json!({"stop": ["END", "BASE"]}),
    )
    .unwrap();
    let want = json!([
        {"text": "BASE", "source": "profile"},
        {"token_id": 9, "source": "profile"},
        {"text": "FILE", "source": "generation_config.json"},
        {"text": "END", "source": "profile"},
        {"token_id": 322, "source": "generation_config.json"},
        {"token_id": 7, "source": "generation_config.json"},
        {"token_id": 320, "source": "tokenizer_config.json"},
        {"text": "<|im_end|>", "source": "chat_template"},
        {"text": "<|im_start|>user", "source": "chat_template"},
        {"text": "<|im_start|>assistant", "source": "chat_template"},
    ]);
    assert_eq!(
        (json!(processor.stops()), processor.warnings()),
        (want, &[][..])
    );

    let eos = |deployment, own| {
        with_adapter(&base, deployment, files.clone(), own)
            .unwrap()
            .0
            .stops
            .eos_ids
            .to_vec()
    };
    assert_eq!(
        eos(json!({"eos_token_ids": [5]}), json!({})),
        [5, 322, 7, 320]
    );
    assert_eq!(eos(json!({}), json!({"eos_token_ids": [5]})), [5]);
}

#[test]
fn each_sampling_default_comes_from_the_most_specific_level() {
    let base = base(
        "llama",
        json!({"defaults": {"temperature": 0.1, "top_k": 5, "min_p": 0.1}}),
    );
    let files = json!({"generation_config.json": {"temperature": 0.3, "top_p": 0.5, "min_p": 7, "num_beams": 4}});
    let processor = with_adapter(
        &base,
        json!({"defaults": {"top_k": 6, "top_p": 0.9}}),
        files,
        json!({"defaults": {"temperature": 0.7}}),
    )
    .unwrap();
    assert_eq!(
        json!(processor.defaults()),
        json!({"temperature": 0.7, "top_p": 0.5, "top_k": 6, "min_p": 0.1})
    );
    assert!(
        processor.warnings()[0].contains("`min_p`")
            && processor.warnings()[1].contains("`num_beams`")
    );
}

#[test]
fn with_no_template_chat_is_refused_with_the_built_in_names() {
    let processor = processor("phi", json!({}));
    let error = processor
        .chat_prompt(Chat::new(vec![Message::new("user", "Hi")]), CONTEXT)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("--chat-template") && error.contains("chatml, llama2"),
        "{error}"
    );
    assert_eq!(processor.warnings(), [error]);
}

#[test]
fn bad_profiles_and_files_are_refused_by_name() {
    let base = base("llama", json!({}));
    for (files, own, cause) in [
        (
            json!({}),
            json!({"stop": [""]}),
            "`stop` has an empty string",
        ),
        (
            json!({}),
            json!({"eos_token_ids": [323]}),
            "`eos_token_ids` holds token id 323",
        ),
        (
            json!({}),
            json!({"defaults": {"top_p": 0}}),
            "`defaults`: `top_p` must be",
        ),
        (
            json!({"chat_template.jinja": "{% if %}"}),
            json!({}),
            "chat_template.jinja: the chat template does not compile",
        ),
        (
            json!({"generation_config.json": {"eos_token_id": "2"}}),
            json!({}),
            "generation_config.json: `eos_token_id`",
        ),
        (
            json!({"tokenizer.json": "{\"model\": "}),
            json!({}),
            "tokenizer.json: ",
        ),
        (
            json!({"tokenizer.json": tokenizer_with(&[("<new>", true)])}),
            json!({}),
            "gives \"<new>\" the id 323",
        ),
    ] {
        let error = with_adapter(&base, json!({}), files, own).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let error =
        Profile::read(folder(json!({"loraloom.json": {"stops": ["END"]}})).path()).unwrap_err();
    assert!(
        error.to_string().contains("unknown field `stops`"),
        "{error}"
    );
}

#[test]
fn adapters_with_equal_tokenisers_share_one() {
    let base = base("llama", json!({}));
    let resolve = |file: &Value| {
        with_adapter(&base, json!({}), json!({"tokenizer.json": file}), json!({})).unwrap()
    };
    let mut file = tiny_file("llama", "tokenizer.json");
    file["truncation"] =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    file["model"]["continuing_subword_prefix"] = "".into();
    file["post_processor"] = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": false, "use_regex": true});
    assert!(Arc::ptr_eq(
        &resolve(&file).0.tokenizer,
        &base.base_tokenizer.tokenizer
    ));

    file["normalizer"] = json!({"type": "Lowercase"});
    let (first, second) = (resolve(&file), resolve(&file));
    assert_eq!(
        raw(&first, "HELLO THERE").ids,
        raw(&processor("llama", json!({})), "hello there").ids
    );
    assert!(Arc::ptr_eq(&first.0.tokenizer, &second.0.tokenizer));
}

#[test]
fn each_generation_setting_is_applied_or_warned_of() {
    let base = base("llama", json!({}));
    let with = |config: Value| {
        let files = json!({"generation_config.json": config});
        with_adapter(&base, json!({}), files, json!({})).unwrap()
    };
    let neutral =
        with(json!({"max_new_tokens": 7, "do_sample": true, "min_length": 0, "eta_cutoff": 0.0}));
    assert_eq!(neutral.defaults().max_tokens, Some(7));
    assert_eq!(neutral.warnings(), [""; 0]);
    let unapplied = json!({
        "suppress_tokens": [323], "no_repeat_ngram_size": -1, "eta_cutoff": 0.1, "penalty_alpha": 0.6,
        "forced_eos_token_id": 0, "max_new_tokens": 0,
    });
    for (key, value) in unapplied.as_object().unwrap() {
        let processor = with(json!({key: value}));
        assert!(
            matches!(processor.warnings(), [only] if only.contains(key)),
            "{key}"
        );
    }
}

#[test]
fn a_wrappers_vocabulary_and_eos_tokens_are_those_of_its_text_config() {
    let text_config = json!({"vocab_size": 400, "eos_token_id": [321]});
    let files = json!({
        "config.json": {"vocab_size": 9, "eos_token_id": 322, "text_config": text_config},
        "tokenizer.json": tiny_file("llama", "tokenizer.json"),
    });
    let base = BaseChatFiles::load(folder(files).path(), Profile::default(), ADVICE).unwrap();
    let processor = base.resolve(&Profile::default(), None).unwrap();
    assert_eq!(base.vocab_size, 400);
    assert_eq!(*processor.0.stops.eos_ids, [321, 322]);
}

#[test]
fn do_sample_false_is_greedy_until_a_later_level_says_otherwise() {
    let files = json!({
        "config.json": tiny_file("llama", "config.json"),
        "tokenizer.json": tiny_file("llama", "tokenizer.json"),
        "generation_config.json": {"do_sample": false, "temperature": 0.6},
    });
    let base = BaseChatFiles::load(folder(files).path(), Profile::default(), ADVICE).unwrap();
    let warm = json!({"defaults": {"temperature": 0.2}});
    for (deployment, config, want) in [
        (json!({}), json!({}), 0.0),
        (json!({}), json!({"do_sample": true}), 0.6),
        (
            json!({}),
            json!({"do_sample": true, "temperature": 0.9}),
            0.9,
        ),
        (warm.clone(), json!({"do_sample": true}), 0.2),
        (warm, json!({"do_sample": false, "temperature": 0.9}), 0.0),
    ] {
        let files = json!({"generation_config.json": config});
        let processor = with_adapter(&base, deployment, files, json!({})).unwrap();
        assert_eq!(processor.defaults().temperature, Some(want), "{config}");
    }
}

#[test]
fn a_stored_template_that_does_not_compile_still_serves_raw_prompts() {
    let (base, own) = (
        base("llama", json!({})),
        profile(json!({"chat_template": "{{ 1 | nope }}"})),
    );
    let processor = base.resolve(&own, None).unwrap();
    assert!(processor.clone().if_compiled().is_err());
    assert_eq!(raw(&processor, "Hi").text, "Hi");
    let chat = Chat::new(vec![Message::new("user", "Hi")]);
    let error = processor.chat_prompt(chat, CONTEXT).unwrap_err();
    assert!(error.to_string().contains("`nope`"), "{error}");
}

#[test]
fn a_stored_list_of_ids_holds_at_most_256() {
    let ids: Vec<_> = (0..257).collect();
    for file in ["config.json", "generation_config.json"] {
        let error = refusal(json!({file: {"eos_token_id": ids}}), json!({}));
        assert_eq!(
            error,
            format!("{file}: `eos_token_id` has 257 ids, but the limit is 256")
        );
    }
    for field in ["stop_token_ids", "eos_token_ids"] {
        let error = refusal(json!({}), json!({field: ids}));
        assert_eq!(
            error,
            format!("`{field}` has 257 ids, but the limit is 256")
        );
        profile(json!({field: ids[..256]})).validate().unwrap();
    }
}

#[test]
fn an_adapters_size_counts_the_text_that_it_keeps() {
    let mut file = tiny_file("llama", "tokenizer.json");
    let long = "a".repeat(1 << 20);
    file["decoder"] = json!({"type": "Replace", "pattern": {"String": long}, "content": " "});
    for files in [
        json!({"tokenizer.json": file}),
        json!({"tokenizer_config.json": {"x_token": long}}),
    ] {
        let chat_files = base("llama", json!({})).read_adapter(folder(files).path(), 323);
        assert!(chat_files.unwrap().bytes() > 1 << 20);
    }
}
