//! Translates GBNF, in which vLLM's clients write grammars, into Lark's syntax.
//!
//! Whatever involves no recursion becomes a terminal. llguidance matches those with a lexer, and
//! would soon run out of work if its parser had to take every character.

use std::collections::HashMap;

use llguidance::regex_to_lark;

use super::lark::literal;

const DEFINES: &str = "::=";
const MAX_NESTING: usize = 25;

pub(super) fn is_gbnf(text: &str) -> bool {
    let mut reader = Reader(text);
    reader.skip_space();
    reader.starts_rule()
}

enum Item<'a> {
    /// In Lark's syntax.
    Terminal(String),
    Rule(&'a str),
    Group(Alternatives<'a>),
    Repeat(Box<Item<'a>>, String),
}

type Alternatives<'a> = Vec<Vec<Item<'a>>>;

pub(super) fn to_lark(text: &str) -> Result<String, String> {
    let mut reader = Reader(text);
    let rules = reader.rules().map_err(|cause| {
        let line = 1 + text[..text.len() - reader.0.len()].matches('\n').count();
        format!("{cause} (line {line})")
    })?;
    let mut writer = Writer {
        rules: &rules,
        written: HashMap::new(),
        lark: String::new(),
        count: 0,
    };
    let root = writer.rule("root")?;
    Ok(format!("{}start: {}\n", writer.lark, root.text))
}

/// The text that is left.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn skip_space(&mut self) {
        self.0 = self.0.trim_start();
        while self.0.starts_with('#') {
            let line_end = self.0.find('\n').unwrap_or(self.0.len());
            self.0 = self.0[line_end..].trim_start();
        }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.skip_space();
        let rest = self.0.strip_prefix(text);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn name(&mut self) -> &'a str {
        let in_name = |ch: char| ch.is_ascii_alphanumeric() || "-_".contains(ch);
        let rest = self.0.trim_start_matches(in_name);
        let name = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        name
    }

    fn starts_rule(&self) -> bool {
        let mut ahead = Self(self.0);
        !ahead.name().is_empty() && ahead.eat(DEFINES)
    }

    fn rules(&mut self) -> Result<HashMap<&'a str, Alternatives<'a>>, String> {
        let mut rules = HashMap::new();
        self.skip_space();
        while !self.0.is_empty() {
            let name = self.name();
            if name.is_empty() || !self.eat(DEFINES) {
                return Err(format!("expected a rule's name and `{DEFINES}`"));
            }
            if rules.insert(name, self.alternatives(0)?).is_some() {
                return Err(format!("the rule `{name}` is defined twice"));
            }
        }
        Ok(rules)
    }

    fn alternatives(&mut self, nesting: usize) -> Result<Alternatives<'a>, String> {
        if nesting > MAX_NESTING {
            return Err(format!("its groups nest more than {MAX_NESTING} deep"));
        }
        let (mut alternatives, mut items) = (Vec::new(), Vec::new());
        loop {
            if self.eat("|") {
                alternatives.push(std::mem::take(&mut items));
            } else if self.0.is_empty() || self.0.starts_with(')') || self.starts_rule() {
                alternatives.push(items);
                return Ok(alternatives);
            } else {
                let item = self.item(nesting)?;
                items.push(match self.repetition()? {
                    Some(operator) => Item::Repeat(Box::new(item), operator),
                    None => item,
                });
            }
        }
    }

    fn item(&mut self, nesting: usize) -> Result<Item<'a>, String> {
        if self.eat("(") {
            let group = Item::Group(self.alternatives(nesting + 1)?);
            let closed = self.eat(")").then_some(group);
            return closed.ok_or("a `(` is not closed".into());
        }
        let terminal = if self.eat(".") {
            "/(?s:.)/".into()
        } else if self.eat("\"") {
            let chars = self.chars('"')?.into_iter();
            literal(&chars.map(|(ch, _)| ch).collect::<String>())
        } else if self.eat("[") {
            let chars = self.chars(']')?.into_iter().enumerate();
            let class = chars.map(|(index, (ch, is_escaped))| match ch {
                '^' if index == 0 && !is_escaped => "^".into(),
                '-' if !is_escaped => "-".into(),
                _ => format!(r"\x{{{:x}}}", u32::from(ch)),
            });
            format!("/[{}]/", regex_to_lark(&class.collect::<String>(), ""))
        } else {
            return match self.name() {
                "" => Err("expected a string, a character class, a rule's name or a group".into()),
                name => Ok(Item::Rule(name)),
            };
        };
        Ok(Item::Terminal(terminal))
    }

    /// The characters up to `end`, each with whether it was escaped.
    fn chars(&mut self, end: char) -> Result<Vec<(char, bool)>, String> {
        let (mut rest, mut chars) = (self.0.chars(), Vec::new());
        loop {
            let missing = || format!("a closing `{end}` is missing");
            let mut next = || rest.next().ok_or_else(missing);
            let ch = match next()? {
                ch if ch == end => break,
                '\\' => next()?,
                ch => {
                    chars.push((ch, false));
                    continue;
                }
            };
            let mut code = |digits| {
                let digits: String = rest.by_ref().take(digits).collect();
                char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
            };
            let escaped = match ch {
                'n' => Some('\n'),
                'r' => Some('\r'),
                't' => Some('\t'),
                'x' => code(2),
                'u' => code(4),
                'U' => code(8),
                _ => Some(ch).filter(char::is_ascii_punctuation),
            };
            let escaped = escaped.ok_or_else(|| format!("`\\{ch}` is a bad escape"))?;
            chars.push((escaped, true));
        }
        self.0 = rest.as_str();
        Ok(chars)
    }

    fn repetition(&mut self) -> Result<Option<String>, String> {
        if !self.eat("{") {
            let operator = ["*", "+", "?"].into_iter().find(|it| self.eat(it));
            return Ok(operator.map(str::to_owned));
        }
        let is_range = |range: &str| range.chars().all(|ch| "0123456789, ".contains(ch));
        let found = self.0.split_once('}').filter(|(range, _)| is_range(range));
        let range;
        (range, self.0) = found.ok_or("expected a count, such as `{2}` or `{1,3}`")?;
        Ok(Some(format!("{{{range}}}")))
    }
}

#[derive(Clone)]
struct Written {
    text: String,
    is_terminal: bool,
}

struct Writer<'a> {
    rules: &'a HashMap<&'a str, Alternatives<'a>>,
    written: HashMap<&'a str, Written>,
    lark: String,
    count: usize,
}

impl<'a> Writer<'a> {
    fn new_name(&mut self, is_terminal: bool) -> Written {
        self.count += 1;
        let text = format!("{}{}", if is_terminal { 'T' } else { 'r' }, self.count);
        Written { text, is_terminal }
    }

    fn rule(&mut self, name: &'a str) -> Result<Written, String> {
        if let Some(written) = self.written.get(name) {
            return Ok(written.clone());
        }
        let missing = || format!("it has no rule `{name}`");
        let alternatives = self.rules.get(name).ok_or_else(missing)?;
        // A recursive reference finds this name, and so is not a terminal.
        let mut own = self.new_name(false);
        self.written.insert(name, own.clone());
        let body = self.group(alternatives)?;
        if body.is_terminal {
            own = self.new_name(true);
            self.written.insert(name, own.clone());
        }
        self.lark.extend([&own.text, ": ", &body.text, "\n"]);
        Ok(own)
    }

    fn group(&mut self, alternatives: &'a Alternatives<'a>) -> Result<Written, String> {
        let (mut texts, mut is_terminal) = (Vec::new(), true);
        for items in alternatives {
            let mut text = String::from(if items.is_empty() { r#""""# } else { "" });
            for item in items {
                let item = self.item(item)?;
                is_terminal &= item.is_terminal;
                text.extend([&item.text, " "]);
            }
            texts.push(text);
        }
        let text = format!("({})", texts.join("| "));
        Ok(Written { text, is_terminal })
    }

    fn item(&mut self, item: &'a Item<'a>) -> Result<Written, String> {
        match item {
            Item::Terminal(text) => Ok(Written {
                text: text.clone(),
                is_terminal: true,
            }),
            Item::Rule(name) => self.rule(name),
            Item::Group(alternatives) => self.group(alternatives),
            Item::Repeat(item, operator) => {
                let item = self.item(item)?;
                let own = self.new_name(item.is_terminal);
                self.lark
                    .extend([&own.text, ": ", &item.text, operator, "\n"]);
                Ok(own)
            }
        }
    }
}
