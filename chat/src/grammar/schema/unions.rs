//! Turns `oneOf` into `anyOf`, which means the same where nothing written for one branch fits
//! another.
//!
//! Where branches overlap only in objects that leave a property out, as in a tagged union whose
//! tags have defaults, each is narrowed until they do not.

use std::collections::HashSet;

use serde_json::Value;

use super::conjunction::{ARRAY, Conjunction, NUMBER, OBJECT, STRING};
use super::items;

/// The most comparisons for one schema: enough for a union of some hundred branches.
const FUEL: usize = 2_000_000;
const MAX_NESTING: usize = 32;

/// A change to one object's schema.
#[derive(Clone, Copy)]
pub(super) struct Narrowing<'a> {
    pub schema: &'a Value,
    pub property: &'a str,
    /// Otherwise it is forbidden.
    pub is_required: bool,
}

/// How far one attempt to prove two branches disjoint may go.
#[derive(Clone, Copy)]
struct SearchLimits {
    /// Levels of properties.
    depth: usize,
    nesting: usize,
    may_require: bool,
    may_forbid: bool,
}

pub(super) struct Unions<'a> {
    root: &'a Value,
    fuel: usize,
    pub narrowings: Vec<Narrowing<'a>>,
}

impl<'a> Unions<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self {
            root,
            fuel: FUEL,
            narrowings: Vec::new(),
        }
    }

    /// Whether the branches of `schema`'s `oneOf` exclude each other, given the narrowings.
    pub(super) fn make_disjoint(&mut self, schema: &'a Value) -> bool {
        let (root, branches) = (self.root, items(&schema["oneOf"]));
        let mut shared = Conjunction::of(root, schema);
        (shared.unions).retain(|other| !std::ptr::eq(*other, branches));
        let others = Vec::from_iter(branches.iter().map(|it| Conjunction::of(root, it)));
        let is_disjoint = self.attempt(|this| {
            branches.iter().enumerate().all(|(index, branch)| {
                let written = shared.clone().and(root, branch);
                let mut others = others.iter().enumerate().filter(|(at, _)| *at != index);
                others.all(|(_, other)| this.excludes_with_narrowing(&written, other))
            })
        });
        // Pydantic reads a tagged union only with its tag, whatever else tells the branches apart.
        let tag = schema["discriminator"]["propertyName"].as_str();
        if let Some(tag) = tag.filter(|_| is_disjoint) {
            let has_tag = |it: &&Conjunction<'a>| it.declared().any(|name| name == tag);
            for branch in others.iter().filter(has_tag) {
                self.narrow(branch, tag, true);
            }
        }
        is_disjoint
    }

    /// Tries the least narrowing first.
    fn excludes_with_narrowing(&mut self, a: &Conjunction<'a>, b: &Conjunction<'a>) -> bool {
        let limits = |depth, may_require, may_forbid| SearchLimits {
            depth,
            nesting: MAX_NESTING,
            may_require,
            may_forbid,
        };
        self.excludes(a, b, limits(1, false, false))
            || self.excludes(a, b, limits(1, true, false))
            || self.excludes(a, b, limits(4, true, false))
            || self.excludes(a, b, limits(1, true, true))
    }

    /// Keeps the narrowings that `prove` makes only if it succeeds.
    fn attempt(&mut self, prove: impl FnOnce(&mut Self) -> bool) -> bool {
        let before = self.narrowings.len();
        let holds = prove(self);
        if !holds {
            self.narrowings.truncate(before);
        }
        holds
    }

    fn spend(&mut self, fuel: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(fuel);
        self.fuel > 0
    }

    /// Whether every value that is written for `a` fails `b`.
    fn excludes(
        &mut self,
        a: &Conjunction<'a>,
        b: &Conjunction<'a>,
        mut limits: SearchLimits,
    ) -> bool {
        if limits.nesting == 0 || !self.spend(a.parts.len() + b.parts.len() + 1) {
            return false;
        }
        limits.nesting -= 1;
        let root = self.root;
        let each_of_b = |this: &mut Self, branches: &'a [Value]| {
            let mut branches = branches.iter().map(|it| Conjunction::of(root, it));
            this.attempt(|this| branches.all(|branch| this.excludes(a, &branch, limits)))
        };
        let each_of_a = |this: &mut Self, index| {
            let mut rest = a.clone();
            let branches = rest.unions.remove(index).iter();
            let mut branches = branches.map(|it| rest.clone().and(root, it));
            this.attempt(|this| branches.all(|branch| this.excludes(&branch, b, limits)))
        };
        (0..a.unions.len()).any(|index| each_of_a(self, index))
            || b.unions.iter().any(|branches| each_of_b(self, branches))
            || self.attempt(|this| this.excludes_by_keywords(a, b, limits))
    }

    fn excludes_by_keywords(
        &mut self,
        a: &Conjunction<'a>,
        b: &Conjunction<'a>,
        limits: SearchLimits,
    ) -> bool {
        let common = a.types() & b.types();
        if common == 0 {
            return true;
        }
        if let Some(values) = a.values().or(b.values()) {
            let comparisons = values.len() * b.values().map_or(1, <[_]>::len);
            let is_rejected = |value| b.rejects(value) || a.rejects(value);
            return self.spend(comparisons / 8) && values.iter().all(is_rejected);
        }
        let is_apart = |kind| {
            let (a, b) = (a.range(kind), b.range(kind));
            common & kind == 0 || a.end() < b.start() || b.end() < a.start()
        };
        common & !(NUMBER | STRING | ARRAY | OBJECT) == 0
            && [NUMBER, STRING, ARRAY].into_iter().all(is_apart)
            && (common & OBJECT == 0 || self.excludes_by_property(a, b, limits))
    }

    fn excludes_by_property(
        &mut self,
        a: &Conjunction<'a>,
        b: &Conjunction<'a>,
        mut limits: SearchLimits,
    ) -> bool {
        if limits.depth == 0 {
            return false;
        }
        limits.depth -= 1;
        let (present, needed): (HashSet<_>, HashSet<_>) =
            (a.required().collect(), b.required().collect());
        if !self.spend((present.len() + needed.len()) / 4) {
            return false;
        }
        for name in a.declared().chain(a.required()).chain(b.required()) {
            let written = a.property(self.root, name);
            // One that `b` needs fails it by its absence too.
            let decides = present.contains(name) || needed.contains(name);
            let is_tag = limits.may_require && written.values().is_some();
            if (decides || is_tag) && self.excludes(&written, &b.property(self.root, name), limits)
            {
                if !decides {
                    self.narrow(a, name, true);
                }
                return true;
            }
            if !self.spend(1) {
                return false;
            }
        }
        let absent = b.required().find(|name| !present.contains(name));
        let absent = absent.filter(|_| limits.may_forbid);
        absent.inspect(|name| self.narrow(a, name, false)).is_some()
    }

    /// Narrows the innermost schema, since keywords beside a recursive reference cannot be
    /// compiled.
    fn narrow(&mut self, object: &Conjunction<'a>, property: &'a str, is_required: bool) {
        let innermost = object.parts.iter().rfind(|part| part.is_object());
        self.narrowings.extend(innermost.map(|&schema| Narrowing {
            schema,
            property,
            is_required,
        }));
    }
}
