//! Writes the grammar of a call's arguments in a notation other than JSON.
//!
//! llguidance compiles schemas only into JSON. So the usual keywords of objects, lists and strings
//! are written here, and a value with any other is left to it, as JSON. The parsers read that too.
//! The result may allow fewer values than the schema does, and never more.

mod keywords;
mod quoted;
mod tagged;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::lark::literal;
use super::matcher::UNIQUE;
use crate::tool_calls::{Notation, ParameterTypes, is_in_word};
use keywords::{has_only, properties};

/// `prepared` is `schema` as [`super::schema::prepare`] gives it. `None` where all of the arguments
/// must be JSON.
pub(super) fn to_lark(schema: &Value, prepared: &Value, notation: &Notation) -> Option<String> {
    // Only in JSON can the matcher tell whether an item repeats.
    let is_json = matches!(notation, Notation::Json | Notation::Object(_));
    if is_json || prepared.to_string().contains(UNIQUE) {
        return None;
    }
    let mut writer = Writer {
        root: prepared,
        lark: String::new(),
        count: 0,
        definitions: HashMap::new(),
    };
    let start = match notation {
        Notation::Json | Notation::Object(_) => None,
        Notation::Python => writer.python(),
        Notation::Quoted(quotes) => writer.quoted_object(writer.resolved(prepared), quotes),
        Notation::Tagged(tags) => {
            writer.tagged(tags, &ParameterTypes::of(schema, tags.guesses_types))
        }
    }?;
    Some(format!("start: {start}\n{}", writer.lark))
}

struct Writer<'a> {
    root: &'a Value,
    lark: String,
    /// How many names have been given out.
    count: usize,
    /// The rule for each reference's target.
    definitions: HashMap<&'a str, String>,
}

impl<'a> Writer<'a> {
    /// Lark's rules have names in lower case, and its terminals in upper case.
    fn name(&mut self, prefix: &str) -> String {
        self.count += 1;
        format!("{prefix}{}", self.count)
    }

    fn define(&mut self, prefix: &str, body: &str) -> String {
        let name = self.name(prefix);
        self.lark.extend([&name, ": ", body, "\n"]);
        name
    }

    fn json(&mut self, schema: &Value) -> String {
        let mut schema = match schema.is_object() {
            true => schema.clone(),
            false => json!({"allOf": [schema]}),
        };
        if schema.to_string().contains("\"$ref\"") {
            schema["$defs"] = self.root["$defs"].clone();
        }
        schema["x-guidance"] = self.root["x-guidance"].clone();
        self.define("json", &format!("%json {schema}"))
    }

    /// What `schema` refers to, if it does nothing else.
    fn target(&self, schema: &'a Value) -> Option<(&'a str, &'a Value)> {
        let reference = schema["$ref"]
            .as_str()
            .filter(|_| has_only(schema, "$ref"))?;
        Some((reference, self.root.pointer(reference.strip_prefix('#')?)?))
    }

    fn resolved(&self, schema: &'a Value) -> &'a Value {
        self.target(schema).map_or(schema, |(_, target)| target)
    }

    /// `members` in their order, each with whether it is required.
    fn sequence(&mut self, members: Vec<(String, bool)>, separator: &str) -> String {
        // The rest where nothing has been written yet, and where something has.
        let (mut first, mut later, separator) = (literal(""), literal(""), literal(separator));
        for (member, is_required) in members.into_iter().rev() {
            let (skipped, mark) = match is_required {
                true => (String::new(), ""),
                false => (format!(" | {first}"), "?"),
            };
            first = self.define("first", &format!("{member} {later}{skipped}"));
            later = self.define("later", &format!("({separator} {member}){mark} {later}"));
        }
        first
    }

    fn python(&mut self) -> Option<String> {
        let mut members = Vec::new();
        for property in properties(self.resolved(self.root))?? {
            if property.name.is_empty() || !property.name.chars().all(is_in_word) {
                return None;
            }
            let key = literal(&format!("{}=", property.name));
            let member = format!("{key} {}", self.json(property.schema));
            members.push((member, property.is_required));
        }
        Some(format!(r#""(" {} ")""#, self.sequence(members, ", ")))
    }
}
