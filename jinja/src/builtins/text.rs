//! Filters for text.

use super::{given, is_set};
use crate::error::{Error, Result};
use crate::python::unicode::{is_space, is_word};
use crate::python::value::{Args, Comparison, Operator, Value, ViewKind, repeat};
use crate::python::{percent, split, strings};

/// Calls a method of `str` on the value as text.
pub(super) fn method(value: Value, name: &str, arguments: Args) -> Result<Value> {
    strings::call(&value.stringified()?, name, arguments)
}

pub(super) fn trim(value: Value, arguments: Args) -> Result<Value> {
    let ([], [letters]) = arguments.bind([], ["chars"])?;
    method(value, "strip", Vec::from_iter(letters).into())
}

pub(super) fn center(value: Value, arguments: Args) -> Result<Value> {
    let ([], [width]) = arguments.bind([], ["width"])?;
    method(
        value,
        "center",
        vec![width.unwrap_or(Value::Int(80))].into(),
    )
}

pub(super) fn escape(value: Value, arguments: Args) -> Result<Value> {
    arguments.none()?;
    Ok(Value::Markup(value.escaped()?.into()))
}

pub(super) fn replace(value: Value, arguments: Args) -> Result<Value> {
    let ([old, new], [count]) = arguments.bind(["old", "new"], ["count"])?;
    strings::replace(
        &value.to_str()?,
        &old.to_str()?,
        &new.to_str()?,
        given(count),
    )
    .map(Value::from)
}

pub(super) fn format(value: Value, arguments: Args) -> Result<Value> {
    let values = match (arguments.positional.is_empty(), arguments.named.is_empty()) {
        (_, true) => Value::tuple(arguments.positional),
        (true, false) => arguments.named_dict().into(),
        (false, false) => fail!("takes positional or named arguments, not both"),
    };
    percent::format(&value.stringified()?, &values)
}

/// Unlike `str.title`, this keeps the `s` of `it's` small.
pub(super) fn title(value: Value, arguments: Args) -> Result<Value> {
    arguments.none()?;
    let mut result = String::new();
    for word in value
        .to_str()?
        .split_inclusive(|letter| is_space(letter) || "-({[<".contains(letter))
    {
        let mut letters = word.chars();
        result.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        result.push_str(&letters.as_str().to_lowercase());
    }
    Ok(result.into())
}

pub(super) fn wordcount(value: Value, arguments: Args) -> Result<Value> {
    arguments.none()?;
    Ok(value
        .to_str()?
        .split(|letter| !is_word(letter))
        .filter(|word| !word.is_empty())
        .count()
        .into())
}

pub(super) fn indent(value: Value, arguments: Args) -> Result<Value> {
    let ([], [width, first, blank]) = arguments.bind([], ["width", "first", "blank"])?;
    let indentation = match width.unwrap_or(Value::Int(4)) {
        width if width.as_str().is_some() => width,
        width => repeat(" ", width.count()?)?.into(),
    };
    if indentation.is_markup() && !value.is_markup() {
        return Err(Error::unsupported("indenting plain text with markup"));
    }
    let (indents_first, indents_blank) = (is_set(first), is_set(blank));
    let mut result = String::new();
    for (index, line) in split::lines(&[value.text()?, "\n"].concat(), false)
        .into_iter()
        .enumerate()
    {
        if index > 0 {
            result.push('\n');
        }
        if if index == 0 {
            indents_first
        } else {
            indents_blank || !line.is_empty()
        } {
            result.push_str(indentation.text()?);
        }
        result.push_str(line);
    }
    Ok(value.with_text(result))
}

pub(super) fn truncate(value: Value, arguments: Args) -> Result<Value> {
    let ([], [length, cuts_words, end, leeway]) =
        arguments.bind([], ["length", "killwords", "end", "leeway"])?;
    let (length, leeway) = (
        length.unwrap_or(Value::Int(255)),
        given(leeway).unwrap_or(Value::Int(5)),
    );
    let end = end.unwrap_or_else(|| "...".into());
    let room = Operator::Subtract.apply(&length, &end.len()?.into())?;
    if room.float()? < 0.0 || leeway.float()? < 0.0 {
        fail!("the length is less than that of the end, or the leeway is negative");
    }
    if Comparison::LessOrEqual.holds(
        &value.len()?.into(),
        &Operator::Add.apply(&length, &leeway)?,
    )? {
        return Ok(value);
    }
    let mut kept = value.slice(&Value::None, &room, &Value::None)?;
    if !is_set(cuts_words)
        && let Some((whole_words, _)) = kept.text()?.rsplit_once(' ')
    {
        kept = kept.with_text(whole_words);
    }
    Operator::Add.apply(&kept, &end)
}

pub(super) fn urlencode(value: Value, arguments: Args) -> Result<Value> {
    arguments.none()?;
    let pairs = match value {
        _ if value.as_str().is_some() || !value.is_iterable() => {
            return quoted(&value, false).map(Value::from);
        }
        Value::Dict(dict) => Value::View(ViewKind::Items, dict),
        _ => value,
    };
    let fields = pairs.iterate()?.map(|pair| {
        let (key, value) = pair?.pair()?;
        Ok(format!("{}={}", quoted(&key, true)?, quoted(&value, true)?))
    });
    Ok(fields.collect::<Result<Vec<_>>>()?.join("&").into())
}

fn quoted(value: &Value, in_query: bool) -> Result<String> {
    let mut text = String::new();
    for byte in value.to_str()?.bytes() {
        match byte {
            b' ' if in_query => text.push('+'),
            b'/' if !in_query => text.push('/'),
            _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => text.push(byte.into()),
            _ => text.push_str(&format!("%{byte:02X}")),
        }
    }
    Ok(text)
}

pub(super) fn xmlattr(value: Value, arguments: Args) -> Result<Value> {
    let ([], [leading_space]) = arguments.bind([], ["autospace"])?;
    let mut text = String::new();
    for (name, value) in value
        .dict()?
        .iter()
        .filter(|(_, value)| !value.is_none() && !value.is_undefined())
    {
        if name
            .text()?
            .contains(|letter| matches!(letter, '\t'..='\r' | ' ' | '/' | '>' | '='))
        {
            fail!("{} cannot name an attribute", name.repr()?);
        }
        text.extend([" ", &name.escaped()?, "=\"", &value.escaped()?, "\""]);
    }
    Ok(match leading_space.is_none_or(|flag| flag.is_true()) {
        true => text.into(),
        false => text.trim_start_matches(' ').into(),
    })
}
