//! An earlier call's arguments. Clients send them as JSON text, and templates expect the object.

use serde_json::{Map, Value, json};

/// A conversation must be able to go on after a call that `max_tokens` cut off, or that another
/// server's model got wrong. So JSON that was cut off is closed, and any other text that is not JSON
/// becomes the one argument `input`.
pub(super) fn parse_arguments(text: &str) -> Value {
    if text.trim().is_empty() {
        return Map::new().into();
    }
    let parse = |json: &str| serde_json::from_str(json).ok();
    let repair = || {
        let mut repaired = repairs(text).into_iter().filter_map(|json| parse(&json));
        repaired.find(Value::is_object)
    };
    (parse(text).or_else(repair)).unwrap_or_else(|| json!({"input": text}))
}

/// Ways to close JSON that was cut off, best first: all of it, without a cut escape, and without its
/// last member, which may lack a value.
fn repairs(text: &str) -> Vec<String> {
    let (mut open, mut in_string, mut is_escaped) = (Vec::new(), false, false);
    // Where the last member starts, and where the last escape does.
    let (mut member, mut escape) = (0, text.len());
    for (at, letter) in text.char_indices() {
        if in_string {
            in_string = is_escaped || letter != '"';
            is_escaped = !is_escaped && letter == '\\';
            escape = if is_escaped { at } else { escape };
            continue;
        }
        match letter {
            '"' => (in_string, escape) = (true, text.len()),
            '{' | '[' => {
                open.push(if letter == '{' { '}' } else { ']' });
                member = at + 1;
            }
            '}' | ']' => (_, member) = (open.pop(), at + 1),
            ',' => member = at,
            _ if letter.is_ascii_alphanumeric() || " \t\r\n:.+-".contains(letter) => {}
            // It was never JSON.
            _ => return Vec::new(),
        }
    }
    if open.is_empty() {
        return Vec::new();
    }
    let closers: String = open.into_iter().rev().collect();
    let quote = if in_string { "\"" } else { "" };
    vec![
        [text, quote, &closers].concat(),
        [&text[..escape], quote, &closers].concat(),
        [&text[..member], &closers].concat(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_call_keeps_what_it_had_and_other_text_is_kept_whole() {
        let cases = json!([
            ["{", {}],
            [r#"{"ci"#, {}],
            [r#"{"a": 1, "b":"#, {"a": 1}],
            [r#"{"a": [{"b": "x}, "#, {"a": [{"b": "x}, "}]}],
            [r#"{"a": "x\u00"#, {"a": "x"}],
            [r#"{"a": [1, tr"#, {"a": [1]}],
            ["{'a': 1}", {"input": "{'a': 1}"}],
            ["{a: 1}", {"input": "{a: 1}"}],
            ["Rome", {"input": "Rome"}],
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(
                parse_arguments(case[0].as_str().unwrap()),
                case[1],
                "{}",
                case[0]
            );
        }
    }

    #[test]
    fn a_call_can_be_cut_anywhere() {
        let whole = r#"{"é": [-1.5e3, {"b": "\"\u00e9\\"}, []], "c": {}, "d": null}"#;
        for (end, _) in whole.char_indices() {
            let object = parse_arguments(&whole[..end]);
            assert!(object.get("input").is_none(), "{object}");
        }
    }
}
