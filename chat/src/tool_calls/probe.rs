//! Finds out what a template does with tools, by running it on a conversation that has some.

use std::sync::Arc;

use serde_json::{Value, json};

use super::history::HistoryForm;
use super::{CallSyntax, CallableTools, ToolCallParser, ToolChoice, ToolFormat};
use crate::chat_template::{Message, Template, Variables};

const NAME: &str = "zq_function";
const ID: &str = "Zq0call00";
const ARGUMENT: &str = "Zq0argument";
const RESULT: &str = "Zq0result";
const SYSTEM: &str = "Zq0system";
/// How much of a template's own call is read.
const MAX_CALL_CHARS: usize = 1024;

/// What a template does with tools.
#[derive(Debug, Clone)]
pub(crate) struct ToolSupport {
    pub syntax: Arc<CallSyntax>,
    /// It shows the model the `tools` variable.
    pub lists_tools: bool,
    /// It fails on a function with no description.
    pub needs_descriptions: bool,
    /// How it reads earlier calls. `None` unless it writes both them and their results.
    pub history: Option<HistoryForm>,
    /// It lists the tools and writes results, even if it leaves the calls out.
    pub writes_results: bool,
    /// It writes a system message. Only probed where `lists_tools` is false.
    pub writes_system: bool,
    /// No parser reads the calls that it writes, so it is treated as a template without tools.
    pub has_unknown_format: bool,
    /// What it writes from a call's last argument up to the result, if `syntax` reads that call.
    pub before_result: String,
}

impl Default for ToolSupport {
    fn default() -> Self {
        Self {
            syntax: Arc::new(ToolFormat::default().syntax()),
            lists_tools: false,
            needs_descriptions: false,
            history: None,
            writes_results: false,
            writes_system: false,
            has_unknown_format: false,
            before_result: String::new(),
        }
    }
}

impl ToolSupport {
    /// `stated` is the syntax that a profile or a `response_template` gives for this template.
    /// `inherited` was described for another template, so it counts only if it reads this one.
    pub(crate) fn probe(
        template: &Template,
        variables: &Variables,
        stated: Option<Arc<CallSyntax>>,
        inherited: Option<Arc<CallSyntax>>,
    ) -> Self {
        let mut support = Self::default();
        if let Some(syntax) = &stated {
            support.syntax = Arc::clone(syntax);
        }
        if template.source().contains("tool") {
            let is_stated = stated.is_some();
            let built_in = ToolFormat::ALL.into_iter().map(|it| Arc::new(it.syntax()));
            let candidates =
                stated.map_or_else(|| built_in.chain(inherited).collect(), |it| vec![it]);
            support.probe_tools(template, variables, &candidates, is_stated);
        }
        if !support.lists_tools {
            let messages = [Message::new("system", SYSTEM), question()];
            let text = template.probe(messages, true, variables);
            support.writes_system = text.is_ok_and(|text| text.contains(SYSTEM));
        }
        support
    }

    fn probe_tools(
        &mut self,
        template: &Template,
        variables: &Variables,
        candidates: &[Arc<CallSyntax>],
        is_stated: bool,
    ) {
        let render = |mut messages: Vec<Value>, form: HistoryForm, tools: Value| {
            form.fit(&mut messages);
            let mut variables = variables.clone();
            variables.insert("tools".into(), tools);
            let text = template.probe_json(&messages.into(), true, &variables);
            text.unwrap_or_default()
        };
        let conversation = conversation().map(|message| message.for_template(template));
        let ask = |tools| render(conversation[..1].to_vec(), HistoryForm::default(), tools);
        let asked = ask(probe_tools());
        let answer = |form| (form, render(conversation.to_vec(), form, probe_tools()));
        let mut answers = HistoryForm::ALL.into_iter().map(answer);
        let written = answers.find(|(_, text)| text.contains(ARGUMENT));

        let syntax = match &written {
            Some((_, text)) => candidates.iter().find(|it| wrote_call(it, &asked, text)),
            None => candidates.iter().find(|it| is_mentioned(it, &asked)),
        };
        self.has_unknown_format = written.is_some() && syntax.is_none() && !is_stated;
        if self.has_unknown_format {
            return;
        }
        if let Some(syntax) = syntax {
            self.syntax = Arc::clone(syntax);
        }
        self.lists_tools = asked.contains(NAME);
        if self.lists_tools {
            let mut tools = probe_tools();
            if let Some(function) = tools[0]["function"].as_object_mut() {
                function.shift_remove("description");
            }
            self.needs_descriptions = ask(tools).is_empty();
        }
        let Some((mut form, text)) = written else {
            self.writes_results =
                self.lists_tools && answer(HistoryForm::default()).1.contains(RESULT);
            return;
        };
        let after_call = text.rsplit_once(ARGUMENT).unwrap_or_default().1;
        if let Some((before_result, _)) = after_call.split_once(RESULT).filter(|_| syntax.is_some())
        {
            self.before_result = before_result.chars().take(MAX_CALL_CHARS).collect();
        }
        if text.contains(RESULT) {
            let mut messages = conversation.to_vec();
            let mut says = Message::new("assistant", "One moment.");
            says.fields = calls_field();
            says.fields
                .insert("reasoning".into(), "I must look.".into());
            messages[1] = says.for_template(template);
            form.has_one_text = render(messages, form, probe_tools()).is_empty();
            self.history = Some(form);
        }
    }
}

pub(crate) fn probe_tools() -> Value {
    let properties = json!({"key": {"type": "string", "description": "A key."}});
    json!([{"type": "function", "function": {
        "name": NAME,
        "description": "Looks a key up.",
        "parameters": {"type": "object", "properties": properties, "required": ["key"]},
    }}])
}

pub(crate) fn probe_call(argument: &str) -> Value {
    let function = json!({"name": NAME, "arguments": {"key": argument}});
    json!({"id": ID, "type": "function", "function": function})
}

fn question() -> Message {
    Message::new("user", "Look it up.")
}

fn calls_field() -> Variables {
    Variables::from_iter([("tool_calls".into(), json!([probe_call(ARGUMENT)]))])
}

fn conversation() -> [Message; 3] {
    let (mut call, mut result) = (Message::new("assistant", ""), Message::new("tool", RESULT));
    call.fields = calls_field();
    result.fields.insert("tool_call_id".into(), ID.into());
    result.fields.insert("name".into(), NAME.into());
    [question(), call, result]
}

fn openers(syntax: &CallSyntax) -> impl Iterator<Item = &str> {
    let openers = syntax.forms.iter().map(|form| &*form.opener);
    openers.filter(|opener| !opener.is_empty())
}

fn is_mentioned(syntax: &CallSyntax, prompt: &str) -> bool {
    openers(syntax).any(|opener| prompt.contains(opener))
}

/// Whether this syntax reads the template's own call back.
fn wrote_call(syntax: &Arc<CallSyntax>, asked: &str, answered: &str) -> bool {
    let answered = answered.replace(ID, &syntax.new_id(NAME, 0));
    let before_argument = answered.split(ARGUMENT).next().unwrap_or_default();
    let starts = openers(syntax).filter_map(|opener| before_argument.rfind(opener));
    // Llama 3's call needs no opener where it starts the turn.
    let mut replies = (starts.map(|at| &answered[at..])).chain(answered.strip_prefix(asked));
    replies.any(|reply| read_back(syntax, reply).is_some())
}

/// The content that `reply` leaves, if it holds the probe's call.
fn read_back(syntax: &Arc<CallSyntax>, reply: &str) -> Option<String> {
    let tools = probe_tools();
    let tools = tools.as_array().map(Vec::as_slice);
    let tools = CallableTools::new(tools, &ToolChoice::Auto, true, Arc::clone(syntax), 0);
    let mut tools = tools.ok()??;
    // Or a call with another format's opener would pass for one that has none.
    tools.functions[0].strict = Some(true);
    let mut parser = ToolCallParser::of_all_calls(Arc::new(tools));
    let (mut text, mut calls) = (String::new(), Vec::new());
    for ch in reply.chars().take(MAX_CALL_CHARS) {
        parser.push(ch, &mut text, &mut calls);
    }
    parser.flush(false, &mut text, &mut calls);
    let is_probe = |json: &str| {
        serde_json::from_str::<Value>(json).is_ok_and(|it| it == json!({"key": ARGUMENT}))
    };
    (calls.iter().any(|call| is_probe(&call.arguments))).then_some(text)
}

impl CallSyntax {
    /// The built-in syntax that this one describes, or else itself. A built-in one knows the white
    /// space that its models write, and their usual slips. `ends_turn` may accept text after a call.
    pub(crate) fn or_built_in(self, ends_turn: impl Fn(&str) -> bool) -> Arc<Self> {
        let call = self.write(&[(NAME, &json!({"key": ARGUMENT}))], 0);
        let reads_call = |syntax: &Arc<Self>| {
            read_back(syntax, &call).is_some_and(|rest| rest.is_empty() || ends_turn(rest.trim()))
        };
        let mut built_in = ToolFormat::ALL.into_iter().map(|it| Arc::new(it.syntax()));
        built_in.find(reads_call).unwrap_or_else(|| Arc::new(self))
    }
}
