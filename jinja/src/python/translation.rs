//! `str.maketrans` and `str.translate`.

use super::spec;
use crate::error::Result;
use crate::python::value::{Args, Dict, Key, Value};

fn code(ch: char) -> Value {
    Value::Int(u32::from(ch).into())
}

pub(super) fn table(args: Args) -> Result<Dict> {
    let ([from], [to, removed]) = args.bind_in_order()?;
    let Some(to) = to else {
        let entry = |(key, value): (&Key, &Value)| match key.as_str().map(str::parse) {
            Some(Ok(ch)) => Ok((Key::new(code(ch))?, value.clone())),
            None if key.is_integer() => Ok((key.clone(), value.clone())),
            _ => fail!("a key must be one character, or an integer"),
        };
        return from.dict()?.iter().map(entry).collect();
    };
    if from.len()? != to.len()? {
        fail!("the first two arguments differ in length");
    }
    let replaced = from.text()?.chars().zip(to.text()?.chars().map(code));
    let removed = removed.as_ref().map_or(Ok(""), Value::text)?;
    let removed = removed.chars().map(|ch| (ch, Value::None));
    let entry = |(ch, value)| Ok((Key::new(code(ch))?, value));
    replaced.chain(removed).map(entry).collect()
}

pub(super) fn translate(text: &str, args: Args) -> Result<String> {
    let ([table], []) = args.bind_in_order()?;
    let mut result = String::new();
    for ch in text.chars() {
        if !table.can_be_indexed() {
            return Err(table.expected("a table"));
        }
        match table.item(&code(ch))? {
            None => result.push(ch),
            Some(Value::None) => {}
            Some(Value::Str(part) | Value::Markup(part)) => result.push_str(&part),
            Some(code) => result.push(spec::character(&code)?),
        }
    }
    Ok(result)
}
