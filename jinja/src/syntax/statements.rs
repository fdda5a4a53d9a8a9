//! Parses tags.

use std::collections::HashSet;
use std::sync::Arc;

use super::ast::{
    Applied, Block, Condition, Expr, ExprKind, For, Literal, Macro, Name, Statement, StatementKind,
    Target,
};
use super::cursor::Parser;
use super::expressions::keyword;
use super::lexer::Token;
use crate::error::{Error, Result};

/// Python compiles no deeper than 100.
const MAX_DEPTH: usize = 150;

type Parameters = Vec<(Name, Option<Expr>)>;

impl Parser {
    /// Stops at the name of one of the tags `ends`, or with none at the end of the template.
    pub(super) fn statements(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        let mut body = Vec::new();
        loop {
            let line = self.line();
            let kind = match (self.advance(), ends.last()) {
                (Token::Text(text), _) => StatementKind::Text(text),
                (Token::Symbol("{{"), _) => {
                    let value = self.tuple_of(Self::expression, false)?;
                    self.expect("}}")?;
                    StatementKind::Print(vec![value])
                }
                (Token::End, None) => return Ok(body),
                (Token::End, Some(end)) => fail!("the template ends before `{end}`"),
                _ if ends.contains(&self.word(0)) => return Ok(body),
                (_, end) => self.nested(|parser| parser.tag(end.copied()))?,
            };
            body.push(Statement { kind, line });
        }
    }

    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            fail!("the template is nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// Closes the tag that is open, and reads up to the name of one of `ends`.
    fn body(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        self.eat(":");
        self.expect("%}")?;
        self.statements(ends)
    }

    fn block(&mut self, end: &str) -> Result<Block> {
        let body = self.body(&[end])?;
        self.advance();
        Ok(body.into())
    }

    fn tag(&mut self, awaited: Option<&str>) -> Result<StatementKind> {
        let name = self.name()?;
        let kind = match &*name {
            "if" => self.if_tag()?,
            "for" => self.for_tag()?,
            "set" => self.set_tag()?,
            "with" => self.with_tag()?,
            "call" => self.call_tag()?,
            "break" => StatementKind::Break,
            "continue" => StatementKind::Continue,
            "print" => {
                let values = self.separated("%}", false, Self::expression)?;
                return Ok(StatementKind::Print(values));
            }
            "filter" => {
                let first = self.filter()?;
                let filters = self.filters(vec![first])?;
                StatementKind::Capture(None, filters, self.block("endfilter")?)
            }
            "macro" => {
                let (name, parameters) = (self.assignable_name()?, self.parameters()?);
                let definition = self.macro_body(Some(name.clone()), parameters, "endmacro")?;
                StatementKind::Macro(name.into(), definition)
            }
            "generation" => {
                StatementKind::Generation(self.macro_body(None, Vec::new(), "endgeneration")?)
            }
            "autoescape" => match *self.expression()?.kind {
                ExprKind::Literal(Literal::Bool(false)) => {
                    StatementKind::With(Vec::new(), self.block("endautoescape")?)
                }
                _ => return Err(Error::unsupported("turning `autoescape` on")),
            },
            "block" | "extends" | "include" | "import" | "from" => {
                return Err(Error::unsupported(format_args!("the tag `{name}`")));
            }
            _ => match awaited {
                Some(end) => fail!("unknown tag `{name}` before `{end}`"),
                None => fail!("unknown tag `{name}`"),
            },
        };
        self.expect("%}")?;
        Ok(kind)
    }

    fn if_tag(&mut self) -> Result<StatementKind> {
        let mut branches = Vec::new();
        loop {
            let test = self.tuple_of(Self::or, false)?;
            branches.push((test, self.body(&["elif", "else", "endif"])?));
            match &*self.name()? {
                "elif" => {}
                "else" => return Ok(StatementKind::If(branches, self.block("endif")?.body)),
                _ => return Ok(StatementKind::If(branches, Vec::new())),
            }
        }
    }

    fn for_tag(&mut self) -> Result<StatementKind> {
        let target = self.target(false, false)?;
        self.expect("in")?;
        let items = self.tuple_of(Self::or, false)?;
        let test = self.eat("if").then(|| self.expression()).transpose()?;
        let condition = test.map(|test| {
            let (target, block) = (target.clone(), Block::default());
            Arc::new(Condition {
                target,
                test,
                block,
            })
        });
        let recursive = self.eat("recursive");
        let body = self.body(&["else", "endfor"])?.into();
        let has_else = &*self.name()? == "else";
        let otherwise = has_else.then(|| self.block("endfor")).transpose()?;
        Ok(StatementKind::For(Arc::new(For {
            target,
            items,
            condition,
            recursive,
            body,
            otherwise,
        })))
    }

    fn set_tag(&mut self) -> Result<StatementKind> {
        let target = self.target(true, false)?;
        if self.eat("=") {
            let value = self.tuple_of(Self::expression, false)?;
            return Ok(StatementKind::Set(target, value));
        }
        let (filters, block) = (self.filters(Vec::new())?, self.block("endset")?);
        Ok(StatementKind::Capture(Some(target), filters, block))
    }

    fn with_tag(&mut self) -> Result<StatementKind> {
        let bindings = self.separated("%}", false, |parser| {
            let target = parser.target(false, false)?;
            parser.expect("=")?;
            Ok((target, parser.expression()?))
        })?;
        let body = self.statements(&["endwith"])?;
        self.advance();
        Ok(StatementKind::With(bindings, body.into()))
    }

    fn call_tag(&mut self) -> Result<StatementKind> {
        let parameters = self.at("(").then(|| self.parameters()).transpose()?;
        let ExprKind::Call(callee, arguments) = *self.expression()?.kind else {
            fail!("`call` needs a call");
        };
        let body = self.macro_body(None, parameters.unwrap_or_default(), "endcall")?;
        Ok(StatementKind::Call(callee, arguments, body))
    }

    fn filters(&mut self, mut filters: Vec<Applied>) -> Result<Vec<Applied>> {
        while self.eat("|") {
            filters.push(self.filter()?);
        }
        Ok(filters)
    }

    fn assignable_name(&mut self) -> Result<Arc<str>> {
        let name = self.name()?;
        match keyword(&name) {
            Some(_) => fail!("cannot assign to `{name}`"),
            None => Ok(name),
        }
    }

    fn target(&mut self, allows_attribute: bool, in_parentheses: bool) -> Result<Target> {
        let item = |parser: &mut Self| {
            if parser.eat("(") {
                let inner = parser.nested(|parser| parser.target(false, true))?;
                parser.expect(")")?;
                return Ok(inner);
            }
            let name = parser.assignable_name()?;
            if allows_attribute && parser.eat(".") {
                return Ok(Target::Attribute(name.into(), parser.name()?));
            }
            parser.mentions.push((name.clone(), false));
            Ok(Target::Name(name.into()))
        };
        self.item_or_tuple(in_parentheses, item, |items| Ok(Target::Tuple(items)))
    }

    fn parameters(&mut self) -> Result<Parameters> {
        self.expect("(")?;
        let (mut names, mut needs_default) = (HashSet::new(), false);
        self.separated(")", false, |parser| {
            let name = parser.assignable_name()?;
            if !names.insert(name.clone()) {
                fail!("the parameter `{name}` is repeated");
            }
            parser.mentions.push((name.clone(), false));
            let default = parser.eat("=").then(|| parser.expression()).transpose()?;
            if needs_default && default.is_none() {
                fail!("the parameter `{name}` needs a default, as the one before it has");
            }
            needs_default = default.is_some();
            Ok((name.into(), default))
        })
    }

    fn macro_body(
        &mut self,
        name: Option<Arc<str>>,
        parameters: Parameters,
        end: &str,
    ) -> Result<Arc<Macro>> {
        let start = self.mentions.len();
        let block = self.block(end)?;
        let parameter = |special: &str| parameters.iter().find(|(name, _)| &*name.text == special);
        // A macro takes one of these if its first mention, at any depth, is a read.
        let read = |special: &str| {
            let mut mentions = self.mentions[start..].iter();
            let (name, is_read) = mentions.find(|(name, _)| &**name == special)?;
            is_read.then(|| Name::from(name.clone()))
        };
        if read("caller").is_some() && matches!(parameter("caller"), Some((_, None))) {
            fail!("the parameter `caller` needs a default");
        }
        let [caller, kwargs, varargs] = ["caller", "kwargs", "varargs"]
            .map(|special| read(special).filter(|_| parameter(special).is_none()));
        Ok(Arc::new(Macro {
            name,
            parameters,
            caller,
            kwargs,
            varargs,
            block,
        }))
    }
}
