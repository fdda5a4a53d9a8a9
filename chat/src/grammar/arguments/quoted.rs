//! Values with bare keys, and with strings between a format's own quotes.

use serde_json::{Value, json};

use super::Writer;
use super::keywords::{has_only, is_of_type, or_null, properties, string};
use crate::grammar::lark::{TEXT, literal};
use crate::tool_calls::Quotes;

impl<'a> Writer<'a> {
    fn quoted(&mut self, schema: &'a Value, quotes: &Quotes) -> String {
        if let Some((reference, target)) = self.target(schema) {
            if let Some(name) = self.definitions.get(reference) {
                return name.clone();
            }
            let name = self.name("definition");
            self.definitions.insert(reference, name.clone());
            let body = self.quoted(target, quotes);
            self.lark.extend([&name, ": ", &body, "\n"]);
            return name;
        }
        let written = match &schema["anyOf"] {
            Value::Array(union) if has_only(schema, "anyOf") => {
                let union = union.iter().filter(|branch| **branch != false);
                let union = Vec::from_iter(union.map(|branch| self.quoted(branch, quotes)));
                (!union.is_empty()).then(|| union.join(" | "))
            }
            _ if *schema == true || has_only(schema, "") => Some(self.quoted_any(quotes)),
            _ if is_of_type(schema, "object") => self.quoted_object(schema, quotes),
            _ if is_of_type(schema, "array") => self.quoted_list(schema, quotes),
            _ => string(schema).map(|text| self.quoted_string(&text, quotes)),
        };
        match written {
            Some(body) => self.define("value", &or_null(schema, body)),
            None => self.json(schema),
        }
    }

    fn quoted_string(&mut self, text: &str, quotes: &Quotes) -> String {
        let (open, close) = (literal(&quotes.open), literal(&quotes.close));
        // Nor may its end join the closing quote's start into an earlier one.
        let closed = format!("(({text}) {close}) & ~({TEXT} {close} /(?s:.+)/)");
        self.define("STRING", &format!("{open} ({closed})"))
    }

    pub(super) fn quoted_object(&mut self, schema: &'a Value, quotes: &Quotes) -> Option<String> {
        let Some(mut properties) = properties(schema)? else {
            return Some(free_object(&self.quoted_any(quotes)));
        };
        // Gemma's template sorts the keys, so its models do too.
        properties.sort_by_key(|property| property.name.to_lowercase());
        let members = properties.into_iter().map(|property| {
            let key = literal(&Quotes::key(property.name));
            let member = format!("{key} {}", self.quoted(property.schema, quotes));
            (member, property.is_required)
        });
        let members = members.collect();
        Some(format!(r#""{{" {} "}}""#, self.sequence(members, ",")))
    }

    fn quoted_list(&mut self, schema: &'a Value, quotes: &Quotes) -> Option<String> {
        let bound = |keyword| schema.get(keyword).map(Value::as_u64);
        let (least, most) = (bound("minItems").unwrap_or(Some(0))?, bound("maxItems"));
        let most = match most {
            Some(most) => most.filter(|most| (least.max(1)..1 << 16).contains(most))? - 1,
            None => i32::MAX as u64,
        };
        let items = schema.get("items").unwrap_or(&Value::Bool(true));
        let is_plain = has_only(schema, "type items minItems maxItems") && least < 1 << 16;
        if !is_plain || items.is_array() || *items == false {
            return None;
        }
        let (item, fewest) = (self.quoted(items, quotes), least.saturating_sub(1));
        let mark = if least == 0 { "?" } else { "" };
        Some(format!(
            r#""[" ({item} ("," {item}){{{fewest},{most}}}){mark} "]""#
        ))
    }

    fn quoted_any(&mut self, quotes: &Quotes) -> String {
        const ANY: &str = "any";
        if self.definitions.insert(ANY, ANY.into()).is_none() {
            let string = self.quoted_string(TEXT, quotes);
            let scalar = self.json(&json!({"type": ["number", "boolean", "null"]}));
            let (list, object) = (r#""[" (any ("," any)*)? "]""#, free_object(ANY));
            self.lark += &format!("{ANY}: {string} | {scalar} | {list} | {object}\n");
        }
        ANY.into()
    }
}

fn free_object(value: &str) -> String {
    let member = format!(r"/\w[\w .-]*:/ {value}");
    format!(r#""{{" ({member} ("," {member})*)? "}}""#)
}
