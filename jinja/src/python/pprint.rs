//! Python's `pprint.pformat`.

use super::split::lines;
use super::unicode::is_space;
use crate::error::{Error, Result};
use crate::python::value::{Args, Dict, SequenceKind, Shared, Value, sorted};
use crate::stack;

const WIDTH: usize = 80;

pub(crate) fn pprint(value: Value, arguments: Args) -> Result<Value> {
    arguments.none()?;
    let text = match &value {
        Value::Str(text) if width(&value.repr()?) > WIDTH => match string_pieces(text, 1, 1)? {
            pieces if pieces.len() > 1 => format!("({})", pieces.join("\n ")),
            pieces => pieces.concat(),
        },
        _ => lay_out(&with_sorted_keys(&value)?, 0, 0)?,
    };
    Ok(text.into())
}

fn width(text: &str) -> usize {
    text.chars().count()
}

fn with_sorted_keys(value: &Value) -> Result<Value> {
    stack::check()?;
    Ok(match value {
        Value::Sequence(kind @ (SequenceKind::List | SequenceKind::Tuple), items) => {
            Value::Sequence(
                *kind,
                Shared::new(items.iter().map(with_sorted_keys).collect::<Result<_>>()?),
            )
        }
        Value::Dict(dict) => {
            let pairs = sorted(
                dict.iter().map(|pair| (pair.0.value(), pair)).collect(),
                false,
            )
            .map_err(|_| Error::unsupported("`pprint` of keys that have no order"))?;
            let pairs = pairs
                .into_iter()
                .map(|(key, item)| Ok((key.clone(), with_sorted_keys(item)?)));
            pairs.collect::<Result<Dict>>()?.into()
        }
        _ => value.clone(),
    })
}

/// The value starts at the column `indent`, and `after` more characters end its last line.
fn lay_out(value: &Value, indent: usize, after: usize) -> Result<String> {
    stack::check()?;
    let flat = value.repr()?;
    let (opening, closing, items): (_, _, Vec<_>) = match value {
        _ if indent + width(&flat) + after <= WIDTH => return Ok(flat),
        Value::Str(text) if !text.is_empty() => {
            return Ok(
                string_pieces(text, indent, after)?.join(&format!("\n{}", " ".repeat(indent)))
            );
        }
        Value::Dict(dict) => (
            "{",
            "}",
            dict.iter().map(|(key, item)| (Some(key), item)).collect(),
        ),
        Value::Sequence(kind @ (SequenceKind::List | SequenceKind::Tuple), items) => {
            let (opening, closing) = kind.brackets(items.len());
            (
                opening,
                closing,
                items.iter().map(|item| (None, item)).collect(),
            )
        }
        _ => return Ok(flat),
    };
    let mut rows = Vec::new();
    for (key, item) in &items {
        let label = key
            .map(|key| key.repr())
            .transpose()?
            .map_or(String::new(), |key| key + ": ");
        let after = if rows.len() + 1 == items.len() {
            after + closing.len()
        } else {
            1
        };
        rows.push(format!(
            "{label}{}",
            lay_out(item, indent + 1 + width(&label), after)?
        ));
    }
    Ok([
        opening,
        &rows.join(&format!(",\n{}", " ".repeat(indent + 1))),
        closing,
    ]
    .concat())
}

/// Quoted pieces that end at line ends, and after white space where a line is too long.
fn string_pieces(text: &str, indent: usize, after: usize) -> Result<Vec<String>> {
    let quoted = |piece: &str| Value::from(piece).repr();
    let (lines, mut pieces) = (lines(text, true), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let fits = |start: usize, end: usize| {
            let after = if end == line.len() && index + 1 == lines.len() {
                after
            } else {
                0
            };
            quoted(&line[start..end]).map(|piece| indent + width(&piece) + after <= WIDTH)
        };
        let word_starts = line
            .char_indices()
            .filter(|(at, letter)| !is_space(*letter) && line[..*at].ends_with(is_space));
        let (mut start, mut end) = (0, 0);
        for next in word_starts.map(|(at, _)| at).chain([line.len()]) {
            if start < end && !fits(start, next)? {
                pieces.push(quoted(&line[start..end])?);
                start = end;
            }
            end = next;
        }
        pieces.push(quoted(&line[start..])?);
    }
    Ok(pieces)
}
