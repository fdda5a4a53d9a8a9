//! The methods of `str`, and of `Markup`, whose results stay markup.

use std::borrow::Cow;

use super::split::{lines, not_empty, split, strip};
use super::unicode::{self, is_space};
use super::{case, format, methods, translation};
use crate::error::Result;
use crate::python::value::{Args, SequenceKind, Value, repeat};

#[rustfmt::skip]
pub(super) const METHODS: [&str; 47] = [
    "strip", "split", "startswith", "endswith", "lstrip", "rstrip", "replace", "capitalize",
    "casefold", "center", "count", "encode", "expandtabs", "find", "format", "format_map", "index",
    "isalnum", "isalpha", "isascii", "isdecimal", "isdigit", "isidentifier", "islower", "isnumeric",
    "isprintable", "isspace", "istitle", "isupper", "join", "ljust", "lower", "maketrans",
    "partition", "removeprefix", "removesuffix", "rfind", "rindex", "rjust", "rpartition", "rsplit",
    "splitlines", "swapcase", "title", "translate", "upper", "zfill",
];

pub(crate) fn call(receiver: &Value, name: &str, args: Args) -> Result<Value> {
    let text = receiver.text()?;
    let list = |parts: Vec<&str>| parts.into_iter().map(|it| receiver.with_text(it)).collect();
    Ok(match name {
        "strip" | "lstrip" | "rstrip" => receiver.with_text(strip(text, name, args)?),
        "split" | "rsplit" => list(split(text, name == "rsplit", args)?),
        "splitlines" => {
            let ([], [keeps_ends]) = args.bind([], ["keepends"])?;
            let keeps_ends = keeps_ends.map_or(Ok(0), |flag| flag.integer())? != 0;
            list(lines(text, keeps_ends))
        }
        "startswith" | "endswith" | "count" | "find" | "rfind" | "index" | "rindex" => {
            search(text, name, args)?
        }
        "replace" => {
            let ([old, new], [count]) = args.bind_in_order()?;
            let (old, new) = (old.text()?, inserted(receiver, &new)?);
            receiver.with_text(text.replacen(old, &new, limit(count)?))
        }
        "join" => {
            let ([items], []) = args.bind_in_order()?;
            let items = items.to_vec()?;
            let parts = items.iter().map(|item| inserted(receiver, item));
            receiver.with_text(parts.collect::<Result<Vec<_>>>()?.join(text))
        }
        "partition" | "rpartition" => {
            let ([separator], []) = args.bind_in_order()?;
            let separator = not_empty(&separator)?;
            let around = |(before, after)| [before, separator, after];
            let parts = match name {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            };
            Value::tuple(parts.map(|part| receiver.with_text(part)).into())
        }
        "removeprefix" | "removesuffix" => {
            let ([part], []) = args.bind_in_order()?;
            let rest = match name {
                "removeprefix" => text.strip_prefix(part.text()?),
                _ => text.strip_suffix(part.text()?),
            };
            receiver.with_text(rest.unwrap_or(text))
        }
        "center" | "ljust" | "rjust" => receiver.with_text(justify(receiver, name, args)?),
        "zfill" => {
            let ([width], []) = args.bind_in_order()?;
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let zeros = repeat("0", width.count()?.saturating_sub(receiver.len()?))?;
            receiver.with_text([sign, &zeros, digits].concat())
        }
        "expandtabs" => receiver.with_text(expand_tabs(text, args)?),
        "format" => format::format(receiver, &args.positional, &args.named_dict().into())?,
        "format_map" => {
            let ([mapping], []) = args.bind_in_order()?;
            format::format(receiver, &[], &mapping)?
        }
        "maketrans" => translation::table(args)?.into(),
        "translate" => receiver.with_text(translation::translate(text, args)?),
        "escape" => {
            let ([value], []) = args.bind_in_order()?;
            Value::Markup(value.escaped()?.into())
        }
        _ if methods::UNSUPPORTED.contains(&name) => return Err(methods::unsupported(name)),
        _ => args.none().and_then(|()| call_bare(receiver, text, name))?,
    })
}

/// The methods that take no arguments.
fn call_bare(receiver: &Value, text: &str, name: &str) -> Result<Value> {
    let all = |test: fn(char) -> bool| (!text.is_empty() && text.chars().all(test)).into();
    Ok(match name {
        "lower" => receiver.with_text(text.to_lowercase()),
        "upper" => receiver.with_text(text.to_uppercase()),
        "capitalize" => receiver.with_text(case::capitalize(text)),
        "casefold" => receiver.with_text(unicase::UniCase::unicode(text).to_folded_case()),
        "swapcase" => receiver.with_text(case::swapcase(text)),
        "title" => receiver.with_text(case::title(text)),
        "islower" => case::is_all(text, char::is_lowercase).into(),
        "isupper" => case::is_all(text, char::is_uppercase).into(),
        "istitle" => case::is_titled(text).into(),
        "isalnum" => all(unicode::is_alphanumeric),
        "isalpha" => all(unicode::is_alpha),
        "isdecimal" => all(unicode::is_decimal),
        "isdigit" => all(unicode::is_digit),
        "isnumeric" => all(unicode::is_numeric),
        "isspace" => all(is_space),
        "isascii" => text.is_ascii().into(),
        "isprintable" => text.chars().all(unicode::is_printable).into(),
        "isidentifier" => (text.starts_with(unicode::is_identifier_start)
            && text.chars().all(unicode::is_identifier_part))
        .into(),
        _ => return Err(methods::unsupported(name)),
    })
}

/// Markup escapes whatever is put into it, and a plain string takes only strings.
fn inserted<'a>(receiver: &Value, value: &'a Value) -> Result<Cow<'a, str>> {
    match receiver.is_markup() {
        true => value.escaped(),
        false => value.text().map(Cow::Borrowed),
    }
}

/// A negative count means no limit.
pub(crate) fn limit(count: Option<Value>) -> Result<usize> {
    Ok(usize::try_from(count.map_or(Ok(-1), |count| count.integer())?).unwrap_or(usize::MAX))
}

/// A negative index counts from the end.
pub(super) fn from_start(index: i64, length: usize) -> usize {
    usize::try_from(index).unwrap_or_else(|_| length.saturating_sub(index.unsigned_abs() as usize))
}

/// The methods that look at `text[start:end]`.
fn search(text: &str, name: &str, args: Args) -> Result<Value> {
    let ([wanted], [start, end]) = args.bind_in_order()?;
    let offset = |index: usize| {
        let starts = text.char_indices().map(|(offset, _)| offset);
        starts.chain([text.len()]).nth(index)
    };
    let bound = |bound: Option<Value>| -> Result<Option<usize>> {
        let index = bound.unwrap_or(Value::None).bound()?;
        Ok(index.map(|index| from_start(index, text.chars().count())))
    };
    let start = bound(start)?.unwrap_or(0);
    let end = bound(end)?.and_then(offset).unwrap_or(text.len());
    // Where the start is past the end, not even the empty string is found.
    let window = offset(start).and_then(|start| text.get(start..end));
    if name.ends_with("with") {
        let choices = match &wanted {
            Value::Sequence(SequenceKind::Tuple | SequenceKind::Group, choices) => choices,
            _ => std::slice::from_ref(&wanted),
        };
        for choice in choices {
            let choice = choice.text()?;
            let has = |window: &str| match name {
                "endswith" => window.ends_with(choice),
                _ => window.starts_with(choice),
            };
            if window.is_some_and(has) {
                return Ok(true.into());
            }
        }
        return Ok(false.into());
    }
    let wanted = wanted.text()?;
    if name == "count" {
        return Ok(window.map_or(0, |it| it.matches(wanted).count()).into());
    }
    let found = window.and_then(|window| {
        let offset = match name {
            "rfind" | "rindex" => window.rfind(wanted)?,
            _ => window.find(wanted)?,
        };
        Some(start + window[..offset].chars().count())
    });
    match found {
        Some(index) => Ok(index.into()),
        None if name.ends_with("find") => Ok(Value::Int(-1)),
        None => fail!("the substring is not found"),
    }
}

fn justify(receiver: &Value, name: &str, args: Args) -> Result<String> {
    let ([width], [fill]) = args.bind_in_order()?;
    let fill = fill.unwrap_or_else(|| " ".into());
    let fill = inserted(receiver, &fill)?;
    if fill.chars().count() != 1 {
        fail!("the fill must be one character");
    }
    let width = width.count()?;
    let room = width.saturating_sub(receiver.len()?);
    let before = match name {
        "ljust" => 0,
        "rjust" => room,
        // The odd space goes first if the width is odd too.
        _ => room / 2 + (room & width & 1),
    };
    Ok(repeat(&fill, before)? + receiver.text()? + &repeat(&fill, room - before)?)
}

fn expand_tabs(text: &str, args: Args) -> Result<String> {
    let ([], [size]) = args.bind([], ["tabsize"])?;
    let size = size.map_or(Ok(8), |size| size.count())?;
    let (mut result, mut column) = (String::new(), 0usize);
    for ch in text.chars() {
        if ch == '\t' {
            result.push_str(&repeat(" ", size - column.checked_rem(size).unwrap_or(0))?);
        } else {
            result.push(ch);
        }
        let restarts = matches!(ch, '\t' | '\n' | '\r');
        column = if restarts { 0 } else { column + 1 };
    }
    Ok(result)
}
