//! Damaged files and templates give an error or a working result, never a panic.
//!
//! The cases are seeded. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or a different run.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::testing::*;

static BASE: LazyLock<BaseChatFiles> = LazyLock::new(|| base("mistral", json!({})));
static REFERENCE: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../chat_template/tests/reference.json")).unwrap()
});

fn use_processor(processor: Result<ChatProcessor, ChatError>) {
    let Ok(processor) = processor else { return };
    let chat = Chat::new(vec![
        Message::new("user", "Hé <s> <|"),
        Message::new("assistant", ""),
    ]);
    for prompt in [
        processor.chat_prompt(chat, CONTEXT),
        processor.text_prompt("Hé <s> 1".into(), true, CONTEXT),
    ] {
        match prompt {
            Ok(prompt) => drop(play(
                &processor,
                &prompt,
                stops(&["é"]),
                &[300, 1, 200, 35, 0, 356, 2],
            )),
            // A panic in the sandbox would come back as this error.
            Err(error) => assert!(!error.to_string().contains("cannot be run"), "{error}"),
        }
    }
}

fn clean_files() -> Value {
    let token = json!({"content": "<s>", "special": true, "lstrip": false, "normalized": false});
    json!({
        "tokenizer.json": tiny_file("mistral", "tokenizer.json"),
        "tokenizer_config.json": {
            "added_tokens_decoder": {"1": token}, "bos_token": token, "eos_token": "</s>", "pad_token": null,
            "chat_template": [{"name": "default", "template": "{{ bos_token }}{{ messages }}"}],
        },
        "special_tokens_map.json": {"additional_special_tokens": [token]},
        "added_tokens.json": {"<s>": 1},
        "generation_config.json": {"eos_token_id": [2], "stop_strings": ["a"], "top_k": 5},
        "loraloom.json": {"stop": ["b"], "eos_token_ids": [2], "chat_template": "alpaca", "defaults": {"top_p": 0.5}},
    })
}

/// Follows `path` down for as long as there are children.
fn descend<'a>(value: &'a mut Value, path: &[Index]) -> &'a mut Value {
    let size = value
        .as_array()
        .map(Vec::len)
        .or(value.as_object().map(|fields| fields.len()));
    match (path.split_first(), size) {
        (Some((step, rest)), Some(size @ 1..)) => match value {
            Value::Object(fields) => {
                descend(fields.values_mut().nth(step.index(size)).unwrap(), rest)
            }
            items => descend(&mut items[step.index(size)], rest),
        },
        _ => value,
    }
}

fn odd_value() -> impl Strategy<Value = Value> {
    let values = json!([null, true, -1, 0, 1, 357, 4294967295u32, 1e300, "", " ", "é", "<s>", "{{", "BPE", [], {}, [[]], [""], {"content": ""}]);
    select(values.as_array().unwrap().clone())
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn in_a_folders_files(edits in prop::collection::vec((prop::collection::vec(any::<Index>(), 1..6), odd_value()), 1..3)) {
        let mut files = clean_files();
        for (path, value) in edits {
            *descend(&mut files, &path) = value;
        }
        let folder = folder(files);
        use_processor(Profile::read(folder.path()).and_then(|own| {
            let chat_files = BASE.read_adapter(folder.path(), 357)?;
            BASE.resolve(&Profile::default(), Some((&chat_files, &own.unwrap_or_default())))
        }));
    }

    #[test]
    fn in_a_template(case: Index, edits in prop::collection::vec(any::<(Index, Index)>(), 1..4)) {
        let source = case.get(REFERENCE["cases"].as_array().unwrap())["template"].as_str().unwrap();
        let mut words: Vec<_> = source.split(' ').collect();
        for (to, from) in edits {
            let (to, from) = (to.index(words.len()), from.index(words.len()));
            words[to] = words[from];
        }
        use_processor(BASE.resolve(&profile(json!({"chat_template": words.join(" ")})), None));
    }

    #[test]
    fn in_the_text_around_messages(parts in prop::array::uniform5("(<s>|</s>|USER|[<>|#: é世\n]|\\[|\\]){0,6}")) {
        let template = turn_template(parts.each_ref().map(String::as_str));
        let processor = BASE.resolve(&profile(json!({"chat_template": template})), None).unwrap();
        for stop in processor.stops() {
            prop_assert!(!matches!(&stop.target, StopTarget::Text(text) if text.trim().is_empty()));
        }
        use_processor(Ok(processor));
    }
}
