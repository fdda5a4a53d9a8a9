//! Rewrites a schema in the keywords that llguidance has.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

use super::conjunction::{Conjunction, STRING};
use super::strings::{self, Format};
use super::unions::Unions;
use super::{MAX_PROPERTIES, follow, items};
use crate::grammar::matcher::{OVERLAP, UNIQUE};

/// Copied as they are, for llguidance to enforce or to refuse by name. Any other key is an
/// annotation.
const KEYWORDS: &str = "$schema type const enum required minProperties maxProperties minItems \
    maxItems minLength maxLength multipleOf dependencies dependentRequired dependentSchemas \
    contains minContains maxContains if then else unevaluatedItems unevaluatedProperties \
    $recursiveRef $dynamicRef";

/// llguidance counts in 64 bits, so a bound beyond them is clamped.
const LARGEST_BOUND: f64 = i64::MAX as f64;
const CLAMPED_BOUND: f64 = 9e18;

type Address = *const Value;

/// Each reference's target becomes a definition, so that no path depends on a keyword's name.
pub(super) fn rewrite(root: &Value) -> Result<Value, String> {
    let mut rewriter = Rewriter {
        root,
        unions: Unions::new(root),
        is_disjoint: HashMap::new(),
        narrowings: HashMap::new(),
        is_narrowed: false,
        targets: Vec::new(),
        numbers: HashMap::new(),
    };
    let mut schema = rewriter.whole()?;
    // A union may narrow a schema that had been written already.
    if !rewriter.unions.narrowings.is_empty() {
        for narrowing in std::mem::take(&mut rewriter.unions.narrowings) {
            let all = rewriter.narrowings.entry(narrowing.schema).or_default();
            all.insert((narrowing.property, narrowing.is_required));
        }
        rewriter.is_narrowed = true;
        schema = rewriter.whole()?;
    }
    // llguidance would compare the narrowed branches, and could miss that the originals overlap.
    if rewriter.is_narrowed && rewriter.is_disjoint.values().any(|it| !it) {
        return Err(OVERLAP.into());
    }
    Ok(schema)
}

struct Rewriter<'a> {
    root: &'a Value,
    unions: Unions<'a>,
    /// For each schema with a `oneOf`, whether its branches exclude each other.
    is_disjoint: HashMap<Address, bool>,
    /// Each property, and whether it is required or forbidden.
    narrowings: HashMap<Address, BTreeSet<(&'a str, bool)>>,
    is_narrowed: bool,
    targets: Vec<&'a Value>,
    /// Each target's place in `targets`.
    numbers: HashMap<Address, usize>,
}

impl<'a> Rewriter<'a> {
    fn whole(&mut self) -> Result<Value, String> {
        let (mut schema, mut definitions) = (self.schema(self.root)?, Map::new());
        while let Some(&target) = self.targets.get(definitions.len()) {
            let definition = self.schema(target)?;
            definitions.insert(format!("d{}", definitions.len()), definition);
        }
        if !schema.is_object() {
            schema = json!({"allOf": [schema]});
        }
        schema["$defs"] = definitions.into();
        Ok(schema)
    }

    fn reference(&mut self, target: &'a Value) -> Value {
        let number = *self.numbers.entry(target).or_insert_with(|| {
            self.targets.push(target);
            self.targets.len() - 1
        });
        format!("#/$defs/d{number}").into()
    }

    fn schema(&mut self, schema: &'a Value) -> Result<Value, String> {
        let Value::Object(keywords) = schema else {
            return Ok(schema.clone());
        };
        let (mut out, mut also) = (Map::new(), Vec::new());
        for (keyword, value) in keywords {
            let value = match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => {
                    let target = follow(self.root, reference);
                    self.reference(target.ok_or_else(|| {
                        format!(
                            "the `$ref` \"{reference:.200}\" points to nothing in it; only \
                             references such as \"#/$defs/name\" are followed"
                        )
                    })?)
                }
                // It would change what the references below it mean.
                ("$id", Value::String(id))
                    if !id.starts_with('#') && !std::ptr::eq(schema, self.root) =>
                {
                    return Err("an `$id` inside it is not supported; remove it".into());
                }
                ("properties", Value::Object(map)) if map.len() > MAX_PROPERTIES => {
                    let count = map.len();
                    return Err(format!(
                        "`properties` has {count} entries, but the limit is {MAX_PROPERTIES}"
                    ));
                }
                ("oneOf", Value::Array(branches)) if self.is_disjoint(schema) => {
                    let branches = self.each(branches)?;
                    match keywords.contains_key("anyOf") {
                        true => also.push(json!({"anyOf": branches})),
                        false => _ = out.insert("anyOf".into(), branches),
                    }
                    continue;
                }
                ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                    self.each(list)?
                }
                ("properties" | "patternProperties", Value::Object(map)) => {
                    let each = |(name, item): (&String, _)| Ok((name.clone(), self.schema(item)?));
                    map.iter().map(each).collect::<Result<_, String>>()?
                }
                ("items" | "additionalItems" | "additionalProperties", _) => self.schema(value)?,
                // Zod's way to say that there is no value.
                ("not", _) if *value == true || *value == json!({}) => return Ok(false.into()),
                ("uniqueItems", _) => {
                    out.extend((*value == true).then(|| (UNIQUE.into(), true.into())));
                    continue;
                }
                ("minimum" | "exclusiveMinimum", _)
                    if value.as_f64().is_some_and(|it| it < -LARGEST_BOUND) =>
                {
                    (-CLAMPED_BOUND).into()
                }
                ("maximum" | "exclusiveMaximum", _)
                    if value.as_f64().is_some_and(|it| it > LARGEST_BOUND) =>
                {
                    CLAMPED_BOUND.into()
                }
                (
                    "$ref" | "allOf" | "anyOf" | "oneOf" | "not" | "prefixItems" | "properties"
                    | "patternProperties" | "minimum" | "exclusiveMinimum" | "maximum"
                    | "exclusiveMaximum" | "pattern" | "format",
                    _,
                ) => value.clone(),
                (other, _) if KEYWORDS.split(' ').any(|known| known == other) => value.clone(),
                _ => continue,
            };
            out.insert(keyword.clone(), value);
        }
        if !fit_string(&mut out, &mut also) {
            return Ok(false.into());
        }
        if let Some(names) = keywords.get("propertyNames") {
            self.fit_names(schema, names, &mut out)?;
        }
        self.narrow(schema, &mut out);
        if !also.is_empty() {
            also.extend(out.shift_remove("allOf").map(|all| json!({"allOf": all})));
            out.insert("allOf".into(), also.into());
        }
        Ok(out.into())
    }

    fn each(&mut self, schemas: &'a [Value]) -> Result<Value, String> {
        schemas.iter().map(|schema| self.schema(schema)).collect()
    }

    fn is_disjoint(&mut self, schema: &'a Value) -> bool {
        let known = self.is_disjoint.entry(schema);
        *known.or_insert_with(|| self.unions.make_disjoint(schema))
    }

    fn narrow(&self, schema: &Value, out: &mut Map<String, Value>) {
        let narrowings = self.narrowings.get(&(schema as Address));
        for &(name, is_required) in narrowings.into_iter().flatten() {
            let (keyword, empty) = match is_required {
                true => ("required", json!([])),
                false => ("properties", json!({})),
            };
            match out.entry(keyword).or_insert(empty) {
                Value::Array(names) => names.push(name.into()),
                Value::Object(properties) => _ = properties.insert(name.into(), false.into()),
                _ => {}
            }
        }
    }

    /// `propertyNames`, as the properties that it lists or the pattern that it gives.
    fn fit_names(
        &mut self,
        schema: &'a Value,
        names: &'a Value,
        out: &mut Map<String, Value>,
    ) -> Result<(), String> {
        let refusal = "`propertyNames` can hold only an `enum`, or else, where no properties are \
                       listed, a `pattern`, a `format` or lengths";
        let names = Conjunction::of(self.root, names);
        let get =
            |keyword| Vec::from_iter(names.parts.iter().filter_map(|it| it.get::<&str>(keyword)));
        let (patterns, formats, length) = (get("pattern"), get("format"), names.range(STRING));
        let has_length = *length.start() > 0.0 || length.end().is_finite();
        let has_rule = has_length || !patterns.is_empty() || !formats.is_empty();
        if !names.unions.is_empty() || !get("not").is_empty() || !get("if").is_empty() {
            return Err(refusal.into());
        }
        let listed = names
            .values()
            .or((names.types() & STRING == 0).then_some(&[]));
        if listed.is_none() && !has_rule {
            return Ok(());
        }
        self.is_narrowed = true;
        let value = match schema.get("additionalProperties") {
            Some(Value::Bool(false)) => false.into(),
            Some(value) => json!({"$ref": self.reference(value)}),
            None => true.into(),
        };
        let declared = out.get("properties").cloned().unwrap_or_default();
        let has_names = declared.as_object().is_some_and(|it| !it.is_empty())
            || !items(&schema["required"]).is_empty();
        let (keyword, entries): (_, Value) = match (listed, &patterns[..], &formats[..]) {
            _ if out.contains_key("patternProperties") => return Err(refusal.into()),
            (Some(listed), ..) if !has_rule && listed.len() <= MAX_PROPERTIES => {
                let allowed = listed.iter().filter(|name| !names.rejects(name));
                let entry = |name| (name, declared.get::<&str>(name).unwrap_or(&value).clone());
                let entries = allowed.filter_map(Value::as_str).map(entry);
                ("properties", entries.collect())
            }
            (None, patterns, formats) if !has_names => {
                let pattern = name_pattern(patterns, formats, has_length.then_some(length));
                ("patternProperties", json!({pattern.ok_or(refusal)?: value}))
            }
            _ => return Err(refusal.into()),
        };
        out.insert(keyword.into(), entries);
        out.insert("additionalProperties".into(), false.into());
        Ok(())
    }
}

/// Zod writes a format beside the pattern that defines it.
fn name_pattern(
    patterns: &[&Value],
    formats: &[&Value],
    length: Option<RangeInclusive<f64>>,
) -> Option<String> {
    let any = |least: f64, most: f64| match most.is_finite() {
        true => format!("(?s:.{{{least},{most}}})"),
        false => format!("(?s:.{{{least},}})"),
    };
    let whole = match (patterns, formats, length) {
        ([pattern], _, None) => return pattern.as_str().map(str::to_owned),
        ([], [], Some(length)) => any(length.start().max(0.0), *length.end()),
        ([], [name], None) => match strings::format(name.as_str()?)? {
            Format::Regex(regex) => regex,
            Format::Free => any(0.0, f64::INFINITY),
            Format::Known(_) => return None,
        },
        _ => return None,
    };
    Some(format!("^(?:{whole})$"))
}

/// Rewrites `format` and `pattern`, adding to `also` what must hold besides. False where the schema
/// is to allow nothing.
fn fit_string(out: &mut Map<String, Value>, also: &mut Vec<Value>) -> bool {
    let text = |keyword: &str| Some(out.get(keyword)?.as_str()?.to_owned());
    let (format, pattern) = (text("format"), text("pattern"));
    let mut patterns = match pattern.as_deref() {
        None => Vec::new(),
        Some(strings::DURATION) if format.as_deref() == Some("duration") => Vec::new(),
        // It counts digits by looking ahead, and stands beside a branch for numbers.
        Some(text) if text.starts_with(strings::DECIMAL_START) && text.contains("(?=") => {
            return false;
        }
        Some(text) => strings::without_look_aheads(text),
    };
    let all_of = out.get("allOf");
    let has_pattern = pattern.is_some() || all_of.is_some_and(|it| it[0].get("pattern").is_some());
    match format.as_deref().map(strings::format) {
        Some(Some(Format::Known(name))) => out["format"] = name.into(),
        Some(Some(known)) => {
            out.shift_remove("format");
            if let Format::Regex(regex) = known {
                patterns.push(format!("^(?:{regex})$"));
            }
        }
        // Zod names each of its checks as a format, and gives its patterns too.
        Some(None) if has_pattern => _ = out.shift_remove("format"),
        Some(None) | None => {}
    }
    if pattern.is_some() {
        out.shift_remove("pattern");
    }
    let mut patterns = patterns.into_iter();
    if let Some(first) = patterns.next() {
        out.insert("pattern".into(), first.into());
    }
    also.extend(patterns.map(|pattern| json!({"pattern": pattern})));
    true
}
