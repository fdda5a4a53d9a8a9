//! Base models with no `tokenizer.json`. `classes.rs` compares their ids with transformers'.

use super::classes::stored_file;
use crate::testing::*;

fn load(file: &str, bytes: &[u8], settings: Value) -> Result<ChatProcessor, ChatError> {
    let config = json!({"model_type": "mistral", "vocab_size": 512});
    let folder = folder(json!({"config.json": config, "tokenizer_config.json": settings}));
    std::fs::write(folder.path().join(file), bytes).unwrap();
    BaseChatFiles::load(folder.path(), Profile::default(), ADVICE)?
        .resolve(&Profile::default(), None)
}

#[test]
fn an_early_tekken_file_needs_no_other_to_name_its_tokens() {
    let mut file: Value = serde_json::from_slice(&stored_file("tekken").1).unwrap();
    file["special_tokens"] = Value::Null;
    file["config"]["default_num_special_tokens"] = json!(21);
    let processor = load("tekken.json", file.to_string().as_bytes(), json!({})).unwrap();
    let text = "[INST][TOOL_CALLS][TOOL_CONTENT]<SPECIAL_20>";
    assert_eq!(raw(&processor, text).ids, [1, 3, 9, 19, 20]);
    assert_eq!(processor.named_tokens()["eos_token"], "</s>");
}

#[test]
fn ids_decode_to_their_text() {
    for style in ["spm", "tekken", "tiktoken"] {
        let (file, bytes) = stored_file(style);
        let (processor, text) = (load(file, &bytes, json!({})).unwrap(), "the loom\n é🙂");
        let ids = encode(&processor, text);
        let decoded = Vec::from_iter(ids.into_iter().flat_map(|id| processor.token_bytes(id)));
        assert_eq!(String::from_utf8(decoded).unwrap().trim_start(), text);
    }
}

#[test]
fn what_is_not_served_is_refused_with_its_fix() {
    let (pieces, ranks) = (stored_file("spm").1, stored_file("tiktoken").1);
    // One piece, and then settings that are all defaults.
    let unigram = b"\n\x03\n\x01a\x12\x00\x1a\x00";
    let own_code = json!({"auto_map": {"AutoTokenizer": ["tokenization_own.Own", null]}});
    let far_id = json!({"added_tokens_decoder": {"4000000000": {"content": "<far>"}}});
    for (file, bytes, settings, fix) in [
        ("vocab.json", &b"{}"[..], json!({}), "save_pretrained('.')"),
        (
            "tokenizer.model",
            unigram,
            json!({}),
            "save_pretrained('.')",
        ),
        (
            "tokenizer.model",
            &pieces[..pieces.len() / 2],
            json!({}),
            "download it again",
        ),
        ("tokenizer.model", b"version 1\n", json!({}), "git lfs pull"),
        (
            "tiktoken.model",
            &ranks,
            own_code,
            ".save('tokenizer.json')",
        ),
        ("tiktoken.model", &ranks, far_id, "the limit is 65536"),
        (
            "tiktoken.model",
            b"YQ== 0\nYg== 2\n",
            json!({}),
            "no token of rank 1",
        ),
        ("tekken.json", b"{\"config\": {", json!({}), "cut off"),
    ] {
        let refusal = load(file, bytes, settings).expect_err(fix).to_string();
        assert!(refusal.contains(fix), "{refusal}");
    }
}
