//! Python's `text % values`.

use std::iter::Peekable;
use std::str::Chars;

use super::numbers::{parse_int, to_float, truncate};
use super::spec::{Spec, character, read_count};
use crate::error::Result;
use crate::python::value::{SequenceKind, Value};

/// What is left of the format.
type Rest<'a> = Peekable<Chars<'a>>;

pub(crate) fn format(template: &Value, values: &Value) -> Result<Value> {
    let (unused, can_be_indexed) = match values {
        Value::Sequence(SequenceKind::Tuple | SequenceKind::Group, items) => {
            (items.to_vec(), false)
        }
        Value::Sequence(..) | Value::Dict(_) | Value::Range(_) | Value::Undefined(_) => {
            (vec![values.clone()], true)
        }
        _ => (vec![values.clone()], false),
    };
    let mut formatter = Formatter {
        unused: unused.into_iter(),
        mapping: can_be_indexed.then_some(values),
        escapes: template.is_markup(),
    };
    let (mut chars, mut text) = (template.text()?.chars().peekable(), String::new());
    while let Some(ch) = chars.next() {
        match ch != '%' || chars.next_if_eq(&'%').is_some() {
            true => text.push(ch),
            false => text.push_str(&formatter.field(&mut chars)?),
        }
    }
    if formatter.unused.len() > 0 && !can_be_indexed {
        fail!("not all arguments are used by the format");
    }
    Ok(template.with_text(text))
}

struct Formatter<'a> {
    unused: std::vec::IntoIter<Value>,
    mapping: Option<&'a Value>,
    escapes: bool,
}

impl Formatter<'_> {
    fn next_value(&mut self) -> Result<Value> {
        let next = self.unused.next();
        next.ok_or_else(|| failure!("not enough arguments for the format"))
    }

    /// Reads `name)`, and makes that item the only value left.
    fn look_up(&mut self, chars: &mut Rest<'_>) -> Result<()> {
        let (mut name, mut open) = (String::new(), 1usize);
        loop {
            match chars.next() {
                None => fail!("a format's key has no end"),
                Some(')') if open == 1 => break,
                Some(ch) => {
                    open = open + usize::from(ch == '(') - usize::from(ch == ')');
                    name.push(ch);
                }
            }
        }
        let mapping = self.mapping.unwrap_or(&Value::None);
        let Some(value) = mapping.item(&name.as_str().into())? else {
            fail!("the format needs a mapping with the key '{name}'");
        };
        self.unused = vec![value].into_iter();
        Ok(())
    }

    /// A `*` stands for the next value.
    fn starred(&mut self, chars: &mut Rest<'_>) -> Result<Option<i64>> {
        match chars.next_if_eq(&'*') {
            Some(_) if self.escapes => fail!("markup cannot be formatted with `*`"),
            Some(_) => self.next_value()?.integer().map(Some),
            None => Ok(None),
        }
    }

    fn field(&mut self, chars: &mut Rest<'_>) -> Result<String> {
        if chars.next_if_eq(&'(').is_some() {
            self.look_up(chars)?;
        }
        let flags: String =
            std::iter::from_fn(|| chars.next_if(|flag| "-+ #0".contains(*flag))).collect();
        let starred_width = self.starred(chars)?;
        let width = starred_width
            .map(|width| width.unsigned_abs() as usize)
            .or_else(|| read_count(chars));
        let precision = match chars.next_if_eq(&'.') {
            Some(_) => {
                let starred = self.starred(chars)?.map(|count| count.max(0) as usize);
                starred.or_else(|| read_count(chars)).or(Some(0))
            }
            None => None,
        };
        chars.next_if(|length| matches!(length, 'h' | 'l' | 'L'));
        let Some(kind) = chars.next() else {
            fail!("a format is incomplete");
        };
        let is_left = flags.contains('-') || starred_width.is_some_and(i64::is_negative);
        let is_zero_padded = flags.contains('0') && !is_left && !"srac".contains(kind);
        let spec = Spec {
            align: Some(match (is_left, is_zero_padded) {
                (true, _) => '<',
                (_, true) => '=',
                _ => '>',
            }),
            sign: ['+', ' '].into_iter().find(|sign| flags.contains(*sign)),
            alternate: flags.contains('#'),
            zero_padded: is_zero_padded,
            width: width.unwrap_or(0),
            precision: precision.filter(|_| kind != 'c'),
            kind: Some(kind),
            ..Spec::default()
        };
        let value = self.next_value()?;
        match self.escapes {
            true if "ra".contains(kind) => convert(&escaped(&value, kind)?, 's', &spec),
            true => convert(&escaped(&value, kind)?, kind, &spec),
            false => convert(&value, kind, &spec),
        }
    }
}

/// MarkupSafe wraps each value in an object that has only `str`, `repr`, `int` and `float`.
fn escaped(value: &Value, kind: char) -> Result<Value> {
    let escape = |value: &Value| value.escaped().map(Value::from);
    match kind {
        's' => escape(value),
        'r' => escape(&value.repr()?.into()),
        'a' => escape(&value.ascii()?.into()),
        'd' | 'i' | 'u' => {
            let parsed = value.as_str().and_then(|text| parse_int(text, 10));
            Ok(parsed.map_or(value.clone(), Value::from))
        }
        'c' | 'o' | 'x' | 'X' => fail!("markup cannot be formatted with `%{kind}`"),
        _ => to_float(value).map(Value::Float),
    }
}

fn convert(value: &Value, kind: char, spec: &Spec) -> Result<String> {
    match kind {
        's' => spec.string(&value.to_str()?),
        'r' => spec.string(&value.repr()?),
        'a' => spec.string(&value.ascii()?),
        'c' => match value.as_str() {
            Some(text) if text.chars().count() == 1 => spec.string(text),
            _ => spec.string(&character(value)?.to_string()),
        },
        'd' | 'i' | 'u' => spec.integer(&truncate(value)?),
        'o' | 'x' | 'X' => spec.integer(&value.big_integer()?),
        'e' | 'E' | 'f' | 'F' | 'g' | 'G' => spec.float(value.float()?),
        _ => fail!("unknown format `%{kind}`"),
    }
}
