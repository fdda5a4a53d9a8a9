//! The tokens that an adapter adds.

use std::sync::Arc;

use crate::testing::*;

const TEMPLATE: &str = "{% for m in messages %}{{ m.content }}<|eot_id|>{% endfor %}";

fn resolve(
    base: &BaseChatFiles,
    mut files: Value,
    vocab_size: usize,
) -> Result<ChatProcessor, ChatError> {
    files["chat_template.jinja"] = TEMPLATE.into();
    let chat_files = base.read_adapter(folder(files).path(), vocab_size)?;
    base.resolve(
        &Profile::default(),
        Some((&chat_files, &Profile::default())),
    )
}

/// The ways in which transformers has saved a new special token.
fn forms() -> [Value; 3] {
    [
        json!({"tokenizer.json": tokenizer_with(&[("<|eot_id|>", true)])}),
        json!({"tokenizer_config.json": {"added_tokens_decoder": {"323": {"content": "<|eot_id|>", "special": true}}}}),
        json!({"added_tokens.json": {"<|eot_id|>": 323}, "special_tokens_map.json": {"additional_special_tokens": ["<|eot_id|>"]}}),
    ]
}

#[test]
fn an_added_token_is_read_and_ends_turns_for_its_adapter_alone() {
    let base = base("llama", json!({}));
    for files in forms() {
        let processor = resolve(&base, files.clone(), 324).unwrap();
        let prompt = ask(&processor, "<|eot_id|>");
        assert_eq!(
            prompt.ids.iter().position(|&id| id == 323),
            Some(prompt.ids.len() - 1)
        );
        let ids = encode(&processor, "Yes<|eot_id|>No");
        assert_eq!(
            reply(&processor, &prompt, stops(&[]), &ids),
            ("Yes".into(), FinishReason::Stop(StopReason::Token(323)))
        );
        assert_eq!(processor.warnings(), [""; 0]);
        assert!(Arc::ptr_eq(
            &processor.0.tokenizer,
            &resolve(&base, files, 324).unwrap().0.tokenizer
        ));
    }
    let without = resolve(&base, json!({}), 323).unwrap();
    assert!(without.token_prompt(vec![323], CONTEXT).is_err());
    assert!(
        without.warnings()[0].contains("writes <|eot_id|>"),
        "{:?}",
        without.warnings()
    );
}

#[test]
fn a_token_with_no_embedding_is_refused_unless_it_only_pads() {
    let base = base("llama", json!({}));
    for files in forms() {
        let error = resolve(&base, files, 323).unwrap_err().to_string();
        assert!(error.contains("embeddings end at id 322"), "{error}");
    }
    let padded = json!({"tokenizer.json": tokenizer_with(&[("[PAD]", true)]), "tokenizer_config.json": {"pad_token": "[PAD]"}});
    resolve(&base, padded, 323).unwrap();
    let error = resolve(&base, json!({"added_tokens.json": {"<a>": 330}}), 400)
        .unwrap_err()
        .to_string();
    assert!(error.contains("the id 330, which does not fit"), "{error}");
}

#[test]
fn padding_with_the_eos_token_is_warned_of() {
    let files =
        json!({"tokenizer_config.json": {"pad_token": "<|im_end|>", "eos_token": "<|im_end|>"}});
    let processor = with_adapter(&base("llama", json!({})), json!({}), files, json!({})).unwrap();
    assert!(processor.warnings()[0].contains("pad token is also the EOS token"));
}
