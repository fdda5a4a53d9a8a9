//! Keywords that llguidance lacks. `tests/e2e/test_schemas.py` has what Pydantic and Zod write.

use std::collections::BTreeSet;

use crate::testing::*;

fn assert_allows(schema: Value, good: &[&str], bad: &[&str]) {
    let (processor, options) = (
        processor("llama", json!({})),
        under(Constraint::JsonSchema(schema)),
    );
    let grammar = compile(&processor, &raw(&processor, "Hi"), &options).unwrap();
    check(&processor, &*grammar, good, bad);
}

#[test]
fn a_union_is_served_where_its_branches_can_be_kept_apart() {
    let schema = json!({"oneOf": [{"type": "integer"}, {"$ref": "#/$defs/L"}], "$defs": {"L": {"type": "array"}}});
    assert_allows(schema, &["1", "[]"], &["{}", "1.5"]);
    let ranges = json!({"type": "number", "oneOf": [{"exclusiveMaximum": 0}, {"minimum": 0, "maximum": 1}, {"const": 2}]});
    assert_allows(ranges, &["-1", "0", "2"], &["3"]);
    let either = json!({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
    assert_allows(
        either,
        &[r#"{"a":1}"#, r#"{"b":1}"#],
        &[r#"{"a":1,"b":1}"#, r#"{"b":1,"a":1}"#, "{}"],
    );

    let tree = json!({"oneOf": [{"$ref": "#/$defs/leaf"}, {"$ref": "#/$defs/not"}], "$defs": {
        "leaf": {"type": "object", "properties": {"op": {"const": "leaf", "default": "leaf"}}},
        "not": {"type": "object", "properties": {"op": {"const": "not"}, "of": {"$ref": "#", "deprecated": true}}},
    }});
    assert_allows(
        tree,
        &[r#"{"op":"not","of":{"op":"leaf"}}"#],
        &["{}", r#"{"op":"not","of":{}}"#],
    );
}

#[test]
fn names_formats_and_look_aheads_are_enforced() {
    let keyed = |names| json!({"type": "object", "propertyNames": names, "additionalProperties": {"type": "null"}});
    assert_allows(
        keyed(json!({"enum": ["a", "b"]})),
        &["{}", r#"{"b":null}"#],
        &[r#"{"c":null}"#, r#"{"a":1}"#],
    );
    assert_allows(
        keyed(json!({"maxLength": 1})),
        &[r#"{"é":null}"#],
        &[r#"{"ab":null}"#],
    );
    assert_allows(
        json!({"type": "string", "format": "date"}),
        &[r#""2024-02-29""#, r#""2000-02-29""#, r#""2023-12-31""#],
        &[
            r#""2023-02-29""#,
            r#""1900-02-29""#,
            r#""0000-01-01""#,
            r#""2023-04-31""#,
        ],
    );
    assert_allows(
        json!({"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)(?=.*\d)[a\d.]+$"}),
        &[r#""a.1.""#],
        &[r#"".1""#, r#""1..a""#, r#""a""#, r#""b1""#],
    );
}

#[test]
fn unique_items_are_never_repeated() {
    let set = |items| json!({"type": "array", "items": items, "uniqueItems": true});
    assert_allows(
        set(json!({})),
        &[r#"[1, 12, "1", "a,\"", "a,", [1, 1], {"a": 1}, {"a": 2}]"#],
        &[
            "[1, 1]",
            "[1,1.0 ]",
            r#"["a","b","a"]"#,
            r#"[{"a":1,"b":2}, {"b": 2, "a": 1}]"#,
            "[[], [ ]]",
        ],
    );
    let fields = json!({"set": {"$ref": "#/$defs/sets"}, "list": {"type": "array"}});
    assert_allows(
        json!({"properties": fields, "$defs": {"sets": set(set(json!({})))}}),
        &[r#"{"set": [[1], [1, 2]], "list": [1, 1]}"#],
        &[r#"{"set": [[1], [1]]}"#, r#"{"set": [[2, 2]]}"#],
    );
}

#[test]
fn unique_items_never_reach_a_point_where_only_a_repeat_could_follow() {
    let processor = processor("llama", json!({}));
    let schema =
        json!({"type": "array", "items": {"enum": ["ab", "ac", "d"]}, "uniqueItems": true});
    let grammar = compile(
        &processor,
        &raw(&processor, "Hi"),
        &under(Constraint::JsonSchema(schema)),
    )
    .unwrap();
    for (text, want) in [
        (r#"["ab",""#, "ad"),
        (r#"["ab","ac",""#, "d"),
        (r#"["d","ab","ac""#, "]"),
    ] {
        let mut grammar = grammar.clone();
        spell(&processor, text)
            .into_iter()
            .for_each(|id| grammar.advance(id).unwrap());
        let bytes = allowed(&mut grammar)
            .into_iter()
            .map(|id| processor.token_bytes(id));
        let next: BTreeSet<_> = bytes
            .filter_map(|bytes| bytes.trim_ascii().first().copied())
            .collect();
        assert_eq!(next, want.bytes().collect(), "{text}");
    }
}

#[test]
fn unique_items_hold_after_reasoning_and_in_each_formats_calls() {
    let schema = json!({"properties": {"a": {"uniqueItems": true}}});
    let calls = [
        "<tool_call>\n{\"name\": \"f\", \"arguments\": JSON}\n</tool_call>",
        r#"{"name": "f", "parameters": JSON}"#,
        "[TOOL_CALLS]f[ARGS]JSON",
    ];
    for (processor, call) in WITH_MARKERS.iter().zip(calls) {
        let mut chat = with_tools(ToolChoice::Required);
        chat.tools.as_mut().unwrap()[0]["function"]["parameters"] = schema.clone();
        for (prompt, frame) in [
            (processor.chat_prompt(chat, CONTEXT).unwrap(), call),
            (ask(processor, "Hi"), "JSON"),
        ] {
            let grammar = compile(
                processor,
                &prompt,
                &under(Constraint::JsonSchema(schema.clone())),
            );
            let [good, bad] = [r#"{"a": [1, 2]}"#, r#"{"a": [1, 1]}"#]
                .map(|json| format!("<think>[1, 1]</think>\n\n{}", frame.replace("JSON", json)));
            check(processor, &*grammar.unwrap(), &[&good], &[&bad]);
        }
    }
}
