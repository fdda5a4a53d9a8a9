//! Values that are more than data: what can be called, and what holds state.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::{Args, Dict, Generator, Key, Mutable, Value};
use crate::error::Result;
use crate::python::methods;
use crate::stack;

pub(crate) enum Object {
    Function(&'static str, fn(Args) -> Result<Value>),
    Method(Value, Arc<str>),
    Macro(Box<dyn Macro>),
    Loop(Box<dyn LoopContext>),
    Generator(Generator),
    Namespace(Namespace),
    Cycler(Cycler),
    Joiner { separator: Value, used: Cell<bool> },
}

/// Jinja2's `Macro`. Calling one runs template code, so the renderer implements it.
pub(crate) trait Macro {
    /// `None` for the body of a `call` block.
    fn name(&self) -> Option<&str>;
    fn attribute(&self, name: &str) -> Option<Value>;
    fn call(&self, args: Args) -> Result<Value>;
}

/// Jinja2's `loop` variable, which the renderer implements too.
pub(crate) trait LoopContext: Mutable {
    /// Moves on to the next item, and gives it.
    fn advance(&self) -> Result<Option<Value>>;
    fn index(&self) -> usize;
    fn length(&self) -> Result<usize>;
    fn attribute(&self, name: &str) -> Result<Option<Value>>;
    fn cycle(&self, args: Args) -> Result<Value>;
    fn changed(&self, args: Args) -> Result<Value>;
    fn recurse(&self, args: Args) -> Result<Value>;
}

impl Object {
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Function(..) => "function",
            Self::Method(..) => "method",
            Self::Macro(_) => "Macro",
            Self::Loop(_) => "LoopContext",
            Self::Generator(_) => "generator",
            Self::Namespace(_) => "Namespace",
            Self::Cycler(_) => "Cycler",
            Self::Joiner { .. } => "Joiner",
        }
    }

    pub(crate) fn is_callable(&self) -> bool {
        !matches!(
            self,
            Self::Generator(_) | Self::Namespace(_) | Self::Cycler(_)
        )
    }

    /// An attribute that is no method.
    pub(super) fn attribute(&self, name: &str) -> Result<Option<Value>> {
        Ok(match (self, name) {
            (Self::Loop(state), _) => state.attribute(name)?,
            (Self::Macro(closure), _) => closure.attribute(name),
            (Self::Namespace(namespace), _) => namespace.0.borrow().get(name).cloned(),
            (Self::Cycler(cycler), "current") => cycler.items.get(cycler.position.get()).cloned(),
            (Self::Cycler(cycler), "items") => Some(Value::tuple(cycler.items.clone())),
            (Self::Cycler(cycler), "pos") => Some(cycler.position.get().into()),
            (Self::Joiner { separator, .. }, "sep") => Some(separator.clone()),
            (Self::Joiner { used, .. }, "used") => Some(used.get().into()),
            _ => None,
        })
    }
}

impl Mutable for Object {
    fn clear(&self) {
        match self {
            Self::Loop(state) => state.clear(),
            Self::Generator(generator) => generator.clear(),
            Self::Namespace(namespace) => drop(namespace.0.take()),
            _ => {}
        }
    }
}

impl Value {
    pub(crate) fn call(&self, args: Args) -> Result<Value> {
        stack::check()?;
        match self.as_object() {
            Some(Object::Function(name, function)) => {
                function(args).map_err(|error| error.within(name))
            }
            Some(Object::Method(receiver, name)) => {
                methods::call(receiver, name, args).map_err(|error| error.within(name))
            }
            Some(Object::Macro(closure)) => closure.call(args),
            Some(Object::Loop(state)) => state.recurse(args),
            Some(Object::Joiner { separator, used }) => {
                args.none()?;
                let is_first = !used.replace(true);
                Ok(if is_first {
                    "".into()
                } else {
                    separator.clone()
                })
            }
            _ => Err(self.expected("something to call")),
        }
    }
}

#[derive(Default)]
pub(crate) struct Namespace(RefCell<Dict>);

impl Namespace {
    pub(crate) fn set(&self, name: Key, value: Value) -> Result<()> {
        if let Some(name) = name.as_str().filter(|name| name.starts_with('_')) {
            fail!("a namespace's attribute cannot start with an underscore, as `{name}` does");
        }
        self.0.borrow_mut().insert(name, value);
        Ok(())
    }

    pub(super) fn attributes(&self) -> Value {
        self.0.borrow().clone().into()
    }
}

pub(crate) struct Cycler {
    /// Never empty.
    items: Vec<Value>,
    position: Cell<usize>,
}

impl Cycler {
    pub(crate) fn new(items: Vec<Value>) -> Result<Self> {
        if items.is_empty() {
            fail!("there are no items to cycle through");
        }
        let position = Cell::new(0);
        Ok(Self { items, position })
    }

    pub(crate) fn next(&self) -> Value {
        let next = (self.position.get() + 1) % self.items.len();
        self.items[self.position.replace(next)].clone()
    }

    pub(crate) fn reset(&self) {
        self.position.set(0);
    }
}
