//! What a tenant's tokeniser may cost.

use crate::testing::*;

#[test]
fn a_very_long_token_is_refused_even_as_padding() {
    let pad = "p".repeat(257);
    for mut files in [
        json!({"tokenizer.json": tokenizer_with(&[(&pad, true)])}),
        json!({"added_tokens.json": {&pad: 323}}),
    ] {
        files["tokenizer_config.json"] = json!({"pad_token": pad});
        let error = refusal(files, json!({}));
        assert!(error.contains("257 bytes, but the limit is 256"), "{error}");
    }
}

#[test]
fn a_tokeniser_that_panics_in_use_is_refused() {
    for (stage, step) in [
        ("normalizer", json!({"type": "Prepend", "prepend": ""})),
        (
            "normalizer",
            json!({"type": "Replace", "pattern": {"Regex": "^"}, "content": "x"}),
        ),
        ("pre_tokenizer", json!({"type": "FixedLength", "length": 0})),
    ] {
        let mut file = tiny_file("llama", "tokenizer.json");
        file[stage] = step;
        let error = refusal(json!({"tokenizer.json": file}), json!({}));
        assert!(
            error.contains("tokenizer.json fails on a sample"),
            "{error}"
        );
    }
}

fn with_tokenizer(edit: impl FnOnce(&mut Value)) -> Result<ChatProcessor, ChatError> {
    let mut file = tiny_file("llama", "tokenizer.json");
    edit(&mut file);
    let files = json!({"tokenizer.json": file});
    with_adapter(&base("llama", json!({})), json!({}), files, json!({}))
}

fn repeating_post_processor(times: usize, ids: usize) -> Value {
    let mut single = vec![json!({"SpecialToken": {"id": "s", "type_id": 0}}); times];
    single.push(json!({"Sequence": {"id": "A", "type_id": 0}}));
    let token = json!({"id": "s", "ids": vec![1; ids], "tokens": vec![""; ids]});
    json!({"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": {"s": token}})
}

#[test]
fn a_tokeniser_that_is_costly_to_load_is_refused() {
    let doubling = json!({"type": "Replace", "pattern": {"String": "l"}, "content": "llll"});
    for (stage, step, cause) in [
        (
            "post_processor",
            repeating_post_processor(2000, 100_000),
            PAST_LIMIT,
        ),
        (
            "post_processor",
            repeating_post_processor(5, 1000),
            "5000 tokens before a text",
        ),
        (
            "normalizer",
            json!({"type": "Sequence", "normalizers": vec![doubling; 20]}),
            PAST_LIMIT,
        ),
    ] {
        let error = with_tokenizer(|file| file[stage] = step).unwrap_err();
        assert!(
            error.to_string().contains(cause) && !error.is_servers_fault(),
            "{error}"
        );
    }
}

#[test]
fn a_tokeniser_that_is_costly_on_some_text_refuses_that_text_alone() {
    let emoji =
        json!({"type": "Replace", "pattern": {"String": "z"}, "content": "🙂".repeat(1000)});
    let processor = with_tokenizer(|file| file["normalizer"] = emoji).unwrap();
    let costly = "z".repeat(10_000);
    let error = processor.token_spans(&costly, true, 1024).unwrap_err();
    assert!(error.to_string().contains(PAST_LIMIT), "{error}");
    assert_eq!(raw(&processor, "z").ids.len(), 4000);
}

#[test]
fn text_that_resembles_long_special_tokens_is_bounded() {
    let token = "a".repeat(255) + "b";
    let base = base_with_tokens(&[(&token, true)], json!({}));
    let processor = base.resolve(&profile(json!({"chat_template": "chatml"})), None);
    let chat = Chat::new(vec![Message::new("user", &"a".repeat(100_000))]);
    let error = processor.unwrap().chat_prompt(chat, CONTEXT).unwrap_err();
    assert!(
        error.to_string().contains("resembles special tokens"),
        "{error}"
    );
}

#[test]
fn a_long_text_gets_the_same_ids_in_the_sandbox() {
    for model in ["llama", "llama2"] {
        let text = "The weaver 12  世<s><|im_end|>\n".repeat(5000);
        let library = tokenizers::Tokenizer::from_file(tiny(model).join("tokenizer.json"));
        let want = library.unwrap().encode(text.as_str(), true).unwrap();
        assert!(raw(&processor(model, json!({})), &text).ids == want.get_ids());
    }
}
