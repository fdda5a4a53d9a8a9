//! The variables of a running block.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::error::{Error, Result};
use crate::python::value::{Mutable, Object, Shared, Value};
use crate::syntax::ast::{Block, Initial, Name, Slot, Target};

/// Python's limit of 1,000 frames allows just under this many nested macro calls.
const MAX_CALL_DEPTH: usize = 250;

#[derive(Clone)]
pub(super) struct Frame(Shared<Slots>);

struct Slots {
    values: RefCell<Vec<Option<Value>>>,
    parent: Option<Frame>,
    rendering: Rc<Rendering>,
}

struct Rendering {
    variables: Vec<Option<Value>>,
    call_depth: Cell<usize>,
}

impl Mutable for Slots {
    fn clear(&self) {
        self.values.take();
    }
}

impl Frame {
    pub(super) fn root(variables: Vec<Option<Value>>, block: &Block) -> Result<Self> {
        let rendering = Rc::new(Rendering {
            variables,
            call_depth: Cell::new(0),
        });
        Self::new(None, rendering, block)
    }

    pub(super) fn inner(&self, block: &Block) -> Result<Self> {
        Self::new(Some(self.clone()), self.0.rendering.clone(), block)
    }

    fn new(parent: Option<Self>, rendering: Rc<Rendering>, block: &Block) -> Result<Self> {
        let frame = Self(Shared::mutable(Slots {
            values: RefCell::default(),
            parent,
            rendering,
        }));
        frame.reset(block)?;
        Ok(frame)
    }

    /// Each round of a loop starts afresh.
    pub(super) fn reset(&self, block: &Block) -> Result<()> {
        let mut values = self.0.values.take();
        values.clear();
        for initial in &block.slots {
            values.push(match *initial {
                Initial::Unset => None,
                Initial::Variable(index) => self.0.rendering.variables[index].clone(),
                Initial::Outer(slot) => self.slot(slot)?,
            });
        }
        self.0.values.replace(values);
        Ok(())
    }

    /// Runs `work` in a block whose variables end with it, unlike a macro's.
    pub(super) fn within<T>(
        &self,
        block: &Block,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let frame = self.inner(block)?;
        let result = work(&frame);
        frame.0.clear();
        result
    }

    /// Runs a macro or a recursive loop, and returns its text.
    pub(super) fn call(&self, work: impl FnOnce(&mut String) -> Result<()>) -> Result<Value> {
        let depth = &self.0.rendering.call_depth;
        if depth.get() == MAX_CALL_DEPTH {
            fail!("maximum recursion depth exceeded");
        }
        depth.set(depth.get() + 1);
        let mut output = String::new();
        let result = work(&mut output);
        depth.set(depth.get() - 1);
        result.map(|()| output.into())
    }

    pub(super) fn slot(&self, slot: Slot) -> Result<Option<Value>> {
        let owner = (0..slot.blocks_up).try_fold(self, |frame, _| frame.0.parent.as_ref());
        owner
            .and_then(|frame| frame.0.values.borrow().get(slot.index).cloned())
            .ok_or_else(|| Error::unsupported("reading a variable of a block that has ended"))
    }

    pub(super) fn get(&self, name: &Name) -> Result<Value> {
        let value = self.slot(name.slot)?;
        Ok(value.unwrap_or_else(|| Value::undefined(["'", &name.text, "' is undefined"].concat())))
    }

    /// Assignments only ever reach the innermost block.
    pub(super) fn set(&self, slot: Slot, value: Value) {
        if let Some(place) = self.0.values.borrow_mut().get_mut(slot.index) {
            *place = Some(value);
        }
    }

    pub(super) fn assign(&self, target: &Target, value: Value) -> Result<()> {
        match target {
            Target::Name(name) => self.set(name.slot, value),
            Target::Attribute(name, attribute) => match self.get(name)?.as_object() {
                Some(Object::Namespace(namespace)) => {
                    namespace.set(attribute.clone().into(), value)?
                }
                _ => fail!(
                    "cannot assign an attribute of `{}`, which is no namespace",
                    name.text
                ),
            },
            Target::Tuple(targets) => {
                for (target, item) in targets.iter().zip(value.unpack(targets.len())?) {
                    self.assign(target, item)?;
                }
            }
        }
        Ok(())
    }
}
