//! Jinja2's filters, tests and globals, and those that transformers adds.

mod generators;
mod globals;
mod numbers;
mod path;
mod predicates;
mod sequences;
mod text;

pub(crate) use globals::global;
pub(crate) use predicates::test;

use crate::error::{Error, Result};
use crate::python::value::{Args, Value};
use crate::python::{json, pprint};

/// A filter or a test.
pub(crate) type Builtin = fn(Value, Args) -> Result<Value>;

pub(crate) fn filter(name: &str) -> Result<Builtin> {
    Ok(match name {
        "abs" => numbers::abs,
        "attr" => attr,
        "batch" => generators::batch,
        "capitalize" => |value, arguments| text::method(value, "capitalize", arguments),
        "center" => text::center,
        "count" | "length" => |value, arguments| arguments.none().and(value.len()).map(Value::from),
        "d" | "default" => default,
        "dictsort" => sequences::dictsort,
        "e" | "escape" => text::escape,
        "filesizeformat" => numbers::filesizeformat,
        "first" => sequences::first,
        "float" => numbers::float,
        "forceescape" => {
            |value, arguments| text::escape(Value::Str(value.to_str()?.into()), arguments)
        }
        "format" => text::format,
        "groupby" => sequences::groupby,
        "indent" => text::indent,
        "int" => numbers::int,
        "items" => generators::items,
        "join" => sequences::join,
        "last" => sequences::last,
        "list" => |value, arguments| arguments.none().and(value.to_vec()).map(Value::list),
        "lower" => |value, arguments| text::method(value, "lower", arguments),
        "map" => generators::map,
        "max" => sequences::max,
        "min" => sequences::min,
        "pprint" => pprint::pprint,
        "reject" => generators::select::<false, false>,
        "rejectattr" => generators::select::<false, true>,
        "replace" => text::replace,
        "reverse" => sequences::reverse,
        "round" => numbers::round,
        "safe" => |value, arguments| {
            arguments
                .none()
                .and(value.to_str())
                .map(|text| Value::Markup(text.into()))
        },
        "select" => generators::select::<true, false>,
        "selectattr" => generators::select::<true, true>,
        "slice" => generators::slice,
        "sort" => sequences::sort,
        "string" => |value, arguments| arguments.none().and(value.stringified()),
        "sum" => sequences::sum,
        "title" => text::title,
        "tojson" => json::tojson,
        "trim" => text::trim,
        "truncate" => text::truncate,
        "unique" => generators::unique,
        "upper" => |value, arguments| text::method(value, "upper", arguments),
        "urlencode" => text::urlencode,
        "wordcount" => text::wordcount,
        "xmlattr" => text::xmlattr,
        "random" | "striptags" | "urlize" | "wordwrap" => {
            return Err(Error::unsupported(format_args!("the filter `{name}`")));
        }
        _ => return Err(Error::unknown_name("filter", name)),
    })
}

/// An optional argument that is off by default.
fn is_set(flag: Option<Value>) -> bool {
    flag.is_some_and(|flag| flag.is_true())
}

/// An optional argument whose default is `None`.
fn given(argument: Option<Value>) -> Option<Value> {
    argument.filter(|argument| !argument.is_none())
}

fn default(value: Value, arguments: Args) -> Result<Value> {
    let ([], [default, boolean]) = arguments.bind([], ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || (is_set(boolean) && !value.is_true());
    Ok(if is_missing {
        default.unwrap_or_else(|| "".into())
    } else {
        value
    })
}

fn attr(value: Value, arguments: Args) -> Result<Value> {
    let ([name], []) = arguments.bind(["name"], [])?;
    let name = name.text()?;
    Ok(value
        .attribute(&name.into())?
        .unwrap_or_else(|| value.lacks(name)))
}
