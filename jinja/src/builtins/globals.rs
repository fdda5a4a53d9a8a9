//! The functions that every template can call.

use std::cell::Cell;
use std::rc::Rc;

use crate::error::{Error, Result};
use crate::python::time;
use crate::python::value::{Args, Cycler, Dict, Key, Namespace, Object, Range, Value};

/// The sandbox's limit.
const MAX_RANGE: usize = 100_000;

type Function = fn(Args) -> Result<Value>;

const GLOBALS: [(&str, Function); 8] = [
    ("cycler", |arguments| {
        Ok(Object::Cycler(Cycler::new(arguments.only_positional()?)?).into())
    }),
    ("dict", |arguments| dict(arguments).map(Value::from)),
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

fn dict(mut arguments: Args) -> Result<Dict> {
    let ([], [source]) = Args::from(std::mem::take(&mut arguments.positional)).bind_in_order()?;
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
    dict.extend(arguments.named_dict());
    Ok(dict)
}

fn namespace(arguments: Args) -> Result<Value> {
    let namespace = Namespace::default();
    for (name, value) in dict(arguments)? {
        namespace.set(name, value)?;
    }
    Ok(Object::Namespace(namespace).into())
}

fn joiner(arguments: Args) -> Result<Value> {
    let ([], [separator]) = arguments.bind([], ["sep"])?;
    let separator = separator.unwrap_or_else(|| ", ".into());
    Ok(Object::Joiner {
        separator,
        used: Cell::new(false),
    }
    .into())
}

fn range(arguments: Args) -> Result<Value> {
    let integer = |value: &Value| match value {
        Value::BigInt(_) => Err(Error::unsupported("a range past 64 bits")),
        _ => value.integer(),
    };
    let bounds = arguments
        .only_positional()?
        .iter()
        .map(integer)
        .collect::<Result<Vec<_>>>()?;
    let range = match bounds[..] {
        [stop] => Range {
            start: 0,
            stop,
            step: 1,
        },
        [start, stop] => Range {
            start,
            stop,
            step: 1,
        },
        [_, _, 0] => fail!("the step cannot be zero"),
        [start, stop, step] => Range { start, stop, step },
        _ => fail!("takes 1 to 3 arguments"),
    };
    if range.len() > MAX_RANGE {
        fail!("a range cannot have more than {MAX_RANGE} items");
    }
    Ok(Value::Range(Rc::new(range)))
}

fn raise_exception(arguments: Args) -> Result<Value> {
    let ([message], []) = arguments.bind(["message"], [])?;
    Err(Error::raised(message.to_str()?.into()))
}

fn strftime_now(arguments: Args) -> Result<Value> {
    let ([format], []) = arguments.bind(["format"], [])?;
    time::strftime_now(format.text()?).map(Value::from)
}
