//! Values as text: Python's `str`, `repr` and `ascii`, and MarkupSafe's `escape`.

use std::borrow::Cow;

use super::{Object, Value};
use crate::error::{Error, Result};
use crate::python::numbers::{float_repr, integer_repr};
use crate::python::unicode;
use crate::stack;

impl Value {
    pub(crate) fn to_str(&self) -> Result<Cow<'_, str>> {
        match self {
            Self::Undefined(_) => Ok("".into()),
            Self::Str(text) | Self::Markup(text) => Ok(Cow::Borrowed(text)),
            _ => self.repr().map(Cow::Owned),
        }
    }

    /// A string stays as it is, and so does markup.
    pub(crate) fn stringified(self) -> Result<Value> {
        match self {
            Self::Str(_) | Self::Markup(_) => Ok(self),
            _ => Ok(self.to_str()?.into()),
        }
    }

    /// For HTML. Markup is escaped already.
    pub(crate) fn escaped(&self) -> Result<Cow<'_, str>> {
        let text = self.to_str()?;
        if self.is_markup() {
            return Ok(text);
        }
        let mut escaped = String::with_capacity(text.len());
        for ch in text.chars() {
            match ch {
                '&' => escaped.push_str("&amp;"),
                '<' => escaped.push_str("&lt;"),
                '>' => escaped.push_str("&gt;"),
                '\'' => escaped.push_str("&#39;"),
                '"' => escaped.push_str("&#34;"),
                _ => escaped.push(ch),
            }
        }
        Ok(escaped.into())
    }

    pub(crate) fn repr(&self) -> Result<String> {
        let mut text = String::new();
        self.write_repr(&mut text)?;
        Ok(text)
    }

    pub(crate) fn ascii(&self) -> Result<String> {
        let mut text = String::new();
        for ch in self.repr()?.chars() {
            match ch.is_ascii() {
                true => text.push(ch),
                false => text.push_str(&unicode::escape(ch)),
            }
        }
        Ok(text)
    }

    fn write_repr(&self, text: &mut String) -> Result<()> {
        stack::check()?;
        match self {
            Self::Undefined(_) => text.push_str("Undefined"),
            Self::None => text.push_str("None"),
            Self::Bool(value) => text.push_str(if *value { "True" } else { "False" }),
            Self::Int(value) => text.push_str(&value.to_string()),
            Self::BigInt(value) => text.push_str(&integer_repr(value)?),
            Self::Float(value) => text.push_str(&float_repr(*value)),
            Self::Str(value) => write_quoted(value, text),
            Self::Markup(value) => Self::Str(value.clone()).write_between("Markup(", ")", text)?,
            Self::Sequence(kind, items) => {
                let (opening, closing) = kind.brackets(items.len());
                text.push_str(opening);
                for (index, item) in items.iter().enumerate() {
                    item.write_between(if index > 0 { ", " } else { "" }, "", text)?;
                }
                text.push_str(closing);
            }
            Self::Dict(dict) => {
                text.push('{');
                for (index, (key, value)) in dict.iter().enumerate() {
                    key.write_between(if index > 0 { ", " } else { "" }, ": ", text)?;
                    value.write_repr(text)?;
                }
                text.push('}');
            }
            Self::View(..) => {
                text.push_str(self.type_name());
                Self::list(self.to_vec()?).write_between("(", ")", text)?;
            }
            Self::Range(range) => text.push_str(&match range.step {
                1 => format!("range({}, {})", range.start, range.stop),
                step => format!("range({}, {}, {step})", range.start, range.stop),
            }),
            Self::Object(object) => write_object(object, text)?,
        }
        Ok(())
    }

    fn write_between(&self, before: &str, after: &str, text: &mut String) -> Result<()> {
        text.push_str(before);
        self.write_repr(text)?;
        text.push_str(after);
        Ok(())
    }
}

fn write_object(object: &Object, text: &mut String) -> Result<()> {
    match object {
        Object::Namespace(namespace) => {
            let attributes = namespace.attributes();
            attributes.write_between("<Namespace ", ">", text)?
        }
        Object::Loop(state) => {
            let (index, length) = (state.index(), state.length()?);
            text.push_str(&format!("<LoopContext {index}/{length}>"));
        }
        Object::Macro(closure) => match closure.name() {
            Some(name) => Value::from(name).write_between("<Macro ", ">", text)?,
            None => text.push_str("<Macro anonymous>"),
        },
        _ => {
            let kind = object.type_name();
            let what = format!("printing a {kind}, for which Python prints an address,");
            return Err(Error::unsupported(what));
        }
    }
    Ok(())
}

fn write_quoted(value: &str, text: &mut String) {
    let prefers_double = value.contains('\'') && !value.contains('"');
    let quote = if prefers_double { '"' } else { '\'' };
    text.push(quote);
    for ch in value.chars() {
        match ch {
            '\t' => text.push_str("\\t"),
            '\n' => text.push_str("\\n"),
            '\r' => text.push_str("\\r"),
            _ if ch == quote || ch == '\\' => text.extend(['\\', ch]),
            _ if unicode::is_printable(ch) => text.push(ch),
            _ => text.push_str(&unicode::escape(ch)),
        }
    }
    text.push(quote);
}
