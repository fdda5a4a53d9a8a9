//! Conversations and raw prompts into token ids.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use loraloom_engine::check_ids;
use serde_json::{Map, Value};

use crate::chat_template::fold_developer_role;
use crate::error::{ChatError, ErrorKind};
use crate::reply_format::ReplyFormat;
use crate::tokenizer::Escapes;
use crate::tool_calls::{CallableTools, fit_to_template};
use crate::{ChatProcessor, Content, Message, ToolChoice};

/// Appended to a message that is to be continued, so that the rendered text can be cut there. Its
/// space shows whether the template trims.
const OPEN_END: &str = "LORALOOM_OPEN_END ";

/// A conversation, with the arguments of transformers' `apply_chat_template`.
#[derive(Debug, Clone)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// Each is `{"type": "function", "function": {"name": …}}`, as templates read them.
    pub tools: Option<Vec<Value>>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: bool,
    /// Further variables for the template.
    pub variables: Map<String, Value>,
    pub add_generation_prompt: bool,
    /// Leaves the last message open, for the model to extend.
    pub continue_final_message: bool,
    /// Adds the tokeniser's BOS where the template wrote none.
    pub add_special_tokens: bool,
}

impl Chat {
    /// Asks for the assistant's next turn.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: None,
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            variables: Map::new(),
            add_generation_prompt: true,
            continue_final_message: false,
            add_special_tokens: false,
        }
    }
}

/// Token ids for the engine, and what they imply for the reply.
#[derive(Debug, Clone)]
pub struct Prompt {
    pub ids: Vec<u32>,
    /// As it was given, rendered or decoded.
    pub text: String,
    /// It is in the template's format, so the template's markers end the reply.
    pub(crate) is_templated: bool,
    /// The reply does not continue the prompt's text, so decoding may drop its first space.
    pub(crate) reply_starts_text: bool,
    pub(crate) format: ReplyFormat,
}

impl Prompt {
    /// Frees the tools' schemas. Once the grammar is compiled, a reply needs only names and types.
    pub fn without_schemas(mut self) -> Self {
        if let Some(tools) = self.format.tools.as_mut().and_then(Arc::get_mut) {
            for function in &mut tools.functions {
                function.parameters = None;
            }
        }
        self
    }
}

/// In each, `context` is the model's context length. A text that cannot fit it is refused before it
/// is tokenised, which takes hundreds of times its size in memory.
impl ChatProcessor {
    pub fn chat_prompt(&self, mut chat: Chat, context: usize) -> Result<Prompt, ChatError> {
        let tokenizer = &self.0.tokenizer;
        let template = self.0.template.as_ref().map_err(Clone::clone)?;
        let template = template.for_tools(chat.tools.is_some());
        let support = &self.0.formats.tool_support[usize::from(chat.tools.is_some())];
        check_chat(&chat)?;
        fold_developer_role(template, &mut chat.messages);
        let (tools, parallel) = (chat.tools.as_deref(), chat.parallel_tool_calls);
        let (syntax, earlier) = (Arc::clone(&support.syntax), count_calls(&chat.messages));
        let callable = CallableTools::new(tools, &chat.tool_choice, parallel, syntax, earlier)?;
        let tags = || self.0.formats.reasoning.clone();
        let mut format = ReplyFormat {
            starts_turn: !chat.continue_final_message,
            reasoning: None,
            tools: callable.map(Arc::new),
        };
        if chat.continue_final_message
            && let Some(last) = chat.messages.last_mut()
        {
            format.reasoning = tags().and_then(|tags| tags.within_message(&last.text("")));
            match &mut last.content {
                Content::Text(text) => text.push_str(OPEN_END),
                Content::Parts(parts) => match parts.last_mut() {
                    Some(text) => text.push_str(OPEN_END),
                    None => parts.push(OPEN_END.into()),
                },
            }
        }
        let for_template = |message: Message| message.for_template(template);
        let mut messages = Value::from_iter(chat.messages.into_iter().map(for_template));
        let mut variables = self.0.named_tokens.clone();
        variables.extend(chat.variables);

        let mut tools = Value::from(chat.tools);
        let mut escapes = Escapes::default();
        if !self.0.special_tokens_in_content {
            escapes.avoid(template.source());
            for value in variables.values_mut().chain([&mut messages, &mut tools]) {
                each_string(value, &mut |text| {
                    escapes.avoid(text);
                    Ok(())
                })?;
            }
            for value in [&mut messages, &mut tools] {
                each_string(value, &mut |text| {
                    escapes.escape(tokenizer, &self.0.turn_tokens, text)
                })?;
            }
        }
        if let Value::Array(messages) = &mut messages {
            let may_call = format.tools.is_some();
            fit_to_template(template, support, messages, &mut tools, may_call);
        }
        if !tools.is_null() {
            variables.insert("tools".into(), tools);
        }
        let mut text = template
            .render(&messages, chat.add_generation_prompt, &variables)
            .map_err(|cause| cause.at("messages"))?;
        drop((messages, variables));
        if chat.continue_final_message {
            cut_at_open_end(&mut text)?;
        } else {
            format.reasoning = tags().and_then(|tags| tags.after_prompt(&text));
        }
        check_fits("messages", tokenizer.fewest_tokens(&text), false, context)?;
        let mut ids = tokenizer.encode(&text, &escapes, &mut tokenizer.limits(context))?;
        if chat.add_special_tokens {
            ids = tokenizer.with_bos(&ids);
        }
        if !escapes.is_empty() {
            text = text.chars().map(|ch| escapes.unescape(ch)).collect();
        }
        Ok(Prompt {
            ids,
            text,
            is_templated: true,
            reply_starts_text: !chat.continue_final_message,
            format,
        })
    }

    /// A raw prompt, in which special tokens are special.
    pub fn text_prompt(
        &self,
        text: String,
        add_special_tokens: bool,
        context: usize,
    ) -> Result<Prompt, ChatError> {
        self.text_prompts(add_special_tokens, context)(text)
    }

    /// Makes a request's raw prompts, which share one limit on the time that tokenising takes.
    pub fn text_prompts(
        &self,
        add_special_tokens: bool,
        context: usize,
    ) -> impl FnMut(String) -> Result<Prompt, ChatError> {
        let tokenizer = &self.0.tokenizer;
        let mut limits = tokenizer.limits(context);
        move |text| {
            check_fits("prompt", tokenizer.fewest_tokens(&text), false, context)?;
            let mut ids = tokenizer.encode(&text, &Escapes::default(), &mut limits)?;
            // An ordinary tokeniser takes less than this, so many prompts never use up the limit.
            limits.time += Duration::from_micros(text.len() as u64 + 200);
            if add_special_tokens {
                ids = tokenizer.with_bos(&ids);
            }
            Ok(self.raw_prompt(ids, text))
        }
    }

    pub fn token_prompt(&self, ids: Vec<u32>, context: usize) -> Result<Prompt, ChatError> {
        check_fits("prompt", ids.len(), true, context)?;
        check_ids("prompt", &ids, self.0.vocab_size)?;
        let text = self.0.tokenizer.decode(&ids);
        Ok(self.raw_prompt(ids, text))
    }

    /// The ids of [`Self::text_prompt`], each with its range of characters.
    pub fn token_spans(
        &self,
        text: &str,
        add_special_tokens: bool,
        context: usize,
    ) -> Result<Vec<(u32, Range<usize>)>, ChatError> {
        let tokenizer = &self.0.tokenizer;
        check_fits("prompt", tokenizer.fewest_tokens(text), false, context)?;
        tokenizer.spans(text, add_special_tokens, &mut tokenizer.limits(context))
    }

    fn raw_prompt(&self, ids: Vec<u32>, text: String) -> Prompt {
        let has = |marker: &String| text.contains(marker) || text.starts_with(marker.trim_start());
        let is_special = |&id: &u32| self.is_special_token(id);
        Prompt {
            is_templated: self.0.stops.format_markers.iter().any(has),
            reply_starts_text: ids.iter().all(is_special),
            format: ReplyFormat::default(),
            ids,
            text,
        }
    }
}

fn count_calls(messages: &[Message]) -> usize {
    let lists =
        (messages.iter()).filter_map(|message| message.fields.get("tool_calls")?.as_array());
    lists.map(Vec::len).sum()
}

fn check_fits(
    field: &'static str,
    tokens: usize,
    is_exact: bool,
    limit: usize,
) -> Result<(), ChatError> {
    if tokens <= limit {
        return Ok(());
    }
    let kind = ErrorKind::PromptTooLong {
        limit,
        tokens,
        is_exact,
    };
    Err(ChatError::from(kind).at(field))
}

fn check_chat(chat: &Chat) -> Result<(), ChatError> {
    if chat.messages.is_empty() {
        let message = "`messages` is empty; send at least one";
        return Err(ChatError::invalid("messages", message));
    }
    if chat.continue_final_message && chat.add_generation_prompt {
        let message = "`continue_final_message` extends the last message and \
                       `add_generation_prompt` starts a new one; set the second to false";
        return Err(ChatError::invalid("continue_final_message", message));
    }
    let reserved = [
        "messages",
        "add_generation_prompt",
        "continue_final_message",
        "chat_template",
    ];
    let is_set = |name: &&str| chat.variables.contains_key(*name);
    if let Some(name) = reserved.into_iter().find(is_set) {
        let message = format!("`chat_template_kwargs` cannot set `{name}`; remove it there");
        return Err(ChatError::invalid("chat_template_kwargs", message));
    }
    Ok(())
}

fn cut_at_open_end(text: &mut String) -> Result<(), ChatError> {
    let end = text.rfind(OPEN_END.trim_end()).ok_or_else(|| {
        let message = "the chat template leaves the last message out, so it cannot be continued";
        ChatError::invalid("continue_final_message", message)
    })?;
    let (before, marker) = text.split_at(end);
    let is_trimmed = !marker.starts_with(OPEN_END);
    text.truncate(if is_trimmed {
        before.trim_end().len()
    } else {
        end
    });
    Ok(())
}

/// Visits keys too, since a template may print a whole object. It skips a key, a `role` or a `type`
/// that is a plain word: a template compares those, so they must not be escaped.
fn each_string(
    value: &mut Value,
    visit: &mut impl FnMut(&mut String) -> Result<(), ChatError>,
) -> Result<(), ChatError> {
    let in_word = |ch: char| ch.is_ascii_alphanumeric() || ch == '_';
    let is_word = |text: &str| text.chars().all(in_word);
    match value {
        Value::String(text) => visit(text)?,
        Value::Array(items) => items.iter_mut().try_for_each(|it| each_string(it, visit))?,
        Value::Object(fields) => {
            for (mut key, mut item) in std::mem::take(fields) {
                if !(matches!(&*key, "role" | "type") && item.as_str().is_some_and(is_word)) {
                    each_string(&mut item, visit)?;
                }
                if !is_word(&key) {
                    visit(&mut key)?;
                }
                fields.insert(key, item);
            }
        }
        _ => {}
    }
    Ok(())
}
