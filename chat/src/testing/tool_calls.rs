//! Processors and conversations for replies with reasoning and tool calls.

use std::sync::LazyLock;

use super::*;
use crate::reply_format::all_markers;

pub(crate) const FORMATS: [&str; 3] = ["hermes", "llama3", "mistral"];

/// One for each of `FORMATS`, with every marker as a special token, and with `<think>`.
pub(crate) static WITH_MARKERS: LazyLock<[ChatProcessor; 3]> = LazyLock::new(|| {
    let tokens: Vec<_> = all_markers()
        .into_iter()
        .filter(|text| text.starts_with(['<', '[']))
        .map(|text| (text, true))
        .collect();
    let base = base_with_tokens(&tokens, json!({}));
    FORMATS.map(|format| {
        let own =
            json!({"chat_template": "chatml", "tool_format": format, "reasoning_format": "think"});
        base.resolve(&profile(own), None).unwrap()
    })
});

pub(crate) fn with_tools(tool_choice: ToolChoice) -> Chat {
    let city = json!({"properties": {"city": {"type": "string", "maxLength": 3}}, "required": ["city"], "additionalProperties": false});
    let functions = [
        json!({"name": "f", "parameters": city}),
        json!({"name": "g"}),
    ];
    let tools = functions.map(|function| json!({"type": "function", "function": function}));
    Chat {
        tools: Some(tools.into()),
        tool_choice,
        ..Chat::new(vec![Message::new("user", "Hi")])
    }
}

/// `[reasoning, content, [[name, arguments], …], finish reason]`, as a client joins a stream.
pub(crate) fn folded(steps: Vec<Step>) -> Value {
    let (mut reasoning, mut text, mut calls) = (String::new(), String::new(), Vec::new());
    let reason = format!(
        "{:?}",
        steps.last().unwrap().finish_reason.as_ref().unwrap()
    );
    for step in steps {
        reasoning += &step.reasoning;
        text += &step.text;
        for part in step.calls {
            assert_eq!(
                part.index + 1,
                calls.len() + usize::from(part.header.is_some())
            );
            part.join_to(&mut calls);
        }
    }
    let calls = calls.into_iter();
    let calls = calls.map(|call| json!([call.header.unwrap().name, call.arguments]));
    json!([reasoning, text, calls.collect::<Value>(), reason])
}

/// It is the same whether the markers are tokens or are spelled out.
pub(crate) fn read(processor: &ChatProcessor, chat: Chat, text: &str) -> Value {
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let [tokens, spelled] = [encode(processor, text), spell(processor, text)].map(|ids| {
        let ids = [&ids[..], &[320]].concat();
        folded(steps(processor, &prompt, ReplyOptions::default(), &ids))
    });
    assert_eq!(tokens, spelled, "{text}");
    tokens
}
