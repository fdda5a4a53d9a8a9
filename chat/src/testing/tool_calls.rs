//! Processors and conversations for replies with reasoning and tool calls.

use std::sync::LazyLock;

use super::*;

/// All but Harmony, whose calls need its headers.
pub(crate) const FORMATS: [&str; 10] = [
    "hermes",
    "llama3",
    "mistral",
    "qwen3_xml",
    "glm",
    "gemma4",
    "deepseek_v3",
    "deepseek_v31",
    "kimi_k2",
    "granite",
];

/// What may be a token in the formats of calls and reasoning.
pub(crate) static MARKERS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let syntaxes = ToolFormat::ALL.map(ToolFormat::syntax);
    let texts = String::from_iter(syntaxes.iter().flat_map(|syntax| syntax.markers()));
    let texts = texts + "<think></think><|channel><channel|>";
    let token = fancy_regex::Regex::new(r"<[^<>=]+>|\[[A-Z_]+\]").unwrap();
    let tokens = token
        .find_iter(&texts)
        .map(|it| it.unwrap().as_str().to_owned());
    Vec::from_iter(std::collections::BTreeSet::from_iter(tokens))
});

/// With each of `MARKERS` and of `more` as a special token.
pub(crate) fn base_with_markers(more: &[&str], config: Value) -> BaseChatFiles {
    let tokens = MARKERS
        .iter()
        .map(String::as_str)
        .chain(more.iter().copied());
    base_with_tokens(&Vec::from_iter(tokens.map(|text| (text, true))), config)
}

/// One for each of `FORMATS`, with every marker as a special token, and with `<think>`.
pub(crate) static WITH_MARKERS: LazyLock<[ChatProcessor; 10]> = LazyLock::new(|| {
    let base = base_with_markers(&[], json!({}));
    FORMATS.map(|format| {
        let own =
            json!({"chat_template": "chatml", "tool_format": format, "reasoning_format": "think"});
        base.resolve(&profile(own), None).unwrap()
    })
});

pub(crate) fn of_format(format: &str) -> &'static ChatProcessor {
    &WITH_MARKERS[FORMATS.iter().position(|it| *it == format).unwrap()]
}

/// Calls of `f`, each with its arguments, as this model would write them.
pub(crate) fn written(processor: &ChatProcessor, calls: &[&Value]) -> String {
    let calls = Vec::from_iter(calls.iter().map(|&arguments| ("f", arguments)));
    processor.0.formats.tool_support[1].syntax.write(&calls, 0)
}

/// A chat whose one function is `f`.
pub(crate) fn with_function(parameters: &Value, tool_choice: ToolChoice) -> Chat {
    let function = json!({"name": "f", "parameters": parameters});
    Chat {
        tools: Some(vec![json!({"type": "function", "function": function})]),
        ..with_tools(tool_choice)
    }
}

/// The arguments of each call in what [`folded`] gives.
pub(crate) fn arguments(reply: &Value) -> Vec<Value> {
    let parse = |call: &Value| serde_json::from_str(call[1].as_str().unwrap());
    let calls = reply[2].as_array().unwrap().iter().map(parse);
    calls
        .collect::<Result<_, _>>()
        .unwrap_or_else(|_| panic!("not JSON: {reply}"))
}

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
