//! What each kind of grammar allows, and what it costs to compile.

mod calls;
mod schemas;

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::testing::*;

#[test]
fn each_kind_allows_its_texts_alone() {
    let pet = |name| json!({"type": "object", "properties": {"kind": {"const": name}}, "required": ["kind"]});
    let union = json!({"oneOf": [{"$ref": "#/$defs/a%20b"}, {"$ref": "#/$defs/c"}], "$defs": {"a b": pet("cat"), "c": pet("dog")}});
    let sums = "# Sums\nroot ::= term (\"+\" term)*\nterm ::= [0-9]{1,2} | \"(\" root \")\"\n  | \"\\x41\" [^\\]a-y]? | str\nstr ::= \"'\" [^']* \"'\" | ";
    let indented = |depth| format!("{{\n{}}}", " ".repeat(depth));
    let cases: [(_, &[&str], &[&str]); 6] = [
        (
            Constraint::JsonObject,
            &["{}", r#"{"é": [1.5, null], "": {}}"#, &indented(32)],
            &["", "[]", " {}", "{}{}", "{  }", "{\n\n}", &indented(33)],
        ),
        (
            Constraint::JsonSchema(union),
            &[r#"{"kind":"cat"}"#],
            &[r#"{"kind":"cow"}"#, "{}"],
        ),
        (
            Constraint::Regex(r"^ ?\d/\/é+$".into()),
            &["1//é", " 2//éé"],
            &["1//", "٣//é", "  1//é"],
        ),
        (
            Constraint::Choice(["a\"\x7f", "a", ""].map(String::from).into()),
            &["a\"\x7f", "a", ""],
            &["a\"", "aa"],
        ),
        (
            Constraint::Grammar("start: \"(\" start \")\" | N\nN: /[0-9]+/".into()),
            &["7", "((42))"],
            &["(1", "()"],
        ),
        (
            Constraint::Grammar(sums.into()),
            &["1+(22+Az)+'x+'", "A", "", "()"],
            &["123", "Aa", "A]", "(1"],
        ),
    ];
    // The second falls back on bytes for `é`.
    for processor in ["llama", "mistral"].map(|model| processor(model, json!({}))) {
        for (constraint, good, bad) in &cases {
            let grammar = compile(
                &processor,
                &raw(&processor, "Hi"),
                &under(constraint.clone()),
            );
            check(&processor, &*grammar.unwrap(), good, bad);
        }
    }
}

#[test]
fn the_text_is_what_the_grammar_saw_and_only_requested_stops_cut_it() {
    let processor = processor("mistral", json!({"stop": "b"}));
    let (prompt, text) = (ask(&processor, "Hi"), " a [INST] b c");
    let ids = [spell(&processor, text), vec![2]].concat();
    let options = under(Constraint::Regex(".*".into()));
    assert_eq!(
        reply(&processor, &prompt, options.clone(), &ids),
        (text.into(), FinishReason::Eos)
    );
    let options = ReplyOptions {
        stop: vec!["c".into()],
        ..options
    };
    assert_eq!(reply(&processor, &prompt, options, &ids).1, at("c"));

    // Here a first space can only be the tokeniser's own.
    let options = under(Constraint::JsonObject);
    check(
        &processor,
        &*compile(&processor, &prompt, &options).unwrap(),
        &["{}", " {}"],
        &["  {}"],
    );
    assert_eq!(
        reply(&processor, &prompt, options, &spell(&processor, " {}")).0,
        "{}"
    );
}

#[test]
fn a_grammar_applies_after_the_reasoning() {
    let options = under(Constraint::Choice(vec!["yes".into()]));
    let grammar = |processor| compile(processor, &ask(processor, "Hi"), &options).unwrap();
    let (reasoning, rest) = ("<think>a</b</think>\n\nyes", "a</think>\n\nyes");
    check(
        &WITH_MARKERS[0],
        &*grammar(&WITH_MARKERS[0]),
        &["yes", reasoning],
        &["<think>yes", rest, "<think></think>\n\nno"],
    );
    let open = processor("llama", json!({"chat_template": "{{ 'a' }}<think>"}));
    check(
        &open,
        &*grammar(&open),
        &[rest],
        &["yes", "</think></think>\n\nyes"],
    );
}

#[test]
fn under_auto_a_strict_tool_binds_the_calls_and_leaves_the_text_free() {
    let calls = [
        "<tool_call>\n{\"name\": \"f\", \"arguments\": ARGUMENTS}\n</tool_call>",
        r#"<|python_tag|>{"name": "f", "parameters": ARGUMENTS}"#,
        "[TOOL_CALLS]f[ARGS]ARGUMENTS",
    ];
    for (processor, call) in WITH_MARKERS.iter().zip(calls) {
        let [good, bad] = [r#"{"city": "Ulm"}"#, "{}"].map(|json| call.replace("ARGUMENTS", json));
        let mut chat = with_tools(ToolChoice::Auto);
        chat.tools.as_mut().unwrap()[0]["function"]["strict"] = true.into();
        let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
        let grammar = compile(processor, &prompt, &ReplyOptions::default()).unwrap();
        let reasoning = format!("<think>{bad}</think>\n\nSo: {good}");
        check(
            processor,
            &*grammar,
            &["a < b [c]", "", &good, &reasoning],
            &[&bad, &format!("So: {bad}")],
        );
        let grammar = compile(processor, &prompt, &under(Constraint::JsonObject)).unwrap();
        check(processor, &*grammar, &["{}", &good], &["a", &bad]);
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_with_its_cause() {
    let schema = Constraint::JsonSchema;
    let grammar = |text: &str| Constraint::Grammar(text.into());
    let tagged = |tags| json!({"type": "object", "properties": {"kind": {"enum": tags}}, "required": ["kind"]});
    let overlapping = json!({"oneOf": [{"$ref": "#/$defs/a"}, tagged(["b", "c"])], "$defs": {"a": tagged(["a", "b"])}});
    let processor = processor("llama", json!({}));
    for (constraint, cause) in [
        (
            schema(json!({"type": "array", "contains": {"const": 1}})),
            "contains",
        ),
        (
            schema(json!({"type": "string", "format": "colour"})),
            "colour",
        ),
        (
            schema(json!({"type": "integer", "minimum": 2, "maximum": 1})),
            "Unsatisfiable",
        ),
        (
            schema(
                json!({"oneOf": [{"type": "string"}, {"maxLength": 1}], "x-guidance": {"lenient": true}}),
            ),
            "write `anyOf`",
        ),
        (schema(json!({"$ref": "other.json"})), "points to nothing"),
        (
            schema(json!({"const": "a".repeat(1 << 18)})),
            "larger than 256 KiB",
        ),
        (schema(json!([])), "must be a JSON object"),
        (schema(overlapping), "write `anyOf`"),
        (Constraint::Regex("a(?=b)".into()), "look-around"),
        (Constraint::Regex("a\\".into()), "lone backslash"),
        (Constraint::Choice(Vec::new()), "is empty"),
        (grammar("start: missing"), "missing"),
        (grammar("start: %json {}"), "`%json` is not supported"),
        (grammar("top ::= \"a\""), "no rule `root`"),
        (grammar("root ::= \"a\"\nb ::= ([a]"), "not closed (line 2)"),
    ] {
        let error = compile(&processor, &raw(&processor, "Hi"), &under(constraint)).unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
    let mut chat = with_tools(ToolChoice::Required);
    chat.tools.as_mut().unwrap()[1]["function"]["parameters"] = json!({"not": {"required": ["a"]}});
    let prompt = processor.chat_prompt(chat, CONTEXT).unwrap();
    let error = compile(&processor, &prompt, &ReplyOptions::default()).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("the parameters of `g` cannot be enforced"),
        "{error}"
    );
}

#[test]
fn the_longest_chains_fit_the_stack_and_endless_texts_take_no_time() {
    let nested =
        |inner: Value| (0..100).fold(inner, |inner, _| json!({"items": inner, "type": "array"}));
    let links = (0..65).map(|link| {
        (
            link.to_string(),
            nested(json!({"$ref": format!("#/$defs/{}", link + 1)})),
        )
    });
    let links: Value = links.chain([("65".into(), json!({}))]).collect();
    let (open, close) = ("(".repeat(20), ")".repeat(20));
    let rules: String = (0..1200)
        .map(|rule| format!("a{rule}:{open}a{}{close}\n", rule + 1))
        .collect();
    let processor = processor("llama", json!({}));
    for constraint in [
        Constraint::JsonSchema(json!({"$ref": "#/$defs/0", "$defs": links})),
        Constraint::Grammar(format!("start: a0\n{rules}a1200: \"a\"")),
        Constraint::Grammar("start: \"a\" start".into()),
        Constraint::Regex("a{1000000000}".into()),
    ] {
        compile(&processor, &raw(&processor, "Hi"), &under(constraint)).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    /// A model that picks any allowed token, but soon ends its reasoning and its reply.
    #[test]
    fn whatever_the_grammar_of_calls_allows_is_read_as_valid_calls(
        format in 0..FORMATS.len(),
        choice in select(vec![ToolChoice::Required, ToolChoice::Named("f".into())]),
        picks in prop::collection::vec(any::<Index>(), 300),
    ) {
        let processor = &WITH_MARKERS[format];
        let prompt = processor.chat_prompt(with_tools(choice.clone()), CONTEXT).unwrap();
        let mut grammar = compile(processor, &prompt, &ReplyOptions::default()).unwrap();
        let (mut ids, end_of_reasoning) = (Vec::new(), encode(processor, "</think>")[0]);
        for pick in picks {
            let allowed = allowed(&mut grammar);
            let is_due = |id: &u32| allowed.contains(id) && ids.len() > 20;
            let id = [320, end_of_reasoning].into_iter().find(is_due).unwrap_or(*pick.get(&allowed));
            ids.push(id);
            if processor.0.stops.eos_ids.contains(&id) {
                break;
            }
            grammar.advance(id).unwrap();
        }
        let reply = folded(steps(processor, &prompt, ReplyOptions::default(), &ids));
        prop_assume!(reply[3] != "Length");
        let calls = reply[2].as_array().unwrap();
        prop_assert!(reply[1] == "" && !calls.is_empty(), "{}", reply);
        prop_assert_eq!(reply[3] == "ToolCalls", choice == ToolChoice::Required);
        for call in calls {
            let arguments: Value = serde_json::from_str(call[1].as_str().unwrap()).unwrap();
            prop_assert_eq!(arguments["city"].is_string(), call[0] == "f");
            prop_assert!(call[0] == "f" || choice == ToolChoice::Required);
        }
    }

    #[test]
    fn any_text_compiles_or_is_refused(
        body in r#"("a"|\[\^?a-\]|\[a\]|root|b|\nb ::= |\{1,?2?\}|[ |()*+?.#"\\\[é/{\n]){0,10}"#,
        kind in 0..3usize,
    ) {
        let constraint = match kind {
            0 => Constraint::Grammar(format!("root ::= {body}")),
            1 => Constraint::Grammar(format!("start: {body}")),
            _ => Constraint::Regex(body),
        };
        let processor = &WITH_MARKERS[0];
        if let Err(error) = compile(processor, &raw(processor, "Hi"), &under(constraint)) {
            prop_assert!(!error.to_string().contains("than the limit allows"), "{}", error);
        }
    }
}

#[test]
fn a_grammar_reserves_the_memory_that_its_lexer_takes_as_it_runs() {
    let (processor, left) = (processor("llama", json!({})), AtomicIsize::new(1 << 20));
    let reserve = move |bytes| match left.fetch_sub(bytes as isize, Relaxed) > 0 {
        true => Ok(()),
        false => Err("no room".to_owned()),
    };
    let rules = processor.reply_rules(&under(Constraint::Regex(".*[a-m].{30}".into())));
    let grammar = rules
        .unwrap()
        .grammar_matcher(&raw(&processor, "Hi"), Arc::new(reserve));
    let mut grammar = grammar.unwrap().unwrap();
    let text: String = (0..300).map(|number| format!("{number:b}")).collect();
    let ids = spell(&processor, &text.replace('0', "a"));
    let failure = ids.into_iter().find_map(|id| grammar.advance(id).err());
    assert_eq!(failure.as_deref(), Some("no room"));
}

#[test]
fn what_costs_too_much_to_compile_is_stopped() {
    let properties: Value = (0..2000)
        .map(|name| (name.to_string(), json!({})))
        .collect();
    let schema =
        json!({"properties": properties, "minProperties": 1, "additionalProperties": false});
    let (processor, options) = (
        processor("llama", json!({})),
        under(Constraint::JsonSchema(schema)),
    );
    let error = compile(&processor, &raw(&processor, "Hi"), &options).unwrap_err();
    assert!(
        error.to_string().contains("than the limit allows"),
        "{error}"
    );
    compile(
        &processor,
        &raw(&processor, "Hi"),
        &under(Constraint::JsonObject),
    )
    .unwrap();
}
