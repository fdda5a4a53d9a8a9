//! Reads the keywords of a prepared schema that every notation can be held to.

use llguidance::regex_to_lark;
use serde_json::{Value, json};

use crate::grammar::lark::{TEXT, literal};

/// What a prepared schema has at its root, besides keywords.
const ROOT_KEYS: [&str; 3] = ["$defs", "$schema", "x-guidance"];

pub(super) struct Property<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

/// Whether `schema` is an object with none but these keywords.
pub(super) fn has_only(schema: &Value, keywords: &str) -> bool {
    let is_listed = |key: &String| keywords.split(' ').chain(ROOT_KEYS).any(|it| it == key);
    (schema.as_object()).is_some_and(|schema| schema.keys().all(is_listed))
}

/// Whether `kind` is the one type of `schema`, apart from null.
pub(super) fn is_of_type(schema: &Value, kind: &str) -> bool {
    let types = &schema["type"];
    *types == kind || *types == json!([kind, "null"]) || *types == json!(["null", kind])
}

fn may_be_of_type(schema: &Value, kind: &str) -> bool {
    schema.get("type").is_none() || is_of_type(schema, kind)
}

/// `body`, and null too if `schema` lists it among its types.
pub(super) fn or_null(schema: &Value, body: String) -> String {
    let lists =
        |keyword: &str, item: Value| schema[keyword].as_array().map(|it| it.contains(&item));
    let is_nullable = lists("type", "null".into()) == Some(true)
        && lists("enum", Value::Null) != Some(false)
        && schema.get("const").is_none();
    match is_nullable {
        true => format!(r#"{body} | "null""#),
        false => body,
    }
}

/// The branches of a union, or else `schema` alone.
pub(super) fn branches(schema: &Value) -> &[Value] {
    match schema["anyOf"].as_array() {
        Some(union) if has_only(schema, "anyOf") && !union.is_empty() => union,
        _ => std::slice::from_ref(schema),
    }
}

/// `None` unless `schema` is a plain object's. The inner `None` is for one that takes any members.
pub(super) fn properties(schema: &Value) -> Option<Option<Vec<Property<'_>>>> {
    let keywords = "type properties required additionalProperties";
    if !has_only(schema, keywords) || !may_be_of_type(schema, "object") {
        return None;
    }
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let listed = schema["properties"].as_object().into_iter().flatten();
    let listed = listed.filter(|(_, schema)| **schema != false);
    let listed = Vec::from_iter(listed.map(|(name, schema)| Property {
        name,
        schema,
        is_required: required.iter().any(|it| it == name),
    }));
    if listed.iter().filter(|it| it.is_required).count() < required.len() {
        return None;
    }
    match schema.get("additionalProperties") {
        Some(Value::Bool(false)) => Some(Some(listed)),
        None if schema.get("properties").is_some() => Some(Some(listed)),
        None | Some(Value::Bool(true)) if listed.is_empty() => Some(None),
        _ => None,
    }
}

/// The body of a terminal for the text of a string, if `schema` is a plain string's.
pub(super) fn string(schema: &Value) -> Option<String> {
    let keywords = "type enum const pattern minLength maxLength";
    if !has_only(schema, keywords) || !may_be_of_type(schema, "string") {
        return None;
    }
    let mut conditions = vec![TEXT.to_owned()];
    let constant = schema.get("const").map(std::slice::from_ref);
    let listed = schema["enum"].as_array().map(Vec::as_slice);
    for values in constant.into_iter().chain(listed) {
        if values.iter().any(|it| !it.is_string() && !it.is_null()) {
            return None;
        }
        let texts = Vec::from_iter(values.iter().filter_map(Value::as_str).map(literal));
        conditions.push((!texts.is_empty()).then(|| format!("({})", texts.join(" | ")))?);
    }
    if let Some(pattern) = schema.get("pattern") {
        // A terminal matches the whole text, and a schema's pattern any part of it.
        let inner = pattern.as_str()?.strip_prefix('^')?.strip_suffix('$')?;
        let is_plain = !inner.ends_with('\\') && !inner.contains('$');
        conditions.push(is_plain.then(|| format!("/(?:{})/", regex_to_lark(inner, "dw")))?);
    }
    let bound = |keyword| schema.get(keyword).map(Value::to_string);
    if let bounds @ ((Some(_), _) | (_, Some(_))) = (bound("minLength"), bound("maxLength")) {
        let (least, most) = (bounds.0.unwrap_or("0".into()), bounds.1.unwrap_or_default());
        conditions.push(format!("/(?s:.{{{least},{most}}})/"));
    }
    Some(conditions.join(" & "))
}
