//! Runs `for`, and is its `loop` variable.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::frame::Frame;
use super::statements::Flow;
use crate::error::Result;
use crate::python::value::{Args, Generator, Items, LoopContext, Mutable, Object, Value};
use crate::syntax::ast::{Condition, For, Slot, Target};

pub(super) fn run(
    frame: &Frame,
    node: &Arc<For>,
    items: Value,
    depth: usize,
    output: &mut String,
) -> Result<Flow> {
    let (length, items) = match &node.condition {
        Some(condition) => (None, filtered(frame, condition, items.iterate()?)?),
        None => (items.len().ok(), items.iterate()?),
    };
    let variable = Value::from(Object::Loop(Box::new(Loop {
        items: Generator::new(items),
        length: Cell::new(length),
        index: Cell::new(0),
        depth,
        neighbours: RefCell::default(),
        recursion: node.recursive.then(|| (node.clone(), frame.clone())),
    })));
    let mut finished_a_round = false;
    frame.within(&node.body, |inner| {
        while let Some(Object::Loop(state)) = variable.as_object()
            && let Some(item) = state.advance()?
        {
            inner.reset(&node.body)?;
            inner.set(Slot::default(), variable.clone());
            inner.assign(&node.target, item)?;
            match inner.run(&node.body.body, output)? {
                Flow::Next => finished_a_round = true,
                Flow::Continue => {}
                Flow::Break => break,
            }
        }
        Ok(())
    })?;
    match &node.otherwise {
        // In Jinja2 a round that ends in `break` or `continue` does not count.
        Some(block) if !finished_a_round => {
            frame.within(block, |inner| inner.run(&block.body, output))
        }
        _ => Ok(Flow::Next),
    }
}

/// Lazy, because the condition may read a namespace that the body changes.
fn filtered(frame: &Frame, condition: &Arc<Condition>, items: Items) -> Result<Items> {
    let (frame, condition) = (frame.inner(&condition.block)?, condition.clone());
    let keep = move |item: Result<Value>| {
        frame.assign(&condition.target, item?)?;
        match frame.evaluate(&condition.test)?.is_true() {
            true => repacked(&frame, &condition.target).map(Some),
            false => Ok(None),
        }
    };
    Ok(Box::new(items.map(keep).filter_map(Result::transpose)))
}

/// The item that was assigned to `target`, put together again.
fn repacked(frame: &Frame, target: &Target) -> Result<Value> {
    match target {
        Target::Name(name) | Target::Attribute(name, _) => frame.get(name),
        Target::Tuple(items) => {
            let items = items.iter().map(|item| repacked(frame, item));
            items.collect::<Result<_>>().map(Value::tuple)
        }
    }
}

struct Loop {
    items: Generator,
    /// Unknown until asked for, if the items are lazy.
    length: Cell<Option<usize>>,
    /// Counted from 1.
    index: Cell<usize>,
    depth: usize,
    neighbours: RefCell<Neighbours>,
    recursion: Option<(Arc<For>, Frame)>,
}

#[derive(Default)]
struct Neighbours {
    previous: Option<Value>,
    current: Option<Value>,
    /// Only once it was asked for.
    next: Option<Value>,
    /// The arguments of the last `changed`.
    watched: Option<Value>,
}

impl Mutable for Loop {
    fn clear(&self) {
        self.items.clear();
        self.neighbours.take();
    }
}

impl Loop {
    fn peek(&self) -> Result<Option<Value>> {
        if self.neighbours.borrow().next.is_none() {
            let next = self.items.next()?;
            self.neighbours.borrow_mut().next = next;
        }
        Ok(self.neighbours.borrow().next.clone())
    }
}

impl LoopContext for Loop {
    fn advance(&self) -> Result<Option<Value>> {
        let Some(item) = self.peek()? else {
            return Ok(None);
        };
        let mut neighbours = self.neighbours.borrow_mut();
        neighbours.previous = neighbours.current.take();
        neighbours.current = neighbours.next.take();
        self.index.set(self.index.get() + 1);
        Ok(Some(item))
    }

    fn index(&self) -> usize {
        self.index.get()
    }

    fn length(&self) -> Result<usize> {
        if let Some(length) = self.length.get() {
            return Ok(length);
        }
        let rest = self.items.buffer_rest()?;
        let length = self.index() + usize::from(self.neighbours.borrow().next.is_some()) + rest;
        self.length.set(Some(length));
        Ok(length)
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let index = self.index();
        let or_undefined =
            |item: Option<Value>, message| item.unwrap_or_else(|| Value::undefined(message));
        Ok(Some(match name {
            "index" => index.into(),
            "index0" => index.saturating_sub(1).into(),
            "revindex" => (self.length()? + 1).saturating_sub(index).into(),
            "revindex0" => self.length()?.saturating_sub(index).into(),
            "first" => (index == 1).into(),
            "last" => self.peek()?.is_none().into(),
            "length" => self.length()?.into(),
            "depth" => (self.depth + 1).into(),
            "depth0" => self.depth.into(),
            "previtem" => or_undefined(
                self.neighbours.borrow().previous.clone(),
                "there is no previous item",
            ),
            "nextitem" => or_undefined(self.peek()?, "there is no next item"),
            _ => return Ok(None),
        }))
    }

    fn cycle(&self, arguments: Args) -> Result<Value> {
        let mut items = arguments.only_positional()?;
        match self.index().saturating_sub(1).checked_rem(items.len()) {
            Some(index) => Ok(items.swap_remove(index)),
            None => fail!("there are no items to cycle through"),
        }
    }

    fn changed(&self, arguments: Args) -> Result<Value> {
        let values = Value::tuple(arguments.only_positional()?);
        let before = self.neighbours.borrow_mut().watched.replace(values.clone());
        Ok((!before.map_or(Ok(false), |before| before.equals(&values))?).into())
    }

    fn recurse(&self, arguments: Args) -> Result<Value> {
        let Some((node, frame)) = &self.recursion else {
            fail!("only a loop marked `recursive` can be called");
        };
        let ([items], []) = arguments.bind(["iterable"], [])?;
        frame.call(|output| run(frame, node, items, self.depth + 1, output).map(drop))
    }
}
