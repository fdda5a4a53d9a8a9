//! What the tests share: processors for the tiny models, and scripted tokens in place of an engine.

mod grammars;
#[path = "../../../tests/seeded.rs"]
mod seeded;
mod tool_calls;

use std::path::{Path, PathBuf};

use loraloom_engine::{Finish, Token, TokenEvent, TokenStream};
pub(crate) use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;

pub(crate) use self::{grammars::*, seeded::seeded, tool_calls::*};
pub(crate) use crate::*;

pub(crate) const ADVICE: &str = "start the server with --chat-template";
pub(crate) const CONTEXT: usize = 100_000;

/// `llama` and `phi` are byte-level; `llama2` and `mistral` are SentencePiece-style and add a BOS.
pub(crate) fn tiny(model: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/reference/tiny")
        .join(model)
}

pub(crate) fn tiny_file(model: &str, file: &str) -> Value {
    loraloom_engine::read_json(&tiny(model), file)
        .unwrap()
        .unwrap()
}

pub(crate) fn profile(json: Value) -> Profile {
    serde_json::from_value(json).unwrap()
}

pub(crate) fn base(model: &str, own: Value) -> BaseChatFiles {
    BaseChatFiles::load(&tiny(model), profile(own), ADVICE).unwrap()
}

pub(crate) fn processor(model: &str, own: Value) -> ChatProcessor {
    base(model, own).resolve(&Profile::default(), None).unwrap()
}

/// `files` maps each name to its text, or to its JSON.
pub(crate) fn folder(files: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files.as_object().unwrap() {
        let text = content
            .as_str()
            .map_or_else(|| content.to_string(), str::to_owned);
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

pub(crate) fn with_adapter(
    base: &BaseChatFiles,
    deployment: Value,
    files: Value,
    own: Value,
) -> Result<ChatProcessor, ChatError> {
    let chat_files = base.read_adapter(folder(files).path(), base.vocab_size)?;
    base.resolve(&profile(deployment), Some((&chat_files, &profile(own))))?
        .if_compiled()
}

/// The byte-level tokeniser with more added tokens, each marked special or not.
pub(crate) fn base_with_tokens(tokens: &[(&str, bool)], config: Value) -> BaseChatFiles {
    let mut files = json!({
        "config.json": {"vocab_size": 400, "eos_token_id": 320},
        "tokenizer_config.json": config,
        "tokenizer.json": tokenizer_with(tokens),
    });
    files["tokenizer.json"]["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {"bos": {"id": "bos", "ids": [323], "tokens": [tokens[0].0]}},
    });
    BaseChatFiles::load(folder(files).path(), Profile::default(), ADVICE).unwrap()
}

pub(crate) fn tokenizer_with(tokens: &[(&str, bool)]) -> Value {
    let mut file = tiny_file("llama", "tokenizer.json");
    for (id, (content, special)) in (323..).zip(tokens) {
        file["added_tokens"].as_array_mut().unwrap().push(json!({
            "id": id, "content": content, "special": special,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }));
    }
    file
}

pub(crate) fn ask(processor: &ChatProcessor, question: &str) -> Prompt {
    processor
        .chat_prompt(Chat::new(vec![Message::new("user", question)]), CONTEXT)
        .unwrap()
}

pub(crate) fn raw(processor: &ChatProcessor, text: &str) -> Prompt {
    processor.text_prompt(text.into(), true, CONTEXT).unwrap()
}

/// With special tokens as their ids.
pub(crate) fn encode(processor: &ChatProcessor, text: &str) -> Vec<u32> {
    processor
        .text_prompt(text.into(), false, CONTEXT)
        .unwrap()
        .ids
}

/// One token for each byte, so that special tokens are spelled out.
pub(crate) fn spell(processor: &ChatProcessor, text: &str) -> Vec<u32> {
    let id = |byte| {
        (0..400)
            .find(|&id| processor.token_bytes(id) == [byte])
            .unwrap()
    };
    text.bytes().map(id).collect()
}

/// Plays `ids` as the engine would send them.
pub(crate) fn steps(
    processor: &ChatProcessor,
    prompt: &Prompt,
    options: ReplyOptions,
    ids: &[u32],
) -> Vec<Step> {
    let reader = processor.reply_rules(&options).unwrap().reader(prompt);
    let (sender, receiver) = mpsc::channel(ids.len());
    for (index, &id) in ids.iter().enumerate() {
        let finish = match reader.end_tokens().contains(&id) {
            true => Some(Finish::EndToken),
            false => (index + 1 == ids.len()).then_some(Finish::Length),
        };
        sender
            .try_send(TokenEvent::Token(Token {
                id,
                logprobs: None,
                finish,
            }))
            .unwrap();
    }
    let mut reply = reader.read(TokenStream::from(receiver), ids.len());
    let mut steps = Vec::new();
    loop {
        let Some(ReplyEvent::Step(step)) = reply.blocking_next() else {
            panic!("the reply has no finish reason")
        };
        let has_ended = step.finish_reason.is_some();
        steps.push(step);
        if has_ended {
            assert!(sender.is_closed(), "an ended reply must free its request");
            assert_eq!(reply.blocking_next(), None);
            return steps;
        }
    }
}

/// Each step's text, and why the reply ended.
pub(crate) fn play(
    processor: &ChatProcessor,
    prompt: &Prompt,
    options: ReplyOptions,
    ids: &[u32],
) -> (Vec<String>, FinishReason) {
    let steps = steps(processor, prompt, options, ids);
    let reason = steps
        .last()
        .and_then(|step| step.finish_reason.clone())
        .unwrap();
    (steps.into_iter().map(|step| step.text).collect(), reason)
}

pub(crate) fn reply(
    processor: &ChatProcessor,
    prompt: &Prompt,
    options: ReplyOptions,
    ids: &[u32],
) -> (String, FinishReason) {
    let (pieces, reason) = play(processor, prompt, options, ids);
    (pieces.concat(), reason)
}

pub(crate) fn stops(strings: &[&str]) -> ReplyOptions {
    ReplyOptions {
        stop: strings.iter().map(|&text| text.into()).collect(),
        ..ReplyOptions::default()
    }
}

pub(crate) fn at(stop: &str) -> FinishReason {
    FinishReason::Stop(StopReason::Text(stop.into()))
}

/// What comes before and after a user's text and an assistant's, and at the end.
pub(crate) fn turn_template([user, user_end, assistant, assistant_end, end]: [&str; 5]) -> String {
    format!(
        "{{% for m in messages %}}{{% if m.role == 'user' %}}{{{{ {user:?} ~ m.content ~ {user_end:?} }}}}\
         {{% else %}}{{{{ {assistant:?} ~ m.content ~ {assistant_end:?} }}}}{{% endif %}}{{% endfor %}}\
         {{{{ {assistant:?} if add_generation_prompt else {end:?} }}}}"
    )
}

/// Whether time or memory runs out first depends on the machine.
pub(crate) const PAST_LIMIT: &str = "than the limit allows";

pub(crate) fn refusal(files: Value, own: Value) -> String {
    let processor = with_adapter(&base("llama", json!({})), json!({}), files, own);
    processor.unwrap_err().to_string()
}
