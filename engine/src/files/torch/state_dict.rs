//! Finds the tensors in a state dict's pickle. Each is a view of a *storage*, whose bytes lie
//! outside the pickle, and which several tensors may share.

use std::collections::HashMap;
use std::io::BufRead;

use safetensors::Dtype;

use super::Fault;
use super::globals::Global;
use super::pickle::{Pickle, Span, Value};
use crate::files::{MAX_TENSOR_NAME_BYTES, excerpt};

/// A pickle can use one long tuple or text for every tensor, at two bytes for each use. These two
/// limits keep the work for a tensor constant.
const MAX_DIMENSIONS: usize = 8;
pub(super) const MAX_KEY_BYTES: usize = 64;

/// A pickle can also repeat one tensor under many names, at a few bytes for each.
const MAX_ENTRIES: usize = 250_000;

const BAD_TENSOR: Fault = Fault::Damaged("its pickle has a malformed tensor");

/// The name of a storage.
pub(super) type Key = Vec<u8>;

/// Its numbers count elements.
pub(super) struct View {
    pub(super) storage: Key,
    pub(super) dtype: Dtype,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

pub(super) struct StateDict {
    pub(super) tensors: HashMap<String, View>,
    /// Of every storage, even one that only a nested value uses.
    pub(super) dtypes: HashMap<Key, Dtype>,
}

impl StateDict {
    /// Entries that are not tensors are left out, as they are when transformers loads the file.
    pub(super) fn read(source: impl BufRead) -> Result<Self, Fault> {
        let (pickle, root) = Pickle::read(source)?;
        if pickle.items.len() > 2 * MAX_ENTRIES {
            return Err(Fault::OverLimit(format!("{MAX_ENTRIES} entries")));
        }
        let dtypes = pickle.persistent.iter().map(|&id| storage(&pickle, id));
        let dtypes = dtypes.collect::<Result<HashMap<_, _>, _>>()?;
        let mut tensors = HashMap::new();
        for &[key, value] in pickle.items.as_chunks().0 {
            let Some(arguments) = tensor_arguments(&pickle, value)? else {
                continue;
            };
            let Value::Text(name) = key else {
                return Err(Fault::NotAStateDict);
            };
            if pickle.text(name).len() > MAX_TENSOR_NAME_BYTES {
                let limit = format!("{MAX_TENSOR_NAME_BYTES} bytes for a tensor's name");
                return Err(Fault::OverLimit(limit));
            }
            let name = String::from_utf8_lossy(pickle.text(name)).into_owned();
            let view = view(&pickle, &name, arguments)?;
            if tensors.insert(name, view).is_some() {
                return Err(Fault::Damaged("it has two tensors of one name"));
            }
        }
        let is_dict = matches!(root, Value::Dict | Value::Call(Global::OrderedDict, _));
        let is_nested = tensors.is_empty() && !dtypes.is_empty();
        if !is_dict || is_nested {
            return Err(Fault::NotAStateDict);
        }
        Ok(Self { tensors, dtypes })
    }
}

/// The arguments of the call that makes `value`, or `None` if that is no tensor.
fn tensor_arguments(pickle: &Pickle, value: Value) -> Result<Option<&[Value]>, Fault> {
    use Global::{RebuildFromType, RebuildParameter, RebuildTensor};
    let Value::Call(function, arguments) = value else {
        return Ok(None);
    };
    match (function, pickle.tuple(arguments)) {
        (RebuildTensor, arguments) => Ok(Some(arguments)),
        (RebuildParameter, &[Value::Call(RebuildTensor, inner), ..])
        | (RebuildFromType, &[Value::Global(RebuildTensor), _, Value::Tuple(inner), _]) => {
            Ok(Some(pickle.tuple(inner)))
        }
        (RebuildParameter | RebuildFromType, _) => Err(BAD_TENSOR),
        _ => Ok(None),
    }
}

fn view(pickle: &Pickle, name: &str, arguments: &[Value]) -> Result<View, Fault> {
    use Value::{Persistent, Tuple};
    let (id, offset, shape, strides) = match *arguments {
        [Persistent(id), offset, Tuple(shape), Tuple(strides), _, _] => {
            (id, offset, shape, strides)
        }
        [_, _, _, _, _, _, _flags] => return Err(Fault::Negated(excerpt(name))),
        _ => return Err(BAD_TENSOR),
    };
    let [shape, strides] = [shape, strides].map(|span| pickle.tuple(span));
    if shape.len() > MAX_DIMENSIONS {
        let limit = format!("{MAX_DIMENSIONS} dimensions for a tensor");
        return Err(Fault::OverLimit(limit));
    }
    if shape.len() != strides.len() {
        return Err(BAD_TENSOR);
    }
    let (storage, dtype) = storage(pickle, id)?;
    Ok(View {
        storage,
        dtype,
        offset: count(&offset)?,
        shape: shape.iter().map(count).collect::<Result<_, _>>()?,
        strides: strides.iter().map(count).collect::<Result<_, _>>()?,
    })
}

fn count(value: &Value) -> Result<usize, Fault> {
    match *value {
        Value::Int(number) => number.try_into().map_err(|_| BAD_TENSOR),
        _ => Err(BAD_TENSOR),
    }
}

/// `id` is `("storage", class, key, device, elements)`. The older format adds a `None`.
fn storage(pickle: &Pickle, id: Span) -> Result<(Key, Dtype), Fault> {
    match *pickle.tuple(id) {
        [_, Value::Global(Global::Storage(dtype)), key, _, _]
        | [
            _,
            Value::Global(Global::Storage(dtype)),
            key,
            _,
            _,
            Value::Other,
        ] => Ok((storage_key(pickle, key)?, dtype)),
        _ => Err(BAD_TENSOR),
    }
}

pub(super) fn storage_key(pickle: &Pickle, key: Value) -> Result<Key, Fault> {
    match key {
        Value::Text(key) if pickle.text(key).len() <= MAX_KEY_BYTES => Ok(pickle.text(key).into()),
        _ => Err(BAD_TENSOR),
    }
}
