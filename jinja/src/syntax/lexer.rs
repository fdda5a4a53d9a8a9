//! Splits a template into text and the tokens of its tags, and applies white-space control.

use std::sync::Arc;

use super::ast::Literal;
use super::literals;
use crate::error::Result;
use crate::python::unicode::{is_identifier_part, is_identifier_start, is_space};

/// Longer ones come first.
const SYMBOLS: [&str; 26] = [
    "//", "**", "==", "!=", ">=", "<=", "+", "-", "/", "*", "%", "~", "[", "]", "(", ")", "{", "}",
    ">", "<", "=", ".", ":", "|", ",", ";",
];

#[derive(Debug, Clone)]
pub(super) enum Token {
    Text(String),
    /// An operator, or a tag's delimiter.
    Symbol(&'static str),
    Name(Arc<str>),
    Literal(Literal),
    End,
}

/// Each token comes with its line.
pub(super) fn tokenize(source: &str) -> Result<Vec<(Token, usize)>> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let source = source.strip_suffix('\n').unwrap_or(&source);
    let mut lexer = Lexer {
        rest: source,
        previous: '\n',
        line: 1,
        tokens: Vec::new(),
    };
    lexer.template().map_err(|error| error.at(lexer.line))?;
    lexer.push(Token::End, 0);
    Ok(lexer.tokens)
}

struct Lexer<'a> {
    rest: &'a str,
    previous: char,
    line: usize,
    tokens: Vec<(Token, usize)>,
}

impl<'a> Lexer<'a> {
    fn template(&mut self) -> Result<()> {
        while let Some(start) = next_tag(self.rest) {
            self.text_before_tag(start);
            let inside = after_opening(self.rest);
            let raw = after_word(inside, "raw").and_then(|rest| {
                // `trim_blocks` does not apply to this tag.
                rest.strip_prefix("%}")
                    .or_else(|| Some(trim_start(rest.strip_prefix("-%}")?)))
            });
            match (&self.rest[..2], raw) {
                ("{%", Some(rest)) => {
                    self.skip_to(rest);
                    self.raw()?;
                }
                ("{%", None) => self.tag("{%", "%}")?,
                ("{{", _) => self.tag("{{", "}}")?,
                _ => self.comment()?,
            }
        }
        self.push(Token::Text(self.rest.into()), self.rest.len());
        Ok(())
    }

    fn text_before_tag(&mut self, length: usize) {
        let (text, tag) = self.rest.split_at(length);
        let line_start = text
            .rfind('\n')
            .map(|at| at + 1)
            .or((self.previous == '\n').then_some(0));
        let kept = match (&tag.as_bytes()[1..], line_start) {
            ([_, b'-', ..], _) => text.trim_end_matches(is_space),
            ([_, b'+', ..] | [b'{', ..], _) => text,
            (_, Some(start)) if text[start..].chars().all(is_space) => &text[..start],
            _ => text,
        };
        self.push(Token::Text(kept.into()), length);
    }

    fn comment(&mut self) -> Result<()> {
        let inside = after_opening(self.rest);
        let rest = match inside.find("#}") {
            Some(end) => {
                let sign = usize::from(inside[..end].ends_with(['+', '-']));
                after_closing(&inside[end - sign..], "#}")
            }
            None => inside.is_empty().then_some(inside),
        };
        let Some(rest) = rest else {
            fail!("a comment has no end");
        };
        self.skip_to(rest);
        Ok(())
    }

    fn raw(&mut self) -> Result<()> {
        let text = self.rest;
        let end = text.match_indices("{%").find_map(|(at, _)| {
            let rest = after_word(after_opening(&text[at..]), "endraw")?;
            Some((at, after_closing(rest, "%}")?))
        });
        match end {
            Some((at, rest)) => {
                self.text_before_tag(at);
                self.skip_to(rest);
            }
            None if text.is_empty() => {}
            None => fail!("`raw` has no `endraw`"),
        }
        Ok(())
    }

    fn tag(&mut self, opening: &'static str, closing: &'static str) -> Result<()> {
        let length = self.rest.len() - after_opening(self.rest).len();
        self.push(Token::Symbol(opening), length);
        // The parser checks that brackets match. Here they only hide a closing delimiter.
        let mut open_brackets = 0usize;
        loop {
            self.skip_to(trim_start(self.rest));
            if open_brackets == 0
                && let Some(rest) = after_closing(self.rest, closing)
            {
                self.push(Token::Symbol(closing), self.rest.len() - rest.len());
                return Ok(());
            }
            let (token, length) = self.token()?;
            match token {
                Token::Symbol("(" | "[" | "{") => open_brackets += 1,
                Token::Symbol(bracket @ (")" | "]" | "}")) => match open_brackets {
                    0 => fail!("unexpected `{bracket}`"),
                    _ => open_brackets -= 1,
                },
                _ => {}
            }
            self.push(token, length);
        }
    }

    /// The next token inside a tag, and its length.
    fn token(&self) -> Result<(Token, usize)> {
        let rest = self.rest;
        let literal = |(literal, length)| (Token::Literal(literal), length);
        match rest.chars().next() {
            None => fail!("the template ends inside a tag, or a bracket is not closed"),
            Some('0'..='9') => literals::number(rest, self.previous == '.').map(literal),
            Some('\'' | '"') => literals::string(rest).map(literal),
            Some(first) if is_identifier_start(first) => {
                let length = rest.len() - rest.trim_start_matches(is_identifier_part).len();
                Ok((Token::Name(rest[..length].into()), length))
            }
            Some(first) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => Ok((Token::Symbol(symbol), symbol.len())),
                None => fail!("unexpected character {first:?}"),
            },
        }
    }

    fn push(&mut self, token: Token, length: usize) {
        if !matches!(&token, Token::Text(text) if text.is_empty()) {
            self.tokens.push((token, self.line));
        }
        self.skip_to(&self.rest[length..]);
    }

    fn skip_to(&mut self, rest: &'a str) {
        let skipped = &self.rest[..self.rest.len() - rest.len()];
        self.line += skipped.matches('\n').count();
        self.previous = skipped.chars().next_back().unwrap_or(self.previous);
        self.rest = rest;
    }
}

fn next_tag(text: &str) -> Option<usize> {
    let mut pairs = text.as_bytes().windows(2);
    pairs.position(|pair| matches!(pair, [b'{', b'{' | b'%' | b'#']))
}

fn trim_start(text: &str) -> &str {
    text.trim_start_matches(is_space)
}

fn after_opening(tag: &str) -> &str {
    tag[2..].strip_prefix(['-', '+']).unwrap_or(&tag[2..])
}

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    trim_start(text).strip_prefix(word).map(trim_start)
}

/// What follows a closing delimiter and the white space that it removes.
fn after_closing<'a>(text: &'a str, closing: &str) -> Option<&'a str> {
    let is_block = closing != "}}";
    match text.as_bytes().first()? {
        b'-' => text[1..].strip_prefix(closing).map(trim_start),
        b'+' if is_block => text[1..].strip_prefix(closing),
        _ => {
            let rest = text.strip_prefix(closing)?;
            Some(rest.strip_prefix('\n').filter(|_| is_block).unwrap_or(rest))
        }
    }
}
