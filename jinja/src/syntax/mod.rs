//! From source text to a tree whose names are resolved.

pub(crate) mod ast;
mod cursor;
mod expressions;
mod lexer;
mod literals;
mod scopes;
mod statements;
mod support;

use std::sync::Arc;

use indexmap::IndexSet;

use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Program {
    pub root: ast::Block,
    /// What [`ast::Initial::Variable`] indexes.
    pub variables: IndexSet<Arc<str>>,
    pub unsupported: Option<Error>,
}

pub(crate) fn parse(source: &str) -> Result<Program> {
    let mut parser = cursor::Parser::new(lexer::tokenize(source)?);
    let body = parser.statements(&[]);
    scopes::resolve(body.map_err(|error| error.at(parser.line()))?.into())
}
