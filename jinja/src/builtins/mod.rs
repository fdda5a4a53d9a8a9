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
use crate::python::value::{Args, Comparison, Value, is_set};
use crate::python::{json, pprint};

/// A filter or a test.
pub(crate) type Builtin = fn(Value, Args) -> Result<Value>;

pub(crate) fn filter(name: &str) -> Result<Builtin> {
    Ok(match name {
        "abs" => numbers::abs,
        "attr" => attr,
        "batch" => generators::batch,
        "capitalize" => |value, args| text::method(value, "capitalize", args),
        "center" => text::center,
        "count" | "length" => |value, args| args.none().and(value.len()).map(Value::from),
        "d" | "default" => default,
        "dictsort" => sequences::dictsort,
        "e" | "escape" => text::escape,
        "filesizeformat" => numbers::filesizeformat,
        "first" => sequences::first,
        "float" => numbers::float,
        "forceescape" => |value, args| text::escape(value.to_str()?.into(), args),
        "format" => text::format,
        "groupby" => sequences::groupby,
        "indent" => text::indent,
        "int" => numbers::int,
        "items" => generators::items,
        "join" => sequences::join,
        "last" => sequences::last,
        "list" => |value, args| args.none().and(value.to_vec()).map(Value::list),
        "lower" => |value, args| text::method(value, "lower", args),
        "map" => generators::map,
        "max" => |value, args| sequences::extreme(&value, Comparison::Greater, args),
        "min" => |value, args| sequences::extreme(&value, Comparison::Less, args),
        "pprint" => pprint::pprint,
        "reject" => generators::select::<false, false>,
        "rejectattr" => generators::select::<false, true>,
        "replace" => text::replace,
        "reverse" => sequences::reverse,
        "round" => numbers::round,
        "safe" => text::safe,
        "select" => generators::select::<true, false>,
        "selectattr" => generators::select::<true, true>,
        "slice" => generators::slice,
        "sort" => sequences::sort,
        "string" => |value, args| args.none().and(value.stringified()),
        "sum" => sequences::sum,
        "title" => text::title,
        "tojson" => json::tojson,
        "trim" => text::trim,
        "truncate" => text::truncate,
        "unique" => generators::unique,
        "upper" => |value, args| text::method(value, "upper", args),
        "urlencode" => text::urlencode,
        "wordcount" => text::wordcount,
        "xmlattr" => text::xmlattr,
        "random" | "striptags" | "urlize" | "wordwrap" => {
            return Err(Error::unsupported(format_args!("the filter `{name}`")));
        }
        _ => return Err(Error::unknown_name("filter", name)),
    })
}

fn default(value: Value, args: Args) -> Result<Value> {
    let ([], [default, boolean]) = args.bind([], ["default_value", "boolean"])?;
    if value.is_undefined() || (is_set(boolean) && !value.is_true()) {
        return Ok(default.unwrap_or_else(|| "".into()));
    }
    Ok(value)
}

fn attr(value: Value, args: Args) -> Result<Value> {
    let ([name], []) = args.bind(["name"], [])?;
    value.attribute_or_undefined(&name.text()?.into())
}
