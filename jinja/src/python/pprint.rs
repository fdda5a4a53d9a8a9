//! Python's `pprint.pformat`.

use super::split::lines;
use super::unicode::is_space;
use crate::error::{Error, Result};
use crate::python::value::{Args, Dict, SequenceKind, Shared, Value, sorted};
use crate::stack;

const WIDTH: usize = 80;

pub(crate) fn pprint(value: Value, args: Args) -> Result<Value> {
    args.none()?;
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
            let items = items.iter().map(with_sorted_keys).collect::<Result<_>>()?;
            Value::Sequence(*kind, Shared::new(items))
        }
        Value::Dict(dict) => {
            let keyed = dict.iter().map(|pair| (pair.0.value(), pair)).collect();
            let unordered = |_| Error::unsupported("`pprint` of keys that have no order");
            let pairs = sorted(keyed, false).map_err(unordered)?.into_iter();
            let pairs = pairs.map(|(key, item)| Ok((key.clone(), with_sorted_keys(item)?)));
            pairs.collect::<Result<Dict>>()?.into()
        }
        _ => value.clone(),
    })
}

/// The value starts at the column `indent`, and `after` more characters end its last line.
fn lay_out(value: &Value, indent: usize, after: usize) -> Result<String> {
    stack::check()?;
    let flat = value.repr()?;
    let new_line = || format!("\n{}", " ".repeat(indent));
    let ((opening, closing), items): (_, Vec<_>) = match value {
        _ if indent + width(&flat) + after <= WIDTH => return Ok(flat),
        Value::Str(text) if !text.is_empty() => {
            return Ok(string_pieces(text, indent, after)?.join(&new_line()));
        }
        Value::Dict(dict) => (
            ("{", "}"),
            dict.keys().map(Some).zip(dict.values()).collect(),
        ),
        Value::Sequence(kind @ (SequenceKind::List | SequenceKind::Tuple), items) => {
            let brackets = kind.brackets(items.len());
            (brackets, items.iter().map(|item| (None, item)).collect())
        }
        _ => return Ok(flat),
    };
    let mut rows = Vec::new();
    for (key, item) in &items {
        let label = key.map_or(Ok(String::new()), |key| key.repr().map(|key| key + ": "))?;
        let is_last = rows.len() + 1 == items.len();
        let after = if is_last { after + closing.len() } else { 1 };
        let item = lay_out(item, indent + 1 + width(&label), after)?;
        rows.push(label + &item);
    }
    Ok([opening, &rows.join(&format!(",{} ", new_line())), closing].concat())
}

/// Quoted pieces that end at line ends, and after white space where a line is too long.
fn string_pieces(text: &str, indent: usize, after: usize) -> Result<Vec<String>> {
    let quoted = |piece: &str| Value::from(piece).repr();
    let (lines, mut pieces) = (lines(text, true), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let fits = |start: usize, end: usize| {
            let is_last = end == line.len() && index + 1 == lines.len();
            let after = if is_last { after } else { 0 };
            quoted(&line[start..end]).map(|piece| indent + width(&piece) + after <= WIDTH)
        };
        let word_starts = line
            .char_indices()
            .filter(|(at, ch)| !is_space(*ch) && line[..*at].ends_with(is_space));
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
