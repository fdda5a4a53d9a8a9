//! The types that a function's schema gives its parameters, for notations that write a string and a
//! number alike.

use std::collections::HashMap;
use std::ops::BitOr;

use serde_json::{Number, Value};

use super::json::to_json;

/// How many of the schemas that a function's is made of are searched for parameters.
const MAX_BRANCHES: usize = 64;
/// How far references and unions are followed from a parameter.
const MAX_DEPTH: usize = 32;

/// A set of JSON Schema's types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Types(u8);

impl BitOr for Types {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Types {
    const NONE: Self = Self(0);
    pub(crate) const STRING: Self = Self(1);
    const NULL: Self = Self(2);
    const BOOLEAN: Self = Self(4);
    const INTEGER: Self = Self(8);
    const NUMBER: Self = Self(16);
    const ARRAY: Self = Self(32);
    const OBJECT: Self = Self(64);
    const ALL: Self = Self(127);

    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether a value is a string, or else null.
    pub(crate) fn is_text(self) -> bool {
        self | Self::NULL == Self::STRING | Self::NULL
    }

    /// Whether a value that begins with `text` can only be a string.
    pub(super) fn must_be_string(self, text: &str) -> bool {
        let may_be_null = ["null", "None"].iter().any(|it| it.starts_with(text));
        self.is_text() && !(self.has(Self::NULL) && may_be_null)
    }

    /// Whether `text` begins an object or a list, where that is one of the types.
    pub(super) fn opens_container(self, text: &str) -> bool {
        (self.has(Self::OBJECT) && text.starts_with('{'))
            || (self.has(Self::ARRAY) && text.starts_with('['))
    }

    /// `text` as JSON of one of these types. What fits none stays a string.
    pub(super) fn cast(self, text: &str) -> String {
        let word = text.trim();
        let allows_null = self.has(Self::NULL) || !self.has(Self::STRING);
        let cast = match word {
            "null" | "None" if allows_null => Some("null".into()),
            _ if self.opens_container(word) => to_json(word),
            _ => self.number(word).or_else(|| self.boolean(word)),
        };
        cast.unwrap_or_else(|| Value::from(text).to_string())
    }

    fn boolean(self, word: &str) -> Option<String> {
        let value = match &*word.to_ascii_lowercase() {
            "true" => true,
            "false" => false,
            digit @ ("0" | "1") if !self.has(Self::STRING) => digit == "1",
            _ => return None,
        };
        self.has(Self::BOOLEAN).then(|| value.to_string())
    }

    /// With its digits as they were written, so that none is rounded.
    fn number(self, word: &str) -> Option<String> {
        let number = serde_json::from_str::<Number>(word).ok()?.as_f64()?;
        if self.has(Self::NUMBER) {
            return Some(word.into());
        }
        let whole = match word.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => word,
        };
        (self.has(Self::INTEGER) && number.fract() == 0.0).then(|| whole.into())
    }

    fn named(name: &str) -> Self {
        match name {
            "string" => Self::STRING,
            "null" => Self::NULL,
            "boolean" => Self::BOOLEAN,
            "integer" => Self::INTEGER,
            "number" => Self::NUMBER,
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => Self::NONE,
        }
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::String(_) => Self::STRING,
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(_) => Self::NUMBER,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }
}

/// Reads each schema once, however many parameters refer to it.
struct SchemaReader<'a> {
    root: &'a Value,
    known: HashMap<*const Value, Types>,
}

impl SchemaReader<'_> {
    fn types(&mut self, schema: &Value, depth: usize) -> Types {
        if let Some(&types) = self.known.get(&std::ptr::from_ref(schema)) {
            return types;
        }
        if depth == MAX_DEPTH {
            return Types::NONE;
        }
        // What refers back to it adds nothing.
        self.known.insert(schema, Types::NONE);
        let names = items(&schema["type"]).iter().chain([&schema["type"]]);
        let named = names.filter_map(Value::as_str).map(Types::named);
        let values = items(&schema["enum"]).iter().chain(schema.get("const"));
        let nullable = (schema["nullable"] == true).then_some(Types::NULL);
        let inner = parts(self.root, schema).map(|part| self.types(part, depth + 1));
        let all = named
            .chain(values.map(Types::of_value))
            .chain(nullable)
            .chain(inner);
        let types = all.fold(Types::NONE, Types::bitor);
        self.known.insert(schema, types);
        types
    }
}

#[derive(Debug, Default)]
pub(crate) struct ParameterTypes {
    listed: HashMap<String, Types>,
    /// For a parameter that is not listed, or has no type.
    other: Types,
}

impl ParameterTypes {
    /// With `guesses`, a parameter with no type may have any. Without, it is a string.
    pub(crate) fn of(schema: &Value, guesses: bool) -> Self {
        let mut listed = HashMap::<_, Types>::new();
        let mut reader = SchemaReader {
            root: schema,
            known: HashMap::new(),
        };
        for branch in branches(schema) {
            for (name, property) in branch["properties"].as_object().into_iter().flatten() {
                let types = listed.entry(name.clone()).or_default();
                *types = *types | reader.types(property, 0);
            }
        }
        listed.retain(|_, types| *types != Types::NONE);
        let other = match reader.types(&schema["additionalProperties"], 0) {
            Types::NONE if guesses => Types::ALL,
            Types::NONE => Types::STRING,
            types => types,
        };
        Self { listed, other }
    }

    pub(crate) fn get(&self, name: &str) -> Types {
        self.listed.get(name).copied().unwrap_or(self.other)
    }
}

/// The schemas that `schema` refers to or is made of.
fn parts<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    let pointer = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
    let target = pointer.and_then(|pointer| root.pointer(pointer));
    let lists = ["anyOf", "oneOf", "allOf"].map(|keyword| items(&schema[keyword]));
    target.into_iter().chain(lists.into_iter().flatten())
}

/// `root`, its parts, and theirs.
fn branches(root: &Value) -> Vec<&Value> {
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&schema) = found.get(next) {
        for branch in parts(root, schema).take(MAX_BRANCHES - found.len()) {
            if !found.iter().any(|known| std::ptr::eq(*known, branch)) {
                found.push(branch);
            }
        }
        next += 1;
    }
    found
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
