//! The filters that are lazy in Jinja2.

use std::collections::HashSet;
use std::iter;

use super::path::Path;
use super::{Builtin, filter, test};
use crate::error::Result;
use crate::python::value::{Args, Generator, Items, Key, Operator, Value, ViewKind, given, is_set};

/// The items of `value` for which `step` gives something.
fn filter_map(
    value: &Value,
    mut step: impl FnMut(Value) -> Result<Option<Value>> + 'static,
) -> Result<Items> {
    let step = move |item: Result<Value>| item.and_then(&mut step).transpose();
    Ok(Box::new(value.iterate()?.filter_map(step)))
}

/// Takes the first argument as the name of a filter or test, which gets the others.
fn by_name(
    find: fn(&str) -> Result<Builtin>,
    args: &mut Args,
) -> Option<impl Fn(Value) -> Result<Value> + use<>> {
    let name = (!args.positional.is_empty()).then(|| args.positional.remove(0))?;
    let (function, args) = (name.text().and_then(find), std::mem::take(args));
    Some(move |item| function.clone()?(item, args.clone()))
}

pub(super) fn map(value: Value, mut args: Args) -> Result<Value> {
    Ok(Generator::lazy(move || {
        if !value.is_true() {
            return Ok(Box::new(iter::empty()));
        }
        if let Some(function) = by_name(filter, &mut args) {
            return filter_map(&value, move |item| function(item).map(Some));
        }
        let default = args.remove("default");
        let ([attribute], []) = args.bind(["attribute"], [])?;
        let path = Path::new(Some(attribute)).with_default(default);
        filter_map(&value, move |item| path.get(&item).map(Some))
    }))
}

pub(super) fn select<const KEEPS: bool, const BY_ATTRIBUTE: bool>(
    value: Value,
    mut args: Args,
) -> Result<Value> {
    Ok(Generator::lazy(move || {
        if !value.is_true() {
            return Ok(Box::new(iter::empty()));
        }
        if BY_ATTRIBUTE && args.positional.is_empty() {
            fail!("`selectattr` and `rejectattr` need an attribute");
        }
        let path = Path::new(BY_ATTRIBUTE.then(|| args.positional.remove(0)));
        let function = by_name(test, &mut args);
        filter_map(&value, move |item| {
            let verdict = match &function {
                Some(function) => function(path.get(&item)?)?,
                None => path.get(&item)?,
            };
            Ok((verdict.is_true() == KEEPS).then_some(item))
        })
    }))
}

pub(super) fn unique(value: Value, args: Args) -> Result<Value> {
    let ([], [case_sensitive, attribute]) = args.bind([], ["case_sensitive", "attribute"])?;
    let path = Path::new(attribute).case_sensitive(is_set(case_sensitive));
    Ok(Generator::lazy(move || {
        #[expect(
            clippy::mutable_key_type,
            reason = "what can change is compared by identity"
        )]
        let mut seen = HashSet::new();
        filter_map(&value, move |item| {
            Ok(seen.insert(Key::new(path.get(&item)?)?).then_some(item))
        })
    }))
}

pub(super) fn items(value: Value, args: Args) -> Result<Value> {
    args.none()?;
    Ok(Generator::lazy(move || match value {
        Value::Dict(dict) => Value::View(ViewKind::Items, dict).iterate(),
        Value::Undefined(_) => value.iterate(),
        _ => Err(value.expected("a mapping").within("items")),
    }))
}

pub(super) fn batch(value: Value, args: Args) -> Result<Value> {
    let ([size], [fill]) = args.bind(["linecount"], ["fill_with"])?;
    let fill = given(fill);
    Ok(Generator::lazy(move || {
        let (mut items, mut batch) = (value.iterate()?, Vec::new());
        let mut next_batch = move || {
            for item in &mut items {
                if size.equals(&batch.len().into())? {
                    let full = std::mem::replace(&mut batch, vec![item?]);
                    return Ok(Some(Value::list(full)));
                }
                batch.push(item?);
            }
            let (length, last) = (batch.len(), Value::list(std::mem::take(&mut batch)));
            match &fill {
                _ if length == 0 => Ok(None),
                Some(fill) if size.float()? > length as f64 => {
                    let missing = Operator::Subtract.apply(&size, &length.into())?;
                    let padding =
                        Operator::Multiply.apply(&Value::list(vec![fill.clone()]), &missing)?;
                    Operator::Add.apply(&last, &padding).map(Some)
                }
                _ => Ok(Some(last)),
            }
        };
        Ok(Box::new(iter::from_fn(move || next_batch().transpose())))
    }))
}

pub(super) fn slice(value: Value, args: Args) -> Result<Value> {
    let ([count], [fill]) = args.bind(["slices"], ["fill_with"])?;
    let fill = given(fill);
    Ok(Generator::lazy(move || {
        let mut items = value.to_vec()?.into_iter();
        if count.integer()? == 0 {
            fail!("`slice` cannot make 0 slices");
        }
        let (length, count) = (items.len(), count.count()?);
        Ok(Box::new((0..count).map(move |index| {
            let is_long = index < length % count;
            let own = items.by_ref().take(length / count + usize::from(is_long));
            Ok(own.chain(fill.clone().filter(|_| !is_long)).collect())
        })))
    }))
}
