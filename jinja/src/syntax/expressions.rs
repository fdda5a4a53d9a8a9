//! Parses expressions, from the loosest binding to the tightest.

use std::collections::HashSet;
use std::sync::Arc;

use super::ast::{Applied, Arguments, Expr, ExprKind, Literal};
use super::cursor::Parser;
use super::lexer::Token;
use crate::error::Result;
use crate::python::value::{Comparison, Operator};
use crate::{builtins, stack};

type Rule = fn(&mut Parser) -> Result<Expr>;

pub(super) fn keyword(name: &str) -> Option<Literal> {
    match name {
        "true" | "True" => Some(Literal::Bool(true)),
        "false" | "False" => Some(Literal::Bool(false)),
        "none" | "None" => Some(Literal::None),
        _ => None,
    }
}

impl Parser {
    pub(super) fn tuple_of(&mut self, rule: Rule, in_parentheses: bool) -> Result<Expr> {
        let line = self.line();
        self.item_or_tuple(in_parentheses, rule, |items| {
            Expr::new(ExprKind::Tuple(items), line)
        })
    }

    pub(super) fn expression(&mut self) -> Result<Expr> {
        let mut then = self.or()?;
        while self.eat("if") {
            let (line, test) = (then.line, self.or()?);
            let otherwise = self.eat("else").then(|| self.expression()).transpose()?;
            then = Expr::new(ExprKind::Conditional(test, then, otherwise), line)?;
        }
        Ok(then)
    }

    pub(super) fn or(&mut self) -> Result<Expr> {
        let and = |parser: &mut Self| parser.logical("and", ExprKind::And, Self::not);
        self.logical("or", ExprKind::Or, and)
    }

    fn logical(
        &mut self,
        word: &str,
        kind: fn(Expr, Expr) -> ExprKind,
        operand: Rule,
    ) -> Result<Expr> {
        let mut left = operand(self)?;
        while self.eat(word) {
            let line = self.line();
            left = Expr::new(kind(left, operand(self)?), line)?;
        }
        Ok(left)
    }

    fn not(&mut self) -> Result<Expr> {
        stack::check()?;
        let line = self.line();
        if self.eat("not") {
            return Expr::new(ExprKind::Not(self.not()?), line);
        }
        let (first, mut rest) = (self.sum()?, Vec::new());
        loop {
            let comparison = match (self.word(0), self.word(1)) {
                ("==", _) => Comparison::Equal,
                ("!=", _) => Comparison::NotEqual,
                ("<", _) => Comparison::Less,
                ("<=", _) => Comparison::LessOrEqual,
                (">", _) => Comparison::Greater,
                (">=", _) => Comparison::GreaterOrEqual,
                ("in", _) => Comparison::In,
                ("not", "in") => Comparison::NotIn,
                _ if rest.is_empty() => return Ok(first),
                _ => return Expr::new(ExprKind::Compare(first, rest), line),
            };
            self.eat("not");
            self.advance();
            rest.push((comparison, self.sum()?));
        }
    }

    /// Every operator groups to the left, `**` too.
    fn binary(&mut self, operators: &[Operator], operand: Rule) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(operator) = operators.iter().find(|it| self.eat(it.symbol())) {
            let line = self.line();
            left = Expr::new(ExprKind::Binary(*operator, left, operand(self)?), line)?;
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Expr> {
        self.binary(&[Operator::Add, Operator::Subtract], Self::concat)
    }

    fn concat(&mut self) -> Result<Expr> {
        let first = self.product()?;
        if !self.at("~") {
            return Ok(first);
        }
        let (line, mut parts) = (first.line, vec![first]);
        while self.eat("~") {
            parts.push(self.product()?);
        }
        Expr::new(ExprKind::Concat(parts), line)
    }

    fn product(&mut self) -> Result<Expr> {
        use Operator::*;
        self.binary(&[Multiply, Divide, FloorDivide, Remainder], |parser| {
            parser.binary(&[Power], Self::filtered)
        })
    }

    fn filtered(&mut self) -> Result<Expr> {
        let mut value = self.unary()?;
        loop {
            let line = self.line();
            value = if self.eat("|") {
                Expr::new(ExprKind::Filter(value, self.filter()?), line)?
            } else if self.eat("is") {
                self.test(value, line)?
            } else if self.at("(") {
                Expr::new(ExprKind::Call(value, self.arguments()?), line)?
            } else {
                return Ok(value);
            };
        }
    }

    fn unary(&mut self) -> Result<Expr> {
        stack::check()?;
        let line = self.line();
        if self.eat("-") {
            Expr::new(ExprKind::Negative(self.unary()?), line)
        } else if self.eat("+") {
            Expr::new(ExprKind::Positive(self.unary()?), line)
        } else {
            self.postfix()
        }
    }

    fn postfix(&mut self) -> Result<Expr> {
        let mut value = self.primary()?;
        loop {
            let line = self.line();
            let kind = if self.eat(".") {
                match self.peek(0) {
                    Token::Literal(Literal::Int(_)) => ExprKind::Item(value, self.primary()?),
                    _ => ExprKind::Attribute(value, self.name()?),
                }
            } else if self.eat("[") {
                self.subscript(value, line)?
            } else if self.at("(") {
                ExprKind::Call(value, self.arguments()?)
            } else {
                return Ok(value);
            };
            value = Expr::new(kind, line)?;
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        let line = self.line();
        if matches!(self.peek(0), Token::Symbol(symbol) if !matches!(*symbol, "(" | "[" | "{")) {
            return Err(self.expected("an expression"));
        }
        let kind = match self.advance() {
            Token::Name(name) => match keyword(&name) {
                Some(literal) => ExprKind::Literal(literal),
                None => {
                    self.mentions.push((name.clone(), true));
                    ExprKind::Name(name.into())
                }
            },
            Token::Literal(Literal::Str(first)) => {
                let mut text = first.to_string();
                while let Token::Literal(Literal::Str(next)) = self.peek(0) {
                    text.push_str(next);
                    self.advance();
                }
                ExprKind::Literal(Literal::Str(text.into()))
            }
            Token::Literal(literal) => ExprKind::Literal(literal),
            Token::Symbol("(") => {
                let inner = self.tuple_of(Self::expression, true)?;
                self.expect(")")?;
                return Ok(inner);
            }
            Token::Symbol("[") => ExprKind::List(self.separated("]", true, Self::expression)?),
            Token::Symbol("{") => ExprKind::Dict(self.separated("}", true, |parser| {
                let key = parser.expression()?;
                parser.expect(":")?;
                Ok([key, parser.expression()?])
            })?),
            _ => fail!("expected an expression"),
        };
        Expr::new(kind, line)
    }

    fn subscript(&mut self, value: Expr, line: usize) -> Result<ExprKind> {
        let bound = |parser: &mut Self| {
            let is_given = !matches!(parser.word(0), ":" | "]");
            is_given.then(|| parser.expression()).transpose()
        };
        let start = bound(self)?;
        let kind = if self.eat(":") {
            let stop = bound(self)?;
            let step = if self.eat(":") { bound(self)? } else { None };
            ExprKind::Slice(value, [start, stop, step])
        } else {
            let mut keys = Vec::from_iter(start);
            while self.eat(",") {
                keys.push(self.expression()?);
            }
            match <[Expr; 1]>::try_from(keys) {
                Ok([key]) => ExprKind::Item(value, key),
                Err(keys) => ExprKind::Item(value, Expr::new(ExprKind::Tuple(keys), line)?),
            }
        };
        self.expect("]")?;
        Ok(kind)
    }

    /// None at all, unless a parenthesis opens.
    fn arguments(&mut self) -> Result<Arguments> {
        let (mut all, mut names) = (Arguments::default(), HashSet::new());
        if !self.eat("(") {
            return Ok(all);
        }
        self.separated(")", true, |parser| {
            if all.double_star.is_some() {
                fail!("an argument follows `**`");
            } else if all.star.is_none() && parser.eat("*") {
                all.star = Some(parser.expression()?.into());
            } else if parser.eat("**") {
                all.double_star = Some(parser.expression()?.into());
            } else if parser.word(1) == "=" {
                let name = parser.name()?;
                if !names.insert(name.clone()) {
                    fail!("the argument `{name}` is repeated");
                }
                parser.advance();
                all.named.push((name, parser.expression()?));
            } else if all.star.is_none() && all.named.is_empty() {
                all.positional.push(parser.expression()?);
            } else {
                fail!("a positional argument follows a named one or `*`");
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn dotted_name(&mut self) -> Result<Arc<str>> {
        let mut name = self.name()?.to_string();
        while self.eat(".") {
            name.extend([".", &self.name()?]);
        }
        Ok(name.into())
    }

    pub(super) fn filter(&mut self) -> Result<Applied> {
        let name = self.dotted_name()?;
        Ok(Applied {
            function: builtins::filter(&name),
            name,
            arguments: self.arguments()?,
        })
    }

    fn test(&mut self, value: Expr, line: usize) -> Result<Expr> {
        let is_negated = self.eat("not");
        let name = self.dotted_name()?;
        let arguments = match (self.peek(0), self.word(0)) {
            (_, "is") => fail!("tests cannot be chained with `is`"),
            (_, "else" | "or" | "and") => Arguments::default(),
            (Token::Name(_) | Token::Literal(_), _) | (_, "[" | "{") => Arguments {
                positional: vec![self.postfix()?],
                ..Arguments::default()
            },
            _ => self.arguments()?,
        };
        let test = Applied {
            function: builtins::test(&name),
            name,
            arguments,
        };
        let test = Expr::new(ExprKind::Test(value, test), line)?;
        match is_negated {
            true => Expr::new(ExprKind::Not(test), line),
            false => Ok(test),
        }
    }
}
