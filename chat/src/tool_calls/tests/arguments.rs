//! Arguments in each notation, read as JSON.

use crate::testing::*;

/// `schema` is that of the one parameter, `a`.
fn xml_value(schema: &Value, text: &str) -> Value {
    let parameters = json!({"properties": {"a": schema}, "$defs": {"n": {"type": "integer"}}});
    let call =
        format!("<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>");
    let chat = with_function(&parameters, ToolChoice::Auto);
    arguments(&read(of_format("qwen3_xml"), chat, &call))[0]["a"].take()
}

#[test]
fn a_tagged_value_has_the_type_that_the_schema_gives_it() {
    let optional = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    let cases = json!([
        [{"type": "string"}, "75001", "75001"],
        [{"type": "string"}, "null", "null"],
        [{"type": "string"}, "", ""],
        [{"type": "string"}, "  if a < \"b\":\n\t</p>\n", "  if a < \"b\":\n\t</p>\n"],
        [{"type": "integer"}, " -3 ", -3],
        [{"type": "integer"}, "3.0", 3],
        [{"type": "integer"}, "3.5", "3.5"],
        [{"type": "integer"}, "many", "many"],
        [{"type": "integer"}, "null", null],
        [{"type": "number"}, "2.5e3", 2500.0],
        [{"type": "number"}, "NaN", "NaN"],
        [{"type": "boolean"}, "True", true],
        [{"type": "boolean"}, "0", false],
        [{"type": "boolean"}, "yes", "yes"],
        [{"type": "array"}, "[1, \"a\"]", [1, "a"]],
        [{"type": "array"}, "[1, 2", "[1, 2"],
        [{"type": "array"}, "{}", "{}"],
        [{"type": "object"}, "{'k': [True, None, 'it\\'s \"so\"']}", {"k": [true, null, "it's \"so\""]}],
        [optional, "None", null],
        [optional, "nul", "nul"],
        [optional, "nullable", "nullable"],
        [{"type": ["string", "integer"]}, "7", 7],
        [{"type": ["string", "integer"]}, "7 days", "7 days"],
        [{"type": ["string", "boolean"]}, "1", "1"],
        [{"type": "string"}, "<parameter id=a>1</parameter>\n<b/>", "<parameter id=a>1</parameter>\n<b/>"],
        [{"type": "string"}, "é</parameter></parameter>", "é</parameter></parameter>"],
        [{"type": "string"}, "<function>\n</function>\n", "<function>\n</function>\n"],
        [{"$ref": "#/$defs/n"}, "7", 7],
        [{"enum": [1, 2]}, "2", 2],
        [{}, "7", "7"],
        [{"anyOf": [{"$ref": "#/properties/a"}, {"type": "integer"}]}, "7", 7],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(
            xml_value(&case[0], case[1].as_str().unwrap()),
            case[2],
            "{case}"
        );
    }
}

#[test]
fn a_long_list_goes_out_before_it_ends() {
    let (processor, list) = (of_format("glm"), json!(Vec::from_iter(100..150)));
    let parameters = json!({"properties": {"a": {"type": "array"}}});
    let chat = || with_function(&parameters, ToolChoice::Auto);
    let text = written(processor, &[&json!({"a": list})]);
    assert_eq!(
        arguments(&read(processor, chat(), &text)),
        [json!({"a": list})]
    );

    let prompt = processor.chat_prompt(chat(), CONTEXT).unwrap();
    let ids = spell(processor, text.split("141").next().unwrap());
    let reply = folded(steps(processor, &prompt, ReplyOptions::default(), &ids));
    assert!(
        reply[2][0][1].as_str().unwrap().ends_with("139, 140, "),
        "{reply}"
    );
}

#[test]
fn every_format_reads_back_what_it_writes() {
    let values = json!({
        "text": "a \"b\" \\ {c}, d: <e>\n🙂 <think>", "digits": "007", "n": 12345678901234567890u64,
        "a key": [1.5, true, null, {"k": "v", "": []}], "empty": {},
    });
    let types = json!({"properties": {
        "text": {"type": "string"}, "digits": {"type": "string"}, "n": {"type": "integer"},
        "a key": {"type": "array"}, "empty": {"type": "object"},
    }});
    for processor in WITH_MARKERS.iter() {
        let text = written(processor, &[&values, &json!({})]);
        let reply = read(processor, with_function(&types, ToolChoice::Auto), &text);
        assert_eq!(arguments(&reply), [values.clone(), json!({})], "{text}");
        assert_eq!([&reply[1], &reply[3]], ["", "ToolCalls"], "{text}");

        let single = Chat {
            parallel_tool_calls: false,
            ..with_function(&types, ToolChoice::Auto)
        };
        let reply = read(processor, single, &text);
        assert_eq!(arguments(&reply), std::slice::from_ref(&values), "{text}");
        assert_eq!([&reply[1], &reply[3]], ["", "ToolCalls"], "{text}");
    }
}

#[test]
fn a_bare_key_may_hold_spaces_and_signs() {
    let text = r"<|tool_call>call:f{Größe in %:1,a\b:2}";
    let reply = read(of_format("gemma4"), with_tools(ToolChoice::Auto), text);
    assert_eq!(arguments(&reply), [json!({"Größe in %": 1, "a\\b": 2})]);
}
