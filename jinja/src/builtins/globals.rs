//! The functions that every template can call.

use std::cell::Cell;
use std::rc::Rc;

use crate::error::{Error, Result};
use crate::python::time;
use crate::python::value::{Args, Cycler, Dict, Key, Namespace, Object, Range, Value};

/// The limit in Jinja2's sandbox.
const MAX_RANGE: usize = 100_000;

type Function = fn(Args) -> Result<Value>;

const GLOBALS: [(&str, Function); 8] = [
    ("cycler", |args| {
        Ok(Object::Cycler(Cycler::new(args.only_positional()?)?).into())
    }),
    ("dict", |args| dict(args).map(Value::from)),
    ("joiner", joiner),
    ("lipsum", |_| Err(Error::unsupported("`lipsum`"))),
    ("namespace", namespace),
    ("raise_exception", raise_exception),
    ("range", range),
    ("strftime_now", strftime_now),
];

pub(crate) fn global(name: &str) -> Option<Value> {
    let (name, function) = GLOBALS.into_iter().find(|(other, _)| *other == name)?;
    Some(Object::Function(name, function).into())
}

fn dict(mut args: Args) -> Result<Dict> {
    let ([], [source]) = Args::from(std::mem::take(&mut args.positional)).bind_in_order()?;
    let mut dict = Dict::default();
    match source {
        None => {}
        Some(Value::Dict(source)) => dict.clone_from(&source),
        Some(Value::Undefined(message)) => fail!("{message}"),
        Some(pairs) => {
            for pair in pairs.iterate()? {
                let (key, value) = pair?.pair()?;
                dict.insert(Key::new(key)?, value);
            }
        }
    }
    dict.extend(args.named_dict());
    Ok(dict)
}

fn namespace(args: Args) -> Result<Value> {
    let namespace = Namespace::default();
    for (name, value) in dict(args)? {
        namespace.set(name, value)?;
    }
    Ok(Object::Namespace(namespace).into())
}

fn joiner(args: Args) -> Result<Value> {
    let ([], [separator]) = args.bind([], ["sep"])?;
    let separator = separator.unwrap_or_else(|| ", ".into());
    let used = Cell::new(false);
    Ok(Object::Joiner { separator, used }.into())
}

fn range(args: Args) -> Result<Value> {
    let integer = |value: &Value| match value {
        Value::BigInt(_) => Err(Error::unsupported("a range past 64 bits")),
        _ => value.integer(),
    };
    let bounds = args.only_positional()?;
    let (start, stop, step) = match bounds.iter().map(integer).collect::<Result<Vec<_>>>()?[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [_, _, 0] => fail!("the step cannot be zero"),
        [start, stop, step] => (start, stop, step),
        _ => fail!("takes 1 to 3 arguments"),
    };
    let range = Range { start, stop, step };
    if range.len() > MAX_RANGE {
        fail!("a range cannot have more than {MAX_RANGE} items");
    }
    Ok(Value::Range(Rc::new(range)))
}

fn raise_exception(args: Args) -> Result<Value> {
    let ([message], []) = args.bind(["message"], [])?;
    Err(Error::raised(message.to_str()?.into()))
}

fn strftime_now(args: Args) -> Result<Value> {
    let ([format], []) = args.bind(["format"], [])?;
    time::strftime_now(format.text()?).map(Value::from)
}
