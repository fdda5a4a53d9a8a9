//! Writes a reply's grammar in Lark's syntax. It must accept only what the parsers of reasoning and
//! tool calls read as intended.

use llguidance::regex_to_lark;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Constraint, GrammarSpec};
use crate::reasoning::ReasoningBlock;
use crate::reasoning::harmony::CHANNEL;
use crate::tool_calls::{CallableTools, Function, HERMES_CLOSE, ToolFormat};

/// The limit for all the schemas, or all the choices, of one request.
const MAX_DATA_BYTES: usize = 256 << 10;
/// The limit for a grammar or a regular expression, either of which can nest once for each byte.
const MAX_CODE_BYTES: usize = 64 << 10;

/// A grammar of its own, which the main one calls `@p0`, `@p1` and so on.
#[derive(Serialize, Deserialize)]
pub(super) enum Subgrammar {
    /// A JSON schema, and the texts after which its value begins.
    /// An empty one is the start of the reply.
    Schema(Value, Vec<String>),
    Grammar(String),
}

/// A grammar that is not compiled yet.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Source {
    pub main: String,
    pub subgrammars: Vec<Subgrammar>,
    subgrammar_bytes: usize,
}

impl Source {
    pub(super) fn of(spec: GrammarSpec<'_>, skips_space: bool) -> Result<Self, String> {
        let mut source = Self::default();
        let (reasoning, tools) = (spec.format.reasoning, spec.format.tools.as_deref());
        source.rule("TEXT", "/(?s:.*)/");
        let mut answers = Vec::new();
        let answer = match reasoning.map(|reasoning| reasoning.tags.answer) {
            None | Some("") => String::new(),
            Some(opener) => literal(opener),
        };
        if let Some(constraint) = spec.constraint {
            let content = source.content(constraint, reasoning)?;
            answers.push(format!("{answer} {content}"));
        }
        if let Some(tools) = tools {
            source.calls(tools)?;
            let opener = literal(tools.format.opener());
            if tools.format == ToolFormat::Llama3 {
                answers.push(format!("{answer} calls"));
            }
            if spec.has_free_text() {
                source.free_text(tools.format, reasoning);
                source.rule("preamble[lazy]", &format!("FREE {opener}"));
                answers.push("FREE | preamble calls".into());
            } else if tools.format == ToolFormat::Harmony {
                answers.push(format!(r#"(" " | "{CHANNEL}commentary ") {opener} calls"#));
            } else {
                answers.push(format!("{answer} {opener} calls"));
            }
        }
        let space = if skips_space { r#"" "? "# } else { "" };
        let reasoning = reasoning.map_or(String::new(), |reasoning| source.reasoning(reasoning));
        let answers = answers.join(" | ");
        source.rule("start", &format!("{space}{reasoning}({answers})"));
        Ok(source)
    }

    /// The grammar of one function's arguments alone.
    pub(super) fn of_arguments(tools: &CallableTools, function: &Function) -> Result<Self, String> {
        let mut source = Self::default();
        let arguments = source.schema(arguments_schema(tools, function), Vec::new())?;
        source.rule("start", &arguments);
        Ok(source)
    }

    pub(super) fn bytes(&self) -> usize {
        self.main.len() + self.subgrammar_bytes
    }

    fn rule(&mut self, name: &str, body: &str) {
        self.main.extend([name, ": ", body, "\n"]);
    }

    fn subgrammar(&mut self, subgrammar: Subgrammar) -> String {
        self.subgrammars.push(subgrammar);
        format!("@p{}", self.subgrammars.len() - 1)
    }

    fn schema(&mut self, schema: Value, openers: Vec<String>) -> Result<String, String> {
        self.subgrammar_bytes += schema.to_string().len();
        check_size(self.subgrammar_bytes, MAX_DATA_BYTES)?;
        Ok(self.subgrammar(Subgrammar::Schema(schema, openers)))
    }

    fn content(
        &mut self,
        constraint: &Constraint,
        reasoning: Option<ReasoningBlock>,
    ) -> Result<String, String> {
        let tags = reasoning.map(|it| it.tags).into_iter();
        let tags = tags.flat_map(|tags| [tags.close, tags.answer]);
        let openers = tags.chain([""]).map(String::from).collect();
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

    fn reasoning(&mut self, ReasoningBlock { tags, is_open }: ReasoningBlock) -> String {
        let open = literal(if is_open { "" } else { tags.open });
        let close = literal(tags.close);
        self.rule("reasoning[lazy]", &format!("{open} TEXT {close}"));
        let optional = if is_open { "" } else { "?" };
        format!("(reasoning {}){optional} ", literal(tags.gap))
    }

    /// `FREE` is any text that does not start as reasoning or a call with no opener does.
    fn free_text(&mut self, format: ToolFormat, reasoning: Option<ReasoningBlock>) {
        let reasoning = reasoning.map(|reasoning| reasoning.tags.open);
        let bare_call = (format == ToolFormat::Llama3).then_some("{");
        let exceptions = reasoning.into_iter().chain(bare_call);
        let exceptions = exceptions.map(|start| format!(r" & ~(/\s*/ {} TEXT)", literal(start)));
        self.rule("FREE", &format!("TEXT{}", exceptions.collect::<String>()));
    }

    /// `calls` is all that follows the first opener.
    fn calls(&mut self, tools: &CallableTools) -> Result<(), String> {
        let format = tools.format;
        let (mut objects, mut bare) = (Vec::new(), Vec::new());
        for (index, function) in tools.functions.iter().enumerate() {
            let (name, arguments) = (&function.name, format!("arguments{index}"));
            let openers = [format.bare_heads(name), vec![format.head(name)]].concat();
            let subgrammar = self.schema(arguments_schema(tools, function), openers)?;
            self.rule(&arguments, &subgrammar);
            let head = literal(&format.head(name));
            objects.push(format!(r#"{head} {arguments} "}}""#));
            let heads = format.bare_heads(name).into_iter();
            bare.extend(heads.map(|head| format!("{} {arguments}", literal(&head))));
        }
        self.rule("call", &objects.join(" | "));
        let several = |item: &str, separator: &str| match tools.is_parallel {
            true => format!("{item} ({} {item})*", literal(separator)),
            false => item.to_owned(),
        };
        let calls = match format {
            ToolFormat::Hermes => {
                let item = format!(r#""\n" call {}"#, literal(&format!("\n{HERMES_CLOSE}")));
                several(&item, &format!("\n{}", format.opener()))
            }
            ToolFormat::Llama3 => several("call", "; "),
            ToolFormat::Harmony => bare.join(" | "),
            // The model knows which of its family's two forms it was trained on.
            ToolFormat::Mistral => {
                self.rule("bare", &bare.join(" | "));
                let (list, each) = (several("call", ", "), several("bare", format.opener()));
                format!(r#"" "? "[" {list} "]" | {each}"#)
            }
        };
        self.rule("calls", &calls);
        Ok(())
    }
}

fn arguments_schema(tools: &CallableTools, function: &Function) -> Value {
    if !tools.is_forced() && function.strict != Some(true) {
        return json!({"type": "object"});
    }
    let Some(mut schema) = function.parameters.clone() else {
        return json!({"type": "object", "additionalProperties": false});
    };
    // Beside a reference, the type would make a recursive schema unsupported.
    if !schema.contains_key("$ref") {
        schema.insert("type".into(), "object".into());
    }
    schema.into()
}

/// Lark's strings are JSON's, except that DEL needs an escape too.
pub(super) fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

fn check_size(bytes: usize, limit: usize) -> Result<(), String> {
    if bytes <= limit {
        return Ok(());
    }
    Err(format!("it is larger than {} KiB; shorten it", limit >> 10))
}
