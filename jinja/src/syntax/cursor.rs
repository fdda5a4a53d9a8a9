//! The parser's place among the tokens.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lexer::Token;
use crate::error::{Error, Result};

pub(super) struct Parser {
    /// Those that are left, each with its line.
    tokens: VecDeque<(Token, usize)>,
    last_line: usize,
    /// How many statements are open.
    pub depth: usize,
    /// Each mention of a name so far, and whether it is a read.
    pub mentions: Vec<(Arc<str>, bool)>,
}

impl Parser {
    pub(super) fn new(tokens: Vec<(Token, usize)>) -> Self {
        Self {
            last_line: tokens.last().map_or(1, |(_, line)| *line),
            tokens: tokens.into(),
            depth: 0,
            mentions: Vec::new(),
        }
    }

    pub(super) fn line(&self) -> usize {
        self.tokens.front().map_or(self.last_line, |next| next.1)
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(ahead).map_or(&Token::End, |next| &next.0)
    }

    pub(super) fn advance(&mut self) -> Token {
        self.tokens.pop_front().map_or(Token::End, |next| next.0)
    }

    /// The text of a name or a symbol, and empty for any other token.
    pub(super) fn word(&self, ahead: usize) -> &str {
        match self.peek(ahead) {
            Token::Symbol(symbol) => symbol,
            Token::Name(name) => name,
            _ => "",
        }
    }

    pub(super) fn at(&self, word: &str) -> bool {
        self.word(0) == word
    }

    pub(super) fn eat(&mut self, word: &str) -> bool {
        let found = self.at(word);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn expect(&mut self, word: &str) -> Result<()> {
        match self.eat(word) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{word}`"))),
        }
    }

    pub(super) fn name(&mut self) -> Result<Arc<str>> {
        let Token::Name(name) = self.peek(0).clone() else {
            return Err(self.expected("a name"));
        };
        self.advance();
        Ok(name)
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = match self.peek(0) {
            Token::Text(_) => "text".into(),
            Token::Literal(_) => "a literal".into(),
            Token::End => "the end of the template".into(),
            _ => format!("`{}`", self.word(0)),
        };
        failure!("expected {what}, found {found}")
    }

    /// Items between commas, up to and including `closing`.
    pub(super) fn separated<T>(
        &mut self,
        closing: &str,
        allows_last_comma: bool,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.at(closing) {
            if !items.is_empty() {
                self.expect(",")?;
                if allows_last_comma && self.at(closing) {
                    break;
                }
            }
            items.push(item(self)?);
        }
        self.advance();
        Ok(items)
    }

    /// One item alone, or several as a tuple. Only parentheses can hold none.
    pub(super) fn item_or_tuple<T>(
        &mut self,
        in_parentheses: bool,
        mut item: impl FnMut(&mut Self) -> Result<T>,
        tuple: impl FnOnce(Vec<T>) -> Result<T>,
    ) -> Result<T> {
        let mut items = Vec::new();
        while !matches!(self.word(0), "}}" | "%}" | ")") {
            let next = item(self)?;
            let has_comma = self.eat(",");
            if !has_comma && items.is_empty() {
                return Ok(next);
            }
            items.push(next);
            if !has_comma {
                break;
            }
        }
        if items.is_empty() && !in_parentheses {
            return Err(self.expected("an expression"));
        }
        tuple(items)
    }
}
