//! Filters that read a sequence at once.

use super::path::Path;
use crate::error::Result;
use crate::python::value::{
    Args, Comparison, Generator, Key, Object, Operator, SequenceKind, Shared, Value, is_set, sorted,
};

pub(super) fn first(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    let item = value.iterate()?.next().transpose()?;
    Ok(item.unwrap_or_else(|| Value::undefined("an empty sequence has no first item")))
}

pub(super) fn last(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    let item = match &value {
        Value::Object(_) => return Err(value.expected("a sequence that can be reversed")),
        Value::Str(_) | Value::Markup(_) | Value::Sequence(..) => value.item(&Value::Int(-1))?,
        _ => value.iterate()?.last().transpose()?,
    };
    Ok(item.unwrap_or_else(|| Value::undefined("an empty sequence has no last item")))
}

pub(super) fn reverse(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    if value.as_str().is_some() {
        return value.slice(&Value::None, &Value::None, &Value::Int(-1));
    }
    let items = value.to_vec()?.into_iter().rev();
    Ok(match value {
        Value::Object(_) => items.collect(),
        _ => Object::Generator(Generator::new(Box::new(items.map(Ok)))).into(),
    })
}

pub(super) fn join(value: Value, args: Args) -> Result<Value> {
    let ([], [separator, attribute]) = args.bind([], ["d", "attribute"])?;
    let separator = separator.as_ref().map_or(Ok("".into()), Value::to_str)?;
    let (path, mut text) = (Path::new(attribute), String::new());
    for (index, item) in value.iterate()?.enumerate() {
        if index > 0 {
            text.push_str(&separator);
        }
        text.push_str(&path.get(&item?)?.to_str()?);
    }
    Ok(text.into())
}

pub(super) fn sum(value: Value, args: Args) -> Result<Value> {
    let ([], [attribute, start]) = args.bind([], ["attribute", "start"])?;
    let (path, start) = (Path::new(attribute), start.unwrap_or(Value::Int(0)));
    if start.as_str().is_some() {
        fail!("cannot add up strings; use `join`");
    }
    value.iterate()?.try_fold(start, |total, item| {
        Operator::Add.apply(&total, &path.get(&item?)?)
    })
}

/// `min` or `max`: the first item that no other `beats`.
pub(super) fn extreme(value: &Value, beats: Comparison, args: Args) -> Result<Value> {
    let ([], [case_sensitive, attribute]) = args.bind([], ["case_sensitive", "attribute"])?;
    let path = Path::new(attribute).case_sensitive(is_set(case_sensitive));
    let mut items = keyed(value, |item| path.get(item))?.into_iter();
    let Some(mut best) = items.next() else {
        return Ok(Value::undefined("the sequence is empty"));
    };
    for (key, item) in items {
        if beats.holds(&key, &best.0)? {
            best = (key, item);
        }
    }
    Ok(best.1)
}

fn keyed(value: &Value, key: impl Fn(&Value) -> Result<Value>) -> Result<Vec<(Value, Value)>> {
    let with_key = |item| Ok((key(&item)?, item));
    value.iterate()?.map(|item| with_key(item?)).collect()
}

/// Python's `sorted` takes only an integer for `reverse`.
fn is_reversed(flag: Option<Value>) -> Result<bool> {
    flag.map_or(Ok(false), |flag| Ok(flag.integer()? != 0))
}

pub(super) fn sort(value: Value, args: Args) -> Result<Value> {
    let ([], [reverse, case_sensitive, attribute]) =
        args.bind([], ["reverse", "case_sensitive", "attribute"])?;
    let attributes = match attribute.as_ref().and_then(Value::as_str) {
        Some(names) => names.split(',').map(|name| Some(name.into())).collect(),
        None => vec![attribute],
    };
    let is_sensitive = is_set(case_sensitive);
    let path = |name| Path::new(name).case_sensitive(is_sensitive);
    let paths = Vec::from_iter(attributes.into_iter().map(path));
    let key = |item: &Value| paths.iter().map(|path| path.get(item)).collect();
    sorted(keyed(&value, key)?, is_reversed(reverse)?).map(Value::list)
}

pub(super) fn dictsort(value: Value, args: Args) -> Result<Value> {
    let ([], [case_sensitive, by, reverse]) = args.bind([], ["case_sensitive", "by", "reverse"])?;
    let position = match by.as_ref().map(Value::as_str) {
        None | Some(Some("key")) => 0,
        Some(Some("value")) => 1,
        _ => fail!("can only sort by 'key' or 'value'"),
    };
    let path = Path::new(Some(Value::Int(position))).case_sensitive(is_set(case_sensitive));
    let pair = |(key, item): (&Key, &Value)| Value::tuple(vec![key.value(), item.clone()]);
    let pairs = value.dict()?.iter().map(pair).collect();
    sorted(keyed(&pairs, |pair| path.get(pair))?, is_reversed(reverse)?).map(Value::list)
}

pub(super) fn groupby(value: Value, args: Args) -> Result<Value> {
    let ([attribute], [default, case_sensitive]) =
        args.bind(["attribute"], ["default", "case_sensitive"])?;
    let path = || Path::new(Some(attribute.clone())).with_default(default.clone());
    let (shown, compared) = (path(), path().case_sensitive(is_set(case_sensitive)));
    let mut groups: Vec<(Value, Vec<Value>)> = Vec::new();
    for item in sorted(keyed(&value, |item| compared.get(item))?, false)? {
        let key = compared.get(&item)?;
        match groups.last_mut() {
            Some((last, items)) if last.equals(&key)? => items.push(item),
            _ => groups.push((key, vec![item])),
        }
    }
    let group = |(_, items): (Value, Vec<Value>)| {
        let parts = vec![shown.get(&items[0])?, Value::list(items)];
        Ok(Value::Sequence(SequenceKind::Group, Shared::new(parts)))
    };
    groups.into_iter().map(group).collect()
}
