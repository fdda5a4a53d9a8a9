//! Calls macros, and the bodies of `call` blocks.

use std::sync::Arc;

use super::frame::Frame;
use crate::error::Result;
use crate::python::value::{Args, Macro, Object, Value, given};
use crate::syntax::ast;

/// A macro, with the block that defined it.
pub(super) struct Closure {
    node: Arc<ast::Macro>,
    frame: Frame,
}

impl Closure {
    pub(super) fn value(node: &Arc<ast::Macro>, frame: &Frame) -> Value {
        let (node, frame) = (node.clone(), frame.clone());
        Object::Macro(Box::new(Self { node, frame })).into()
    }

    fn bind(&self, frame: &Frame, mut arguments: Args) -> Result<()> {
        let node = &self.node;
        let mut positional = std::mem::take(&mut arguments.positional).into_iter();
        for (name, _) in &node.parameters {
            if let Some(value) = positional.next().or_else(|| arguments.remove(&name.text)) {
                frame.set(name.slot, value);
            }
        }
        if let Some(name) = &node.caller {
            let undefined = || Value::undefined("no caller is defined");
            frame.set(
                name.slot,
                given(arguments.remove("caller")).unwrap_or_else(undefined),
            );
        }
        match (&node.kwargs, arguments.named.first()) {
            (Some(name), _) => frame.set(name.slot, arguments.named_dict().into()),
            (None, Some((name, _))) => fail!("unexpected argument `{name}`"),
            (None, None) => {}
        }
        match &node.varargs {
            Some(name) => frame.set(name.slot, Value::tuple(positional.collect())),
            None if positional.len() > 0 => {
                fail!("takes at most {} arguments", node.parameters.len())
            }
            None => {}
        }
        Ok(())
    }
}

impl Macro for Closure {
    fn name(&self) -> Option<&str> {
        self.node.name.as_deref()
    }

    fn attribute(&self, name: &str) -> Option<Value> {
        let parameters = self.node.parameters.iter();
        let parameters = parameters.map(|(name, _)| name.text.clone().into());
        Some(match name {
            "name" => self.name().map_or(Value::None, Value::from),
            "arguments" => Value::tuple(parameters.collect()),
            "catch_kwargs" => self.node.kwargs.is_some().into(),
            "catch_varargs" => self.node.varargs.is_some().into(),
            "caller" => self.node.caller.is_some().into(),
            _ => return None,
        })
    }

    fn call(&self, arguments: Args) -> Result<Value> {
        let frame = self.frame.inner(&self.node.block)?;
        self.bind(&frame, arguments)
            .map_err(|error| error.within(self.name().unwrap_or("caller")))?;
        frame.call(|output| {
            for (name, default) in &self.node.parameters {
                if frame.slot(name.slot)?.is_none() {
                    let value = match default {
                        Some(default) => frame.evaluate(default)?,
                        None => {
                            Value::undefined(format!("parameter '{}' was not provided", name.text))
                        }
                    };
                    frame.set(name.slot, value);
                }
            }
            frame.run(&self.node.block.body, output).map(drop)
        })
    }
}
