//! Python's `str.format`, as Jinja2's sandbox runs it: through `string.Formatter`.

use super::spec;
use crate::error::Result;
use crate::python::value::Value;

pub(super) fn format(template: &Value, positional: &[Value], named: &Value) -> Result<Value> {
    let mut formatter = Formatter {
        positional,
        named,
        escapes: template.is_markup(),
        next_index: Some(0),
    };
    Ok(template.with_text(formatter.expand(template.text()?, 0)?))
}

struct Formatter<'a> {
    positional: &'a [Value],
    named: &'a Value,
    escapes: bool,
    /// What `{}` stands for. `None` once a field has given its own number.
    next_index: Option<usize>,
}

struct Field<'a> {
    name: &'a str,
    conversion: Option<char>,
    spec: &'a str,
}

impl Formatter<'_> {
    fn expand(&mut self, mut template: &str, depth: usize) -> Result<String> {
        if depth > 2 {
            fail!("a format's fields are nested too deeply");
        }
        let mut text = String::new();
        while let Some(at) = template.find(['{', '}']) {
            let (brace, rest) = template[at..].split_at(1);
            text.push_str(&template[..at]);
            template = if let Some(rest) = rest.strip_prefix(brace) {
                text.push_str(brace);
                rest
            } else if let Some((field, rest)) = read_field(rest).filter(|_| brace == "{") {
                text.push_str(&self.field(&field, depth)?);
                rest
            } else {
                fail!("a format has an unmatched `{brace}`, or a malformed field");
            };
        }
        Ok(text + template)
    }

    fn field(&mut self, field: &Field<'_>, depth: usize) -> Result<String> {
        let value = self.look_up(field.name)?;
        let value = match field.conversion {
            None => value,
            Some('s') => value.to_str()?.into(),
            Some('r') => value.repr()?.into(),
            Some('a') => value.ascii()?.into(),
            Some(other) => fail!("unknown conversion `!{other}`"),
        };
        let spec = self.expand(field.spec, depth + 1)?;
        if self.escapes && value.is_markup() && !spec.is_empty() {
            fail!("markup takes no format specification");
        }
        let text = spec::format(&value, &spec)?;
        match self.escapes {
            true => Ok(value.with_text(text).escaped()?.into()),
            false => Ok(text),
        }
    }

    fn look_up(&mut self, name: &str) -> Result<Value> {
        let (first, mut path) = split_name(name);
        let value = match (name, index(first), self.next_index) {
            ("", _, Some(next)) => {
                self.next_index = Some(next + 1);
                self.positional.get(next).cloned()
            }
            (_, Some(index), None | Some(0)) if path.is_empty() => {
                self.next_index = None;
                self.positional.get(index).cloned()
            }
            (_, Some(index), _) if !path.is_empty() => self.positional.get(index).cloned(),
            ("", ..) | (_, Some(_), _) => fail!("a format mixes numbered and unnumbered fields"),
            _ => self.named.item(&first.into())?,
        };
        let mut value =
            value.ok_or_else(|| failure!("the format's field {{{name}}} has no value"))?;
        while !path.is_empty() {
            let attribute = path.strip_prefix('.').map(split_name);
            let item = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            (value, path) = match (attribute, item) {
                (Some((name, rest)), _) if !name.is_empty() => {
                    (value.get_attribute(&name.into())?, rest)
                }
                (_, Some((key, rest))) if !key.is_empty() => {
                    let key = index(key).map_or_else(|| key.into(), Value::from);
                    (value.get_item(&key)?, rest)
                }
                _ => fail!("the format's field {{{name}}} is malformed"),
            };
        }
        Ok(value)
    }
}

/// The first name in a field, and the attributes and items after it.
fn split_name(field: &str) -> (&str, &str) {
    field.split_at(field.find(['.', '[']).unwrap_or(field.len()))
}

fn index(text: &str) -> Option<usize> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Reads what follows an opening brace, and also returns what follows the closing one.
fn read_field(text: &str) -> Option<(Field<'_>, &str)> {
    let mut in_brackets = false;
    let end = text.find(|ch| {
        in_brackets = ch == '[' || (in_brackets && ch != ']');
        !in_brackets && matches!(ch, '{' | '}' | ':' | '!')
    })?;
    let (name, mut chars) = (&text[..end], text[end..].chars());
    let (conversion, separator) = match chars.next()? {
        '!' => (chars.next(), chars.next()?),
        separator => (None, separator),
    };
    let rest = chars.as_str();
    let (spec, rest) = match separator {
        '}' => ("", rest),
        ':' => {
            let mut open = 1usize;
            let end = rest.find(|ch| {
                open = open + usize::from(ch == '{') - usize::from(ch == '}');
                open == 0
            })?;
            (&rest[..end], &rest[end + 1..])
        }
        _ => return None,
    };
    let field = Field {
        name,
        conversion,
        spec,
    };
    Some((field, rest))
}
