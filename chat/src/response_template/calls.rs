//! Reads the field `tool_calls` of a `response_template`.

use serde_json::Value;

use super::regex::texts_of;
use super::{anchors, plain, short_text};
use crate::pattern::{Pattern, Piece};
use crate::tool_calls::{
    CallForm, CallSyntax, Notation, ObjectKeys, Padding, ParameterTags, Quotes,
};

/// `turn_ends` are the tokens that end a turn. A call's `close` may include one.
pub(super) fn read(field: &Value, turn_ends: &[&str]) -> Result<CallSyntax, String> {
    let function = field["transform"].get("function");
    let function = function.unwrap_or(&field["transform"]);
    let is_list = field["transform_each"] == true;
    // The group of `open_pattern` that holds the name, if one does.
    let name_group = function["name"].as_str().filter(|_| !is_list);
    let name_group = name_group.map(|group| group.trim_matches(['{', '}']));
    let name_group = name_group.filter(|group| !group.starts_with("content"));
    let notation = match (field["content"].as_str(), name_group) {
        (Some("json"), Some(_)) => json_notation(&field["content_args"])?,
        (Some("json"), None) => Notation::Object(object_keys(function)?),
        (Some("xml-inline"), Some(_)) => Notation::Tagged(parameter_tags(&field["content_args"])?),
        (Some("python-call-list"), _) => Notation::Python,
        _ => return Err("needs `json`, `xml-inline` or `python-call-list` as the content".into()),
    };
    let is_list = is_list || matches!(notation, Notation::Python);

    let close = anchors(field, "close", &[])?.into_iter().next();
    let without_end = |close: String, end: &&str| close.replace(end, "");
    let close = turn_ends
        .iter()
        .fold(close.unwrap_or_default(), without_end);
    let close = trim(&close);
    if Pattern::new(close).pieces().iter().any(is_variable) {
        return Err("has no fixed text as `close`".into());
    }
    let form = |open: &String| {
        let (opener, rest) = split_opener(open).ok_or("has no fixed text to open a call")?;
        let form = match is_list {
            true => list_form(opener, rest, close, &notation),
            false => repeated_form(opener, rest, close, &notation),
        };
        let has_name = form.heads[0].pieces().contains(&Piece::Name);
        match has_name || matches!(notation, Notation::Object(_)) {
            true => Ok(form),
            false => Err("does not say where a function's name is"),
        }
    };
    let forms = anchors(
        field,
        "open",
        name_group.map(|it| (it, "{name}")).as_slice(),
    )?;
    let forms = forms.iter().map(form).collect::<Result<Vec<_>, _>>()?;
    match forms.is_empty() {
        true => Err("has no `open`".into()),
        false => Ok(CallSyntax::new(None, forms)),
    }
}

fn is_variable(piece: &Piece) -> bool {
    !matches!(piece, Piece::Text(_) | Piece::Space(_))
}

/// Without white space at its end, which a reply may leave out.
fn trim(source: &str) -> &str {
    let trimmed = source.trim_end().trim_end_matches("{space}");
    match trimmed.len() < source.len() {
        true => trim(trimmed),
        false => source,
    }
}

/// The first text of `open`, and the rest.
fn split_opener(open: &str) -> Option<(String, &str)> {
    let pattern = Pattern::new(open);
    let mut pieces = pattern.pieces().iter();
    let Piece::Text(opener) = pieces.find(|piece| !matches!(piece, Piece::Space(_)))? else {
        return None;
    };
    let mut rest = open;
    while !rest.starts_with(opener) {
        rest = match rest.strip_prefix("{space}") {
            Some(rest) => rest,
            None => rest.strip_prefix(char::is_whitespace)?,
        };
    }
    Some((opener.clone(), &rest[opener.len()..]))
}

/// Each call has its own `open` and `close`.
fn repeated_form(opener: String, head: &str, close: &str, notation: &Notation) -> CallForm {
    CallForm {
        heads: vec![Pattern::new(head)],
        notation: notation.clone(),
        tail: Pattern::new(close),
        separator: Pattern::new(&format!("{{space}}{opener}")),
        end: Pattern::new("{space}"),
        opener,
        ..CallForm::default()
    }
}

/// One `open` and `close` hold a list of the calls.
fn list_form(opener: String, start: &str, close: &str, notation: &Notation) -> CallForm {
    let head = match notation {
        Notation::Python => "{name}",
        _ => "",
    };
    CallForm {
        opener,
        start: Pattern::new(&format!("{start}{{space}}[")),
        heads: vec![Pattern::new(head)],
        notation: notation.clone(),
        separator: Pattern::new(", "),
        end: Pattern::new(trim(&format!("]{{space}}{close}"))),
        ..CallForm::default()
    }
}

/// `function` is what the `transform` makes of a call: all of the content, or two of its keys.
fn object_keys(function: &Value) -> Result<ObjectKeys, String> {
    let key = |name: &str| {
        let Some(placeholder) = function.get(name) else {
            return Some(name.to_owned());
        };
        let placeholder = short_text(placeholder)?;
        let path = placeholder.strip_prefix('{')?.strip_suffix('}')?;
        let key = path.strip_prefix("content.").unwrap_or(path);
        (!key.contains('.') && key != "content").then(|| key.into())
    };
    let keys = key("name").zip(key("arguments"));
    let keys = keys.map(|(name, arguments)| ObjectKeys { name, arguments });
    keys.ok_or_else(|| "has a `transform` that takes more than two keys of the content".into())
}

fn json_notation(options: &Value) -> Result<Notation, String> {
    let pairs = options["string_delims"].as_array();
    let quotes = match pairs.map_or(&[][..], Vec::as_slice) {
        [] => return Ok(Notation::Json),
        [pair] => short_text(&pair[0]).zip(short_text(&pair[1])),
        _ => None,
    };
    let (open, close) = quotes.ok_or("needs one pair of texts as `string_delims`")?;
    Ok(Notation::Quoted(Quotes { open, close }))
}

fn parameter_tags(options: &Value) -> Result<ParameterTags, String> {
    if options["merge_duplicates"] == true || options.get("value_parser_by").is_some() {
        return Err("has `merge_duplicates` or `value_parser_by`".into());
    }
    let regex = options["tag_pattern"].as_str().unwrap_or_default();
    let texts = texts_of(regex, &[("key", "{key}"), ("value", "{value}")])?;
    let tags = match &texts[..] {
        [text] => text.split_once("{value}"),
        _ => None,
    };
    let fault = "needs a `tag_pattern` with fixed texts around its `key` and its `value`";
    let (open, close) = tags.ok_or(fault)?;
    let (pattern, bare_close) = (Pattern::new(trim(open)), plain(close).trim().to_owned());
    let is_framed = matches!(pattern.pieces(), [Piece::Text(_), .., Piece::Text(_)]);
    if !is_framed || !pattern.pieces().contains(&Piece::Key) || bare_close.is_empty() {
        return Err(fault.into());
    }
    let parser = &options["value_parser"];
    let strips = !parser.is_null() && parser["args"]["strip"] != false;
    let padding = match &open[trim(open).len()..] {
        _ if strips => Padding::Space,
        "" => Padding::None,
        "\n" => Padding::Newline,
        _ => Padding::Space,
    };
    Ok(ParameterTags {
        open: Pattern::new(&format!("{{space}}{}", trim(open))),
        padding,
        close: bare_close,
        implied_closes: Vec::new(),
        guesses_types: parser["name"] == "json",
    })
}
