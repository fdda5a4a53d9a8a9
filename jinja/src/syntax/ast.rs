//! The tree of a template.

use std::sync::Arc;

use num_bigint::BigInt;

use crate::builtins::Builtin;
use crate::error::{Error, Result};
use crate::python::value::{Comparison, Operator};

/// Passes over the tree recurse, and so does dropping it.
const MAX_HEIGHT: usize = 512;

/// Statements with variables of their own.
#[derive(Debug, Clone, Default)]
pub(crate) struct Block {
    pub body: Vec<Statement>,
    /// What each slot holds on entry.
    pub slots: Vec<Initial>,
}

impl From<Vec<Statement>> for Block {
    fn from(body: Vec<Statement>) -> Self {
        let slots = Vec::new();
        Self { body, slots }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Initial {
    Unset,
    /// One of the variables of the rendering, or a global.
    Variable(usize),
    /// A copy of an enclosing block's slot.
    Outer(Slot),
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Slot {
    pub blocks_up: usize,
    pub index: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Name {
    pub text: Arc<str>,
    pub slot: Slot,
}

impl From<Arc<str>> for Name {
    fn from(text: Arc<str>) -> Self {
        let slot = Slot::default();
        Self { text, slot }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Name(Name),
    /// An attribute of a namespace.
    Attribute(Name, Arc<str>),
    Tuple(Vec<Target>),
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub kind: StatementKind,
    pub line: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum StatementKind {
    Text(String),
    Print(Vec<Expr>),
    If(Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    For(Arc<For>),
    Set(Target, Expr),
    /// `{% set x %}` with a target, `{% filter %}` without.
    Capture(Option<Target>, Vec<Applied>, Block),
    With(Vec<(Target, Expr)>, Block),
    Macro(Name, Arc<Macro>),
    Call(Expr, Arguments, Arc<Macro>),
    Generation(Arc<Macro>),
    Break,
    Continue,
}

#[derive(Debug, Clone)]
pub(crate) struct For {
    pub target: Target,
    pub items: Expr,
    pub condition: Option<Arc<Condition>>,
    pub recursive: bool,
    /// Its first slot is `loop`.
    pub body: Block,
    pub otherwise: Option<Block>,
}

/// The `if` of a `for`, which sees the target in a block of its own.
#[derive(Debug, Clone)]
pub(crate) struct Condition {
    pub target: Target,
    pub test: Expr,
    pub block: Block,
}

#[derive(Debug, Clone)]
pub(crate) struct Macro {
    pub name: Option<Arc<str>>,
    pub parameters: Vec<(Name, Option<Expr>)>,
    /// Each is present if the body reads it.
    pub caller: Option<Name>,
    pub kwargs: Option<Name>,
    pub varargs: Option<Name>,
    pub block: Block,
}

#[derive(Debug, Clone)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(BigInt),
    Float(f64),
    Str(Arc<str>),
    /// A string whose escapes are not implemented.
    Unsupported(Error),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Arguments {
    pub positional: Vec<Expr>,
    pub named: Vec<(Arc<str>, Expr)>,
    pub star: Option<Box<Expr>>,
    pub double_star: Option<Box<Expr>>,
}

impl Arguments {
    pub(super) fn each(&mut self) -> impl Iterator<Item = &mut Expr> {
        let named = self.named.iter_mut().map(|(_, value)| value);
        let starred = self.star.iter_mut().chain(&mut self.double_star);
        let starred = starred.map(Box::as_mut);
        self.positional.iter_mut().chain(named).chain(starred)
    }
}

/// A filter or a test, with its arguments.
#[derive(Debug, Clone)]
pub(crate) struct Applied {
    pub name: Arc<str>,
    /// An unknown name may stay in a branch that never runs.
    pub function: Result<Builtin>,
    pub arguments: Arguments,
}

#[derive(Debug, Clone)]
pub(crate) struct Expr {
    pub kind: Box<ExprKind>,
    pub line: usize,
    height: usize,
    /// Whether Jinja2 computes it while compiling.
    pub is_constant: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum ExprKind {
    Literal(Literal),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<[Expr; 2]>),
    Attribute(Expr, Arc<str>),
    Item(Expr, Expr),
    Slice(Expr, [Option<Expr>; 3]),
    Call(Expr, Arguments),
    Filter(Expr, Applied),
    Test(Expr, Applied),
    Not(Expr),
    Negative(Expr),
    Positive(Expr),
    Binary(Operator, Expr, Expr),
    Concat(Vec<Expr>),
    And(Expr, Expr),
    Or(Expr, Expr),
    Compare(Expr, Vec<(Comparison, Expr)>),
    /// `b if a else c`, in the order `a`, `b`, `c`.
    Conditional(Expr, Expr, Option<Expr>),
}

impl Expr {
    pub(super) fn new(mut kind: ExprKind, line: usize) -> Result<Self> {
        let mut is_constant = match &kind {
            ExprKind::Name(_) | ExprKind::Call(..) => false,
            ExprKind::Filter(_, filter) => !matches!(
                &*filter.name,
                "map" | "select" | "reject" | "selectattr" | "rejectattr"
            ),
            _ => true,
        };
        let mut height = 1;
        for child in kind.children() {
            height = height.max(child.height + 1);
            is_constant &= child.is_constant;
        }
        if height > MAX_HEIGHT {
            fail!("an expression is nested more than {MAX_HEIGHT} deep");
        }
        Ok(Self {
            kind: Box::new(kind),
            line,
            height,
            is_constant,
        })
    }
}

impl ExprKind {
    pub(super) fn children(&mut self) -> Vec<&mut Expr> {
        use ExprKind::*;
        use std::iter::once;
        match self {
            Literal(_) | Name(_) => Vec::new(),
            List(items) | Tuple(items) | Concat(items) => items.iter_mut().collect(),
            Dict(pairs) => pairs.iter_mut().flatten().collect(),
            Attribute(value, _) | Not(value) | Negative(value) | Positive(value) => vec![value],
            Item(a, b) | Binary(_, a, b) | And(a, b) | Or(a, b) => vec![a, b],
            Slice(value, bounds) => once(value).chain(bounds.iter_mut().flatten()).collect(),
            Call(value, arguments)
            | Filter(value, Applied { arguments, .. })
            | Test(value, Applied { arguments, .. }) => {
                once(value).chain(arguments.each()).collect()
            }
            Compare(first, rest) => once(first)
                .chain(rest.iter_mut().map(|(_, value)| value))
                .collect(),
            Conditional(a, b, c) => [a, b].into_iter().chain(c).collect(),
        }
    }
}
