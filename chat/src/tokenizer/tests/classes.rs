//! Token ids against transformers' `AutoTokenizer`, and which tokeniser an adapter gets.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::testing::*;

/// `tests/reference/make_token_ids.py` writes it.
static REFERENCE: LazyLock<Value> = LazyLock::new(|| {
    let path = std::env::var_os("LORALOOM_TEST_TOKEN_IDS");
    let path = path.map_or_else(|| tiny("../token_ids.json"), PathBuf::from);
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
});

fn texts() -> impl Iterator<Item = &'static str> {
    let texts = REFERENCE["texts"].as_array().unwrap().iter();
    texts.map(|text| text.as_str().unwrap())
}

fn base_of(case: &Value) -> BaseChatFiles {
    if let Some(path) = case["path"].as_str() {
        return BaseChatFiles::load(Path::new(path), Profile::default(), ADVICE).unwrap();
    }
    let folder = folder(case["files"].clone());
    let (name, bytes) = stored_file(case["tokenizer"].as_str().unwrap());
    std::fs::write(folder.path().join(name), bytes).unwrap();
    BaseChatFiles::load(folder.path(), Profile::default(), ADVICE).unwrap()
}

/// The name and the bytes of the file that holds a tokeniser of this style.
pub(super) fn stored_file(style: &str) -> (&'static str, Vec<u8>) {
    if let Some(file) = REFERENCE["other_files"].get(style) {
        let bytes = BASE64_STANDARD.decode(file["base64"].as_str().unwrap());
        return (file["name"].as_str().unwrap(), bytes.unwrap());
    }
    let mut file = REFERENCE["tokenizers"][style].clone();
    if style == "padded" {
        file = REFERENCE["tokenizers"]["bytes"].clone();
        let vocabulary = file["model"]["vocab"].as_object_mut().unwrap();
        vocabulary.extend((480..=100_000).map(|id| (format!("<{id}>"), json!(id))));
    }
    ("tokenizer.json", file.to_string().into())
}

/// The first case with this class.
fn case_of(class: &str) -> &'static Value {
    let mut cases = REFERENCE["cases"].as_array().unwrap().iter();
    let has_class =
        |case: &&Value| case["files"]["tokenizer_config.json"]["tokenizer_class"] == class;
    cases.find(has_class).unwrap()
}

/// With the BOS that transformers adds even to a text that has one.
fn all_ids(processor: &ChatProcessor) -> Value {
    let bos = raw(processor, "").ids;
    let ids = |text| [bos.clone(), encode(processor, text)].concat();
    texts().map(ids).collect()
}

fn adapter_ids(base: &BaseChatFiles, tokenizer: &Value) -> Value {
    let files = json!({"tokenizer.json": tokenizer});
    all_ids(&with_adapter(base, json!({}), files, json!({})).unwrap())
}

#[test]
fn ids_and_named_tokens_equal_those_of_transformers() {
    let cases = REFERENCE["cases"].as_array().unwrap();
    let mut wrong = String::new();
    for case in cases {
        let processor = base_of(case).resolve(&Profile::default(), None).unwrap();
        let got = all_ids(&processor);
        let differs = |&(at, _): &(usize, &str)| got[at] != case["ids"][at];
        if let Some((at, text)) = texts().enumerate().find(differs) {
            let (files, want) = (&case["files"], &case["ids"][at]);
            wrong += &format!("{files}\n{text:?}\n got: {}\nwant: {want}\n", got[at]);
        }
        for name in ["bos_token", "eos_token"] {
            let got = processor.named_tokens().get(name).unwrap_or(&Value::Null);
            assert_eq!(got, &case[name], "{name} of {}", case["files"]);
        }
    }
    assert!(cases.len() >= 81 && wrong.is_empty(), "{wrong}");
}

#[test]
fn an_adapters_file_is_used_exactly_unless_it_is_a_copy_of_the_base_models() {
    let (rebuilt, as_written) = (case_of("GPT2Tokenizer"), case_of("PreTrainedTokenizerFast"));
    assert_ne!(rebuilt["ids"], as_written["ids"]);
    let (base, file) = (base_of(rebuilt), &REFERENCE["tokenizers"]["bytes"]);
    let mut reordered = file.clone();
    reordered.sort_all_objects();
    assert_eq!(adapter_ids(&base, &reordered), rebuilt["ids"]);

    let truncation =
        json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
    for (part, value) in [
        ("truncation", truncation),
        ("post_processor", file["decoder"].clone()),
    ] {
        let mut file = file.clone();
        file[part] = value;
        assert_eq!(adapter_ids(&base, &file), as_written["ids"], "{part}");
    }
}

#[test]
fn a_difference_that_no_sample_shows_still_counts() {
    let mut file = tiny_file("llama", "tokenizer.json");
    file["normalizer"] = json!({"type": "Replace", "pattern": {"String": "qzq"}, "content": "the"});
    let files = json!({"tokenizer.json": file});
    let processor = with_adapter(&base("llama", json!({})), json!({}), files, json!({})).unwrap();
    assert_eq!(encode(&processor, "qzq"), encode(&processor, "the"));
}

#[test]
fn no_eos_is_appended_to_a_prompt() {
    let mut file = tiny_file("mistral", "tokenizer.json");
    let post = &mut file["post_processor"];
    let eos = json!({"SpecialToken": {"id": "</s>", "type_id": 0}});
    post["single"].as_array_mut().unwrap().push(eos);
    post["special_tokens"]["</s>"] = json!({"id": "</s>", "ids": [2], "tokens": ["</s>"]});
    let files = json!({"tokenizer.json": file, "config.json": tiny_file("mistral", "config.json")});
    let as_base =
        BaseChatFiles::load(folder(files.clone()).path(), Profile::default(), ADVICE).unwrap();
    let want = raw(&processor("mistral", json!({})), "x").ids;
    for processor in [
        with_adapter(&base("mistral", json!({})), json!({}), files, json!({})),
        as_base.resolve(&Profile::default(), None),
    ] {
        let processor = processor.unwrap();
        assert_eq!(raw(&processor, "x").ids, want);
        let spans = processor.token_spans("x", true, CONTEXT).unwrap();
        assert_eq!(Vec::from_iter(spans.iter().map(|span| span.0)), want);
    }
}

#[test]
fn the_floats_that_python_writes_are_read() {
    let config = r#"{"model_max_length": Infinity, "a": [-Infinity, NaN, -1], "eos_token": "NaN \" Infinity"}"#;
    let files = json!({"tokenizer_config.json": config});
    let processor = with_adapter(&base("llama", json!({})), json!({}), files, json!({})).unwrap();
    assert_eq!(processor.named_tokens()["eos_token"], "NaN \" Infinity");
}
