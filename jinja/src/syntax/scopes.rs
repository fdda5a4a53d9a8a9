//! Gives each name a slot, by Jinja2's rules.
//!
//! Scoping is static. A block first declares all the names that its own statements mention, and
//! only then are the blocks inside it resolved. So a loop sees a name that is set after it as
//! undefined, even where the rendering has a variable of that name.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::ast::{
    Applied, Block, Expr, ExprKind, For, Initial, Macro, Name, Slot, Statement, StatementKind,
    Target,
};
use super::{Program, support};
use crate::error::{Error, Result};
use crate::stack;

pub(super) fn resolve(mut root: Block) -> Result<Program> {
    let mut resolver = Resolver::default();
    resolver.block(&mut root, Place::default(), |_| Ok(()))?;
    Ok(Program {
        root,
        variables: resolver.variables,
        unsupported: resolver.unsupported,
    })
}

#[derive(Default)]
struct Resolver {
    /// The open blocks, outermost first.
    blocks: Vec<IndexMap<Arc<str>, Initial>>,
    variables: IndexSet<Arc<str>>,
    unsupported: Option<Error>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// Inside an `if` of the same block.
    in_branch: bool,
    in_for: bool,
    can_break: bool,
}

#[derive(Clone, Copy)]
enum Binding {
    Parameter,
    Assignment,
}

impl Resolver {
    fn find(&self, name: &str) -> Option<Slot> {
        let mut blocks = self.blocks.iter().rev().enumerate();
        blocks.find_map(|(blocks_up, names)| {
            let index = names.get_index_of(name)?;
            Some(Slot { blocks_up, index })
        })
    }

    fn declare(&mut self, name: &mut Name, initial: Initial) {
        if let Some(names) = self.blocks.last_mut() {
            name.slot.blocks_up = 0;
            name.slot.index = names.insert_full(name.text.clone(), initial).0;
        }
    }

    fn read(&mut self, name: &mut Name) {
        match self.find(&name.text) {
            Some(slot) => name.slot = slot,
            None => {
                let index = self.variables.insert_full(name.text.clone()).0;
                self.declare(name, Initial::Variable(index));
            }
        }
    }

    fn write(&mut self, name: &mut Name, place: Place) {
        match self.find(&name.text) {
            Some(slot) if slot.blocks_up == 0 => name.slot = slot,
            Some(slot) => self.declare(name, Initial::Outer(slot)),
            // The branch may not run.
            None if place.in_branch => self.read(name),
            None => self.declare(name, Initial::Unset),
        }
    }

    fn target(&mut self, target: &mut Target, binding: Binding, place: Place) -> Result<()> {
        match (target, binding) {
            (Target::Name(name), _) if place.in_for && &*name.text == "loop" => {
                fail!("cannot assign to `loop` inside a loop")
            }
            (Target::Name(name), Binding::Parameter) => self.declare(name, Initial::Unset),
            (Target::Name(name), Binding::Assignment) => self.write(name, place),
            (Target::Attribute(name, _), _) => self.read(name),
            (Target::Tuple(items), _) => {
                for item in items {
                    self.target(item, binding, place)?;
                }
            }
        }
        Ok(())
    }

    fn block(
        &mut self,
        block: &mut Block,
        place: Place,
        declare_parameters: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.blocks.push(IndexMap::new());
        declare_parameters(self)?;
        self.own_names(&mut block.body, place)?;
        self.close(block, place)
    }

    /// Ends the innermost block, whose own names are all declared.
    fn close(&mut self, block: &mut Block, place: Place) -> Result<()> {
        self.inner_blocks(&mut block.body, place)?;
        let names = self.blocks.pop().unwrap_or_default();
        block.slots = names.into_values().collect();
        Ok(())
    }

    fn own_names(&mut self, body: &mut [Statement], place: Place) -> Result<()> {
        body.iter_mut().try_for_each(|Statement { kind, line }| {
            self.own_names_of(kind, place)
                .map_err(|error| error.at(*line))
        })
    }

    fn own_names_of(&mut self, statement: &mut StatementKind, mut place: Place) -> Result<()> {
        use StatementKind::*;
        match statement {
            Print(values) => self.expressions(values, place.in_branch),
            If(branches, otherwise) => {
                place.in_branch = true;
                for (test, body) in branches {
                    self.expressions([test], true)?;
                    self.own_names(body, place)?;
                }
                self.own_names(otherwise, place)
            }
            For(node) => self.expressions([&mut Arc::make_mut(node).items], place.in_branch),
            Set(target, value) => {
                self.expressions([value], place.in_branch)?;
                self.target(target, Binding::Assignment, place)
            }
            Capture(Some(target), ..) => self.target(target, Binding::Assignment, place),
            Capture(None, filters, _) => self.filters(filters),
            With(bindings, _) => {
                self.expressions(bindings.iter_mut().map(|(_, value)| value), place.in_branch)
            }
            Macro(name, _) => {
                self.write(name, place);
                Ok(())
            }
            Call(callee, arguments, _) => self.expressions(
                std::iter::once(callee).chain(arguments.each()),
                place.in_branch,
            ),
            Break | Continue if !place.can_break => {
                fail!("`break` or `continue` is outside a loop")
            }
            Text(_) | Generation(_) | Break | Continue => Ok(()),
        }
    }

    fn inner_blocks(&mut self, body: &mut [Statement], place: Place) -> Result<()> {
        body.iter_mut().try_for_each(|Statement { kind, line }| {
            self.inner_blocks_of(kind, place)
                .map_err(|error| error.at(*line))
        })
    }

    fn inner_blocks_of(&mut self, statement: &mut StatementKind, place: Place) -> Result<()> {
        use StatementKind::*;
        match statement {
            If(branches, otherwise) => {
                let mut bodies = branches.iter_mut().map(|(_, body)| body).chain([otherwise]);
                bodies.try_for_each(|body| self.inner_blocks(body, place))
            }
            For(node) => self.for_blocks(Arc::make_mut(node), place),
            Capture(_, filters, block) => {
                self.blocks.push(IndexMap::new());
                self.own_names(&mut block.body, place)?;
                self.filters(filters)?;
                self.close(block, place)
            }
            With(bindings, block) => self.block(block, place, |this| {
                bindings.iter_mut().try_for_each(|(target, _)| {
                    this.target(target, Binding::Parameter, Place::default())
                })
            }),
            Macro(_, node) | Call(_, _, node) | Generation(node) => {
                self.macro_block(Arc::make_mut(node), place)
            }
            Text(_) | Print(_) | Set(..) | Break | Continue => Ok(()),
        }
    }

    fn for_blocks(&mut self, node: &mut For, outer: Place) -> Result<()> {
        let place = Place {
            in_for: true,
            can_break: true,
            ..outer
        };
        if let Some(condition) = node.condition.as_mut().map(Arc::make_mut) {
            self.block(&mut condition.block, place, |this| {
                this.target(&mut condition.target, Binding::Parameter, place)?;
                this.expressions([&mut condition.test], false)
            })?;
        }
        self.block(&mut node.body, place, |this| {
            this.declare(&mut Arc::<str>::from("loop").into(), Initial::Unset);
            this.target(&mut node.target, Binding::Parameter, place)
        })?;
        let can_break = outer.can_break && !node.recursive;
        node.otherwise
            .iter_mut()
            .try_for_each(|block| self.block(block, Place { can_break, ..place }, |_| Ok(())))
    }

    fn macro_block(&mut self, node: &mut Macro, mut place: Place) -> Result<()> {
        place.can_break = false;
        self.block(&mut node.block, place, |this| {
            let special = [&mut node.caller, &mut node.kwargs, &mut node.varargs];
            let names = node.parameters.iter_mut().map(|(name, _)| name);
            for name in names.chain(special.into_iter().flatten()) {
                this.declare(name, Initial::Unset);
            }
            let defaults = node.parameters.iter_mut().flat_map(|(_, default)| default);
            this.expressions(defaults, false)
        })
    }

    fn filters(&mut self, filters: &mut [Applied]) -> Result<()> {
        filters.iter_mut().try_for_each(|filter| {
            self.applied(filter, false)?;
            self.expressions(filter.arguments.each(), false)
        })
    }

    fn applied(&mut self, applied: &Applied, in_branch: bool) -> Result<()> {
        match &applied.function {
            Err(error) if !in_branch && !error.is_unsupported() => return Err(error.clone()),
            _ if self.unsupported.is_some() => {}
            _ => self.unsupported = support::check_applied(applied).err(),
        }
        Ok(())
    }

    fn expressions<'a>(
        &mut self,
        values: impl IntoIterator<Item = &'a mut Expr>,
        in_branch: bool,
    ) -> Result<()> {
        values
            .into_iter()
            .try_for_each(|value| self.expression(value, in_branch))
    }

    fn expression(&mut self, value: &mut Expr, in_branch: bool) -> Result<()> {
        stack::check()?;
        let line = value.line;
        match &mut *value.kind {
            ExprKind::Name(name) => self.read(name),
            ExprKind::Filter(_, applied) | ExprKind::Test(_, applied) => {
                self.applied(applied, in_branch)
                    .map_err(|error| error.at(line))?;
            }
            _ => {}
        }
        let earlier = self.unsupported.take();
        let unsupported = earlier.or_else(|| support::check(&value.kind).err());
        self.unsupported = unsupported.map(|error| error.at(line));
        let in_branch = in_branch || matches!(*value.kind, ExprKind::Conditional(..));
        self.expressions(value.kind.children(), in_branch)
    }
}
