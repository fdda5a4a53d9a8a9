//! A function's schema, enforced in each format's own notation.

use crate::testing::*;

/// Each case is a schema, arguments that fit it, and arguments that do not.
fn check_cases(cases: &Value, write: impl Fn(&ChatProcessor, &Value) -> String) {
    for processor in ["qwen3_xml", "glm", "gemma4", "kimi_k2"].map(of_format) {
        for case in cases.as_array().unwrap() {
            let chat = |choice| with_function(&case[0], choice);
            let prompt = processor.chat_prompt(chat(ToolChoice::Required), CONTEXT);
            let grammar = compile(processor, &prompt.unwrap(), &ReplyOptions::default()).unwrap();
            for good in case[1].as_array().unwrap() {
                let text = write(processor, good);
                assert!(accepts(processor, &*grammar, &text), "{text}");
                let reply = read(processor, chat(ToolChoice::Required), &text);
                assert_eq!(arguments(&reply), std::slice::from_ref(good), "{text}");
            }
            for bad in case[2].as_array().unwrap() {
                let text = write(processor, bad);
                assert!(!accepts(processor, &*grammar, &text), "{text}");
            }
        }
    }
}

#[test]
fn the_usual_keywords_hold_in_the_models_own_notation() {
    let one = |schema: Value| json!({"properties": {"a": schema}, "required": ["a"]});
    let tree = json!({"type": "object", "properties": {"k": {"type": "array", "items": {"$ref": "#/$defs/t"}, "maxItems": 2}}, "required": ["k"]});
    let cases = json!([
        [
            {"properties": {"a": {"type": "string"}, "b": {"type": "integer", "maximum": 9}, "c": {"type": "boolean"}}, "required": ["b"]},
            [{"b": 1}, {"a": "x \"y\"\n<z>", "b": -2, "c": true}, {"a": "", "b": 9}],
            [{}, {"a": "x"}, {"b": 10}, {"b": 1, "c": "no"}],
        ],
        [one(json!({"enum": ["C", "CF"]})), [{"a": "C"}, {"a": "CF"}], [{"a": "F"}]],
        [
            one(json!({"type": "string", "pattern": "^\\d+$", "minLength": 2})),
            [{"a": "007"}], [{"a": "7"}, {"a": "7a"}],
        ],
        [
            one(json!({"type": ["string", "null"], "maxLength": 2})),
            [{"a": null}, {"a": "é!"}], [{"a": "abc"}],
        ],
        [
            one(json!({"anyOf": [{"const": "x"}, {"type": "null"}]})),
            [{"a": null}, {"a": "x"}], [{"a": "y"}],
        ],
        [
            {"properties": {"a": {"$ref": "#/$defs/t"}}, "$defs": {"t": tree}},
            [{}, {"a": {"k": [{"k": []}, {"k": []}]}}],
            [{"a": {"k": [{}]}}, {"a": {"k": [{"k": []}, {"k": []}, {"k": []}]}}],
        ],
        [one(json!({"type": "string", "format": "date"})), [{"a": "2024-02-03"}], [{"a": "today"}]],
        [one(json!({"type": "object"})), [{"a": {"k": [1, "x", null]}}], [{"a": [1]}]],
        [{"type": "object"}, [{}, {"a": "x", "b": "y"}], []],
    ]);
    check_cases(&cases, |processor, arguments| {
        written(processor, &[arguments])
    });
}

#[test]
fn any_other_schema_holds_as_json() {
    let cases = json!([
        [{"const": {"a": 1}}, [{"a": 1}], [{"a": 2}]],
        [
            {"properties": {"a": {"type": "array", "uniqueItems": true}}},
            [{"a": [1, 2]}], [{"a": [1, 1]}],
        ],
        [
            {"properties": {"a": {"type": "string", "pattern": "@"}}},
            [{"a": "x@y"}], [{"a": "today"}],
        ],
    ]);
    check_cases(&cases, |processor, arguments| {
        let form = &processor.0.formats.tool_support[1].syntax.forms[0];
        let [head, tail, end] = [&form.heads[0], &form.tail, &form.end].map(|it| it.write("f", 0));
        let json = arguments.to_string();
        // Gemma's notation needs JSON only for the one value.
        let json = match form.opener == "<|tool_call>" {
            true => json.replace(r#""a":""#, r#"a:""#),
            false => json,
        };
        format!("{}{head}{json}{tail}{end}", form.opener)
    });
}

#[test]
fn tagged_calls_may_have_pythons_constants_and_end_their_last_line() {
    let processor = of_format("qwen3_xml");
    let parameters = json!({"properties": {"a": {"type": ["boolean", "null"]}}});
    let chat = with_function(&parameters, ToolChoice::Required);
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let grammar = compile(processor, &prompt, &ReplyOptions::default()).unwrap();
    let [yes, none, other] =
        ["True", "None", "Yes"].map(|it| written(processor, &[&json!({"a": it})]));
    check(
        processor,
        &*grammar,
        &[&yes, &none, &format!("{yes}\n")],
        &[&other],
    );
}

#[test]
fn the_request_decides_how_many_calls_every_format_allows() {
    let city = json!({"city": "Ulm"});
    for processor in WITH_MARKERS.iter() {
        let [one, two] = [&[&city][..], &[&city, &city]].map(|calls| written(processor, calls));
        let grammar = |chat| {
            let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
            compile(processor, &prompt, &ReplyOptions::default()).unwrap()
        };
        let required = || with_tools(ToolChoice::Required);
        check(
            processor,
            &*grammar(required()),
            &[&one, &two],
            &["", "Ulm"],
        );
        let single = Chat {
            parallel_tool_calls: false,
            ..required()
        };
        check(processor, &*grammar(single), &[&one], &[&two]);
        let named = with_tools(ToolChoice::Named("g".into()));
        check(processor, &*grammar(named), &[], &[&one]);

        let mut strict = with_tools(ToolChoice::Auto);
        strict.tools.as_mut().unwrap()[0]["function"]["strict"] = true.into();
        let long = one.replace("Ulm", "Oslo");
        check(processor, &*grammar(strict), &["Hi", &two], &[&long]);
    }
}
