//! Parameters that each stand between tags. A string is bare text there, and any other value JSON.

use serde_json::Value;

use super::Writer;
use super::keywords::{Property, branches, has_only, or_null, properties, string};
use crate::grammar::lark::{TEXT, literal, terminal};
use crate::tool_calls::{Padding, ParameterTags, ParameterTypes, Types};

impl<'a> Writer<'a> {
    pub(super) fn tagged(
        &mut self,
        tags: &ParameterTags,
        types: &ParameterTypes,
    ) -> Option<String> {
        let pad = tags.padding.usual();
        let close = literal(&format!("{pad}{}", tags.close));
        let mut limits = format!("~({TEXT} {} {TEXT})", literal(&tags.close));
        for text in &tags.implied_closes {
            limits += &format!(" & ~({TEXT} {} {TEXT})", literal(text.trim_start()));
        }
        if tags.padding == Padding::Space {
            limits += &format!(r" & ~(/\s/ {TEXT}) & ~({TEXT} /\s/)");
        }
        let Some(properties) = properties(self.resolved(self.root))? else {
            let open = self.define("OPEN", &terminal(&tags.open));
            let value = format!("{} ({TEXT} & {limits}) {close}", literal(pad));
            return Some(format!("({open} {})*", self.define("VALUE", &value)));
        };
        let mut members = Vec::new();
        for Property {
            name,
            schema,
            is_required,
        } in properties
        {
            // The parser must read the key back.
            let tag = tags.open.write(name, 0);
            let found = tags.open.read(&tag, std::iter::empty()).ok()?;
            if found.capture.trim_start() != name || !found.rest.is_empty() || tag.len() > 256 {
                return None;
            }
            let open = format!("{} {}", terminal(&tags.open.filled(name)), literal(pad));
            let value = if !types.get(name).has(Types::STRING) {
                let constants = self.python_constants(schema);
                format!("({}{constants}) {close}", self.json(schema))
            } else if types.get(name).is_text() {
                let text = self.text_or_null(schema)?;
                let constants = self.python_constants(schema);
                self.define(
                    "VALUE",
                    &format!("(({text}{constants}) & {limits}) {close}"),
                )
            } else {
                // The parser could take a string for another of its types.
                return None;
            };
            let member = format!("{} {value}", self.define("OPEN", &open));
            members.push((member, is_required));
        }
        Some(self.sequence(members, ""))
    }

    /// Further alternatives. Some templates print a value as Python does, so their models do too.
    fn python_constants(&self, schema: &'a Value) -> String {
        let plain = branches(self.resolved(schema))
            .iter()
            .filter(|it| has_only(it, "type"));
        let types = plain.flat_map(|it| {
            it["type"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&it["type"]])
        });
        let constants = types.map(|kind| match kind.as_str() {
            Some("boolean") => r#" | "True" | "False""#,
            Some("null") => r#" | "None""#,
            _ => "",
        });
        constants.collect()
    }

    /// The body of a terminal.
    fn text_or_null(&self, schema: &'a Value) -> Option<String> {
        let branch = |schema: &Value| match has_only(schema, "type") && schema["type"] == "null" {
            true => Some(literal("null")),
            false => Some(or_null(schema, format!("({})", string(schema)?))),
        };
        let branches = branches(self.resolved(schema));
        let branches = branches.iter().map(|it| branch(self.resolved(it)));
        Some(branches.collect::<Option<Vec<_>>>()?.join(" | "))
    }
}
