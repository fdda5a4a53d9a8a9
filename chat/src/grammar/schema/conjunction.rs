//! All that a value must satisfy at once, read through references and `allOf`.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::{follow, items};
use crate::grammar::matcher::is_same_json;

pub(super) const NUMBER: u8 = 0b11;
const INTEGER: u8 = 0b01;
const FRACTION: u8 = 0b10;
pub(super) const STRING: u8 = 1 << 2;
pub(super) const ARRAY: u8 = 1 << 3;
pub(super) const OBJECT: u8 = 1 << 4;
const BOOLEAN: u8 = 1 << 5;
const NULL: u8 = 1 << 6;

/// Further schemas are left out, which only makes a conjunction seem to allow more than it does.
const MAX_PARTS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Conjunction<'a> {
    /// The outermost first.
    pub parts: Vec<&'a Value>,
    /// The branches of each `anyOf` and `oneOf` in them.
    pub unions: Vec<&'a [Value]>,
}

impl<'a> Conjunction<'a> {
    pub(super) fn of(root: &'a Value, schema: &'a Value) -> Self {
        Self::default().and(root, schema)
    }

    pub(super) fn and(mut self, root: &'a Value, schema: &'a Value) -> Self {
        let is_known = self.parts.iter().any(|part| std::ptr::eq(*part, schema));
        if is_known || self.parts.len() == MAX_PARTS {
            return self;
        }
        self.parts.push(schema);
        let unions = ["anyOf", "oneOf"].map(|keyword| items(&schema[keyword]));
        (self.unions).extend(unions.into_iter().filter(|branches| !branches.is_empty()));
        let target = schema["$ref"].as_str().and_then(|it| follow(root, it));
        let others = items(&schema["allOf"]).iter().take(MAX_PARTS).chain(target);
        others.fold(self, |all, other| all.and(root, other))
    }

    /// A bit for each kind of value that it may allow.
    pub(super) fn types(&self) -> u8 {
        let of_part = |part: &&Value| match &part["type"] {
            _ if **part == false => 0,
            Value::String(name) => type_named(name),
            Value::Array(names) => {
                let names = names.iter().filter_map(Value::as_str);
                names.fold(0, |all, name| all | type_named(name))
            }
            _ => u8::MAX,
        };
        self.parts.iter().map(of_part).fold(u8::MAX, |a, b| a & b)
    }

    /// A list that holds every value that it allows, if it has one.
    pub(super) fn values(&self) -> Option<&'a [Value]> {
        self.parts.iter().find_map(|part| listed(part))
    }

    /// True only where it surely does not allow `value`.
    pub(super) fn rejects(&self, value: &Value) -> bool {
        let is_listed = |values: &[Value]| values.iter().any(|other| is_same_json(value, other));
        let is_in_range = |number| self.range(NUMBER).contains(&number);
        let mut lists = self.parts.iter().filter_map(|part| listed(part));
        self.types() & type_of(value) == 0
            || !lists.all(is_listed)
            || !value.as_f64().is_none_or(is_in_range)
    }

    /// Of a number, or of the length of a string or an array.
    pub(super) fn range(&self, kind: u8) -> RangeInclusive<f64> {
        let bounds = |keyword| {
            self.parts
                .iter()
                .filter_map(move |part| part.get::<&str>(keyword)?.as_f64())
        };
        let [least, most, above, below] = match kind {
            NUMBER => ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            STRING => ["minLength", "maxLength", "", ""],
            _ => ["minItems", "maxItems", "", ""],
        };
        let is_number = |_: &f64| kind == NUMBER;
        let low = bounds(least).chain(bounds(above).filter(is_number).map(f64::next_up));
        let high = bounds(most).chain(bounds(below).filter(is_number).map(f64::next_down));
        low.fold(f64::NEG_INFINITY, f64::max)..=high.fold(f64::INFINITY, f64::min)
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &'a str> {
        let names = self.parts.iter().flat_map(|part| items(&part["required"]));
        names.filter_map(Value::as_str)
    }

    pub(super) fn declared(&self) -> impl Iterator<Item = &'a str> {
        let maps = (self.parts.iter()).filter_map(|it| it["properties"].as_object());
        maps.flat_map(|map| map.keys().map(String::as_str))
    }

    /// What an object's property must satisfy, if it is there.
    pub(super) fn property(&self, root: &'a Value, name: &str) -> Self {
        let schemas = self.parts.iter().filter_map(|part| {
            let additional = part.get("additionalProperties");
            let additional = additional.filter(|_| part.get("patternProperties").is_none());
            part["properties"].get(name).or(additional)
        });
        schemas.fold(Self::default(), |all, schema| all.and(root, schema))
    }
}

fn listed(schema: &Value) -> Option<&[Value]> {
    let only = schema.get("const").map(std::slice::from_ref);
    only.or_else(|| Some(schema["enum"].as_array()?.as_slice()))
}

fn type_named(name: &str) -> u8 {
    match name {
        "integer" => INTEGER,
        "number" => NUMBER,
        "string" => STRING,
        "array" => ARRAY,
        "object" => OBJECT,
        "boolean" => BOOLEAN,
        "null" => NULL,
        _ => u8::MAX,
    }
}

fn type_of(value: &Value) -> u8 {
    match value {
        Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => INTEGER,
        Value::Number(_) => FRACTION,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
        Value::Bool(_) => BOOLEAN,
        Value::Null => NULL,
    }
}
