//! Writes a reply's grammar in Lark's syntax. It must accept only what the parsers of reasoning and
//! tool calls read as intended.

use llguidance::regex_to_lark;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lark::{TEXT, literal};
use super::{Constraint, GrammarSpec};
use crate::pattern::Pattern;
use crate::reasoning::ReasoningBlock;
use crate::reasoning::harmony::CHANNEL;
use crate::tool_calls::{CallableTools, Function, Notation, ToolFormat};

/// The limit for all the schemas, or all the choices, of one request.
const MAX_DATA_BYTES: usize = 256 << 10;
/// The limit for a grammar or a regular expression, either of which can nest once for each byte.
const MAX_CODE_BYTES: usize = 64 << 10;

/// A grammar of its own, which the main one calls `@p0`, `@p1` and so on.
#[derive(Serialize, Deserialize)]
pub(super) enum Subgrammar {
    /// A value of a JSON schema.
    Schema {
        schema: Value,
        notation: Notation,
        /// The texts after which it begins. An empty one is the start of the reply.
        openers: Vec<Pattern>,
    },
    Grammar(String),
}

/// A grammar that is not compiled yet.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Source {
    pub main: String,
    pub subgrammars: Vec<Subgrammar>,
    subgrammar_bytes: usize,
    /// How many rules and terminals have been given a number for a name.
    numbered: usize,
}

impl Source {
    pub(super) fn of(spec: GrammarSpec<'_>, skips_space: bool) -> Result<Self, String> {
        let mut source = Self::default();
        let reasoning = spec.format.reasoning.as_ref();
        let mut answers = Vec::new();
        if let Some(constraint) = spec.constraint {
            let content = source.content(constraint, reasoning)?;
            let (open, close) = match reasoning {
                Some(block) => (&*block.tags.answer, &*block.tags.answer_close),
                None => ("", ""),
            };
            answers.push(format!("{} {content} {}?", literal(open), literal(close)));
        }
        if let Some(tools) = &spec.format.tools {
            answers.extend(source.answers_with_calls(spec, tools)?);
        }
        let space = if skips_space { r#"" "? "# } else { "" };
        let reasoning = reasoning.map_or(String::new(), |block| source.reasoning(spec, block));
        let answers = answers.join(" | ");
        source.rule("start", &format!("{space}{reasoning}({answers})"));
        Ok(source)
    }

    fn answers_with_calls(
        &mut self,
        spec: GrammarSpec<'_>,
        tools: &CallableTools,
    ) -> Result<Vec<String>, String> {
        let tags = spec.format.reasoning.as_ref().map(|block| &block.tags);
        let header = tags.filter(|tags| tags.is_harmony);
        // In Harmony even a call in another format is the text of a message.
        let header = literal(header.map_or("", |tags| &tags.answer));
        let mut answers = Vec::new();
        // Free text must not start as reasoning does, or as a call with no opener.
        let mut exceptions = Vec::from_iter(tags.map(|tags| &*tags.open));
        for (opener, calls) in self.calls(tools)? {
            let text = literal(opener);
            answers.push(if opener.is_empty() {
                exceptions.push("{");
                format!("{header} {calls}")
            } else if spec.has_free_text() {
                let preamble = format!("preamble{}", answers.len());
                self.rule(&format!("{preamble}[lazy]"), &format!("FREE {text}"));
                format!("{preamble} {calls}")
            } else if tools.syntax.format == Some(ToolFormat::Harmony) {
                format!(r#"(" " | "{CHANNEL}commentary ") {text} {calls}"#)
            } else {
                format!("{header} {text} {calls}")
            });
        }
        if spec.has_free_text() {
            let exceptions = exceptions.into_iter().filter(|start| !start.is_empty());
            let exceptions = exceptions.map(|it| format!(r" & ~(/\s*/ {} {TEXT})", literal(it)));
            self.rule("FREE", &format!("{TEXT}{}", String::from_iter(exceptions)));
            answers.push("FREE".into());
        }
        Ok(answers)
    }

    /// The grammar of one function's arguments alone.
    pub(super) fn of_arguments(tools: &CallableTools, function: &Function) -> Result<Self, String> {
        let mut source = Self::default();
        let arguments = source.arguments(tools, function)?;
        source.rule("start", &arguments);
        Ok(source)
    }

    pub(super) fn bytes(&self) -> usize {
        self.main.len() + self.subgrammar_bytes
    }

    fn rule(&mut self, name: &str, body: &str) {
        self.main.extend([name, ": ", body, "\n"]);
    }

    /// Returns its name.
    pub(super) fn new_rule(&mut self, body: &str) -> String {
        self.numbered += 1;
        let name = format!("rule{}", self.numbered);
        self.rule(&name, body);
        name
    }

    /// Returns what stands for it in a rule.
    pub(super) fn new_terminal(&mut self, body: &str) -> String {
        if body == literal("") {
            return body.into();
        }
        self.numbered += 1;
        let name = format!("TERMINAL{}", self.numbered);
        self.rule(&name, body);
        name
    }

    pub(super) fn subgrammar(&mut self, subgrammar: Subgrammar) -> String {
        self.subgrammars.push(subgrammar);
        format!("@p{}", self.subgrammars.len() - 1)
    }

    pub(super) fn count_bytes(&mut self, schema: &Value) -> Result<(), String> {
        self.subgrammar_bytes += schema.to_string().len();
        check_size(self.subgrammar_bytes, MAX_DATA_BYTES)
    }

    fn schema(&mut self, schema: Value, openers: Vec<Pattern>) -> Result<String, String> {
        self.count_bytes(&schema)?;
        let notation = Notation::Json;
        Ok(self.subgrammar(Subgrammar::Schema {
            schema,
            notation,
            openers,
        }))
    }

    fn content(
        &mut self,
        constraint: &Constraint,
        reasoning: Option<&ReasoningBlock>,
    ) -> Result<String, String> {
        let tags = reasoning
            .iter()
            .flat_map(|it| [&*it.tags.close, &it.tags.answer]);
        let openers = tags.chain([""]).map(Pattern::new).collect();
        let terminal = match constraint {
            Constraint::JsonObject => return self.schema(json!({"type": "object"}), openers),
            Constraint::JsonSchema(schema) => return self.schema(schema.clone(), openers),
            Constraint::Grammar(text) => {
                check_size(text.len(), MAX_CODE_BYTES)?;
                self.subgrammar_bytes += text.len();
                return Ok(self.subgrammar(Subgrammar::Grammar(text.clone())));
            }
            Constraint::Regex(pattern) if pattern.is_empty() => return Err("it is empty".into()),
            Constraint::Regex(pattern) => {
                check_size(pattern.len(), MAX_CODE_BYTES)?;
                // llguidance would drop it.
                if (pattern.len() - pattern.trim_end_matches('\\').len()) % 2 == 1 {
                    return Err("it ends with a lone backslash".into());
                }
                format!("/{}/", regex_to_lark(pattern, "dw"))
            }
            Constraint::Choice(texts) if texts.is_empty() => return Err("it is empty".into()),
            Constraint::Choice(texts) => {
                let bytes = texts.iter().map(|text| text.len() + 1).sum();
                check_size(bytes, MAX_DATA_BYTES)?;
                let literals: Vec<_> = texts.iter().map(|text| literal(text)).collect();
                literals.join(" | ")
            }
        };
        self.rule("CONTENT", &terminal);
        Ok("CONTENT".into())
    }

    fn reasoning(&mut self, spec: GrammarSpec<'_>, block: &ReasoningBlock) -> String {
        let tags = &block.tags;
        if tags.close.is_empty() {
            return String::new();
        }
        let (open, optional) = match (block.is_open, tags.is_harmony) {
            (true, _) => (String::new(), ""),
            (false, true) => (literal(&tags.open), "?"),
            // GLM 4.5 starts a new line first.
            (false, false) => (format!(r"/\n?/ {}", literal(&tags.open)), "?"),
        };
        let close = literal(&tags.close);
        self.rule("reasoning[lazy]", &format!("{open} {TEXT} {close}"));
        // Models differ in their gap. But the parser drops all of it that comes, so it must be whole
        // where the content could go on with more.
        let is_whole = spec
            .constraint
            .is_some_and(Constraint::may_start_with_space);
        let gap = match tags.gap {
            "\n\n" if !is_whole => r#""\n"? "\n"?"#.into(),
            gap => literal(gap),
        };
        format!("(reasoning {gap}){optional} ")
    }
}

fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    if bytes <= limit {
        return Ok(());
    }
    Err(format!("it is larger than {} KiB; shorten it", limit >> 10))
}
