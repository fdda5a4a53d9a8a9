//! Filters for text.

use crate::error::{Error, Result};
use crate::python::unicode::{is_space, is_word};
use crate::python::value::{Args, Comparison, Operator, Value, ViewKind, given, is_set, repeat};
use crate::python::{percent, split, strings};

/// Calls a method of `str` on the value as text.
pub(super) fn method(value: Value, name: &str, args: Args) -> Result<Value> {
    strings::call(&value.stringified()?, name, args)
}

pub(super) fn trim(value: Value, args: Args) -> Result<Value> {
    let ([], [chars]) = args.bind([], ["chars"])?;
    method(value, "strip", Vec::from_iter(chars).into())
}

pub(super) fn center(value: Value, args: Args) -> Result<Value> {
    let ([], [width]) = args.bind([], ["width"])?;
    let width = width.unwrap_or(Value::Int(80));
    method(value, "center", vec![width].into())
}

pub(super) fn safe(value: Value, args: Args) -> Result<Value> {
    let text = args.none().and(value.to_str())?;
    Ok(Value::Markup(text.into()))
}

pub(super) fn escape(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    Ok(Value::Markup(value.escaped()?.into()))
}

pub(super) fn replace(value: Value, args: Args) -> Result<Value> {
    let ([old, new], [count]) = args.bind(["old", "new"], ["count"])?;
    let (text, old, new) = (value.to_str()?, old.to_str()?, new.to_str()?);
    Ok(text
        .replacen(&*old, &new, strings::limit(given(count))?)
        .into())
}

pub(super) fn format(value: Value, args: Args) -> Result<Value> {
    let values = match (args.positional.is_empty(), args.named.is_empty()) {
        (_, true) => Value::tuple(args.positional),
        (true, false) => args.named_dict().into(),
        (false, false) => fail!("takes positional or named arguments, not both"),
    };
    percent::format(&value.stringified()?, &values)
}

/// Unlike `str.title`, this keeps the `s` of `it's` small.
pub(super) fn title(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    let mut result = String::new();
    let ends_word = |ch| is_space(ch) || "-({[<".contains(ch);
    for word in value.to_str()?.split_inclusive(ends_word) {
        let mut chars = word.chars();
        result.extend(chars.next().into_iter().flat_map(char::to_uppercase));
        result.push_str(&chars.as_str().to_lowercase());
    }
    Ok(result.into())
}

pub(super) fn wordcount(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    let text = value.to_str()?;
    let words = text.split(|ch| !is_word(ch));
    Ok(words.filter(|word| !word.is_empty()).count().into())
}

pub(super) fn indent(value: Value, args: Args) -> Result<Value> {
    let ([], [width, first, blank]) = args.bind([], ["width", "first", "blank"])?;
    let indentation = match width.unwrap_or(Value::Int(4)) {
        width if width.as_str().is_some() => width,
        width => repeat(" ", width.count()?)?.into(),
    };
    if indentation.is_markup() && !value.is_markup() {
        return Err(Error::unsupported("indenting plain text with markup"));
    }
    let (indents_first, indents_blank) = (is_set(first), is_set(blank));
    let (text, mut result) = ([value.text()?, "\n"].concat(), String::new());
    for (index, line) in split::lines(&text, false).into_iter().enumerate() {
        let mut is_indented = indents_first;
        if index > 0 {
            result.push('\n');
            is_indented = indents_blank || !line.is_empty();
        }
        if is_indented {
            result.push_str(indentation.text()?);
        }
        result.push_str(line);
    }
    Ok(value.with_text(result))
}

pub(super) fn truncate(value: Value, args: Args) -> Result<Value> {
    let ([], [length, cuts_words, end, leeway]) =
        args.bind([], ["length", "killwords", "end", "leeway"])?;
    let length = length.unwrap_or(Value::Int(255));
    let leeway = given(leeway).unwrap_or(Value::Int(5));
    let end = end.unwrap_or_else(|| "...".into());
    let room = Operator::Subtract.apply(&length, &end.len()?.into())?;
    if room.float()? < 0.0 || leeway.float()? < 0.0 {
        fail!("the length is less than that of the end, or the leeway is negative");
    }
    let (own, most) = (value.len()?.into(), Operator::Add.apply(&length, &leeway)?);
    if Comparison::LessOrEqual.holds(&own, &most)? {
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

pub(super) fn urlencode(value: Value, args: Args) -> Result<Value> {
    args.none()?;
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

pub(super) fn xmlattr(value: Value, args: Args) -> Result<Value> {
    let ([], [leading_space]) = args.bind([], ["autospace"])?;
    let mut text = String::new();
    let is_illegal = |ch| matches!(ch, '\t'..='\r' | ' ' | '/' | '>' | '=');
    let attributes = value.dict()?.iter();
    for (name, value) in attributes.filter(|(_, it)| !it.is_none() && !it.is_undefined()) {
        if name.text()?.contains(is_illegal) {
            fail!("{} cannot name an attribute", name.repr()?);
        }
        text.extend([" ", &name.escaped()?, "=\"", &value.escaped()?, "\""]);
    }
    Ok(match leading_space.is_none_or(|flag| flag.is_true()) {
        true => text.into(),
        false => text.trim_start_matches(' ').into(),
    })
}
