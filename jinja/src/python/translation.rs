//! `str.maketrans` and `str.translate`.

use super::spec;
use crate::error::Result;
use crate::python::value::{Args, Dict, Key, Value};

fn code(letter: char) -> Value {
    Value::Int(u32::from(letter).into())
}

pub(super) fn table(arguments: Args) -> Result<Dict> {
    let ([from], [to, removed]) = arguments.bind_in_order()?;
    let Some(to) = to else {
        let entry = |(key, value): (&Key, &Value)| match key
            .as_str()
            .map(|key| Vec::from_iter(key.chars()))
            .as_deref()
        {
            Some([letter]) => Ok((Key::new(code(*letter))?, value.clone())),
            None if key.is_integer() => Ok((key.clone(), value.clone())),
            _ => fail!("a key must be one character, or an integer"),
        };
        return from.dict()?.iter().map(entry).collect();
    };
    if from.len()? != to.len()? {
        fail!("the first two arguments differ in length");
    }
    let replaced = from.text()?.chars().zip(to.text()?.chars().map(code));
    let removed = removed
        .as_ref()
        .map_or(Ok(""), Value::text)?
        .chars()
        .map(|letter| (letter, Value::None));
    replaced
        .chain(removed)
        .map(|(letter, value)| Ok((Key::new(code(letter))?, value)))
        .collect()
}

pub(super) fn translate(text: &str, arguments: Args) -> Result<String> {
    let ([table], []) = arguments.bind_in_order()?;
    let mut result = String::new();
    for letter in text.chars() {
        if !table.can_be_indexed() {
            return Err(table.expected("a table"));
        }
        match table.item(&code(letter))? {
            None => result.push(letter),
            Some(Value::None) => {}
            Some(Value::Str(part) | Value::Markup(part)) => result.push_str(&part),
            Some(code) => result.push(spec::character(&code)?),
        }
    }
    Ok(result)
}
