//! Python's `json.dumps`.

use crate::error::Result;
use crate::python::value::{Args, Key, Value, given, is_set, repeat, sorted};
use crate::stack;

/// The arguments and their order are those of transformers' filter, not of Jinja's.
pub(crate) fn tojson(value: Value, args: Args) -> Result<Value> {
    let ([], [ensure_ascii, indent, separators, sort_keys]) =
        args.bind([], ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = match given(indent) {
        // Python writes a lone string without looking at the indent.
        Some(_) if value.as_str().is_some() => None,
        Some(Value::Str(text) | Value::Markup(text)) => Some(text.to_string()),
        Some(width) => Some(repeat(" ", width.count()?)?),
        None => None,
    };
    let (comma, colon) = match given(separators) {
        Some(pair) => pair.pair()?,
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let mut writer = Writer {
        text: String::new(),
        ensure_ascii: is_set(ensure_ascii),
        sort_keys: is_set(sort_keys),
        indent,
        comma,
        colon,
    };
    writer.value(&value, 0)?;
    Ok(writer.text.into())
}

struct Writer {
    text: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: Value,
    colon: Value,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        stack::check()?;
        match value {
            Value::Str(text) | Value::Markup(text) => self.string(text),
            Value::Sequence(_, items) => {
                let items = items.iter().map(|item| (None, item));
                self.container(['[', ']'], items.collect(), depth)?;
            }
            Value::Dict(dict) => {
                let mut items = Vec::from_iter(dict.iter().map(|(key, item)| (Some(&**key), item)));
                if self.sort_keys {
                    items = sorted(dict.keys().map(Key::value).zip(items).collect(), false)?;
                }
                self.container(['{', '}'], items, depth)?;
            }
            _ => self.text.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn container(
        &mut self,
        [opening, closing]: [char; 2],
        items: Vec<(Option<&Value>, &Value)>,
        depth: usize,
    ) -> Result<()> {
        self.text.push(opening);
        for (index, (key, item)) in items.iter().enumerate() {
            if index > 0 {
                self.text.push_str(self.comma.text()?);
            }
            self.new_line(depth + 1);
            if let Some(key) = key {
                match key.as_str() {
                    Some(key) => self.string(key),
                    None => self.string(&scalar(key)?),
                }
                self.text.push_str(self.colon.text()?);
            }
            self.value(item, depth + 1)?;
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(closing);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text
                .extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        self.text.push('"');
        for ch in text.chars() {
            match ch {
                '"' | '\\' => self.text.extend(['\\', ch]),
                '\n' => self.text.push_str("\\n"),
                '\r' => self.text.push_str("\\r"),
                '\t' => self.text.push_str("\\t"),
                '\x08' => self.text.push_str("\\b"),
                '\x0c' => self.text.push_str("\\f"),
                _ if ch < ' ' || (self.ensure_ascii && ch > '~') => {
                    for unit in ch.encode_utf16(&mut [0; 2]) {
                        self.text.push_str(&format!("\\u{unit:04x}"));
                    }
                }
                _ => self.text.push(ch),
            }
        }
        self.text.push('"');
    }
}

fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::None => Ok("null".into()),
        Value::Bool(value) => Ok(value.to_string()),
        Value::Float(number) if number.is_nan() => Ok("NaN".into()),
        _ if value.is_number() => Ok(value.repr()?.replace("inf", "Infinity")),
        _ => Err(value.expected("a value that JSON can hold")),
    }
}
