//! Adds to each operation what follows from its path: the path's parameters, and the refusals of
//! the layers and extractors in front of it.

use std::collections::BTreeMap;
use std::convert::identity;

use serde_json::{Map, Value, json};

use crate::api::lorax::{self, DEPLOYMENT_URL, LoraxError};

const DEPLOYMENT_TAG: &str = "At a deployment";

/// A status, its name among the document's shared responses, and its meaning.
type Refusal = (u16, &'static str, &'static str);

const BAD_REQUEST: Refusal = (400, "BadRequest", "Malformed JSON, or a bad field");
const NO_KEY: Refusal = (401, "Unauthorized", "A missing, unknown or expired key");
const FORBIDDEN: Refusal = (403, "Forbidden", "Not allowed to this key or tenant");
const NOT_FOUND: Refusal = (404, "NotFound", "No such thing in this tenant");
const STALE: Refusal = (412, "PreconditionFailed", "A precondition does not hold");
const TOO_LARGE: Refusal = (413, "TooLarge", "The body is over a limit");
const FAILED: Refusal = (500, "Failed", "The server failed; its log has the cause");
const UNAVAILABLE: Refusal = (503, "Unavailable", "Overloaded, or partly down");

pub(super) fn apply(document: &mut Value, open_paths: &[String]) {
    let (mut paths, mut shared) = (Map::new(), BTreeMap::new());
    for (pattern, mut item) in entries(document["paths"].take()) {
        for operation in item.as_object_mut().into_iter().flat_map(Map::values_mut) {
            let dialect = ErrorDialect::of(&pattern);
            let mut responses: BTreeMap<_, _> = entries(operation["responses"].take()).collect();
            for (_, refusal) in responses.range_mut("400".to_owned()..) {
                refusal["content"] = dialect.content.clone();
            }
            if open_paths.contains(&pattern) {
                operation["security"] = json!([]);
            } else {
                for (status, name, meaning) in refusals(&pattern, operation) {
                    let name = format!("{}{name}", dialect.prefix);
                    let reference = json!({"$ref": format!("#/components/responses/{name}")});
                    responses.insert((dialect.status)(status).to_string(), reference);
                    let response = json!({"description": meaning, "content": dialect.content});
                    shared.insert(name, response);
                }
            }
            operation["responses"] = json!(responses);
            add_path_parameters(&pattern, operation);
            rename_at_deployment(&pattern, operation);
        }
        // OpenAPI has no mark for a parameter that may hold slashes.
        paths.insert(pattern.replace("{*", "{"), item);
    }
    document["paths"] = paths.into();
    document["components"]["responses"] = json!(shared);
}

fn entries(object: Value) -> impl Iterator<Item = (String, Value)> {
    match object {
        Value::Object(fields) => fields.into_iter(),
        _ => Map::new().into_iter(),
    }
}

fn refusals(pattern: &str, operation: &Value) -> Vec<Refusal> {
    let mut parameters = operation["parameters"].as_array().into_iter().flatten();
    let is_conditional = parameters.any(|parameter| parameter["name"] == "If-Match");
    let can_be_missing = pattern.contains('{') || !pattern.starts_with("/admin/");
    let mut refusals = vec![BAD_REQUEST, NO_KEY, FORBIDDEN, FAILED, UNAVAILABLE];
    refusals.extend(can_be_missing.then_some(NOT_FOUND));
    refusals.extend(is_conditional.then_some(STALE));
    refusals.extend(operation.get("requestBody").map(|_| TOO_LARGE));
    refusals
}

/// Whose error body a route gives.
struct ErrorDialect {
    /// Starts the names of its shared responses.
    prefix: &'static str,
    /// Its status for an error to which the OpenAI routes give this one.
    status: fn(u16) -> u16,
    content: Value,
}

impl ErrorDialect {
    fn of(pattern: &str) -> Self {
        let new = |prefix, status, schema: Value| Self {
            prefix,
            status,
            content: json!({"application/json": {"schema": schema}}),
        };
        let [openai, lorax] = ["Error", "LoraxError"]
            .map(|name| json!({"$ref": format!("#/components/schemas/{name}")}));
        if lorax::is_own_route(pattern) {
            new("Lorax", LoraxError::status_for, lorax)
        } else if pattern.ends_with("/tokenize") {
            // The request's body decides.
            new("Tokenize", identity, json!({"oneOf": [openai, lorax]}))
        } else {
            new("", identity, openai)
        }
    }
}

/// A handler cannot list them all, since some come from the prefix that it is nested under.
fn add_path_parameters(pattern: &str, operation: &mut Value) {
    let segments: Vec<_> = pattern.split('/').collect();
    let describe = |pair: &[&str]| {
        let name = pair[1].strip_prefix('{')?.trim_matches(['*', '}']);
        let (meaning, example) = match (pair[0], name) {
            (_, "tenant") => ("The tenant's name", json!("default")),
            ("deployments" | "llms", _) => ("The deployment's name", json!("prod")),
            ("adapters", _) => ("The adapter's name", json!("support")),
            ("versions", _) => ("The version's number", json!(1)),
            ("aliases", _) => ("The alias's name", json!("stable")),
            ("keys", _) => ("The key's id", json!("key_01a5c3f27b40d91e66a08c35")),
            ("models", _) => ("The model's name, with any slashes", json!("support")),
            _ => panic!("`{name}` in {pattern} needs a description here"),
        };
        let kind = example.as_str().map_or("integer", |_| "string");
        Some(json!({
            "name": name, "in": "path", "required": true, "description": meaning,
            "schema": {"type": kind}, "example": example,
        }))
    };
    let own = operation["parameters"].as_array().into_iter().flatten();
    let own = own.filter(|parameter| parameter["in"] != "path").cloned();
    let in_path = segments.windows(2).filter_map(describe);
    let all: Vec<_> = in_path.chain(own).collect();
    if !all.is_empty() {
        operation["parameters"] = all.into();
    }
}

/// The same handler serves at the root, and no two operations may share an id.
fn rename_at_deployment(pattern: &str, operation: &mut Value) {
    let suffix = match pattern.strip_prefix(DEPLOYMENT_URL) {
        None => return,
        Some("/") => "_at_deployment_with_slash",
        Some(_) => "_at_deployment",
    };
    if let Value::String(id) = &mut operation["operationId"] {
        id.push_str(suffix);
    }
    operation["tags"] = json!([DEPLOYMENT_TAG]);
}
