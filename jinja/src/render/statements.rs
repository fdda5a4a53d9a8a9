//! Runs statements.

use super::frame::Frame;
use super::loops;
use super::macros::Closure;
use crate::error::Result;
use crate::python::value::{Args, Value};
use crate::stack;
use crate::syntax::ast::{Applied, Block, Statement, StatementKind, Target};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Next,
    Break,
    Continue,
}

impl Frame {
    pub(super) fn run(&self, body: &[Statement], output: &mut String) -> Result<Flow> {
        stack::check()?;
        for Statement { kind, line } in body {
            match self.statement(kind, output) {
                Ok(Flow::Next) => {}
                other => return other.map_err(|error| error.at(*line)),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&self, statement: &StatementKind, output: &mut String) -> Result<Flow> {
        use StatementKind::*;
        match statement {
            Text(text) => output.push_str(text),
            Print(values) => {
                for value in values {
                    output.push_str(&self.evaluate(value)?.to_str()?);
                }
            }
            If(branches, otherwise) => {
                for (test, body) in branches {
                    if self.evaluate(test)?.is_true() {
                        return self.run(body, output);
                    }
                }
                return self.run(otherwise, output);
            }
            For(node) => return loops::run(self, node, self.evaluate(&node.items)?, 0, output),
            Set(target, value) => self.assign(target, self.evaluate(value)?)?,
            Capture(target, filters, block) => {
                return self.capture(target.as_ref(), filters, block, output);
            }
            With(bindings, block) => {
                return self.within(block, |inner| {
                    for (target, value) in bindings {
                        inner.assign(target, self.evaluate(value)?)?;
                    }
                    inner.run(&block.body, output)
                });
            }
            Macro(name, node) => self.set(name.slot, Closure::value(node, self)),
            Call(callee, arguments, node) => {
                let (callee, mut arguments) = (self.evaluate(callee)?, self.arguments(arguments)?);
                arguments.insert("caller".into(), Closure::value(node, self))?;
                output.push_str(callee.call(arguments)?.text()?);
            }
            Generation(node) => {
                output.push_str(Closure::value(node, self).call(Args::default())?.text()?)
            }
            Break => return Ok(Flow::Break),
            Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Next)
    }

    fn capture(
        &self,
        target: Option<&Target>,
        filters: &[Applied],
        block: &Block,
        output: &mut String,
    ) -> Result<Flow> {
        self.within(block, |inner| {
            let mut text = String::new();
            let flow = inner.run(&block.body, &mut text)?;
            // Leaving the loop drops the text.
            if flow == Flow::Next {
                let mut value = Value::from(text);
                for filter in filters {
                    value = inner.apply(filter, value)?;
                }
                match target {
                    Some(target) => self.assign(target, value)?,
                    None => output.push_str(value.text()?),
                }
            }
            Ok(flow)
        })
    }
}
